"""`selfplay train` itself, on real Ray and MLflow."""

import ipaddress
import os
import signal
import subprocess
import sys
import zipfile
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from command import SELFPLAY, SMALL_TABLE, answers, environment, refusal, selfplay, wait_for

from cluster.checkpoints import load_checkpoint
from cluster.config import presets
from cluster.rundir import RunDirectory
from cluster.tracking import connect
from mancala.forward import network_of
from mancala.model import Model
from mancala.suite import read_suite, score

ROOT = Path(__file__).parents[1]
SHRUNK = {
    "network.width": 32,
    "network.blocks": 1,
    "learner.batch": 256,
    "selfplay.games": 64,
    "kalah.search.simulations": 8,
    "buffer.capacity": 20_000,
    "gate.interval_seconds": 2,
    "gate.battery_pairs": 2,
    "gate.probes": 100,
    "gate.round_pairs": 16,
    "gate.most_pairs": 16,
}


def setting(overrides):
    return [word for key, value in overrides.items() for word in ("--set", f"{key}={value}")]


@contextmanager
def training(folder, *arguments, **variables):
    """A run in a process group of its own, as a terminal would start it."""
    with (folder / "output").open("w") as output:
        command = [*SELFPLAY, "train", "--minutes", "10", *map(str, arguments)]
        options = {"stdout": output, "stderr": output, "start_new_session": True}
        process = psutil.Popen(command, cwd=folder, env=environment(**variables), **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        print((folder / "output").read_text())


def reached(process, run, condition):
    def status():
        assert process.poll() is None, "the run ended"
        found = (run.path / "status.json").exists() and run.status()
        return found and found["driver"]["pid"] == process.pid and condition(found) and found

    return wait_for(status)


def interrupt(process, number=signal.SIGINT):
    family = process.children(recursive=True)
    os.killpg(process.pid, number)
    assert process.wait(120) == 0
    wait_for(lambda: not any(one.is_running() and one.status() != "zombie" for one in family), 90)


def test_smoke_trains_a_champion_and_tracks_it(tmp_path):
    # A loaded machine with cold caches gets more time than the preset's own.
    done = selfplay("train", "smoke", "--minutes", 1, cwd=tmp_path)
    assert done.returncode == 0 and "Starting a new" in done.stdout and "mlflow ui" in done.stdout
    assert "Traceback" not in done.stderr and "\x1b" not in done.stdout
    run = RunDirectory(tmp_path / "runs" / "smoke")
    (status,) = answers("status", run.path)
    assert status["state"] == "finished" and status["promotions"] == status["champion"]["number"]
    judged = [event for event, _ in run.journal.read() if event["kind"] == "gate"]
    assert judged[-1]["steps"] == status["steps"]

    models = [Model.load(path) for path in run.champion.glob("mancala_weights.*")]
    assert len(models) == 4 and len({model.to_bytes(".bin") for model in models}) == 1
    variant = models[0].variant
    assert score(network_of(models[0]), read_suite("solved", variant), variant, 0).value > 0.8

    client = connect(f"sqlite:///{tmp_path}/mlflow.db")
    version = client.get_model_version_by_alias("kalah-6-4", "champion")
    logged = client.get_run(version.run_id)
    assert int(version.version) == status["promotions"] and logged.info.status == "FINISHED"
    assert logged.data.params["network.width"] == "64"
    assert {"loss/policy", "throughput/games_per_second", "gate/promoted"} <= set(
        logged.data.metrics
    )
    assert len(client.get_metric_history(version.run_id, "gate/score")) == len(judged)
    assert "network.width" in refusal("train", "default", "--run-dir", run.path, cwd=tmp_path)


def test_a_run_stays_on_loopback_survives_lost_actors_and_resumes_after_ctrl_c(tmp_path):
    run, arguments = (
        RunDirectory(tmp_path / "runs" / "smoke"),
        ["smoke", "--set", "cluster.checkpoint_seconds=1"],
    )
    with training(tmp_path, *arguments) as process:
        before = reached(
            process, run, lambda status: status["promotions"] and run.checkpoints.exists()
        )
        family = [process, *process.children(recursive=True)]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                for connection in member.net_connections():
                    hosts = [
                        end.ip.removeprefix("::ffff:")
                        for end in (connection.laddr, connection.raddr)
                        if end
                    ]
                    assert all(ipaddress.ip_address(host).is_loopback for host in hosts), member
        assert "is using this directory" in refusal("train", "smoke", cwd=tmp_path)

        actors = [one for one in family if one.is_running() and "Role" in " ".join(one.cmdline())]
        for actor in actors:
            actor.kill()
        lost = reached(process, run, lambda status: status["restarts"] >= len(actors) >= 4)
        reached(
            process, run, lambda now: now["steps"] > lost["steps"] and now["games"] > lost["games"]
        )
        interrupt(process)
    saved = load_checkpoint(run.checkpoints, pytest.fail)
    assert run.status()["state"] == "interrupted" and saved.counters["games"] > before["games"]
    assert any(name.startswith("optimiser/") for name in saved.learner)

    with training(tmp_path, *arguments) as process:
        resumed = reached(process, run, lambda status: status["buffered"] and status["losses"])
        interrupt(process, signal.SIGTERM)
    assert (
        f"Resuming runs/smoke at step {saved.counters['steps']:,}"
        in (tmp_path / "output").read_text()
    )
    assert (
        resumed["steps"] > saved.counters["steps"] and resumed["games"] >= saved.counters["games"]
    )
    assert resumed["buffered"] >= len(saved.buffer["records"])
    later = load_checkpoint(run.checkpoints, pytest.fail)
    np.testing.assert_array_equal(later.learner["network/mean"], saved.learner["network/mean"])
    client = connect(f"sqlite:///{tmp_path}/mlflow.db")
    assert len(client.search_runs([client.get_experiment_by_name("kalah-6-4").experiment_id])) == 1


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The contents of the wheel, which take the place of the checkout on the path."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(folder / "site")
    return folder / "site"


def test_the_wheel_holds_every_file_of_the_packages(installed):
    packages = [path for path in installed.iterdir() if path.suffix != ".dist-info"]
    wanted = {
        path.relative_to(ROOT)
        for package in packages
        for path in (ROOT / package.name).rglob("*.*")
    }
    assert len(packages) == 7 and all(
        (installed / path).exists() for path in wanted if path.suffix != ".pyc"
    )


@pytest.mark.parametrize("preset", [name for name in presets() if name != "smoke"])
def test_every_preset_runs_shrunk_from_the_wheel(tmp_path, installed, preset):
    """`default` does so on one core, and with no C compiler."""
    lean = preset == "default"
    overrides = SHRUNK | ({"cluster.cpus": 1} if lean else {})
    variables = {"PYTHONPATH": str(installed)} | ({"CC": "no-such-compiler"} if lean else {})
    run = RunDirectory(tmp_path / "runs" / preset)
    with training(tmp_path, preset, *SMALL_TABLE, *setting(overrides), **variables) as process:
        status = reached(process, run, lambda status: status["promotions"])
        interrupt(process)
    assert status["restarts"] == 0 and (not lean or status["inference"].startswith("torch"))
    assert set(status["games_by_opponent"]) >= set(run.config().selfplay.fixed_opponents)
    assert Model.load(run.champion / "mancala_weights.bin").arrays["hidden_dim"] == 32
