"""Runs on a cluster that is not theirs alone: shares, Ray's autoscaler and Ray's jobs."""

import json
import shlex
import subprocess
import sys
import sysconfig
import time
from contextlib import ExitStack
from types import SimpleNamespace

import hosts
import pytest
from command import SELFPLAY, wait_for
from live import actors, exports_load, shrunk

from cluster.run.checkpoints import load_checkpoint
from cluster.run.directory import RunDirectory

pytestmark = pytest.mark.long
RESOURCES = """
import json, sys, ray
ray.init(address=sys.argv[1], logging_level="ERROR")
kinds = ray.cluster_resources(), ray.available_resources()
print(json.dumps([kind.get("CPU", 0) for kind in kinds]))
"""


def command(**settings):
    keys = {name.replace("__", "."): value for name, value in settings.items()}
    return "smoke", *shrunk({"cluster.checkpoint_seconds": 2, **keys})


def cpus(site):
    """The cluster's, and how many of them are free, as Ray itself tells."""
    done = wait_for(lambda: site.head.run(sys.executable, "-c", RESOURCES, site.address).stdout)
    return json.loads(next(line for line in done.splitlines() if line.startswith("[")))


def reserved(status):
    return sum(machine["reserved"]["cpus"] for machine in status["machines"])


@pytest.fixture(scope="class")
def site(tmp_path_factory, kalah):
    if reason := hosts.obstacle():
        pytest.skip(reason)
    kalah.warm_up()
    with hosts.site(tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture(scope="class")
def cluster(site):
    nodes = site.host(), site.host()
    site.start_head()
    for node in nodes:
        site.join(node, cpus=3)
    wait_for(lambda: cpus(site) == [6, 6])
    with ExitStack() as runs:

        def train(name, **settings):
            return runs.enter_context(site.training(*command(**settings), name=name))

        yield SimpleNamespace(nodes=nodes, train=train)


class TestShares:
    """These share two nodes of three CPUs, and follow each other in this order."""

    def test_doctor_examines_one_node_of_each_kind(self, site, cluster):
        options = "--address", site.address, "--seconds", 0.5, "--json"
        found = json.loads(site.head.run(*SELFPLAY, "doctor", *command(), *options).stdout)
        assert sorted(found["nodes"]) == [node.address for node in cluster.nodes]
        assert all(check["passed"] for check in found["checks"]) and found["records_per_second"]

    def test_a_run_holds_its_share_and_one_with_none_takes_the_rest(self, site, cluster):
        spread = {"learner__replicas": 2, "learner__multi_node": "true"}
        cluster.first = cluster.train("first", cluster__share__cpus=4, **spread)
        cluster.first.reach(lambda now: now["workers"] == 2 and reserved(now) == 4)
        assert cpus(site) == [6, 2]
        cluster.second = cluster.train("second")
        assert reserved(cluster.second.goes_on()) == 2 and cpus(site) == [6, 0]

    def test_a_third_is_told_that_others_hold_the_cluster(self, site, cluster):
        options = "--run-dir", "third", "--address", site.address
        done = site.head.run(*SELFPLAY, "train", *command(cluster__wait_seconds=0), *options)
        assert done.returncode == 2 and "other jobs hold the cluster's CPUs" in done.stderr

    def test_a_replica_that_is_killed_returns_to_the_share_and_disturbs_no_other_run(self, cluster):
        first, second = cluster.first, cluster.second
        before = first.goes_on()
        places = [one["address"] for one in before["machines"] if "learner" in one["roles"]]
        assert sorted(places) == [node.address for node in cluster.nodes]
        (victim, *_) = (
            found
            for node in cluster.nodes
            if len(found := actors(node.processes(), "Learner")) == 1  # None of the other run's.
        )
        saved = wait_for(lambda: load_checkpoint(first.run.checkpoints, pytest.fail))
        victim[0].kill()
        first.reach(lambda now: now["restarts"] == before["restarts"] + 1)
        after = first.goes_on()
        assert after["steps"] > saved.counters["steps"] and after["replicas"] == 2
        assert reserved(after) == 4 and second.goes_on()["restarts"] == 0

    def test_what_a_killed_run_held_goes_to_the_other(self, site, cluster):
        cluster.first.process.kill()
        cluster.second.reach(lambda now: reserved(now) == 6 and now["workers"] == 3)
        cluster.second.interrupt()
        wait_for(lambda: cpus(site) == [6, 6])

    def test_replicas_that_were_not_asked_to_spread_share_a_node_and_its_loopback(self, cluster):
        live = cluster.train("together", learner__replicas=4)
        assert live.goes_on()["replicas"] == 3 and "4 replicas need learner.multi" in live.output
        (node,) = (node for node in cluster.nodes if actors(node.processes(), "Learner"))
        sockets = node.run("ss", "-Htlnp").stdout.splitlines()
        for replica in actors(node.processes(), "Learner"):
            places = [line.split()[3] for line in sockets if f"pid={replica.pid}," in line]
            # The one other port is Ray's own, from its range for workers.
            (rays,) = (place for place in places if not place.startswith("127.0.0.1:"))
            assert len(places) > 1 and 10002 <= int(rays.rpartition(":")[2]) <= 19999


class TestAutoscaler:
    def test_a_cluster_with_no_workers_grows_to_the_share_and_shrinks_after_the_run(self, site):
        site.start_autoscaling_head(cpus_a_node=2, most_nodes=4)
        assert cpus(site) == [0, 0]
        with site.training(*command(cluster__share__cpus=4)) as live:
            live.reach(lambda now: reserved(now) == 4 and now["promotions"])
            assert live.goes_on()["nodes"] == 3 and live.status()["restarts"] == 0
            live.interrupt()
        assert "Waiting up to 600 seconds" in live.output
        wait_for(lambda: cpus(site) == [0, 0])


class TestContainers:
    def test_a_run_that_rays_processes_cannot_see_is_written_by_the_driver(self, site):
        (site.head.home / "unseen").mkdir()
        site.start_head(cpus=2, hidden=[site.head.home / "unseen"])
        wait_for(lambda: cpus(site) == [2, 2])
        with site.training(*command(), name="unseen/run") as live:
            live.reach(lambda now: now["promotions"] and live.run.checkpoints.exists())
            actors(site.head.processes(), "Learner")[0].kill()
            live.reach(lambda now: now["restarts"])
            steps = live.goes_on()["steps"]
            live.interrupt()
        assert load_checkpoint(live.run.checkpoints, pytest.fail).counters["steps"] >= steps
        assert exports_load(live.run)


class TestJobs:
    @pytest.fixture
    def ray_job(self, site, tmp_path):
        """Runs `ray job`, with the packages of `ray[default]` that the tests do without."""
        install = "-m", "pip", "install", "--quiet", "--prefix", tmp_path, "ray[default]"
        subprocess.run([sys.executable, *install], check=True)
        packages = sysconfig.get_path("purelib", vars={"base": tmp_path})
        site.head.variables["PYTHONPATH"] = packages
        site.start_head(cpus=2, dashboard=True)
        wait_for(lambda: site.head.listens(8265))

        def run(*arguments):
            done = site.head.run(
                hosts.PROGRAMS / "ray", "job", *arguments, RAY_ADDRESS=site.address
            )
            assert done.returncode == 0, done.stdout + done.stderr

        return run

    def test_a_job_that_is_stopped_saves_within_its_three_seconds(self, site, ray_job):
        run = RunDirectory(site.head.home / "run")
        options = *command(cluster__checkpoint_seconds=3600), "--minutes", 30, "--address", "auto"
        words = *SELFPLAY, "train", "--run-dir", run.path, *options
        script = site.head.home / "train.sh"
        script.write_text(shlex.join(map(str, words)))
        ray_job("submit", "--submission-id", "training", "--no-wait", "--", "sh", script)
        before = wait_for(lambda: run.exists and (now := run.status())["promotions"] and now)
        assert not load_checkpoint(run.checkpoints, pytest.fail)
        ray_job("stop", "training")
        time.sleep(3)
        saved = load_checkpoint(run.checkpoints, pytest.fail)
        assert saved.counters["steps"] >= before["steps"] and len(saved.buffer["records"])
        assert run.status()["state"] == "interrupted" and exports_load(run)
