"""How a run's processes meet their machine: its folders, its variables and its other files."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest
from command import environment, selfplay

from cluster.scratch import LONGEST_TMPDIR, private_folder, temporary_folder

SHADOWS = ["common", "cluster", "learner", "configs/__init__", "random", "json", "numpy", "ray"]
SESSION = """
import json, os, sys
from pathlib import Path
from cluster.runtime.placement import Node
from cluster.runtime.session import joined_ray, local_ray

def look():
    import learner, selfplay_common.files
    import users_own

    home = Path.home()
    return {
        "path": sys.path,
        "relative": Path("notes").read_text(),
        "cache": str(selfplay_common.files.cache_dir()),
        "home": {entry.name: entry.is_file() and entry.read_text() for entry in home.iterdir()},
        "folder": str(home.parents[1]),
        "mode": home.parents[1].stat().st_mode & 0o777,
        "variables": sorted(os.environ),
    }

said, address = [], sys.argv[1:]
with joined_ray(*address, None, print) if address else local_ray(Node(1), 10**8, said.append):
    import ray

    seen = ray.get(ray.remote(num_cpus=0)(look).remote(), timeout=200)
    seen["cpus"] = ray.cluster_resources().get("CPU")
print(json.dumps(seen | {"said": said, "afterwards": dict(os.environ)}))
"""


def shadow(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.py").write_text("raise SystemExit('imported a file of the user')")


@pytest.fixture(scope="module")
def short():
    """A folder whose path is as long as TMPDIR's may be."""
    prefix = "t" * (LONGEST_TMPDIR - len("/tmp/12345678"))
    with tempfile.TemporaryDirectory(prefix=prefix, dir="/tmp") as folder:
        yield Path(folder)


def user(folder):
    """A crowded working directory, and a Python that finds all its packages through the home."""
    work, home = folder / "work", folder / "home"
    shadow(work, SHADOWS)
    (work / "notes").write_text("mine")
    scheme, base = sysconfig.get_preferred_scheme("user"), {"userbase": home / ".local"}
    packages = Path(sysconfig.get_path("purelib", scheme, base))
    packages.mkdir(parents=True)
    (packages / "users_own.py").touch()
    paths = [Path(__file__).parents[3], sysconfig.get_path("purelib")]
    (packages / "installed.pth").write_text("".join(f"{path}\n" for path in paths))
    return work, home, [os.path.realpath(sys._base_executable), "-P", "-c", SESSION]


@pytest.fixture(scope="module")
def session(tmp_path_factory, short):
    """What a worker saw in one local Ray, started by such a user from inside a Ray job."""
    work, home, command = user(tmp_path_factory.mktemp("user"))
    (home / ".toolchain").write_text("the compiler's settings")
    (home / "ray_bootstrap_config.yaml").write_text("{cluster_name: mine}")
    job = {"working_dir": "gcs://_ray_pkg_0123456789abcdef.zip", "env_vars": {"OF_THE_JOB": "1"}}
    variables = environment(
        HOME=str(home),
        TMPDIR=str(short),
        SELFPLAY_CACHE="cache",
        RAY_ADDRESS="127.0.0.1:1",
        RAY_JOB_CONFIG_JSON_ENV_VAR=json.dumps({"runtime_env": job, "metadata": {}}),
        RAY_OVERRIDE_RESOURCES='{"CPU": 64}',
    )
    for name in ("PYTHONPATH", "PYTHONUSERBASE", "PYTHONNOUSERSITE"):
        variables.pop(name, None)
    done = subprocess.run(command, cwd=work, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {"work": work, "real_home": home}


def test_workers_import_nothing_from_the_working_directory_but_work_in_it(session):
    assert not {"", str(session["work"])} & set(session["path"])
    assert session["relative"] == "mine" and session["cache"] == str(session["work"] / "cache")


def test_the_private_home_has_the_users_files_and_leaves_them_as_they_were(session):
    assert session["home"][".toolchain"] == "the compiler's settings"
    assert session["home"]["ray_bootstrap_config.yaml"] == "{}\n"
    home = session["real_home"]
    assert sorted(os.listdir(home)) == [".local", ".toolchain", "ray_bootstrap_config.yaml"]
    assert (home / "ray_bootstrap_config.yaml").read_text() == "{cluster_name: mine}"
    assert any(home.rglob("users_own.py")) and session["afterwards"]["HOME"] == str(home)


def test_a_local_run_inside_a_ray_job_says_so_and_takes_nothing_from_the_job(session):
    (said,) = session["said"]
    assert "RAY_ADDRESS is ignored" in said and "--address 127.0.0.1:1" in said
    assert session["cpus"] == 1 and not {"OF_THE_JOB", "RAY_ADDRESS"} & set(session["variables"])
    assert session["afterwards"]["RAY_ADDRESS"] == "127.0.0.1:1"


def test_ray_works_in_the_longest_tmpdir_and_leaves_nothing_there(session, short):
    assert Path(session["folder"]).parent == short and not Path(session["folder"]).exists()


def test_only_its_owner_can_enter_rays_folder_while_ray_runs(session):
    assert session["mode"] == 0o700


@pytest.mark.long
def test_the_workers_of_a_cluster_import_nothing_from_the_working_directory(tmp_path):
    import hosts

    if obstacle := hosts.obstacle():
        pytest.skip(obstacle)
    with hosts.site(tmp_path) as site:
        work, _, command = user(tmp_path)
        (tmp_path / "users_own.py").touch()
        (site.head.home / "notes").touch()
        site.head.variables["PYTHONPATH"] = os.pathsep.join(map(str, [hosts.ROOT, tmp_path]))
        site.start_head()
        done = site.head.run("env", "-C", work, sys.executable, *command[1:], site.address)
    assert done.returncode == 0, done.stderr
    assert str(work) not in json.loads(done.stdout)["path"]


def test_the_module_form_of_the_command_works_among_files_named_like_ours(tmp_path):
    shadow(tmp_path, SHADOWS)
    done = selfplay("status", "nowhere", cwd=tmp_path)
    assert done.returncode == 2 and "holds no run" in done.stderr


def test_a_tmpdir_that_is_too_long_in_bytes_or_missing_is_passed_over(short, monkeypatch):
    with tempfile.TemporaryDirectory(prefix="é" + short.name[:-9], dir="/tmp") as wide:
        for folder, chosen in [(short, short), (wide, "/tmp"), ("/tmp/not/there", "/tmp")]:
            monkeypatch.setenv("TMPDIR", str(folder))
            assert temporary_folder() == Path(chosen)


def abandoned():
    """The Ray folder of a process that was killed."""
    script = """
import os
from cluster.scratch import private_folder
with private_folder() as folder:
    (folder.parent / "session").mkdir()
    print(folder.parent, end="", flush=True)
    os.kill(os.getpid(), 9)
"""
    return Path(subprocess.run([sys.executable, "-c", script], capture_output=True).stdout.decode())


def test_only_a_killed_runs_folder_is_cleared_by_the_next(short, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(short))
    (unlocked := short / "selfplay-unlocked").mkdir()
    with private_folder() as live:
        killed = abandoned()
        elsewhere = shutil.copytree(killed, tmp_path / "elsewhere")
        (short / "selfplay-link").symlink_to(elsewhere)
        (killed / "link").symlink_to(elsewhere)
        with private_folder():
            assert killed.parent == short and not killed.exists()
            assert live.exists() and unlocked.exists() and (elsewhere / "session").exists()


def test_the_environment_that_an_earlier_releases_sweep_left_goes_once_it_has_ended(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # Too long for Ray, but that sweep used it.
    killed, running = (tmp_path / f"selfplay_sweep_{name}" for name in ("killed", "running"))
    with subprocess.Popen(["sh", "-c", "read _", "sweep"], stdin=subprocess.PIPE):
        for folder in (killed, running):
            folder.mkdir()
            (folder / "calls").write_text("a password")
        os.utime(killed / "calls", (0, 0))
        with private_folder():
            assert not killed.exists() and running.exists()


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a folder away, or remove it then")
def test_another_users_folder_is_left(short, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(short))
    os.chown(theirs := abandoned(), 12345, 12345)
    with private_folder():
        assert (theirs / "session").exists()


def on_a_small_disk(folder, options, script, **variables):
    """What a script prints while `folder` is a disk of its own."""
    mount = f'mount -t tmpfs -o {options} none "$0" && exec "$@"'
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, folder]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    command, variables = [*private, sys.executable, "-c", script], environment(**variables)
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("options", ["size=1m", "size=1g,nr_inodes=1"])
def test_a_temporary_folder_without_space_or_inodes_is_refused_by_name(short, options):
    script = """
from cluster.scratch import RunError, private_folder
try:
    private_folder().__enter__()
except RunError as error:
    print(error)
"""
    said = on_a_small_disk(short, options, script, TMPDIR=str(short))
    assert said.startswith(f"the temporary folder {short} is full") and said.count("\n") == 1


@pytest.mark.parametrize(
    ("variable", "kind"), [("TMPDIR", "temporary"), ("SELFPLAY_CACHE", "cache")]
)
def test_a_folder_that_fills_later_is_named(short, variable, kind):
    folder = short if variable == "TMPDIR" else short / "yet" / "to be made"
    script = f"""
from cluster.scratch import full_folder
print(full_folder())
open("{short}/filling", "wb", buffering=0).write(bytes(2**24))
print(full_folder())
"""
    before, after = on_a_small_disk(
        short, "size=8m", script, **{variable: str(folder)}
    ).splitlines()
    assert before == "None" and f"{kind} folder {folder} is full" in after and variable in after


def test_a_failure_of_mlflow_for_lack_of_room_names_the_folder(short):
    script = f"""
from cluster.tracking.store import describe_failure
try:
    open("{short}/filling", "wb").write(bytes(2**24))
except OSError as error:
    print(describe_failure("sqlite:///mlflow.db", error))
"""
    assert f"folder {short} is full" in on_a_small_disk(short, "size=8m", script, TMPDIR=str(short))
