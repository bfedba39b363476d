"""Machines for tests: network namespaces on one bridge, with no route out."""

import json
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from command import environment, wait_for
from live import training
from ray.autoscaler._private.fake_multi_node import node_provider as fake_provider

from cluster.environment import OFFLINE_MLFLOW, OFFLINE_RAY
from cluster.runtime.session import PACKAGES
from selfplay_common.files import cache_dir

ROOT, PROGRAMS = Path(__file__).parents[2], Path(sys.executable).parent


def _run(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def obstacle():
    """Why this machine cannot make hosts, or None."""
    if missing := [name for name in ("ip", "nft", "unshare") if not shutil.which(name)]:
        return f"needs {' and '.join(missing)} (iproute2, nftables, util-linux)"
    try:
        with _namespace() as name:
            _run("ip", "netns", "exec", name, "nft", "list", "ruleset")
    except subprocess.CalledProcessError as error:
        return f"network namespaces are not allowed: {error.stderr.strip()}"


@contextmanager
def _namespace():
    name = f"selfplay-{secrets.token_hex(4)}"
    _run("ip", "netns", "add", name)
    try:
        yield name
    finally:
        _kill_all(name)
        _run("ip", "netns", "delete", name)


def _processes(namespace):
    found = []
    for pid in _run("ip", "netns", "pids", namespace).split():
        with suppress(psutil.NoSuchProcess):
            found.append(psutil.Process(int(pid)))
    return found


def _kill_all(namespace):
    while processes := _processes(namespace):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()


class Host:
    def __init__(self, namespace, address, home, variables):
        self.namespace, self.address, self.home = namespace, address, home
        self.cache = home / "cache"
        self.variables = variables | {"HOME": str(home), "SELFPLAY_CACHE": str(self.cache)}
        home.mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")

    def prefix(self, hidden=()):
        """Runs a command on this host, where the `hidden` folders are empty and its own."""
        # With no default route, Ray finds its address by resolving the host name.
        steps = [f"hostname {self.address}"]
        steps += [f"mount -t tmpfs none {shlex.quote(str(folder))}" for folder in hidden]
        script = " && ".join([*steps, 'exec "$@"'])
        private = ["unshare", "--uts", "--mount", "sh", "-c", script, "sh"]
        return ["ip", "netns", "exec", self.namespace, *private]

    def start(self, *command, hidden=(), **variables):
        with (self.home / "log").open("a") as log:
            return subprocess.Popen(
                [*self.prefix(hidden), *map(str, command)],
                env=environment(**self.variables | variables),
                cwd=self.home,
                stdout=log,
                stderr=log,
            )

    def run(self, *command, **variables):
        return subprocess.run(
            [*self.prefix(), *map(str, command)],
            env=environment(**self.variables | variables),
            cwd=self.home,
            capture_output=True,
            text=True,
            timeout=240,
        )

    def listens(self, port):
        return bool(_run("ip", "netns", "exec", self.namespace, "ss", "-Htln", f"sport = {port}"))

    def processes(self):
        return _processes(self.namespace)

    def kill(self):
        _kill_all(self.namespace)

    def received_bytes(self):
        counter = "/sys/class/net/eth0/statistics/rx_bytes"
        return int(_run("ip", "netns", "exec", self.namespace, "cat", counter))

    @contextmanager
    def cut_off(self):
        """Every packet to or from another host vanishes."""
        nft = "ip", "netns", "exec", self.namespace, "nft"
        rules = """table inet cut {
            chain inward { type filter hook input priority 0; iifname eth0 drop; }
            chain outward { type filter hook output priority 0; oifname eth0 drop; }
        }"""
        subprocess.run([*nft, "-f", "-"], input=rules, text=True, check=True)
        try:
            yield
        finally:
            _run(*nft, "flush", "ruleset")


class Site:
    """A Ray head with no CPUs, a host for MLflow, and as many nodes as are asked for."""

    def __init__(self, folder, stack):
        self._stack, self._hosts, self.folder = stack, 0, folder
        # `ray start` sees every namespace's processes, and refuses a head's address that is in use.
        self._network = f"10.{secrets.randbelow(256)}.{secrets.randbelow(256)}"
        # Short, for the paths of Ray's sockets.
        self._ray_folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        self._switch = stack.enter_context(_namespace())
        _run("ip", "-n", self._switch, "link", "add", "name", "switch", "up", "type", "bridge")
        self._variables = OFFLINE_RAY | OFFLINE_MLFLOW | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
        self._variables["RAY_worker_niceness"] = "0"
        self.head, self.tracker = self.host(), self.host()
        self.address = f"{self.head.address}:6379"
        self.head.variables["MLFLOW_TRACKING_URI"] = f"http://{self.tracker.address}:5000"
        self.store = f"sqlite:///{self.tracker.home}/mlflow.db"

    def host(self):
        """It has no endgame table. It has this machine's compiled code, which saves a minute."""
        self._hosts += 1
        name, port = self._stack.enter_context(_namespace()), f"port{self._hosts}"
        address, peer = f"{self._network}.{self._hosts}", ("peer", "eth0", "netns", name)
        _run("ip", "-n", self._switch, "link", "add", port, "type", "veth", *peer)
        _run("ip", "-n", self._switch, "link", "set", port, "master", "switch", "up")
        _run("ip", "-n", name, "address", "add", f"{address}/24", "dev", "eth0")
        for link in ("eth0", "lo"):
            _run("ip", "-n", name, "link", "set", link, "up")
        host = Host(name, address, self.folder / address, self._variables)
        for part in ("kernels", "inference", "training"):
            if (cache_dir() / part).exists():
                shutil.copytree(cache_dir() / part, host.cache / part)
        return host

    def start_head(self, *options, cpus=0, dashboard=False, hidden=(), **variables):
        options += "--head", f"--num-cpus={cpus}", f"--include-dashboard={dashboard}"
        options += "--disable-usage-stats", f"--temp-dir={self._ray_folder}"
        self.head.start(*self._ray(self.head), *options, hidden=hidden, **variables)
        wait_for(lambda: self.head.listens(6379))

    def start_autoscaling_head(self, cpus_a_node, most_nodes):
        """Its autoscaler starts nodes as processes of the head, and stops them when idle."""
        node = {"CPU": cpus_a_node, "object_store_memory": 200_000_000}
        kinds = {fake_provider.FAKE_HEAD_NODE_TYPE: ({"CPU": 0}, 0), "worker": (node, most_nodes)}
        steps = ["initialization", "setup", "head_setup", "worker_setup"]
        steps += ["head_start_ray", "worker_start_ray"]
        config = {
            "cluster_name": "fake_multinode",
            "max_workers": most_nodes,
            "idle_timeout_minutes": 0.25,
            "upscaling_speed": 1,
            "provider": {
                "type": "external",  # As "fake_multinode", it needs a file that the wheel lacks.
                "module": f"{fake_provider.__name__}.FakeMultiNodeProvider",
                "use_node_id_as_ip": True,
                "disable_node_updaters": True,
                "disable_launch_config_check": True,
                "launch_multiple": True,
                "head_node_id": fake_provider.FAKE_HEAD_NODE_ID,
            },
            "head_node_type": fake_provider.FAKE_HEAD_NODE_TYPE,
            "available_node_types": {
                name: {"resources": has, "node_config": {}, "min_workers": 0, "max_workers": most}
                for name, (has, most) in kinds.items()
            },
            "auth": {},
            "docker": {},
            "file_mounts": {},
            "file_mounts_sync_continuously": False,
            "cluster_synced_files": [],
            **{f"{step}_commands": [] for step in steps},
        }
        (path := self.head.home / "autoscaling.yaml").write_text(json.dumps(config))
        self.start_head(
            f"--autoscaling-config={path}",
            AUTOSCALER_UPDATE_INTERVAL_S="1",
            RAY_FAKE_CLUSTER="1",
            RAY_enable_autoscaler_v2="1",
            RAY_CLOUD_INSTANCE_ID=fake_provider.FAKE_HEAD_NODE_ID,
            RAY_OVERRIDE_NODE_ID_FOR_TESTING=fake_provider.FAKE_HEAD_NODE_ID,
        )

    def join(self, host, cpus, gpus=0, **variables):
        """Start Ray on a host that sees neither the checkout's code nor the head's files."""
        hidden = [self._ray_folder, self.head.home, *(ROOT / package for package in PACKAGES)]
        options = f"--address={self.address}", f"--num-cpus={cpus}", f"--num-gpus={gpus}"
        return host.start(*self._ray(host), *options, hidden=hidden, **variables)

    def _ray(self, host):
        options = f"--node-ip-address={host.address}", "--object-store-memory=200000000"
        return PROGRAMS / "ray", "start", "--block", *options

    def start_mlflow(self):
        options = "--host", self.tracker.address, "--workers", 1, "--backend-store-uri", self.store
        artifacts = "--artifacts-destination", self.tracker.home / "artifacts"
        self.tracker.start(PROGRAMS / "mlflow", "server", *options, *artifacts)

    def training(self, *arguments, name="run"):
        """A run in the folder of that `name` on the head."""
        head, arguments = self.head, (*arguments, "--address", self.address)
        options = {"run_dir": head.home / name, "prefix": head.prefix()}
        return training(head.home, *arguments, **options, **head.variables)


@contextmanager
def site(folder):
    with ExitStack() as stack:
        yield Site(folder, stack)
