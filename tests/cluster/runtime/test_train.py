"""`selfplay train` itself, on real Ray and MLflow."""

import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from command import answers, refusal, selfplay
from live import actors, exports_load, shrunk, training

from cluster.display import Display
from cluster.run.checkpoints import load_checkpoint
from cluster.run.config import load_config
from cluster.run.directory import RunDirectory
from cluster.run.progress import Counters, Progress
from cluster.runtime.recording import recorded
from cluster.tracking.store import connect
from mancala.client.forward import network_of
from mancala.client.scores import find_suite, score
from mancala.client.weights import KalahWeights
from selfplay_common.signals import Stopped
from selfplay_rules.engine.position_files import encode_starts

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The contents of the wheel, which take the place of the checkout on the path."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(folder / "site")
    return folder / "site"


def test_smoke_trains_a_champion_from_the_wheel_and_tracks_it(tmp_path, installed):
    # A budget of records, since a loaded machine can spend the preset's time on starting.
    budget = "--minutes", 6, "--set", "records=100000"
    done = selfplay("train", "smoke", *budget, cwd=tmp_path, PYTHONPATH=str(installed))
    assert done.returncode == 0 and "Starting a new" in done.stdout and "mlflow ui" in done.stdout
    assert "Traceback" not in done.stderr and "\x1b" not in done.stdout
    run = RunDirectory(tmp_path / "runs" / "smoke")
    (status,) = answers("status", run.path)
    assert status["state"] == "finished" and status["promotions"] == status["champion"]["number"]
    judged = [event for event, _ in run.journal.read() if event["kind"] == "gate"]
    assert judged[-1]["steps"] == status["steps"]

    models = [KalahWeights.load(path) for path in run.champion.glob("mancala_weights.*")]
    assert len(models) == 4 and len({model.to_bytes(".bin") for model in models}) == 1
    variant = models[0].variant
    assert score(network_of(models[0]), find_suite("solved", variant), variant, 0).value > 0.8

    client = connect(f"sqlite:///{tmp_path}/mlflow.db")
    version = client.get_model_version_by_alias("kalah-6-4", "champion")
    logged = client.get_run(version.run_id)
    assert int(version.version) == status["promotions"] and logged.info.status == "FINISHED"
    assert logged.data.params["network.width"] == "64"
    assert {"loss/policy", "throughput/games_per_second", "gate/promoted"} <= set(
        logged.data.metrics
    )
    for total in ("games", "records"):
        assert logged.data.metrics[total] == status[total]
    assert status["samples"] == status["steps"] * run.config().learner.batch
    assert status["samples"] >= 2.5 * 100_000  # The learner caught up, however busy the machine.
    assert len(client.get_metric_history(version.run_id, "gate/score")) == len(judged)
    assert "network.width" in refusal("train", "default", "--run-dir", run.path, cwd=tmp_path)


@pytest.mark.long
def test_a_run_that_takes_no_step_fails_with_the_cause(tmp_path):
    done = selfplay("train", "smoke", "--minutes", 0.02, cwd=tmp_path)
    assert done.returncode == 1 and "before the first step: starting Ray" in done.stderr
    assert RunDirectory(tmp_path / "runs" / "smoke").status()["state"] == "failed"


def test_a_signal_just_as_a_run_begins_interrupts_it(tmp_path, kalah):
    class Signalled(Display):
        def say(self, text):
            raise Stopped

    run, config = RunDirectory(tmp_path), load_config("smoke")
    recording = recorded(config, kalah, run, Progress(Counters()), Signalled())
    with run.claimed(), pytest.raises(Stopped), recording:
        pytest.fail("the run went on")
    assert run.status()["state"] == "interrupted"


def test_the_wheel_holds_every_file_of_the_packages(installed):
    packages = [path for path in installed.iterdir() if path.suffix != ".dist-info"]
    wanted = {
        path.relative_to(ROOT)
        for package in packages
        for path in (ROOT / package.name).rglob("*.*")
    }
    assert len(packages) == 10 and all(
        (installed / path).exists() for path in wanted if path.suffix != ".pyc"
    )


@pytest.mark.long
@pytest.mark.parametrize("preset", ["default", "classic"])
def test_a_preset_runs_shrunk_from_the_wheel(tmp_path, installed, preset):
    """`default` does so on one core, and with no C compiler. The others have tests of their own."""
    lean = preset == "default"
    overrides = {"cluster.cpus": 1} if lean else {}
    variables = {"PYTHONPATH": str(installed)} | ({"CC": "no-such-compiler"} if lean else {})
    with training(tmp_path, preset, *shrunk(overrides), **variables) as live:
        status = live.reach(lambda status: status["promotions"])
        live.interrupt()
    assert status["restarts"] == 0 and (not lean or status["inference"].startswith("torch"))
    assert set(status["games_by_opponent"]) >= set(live.run.config().selfplay.fixed_opponents)
    assert KalahWeights.load(live.run.champion / "mancala_weights.bin").arrays["hidden_dim"] == 32


@pytest.mark.long
def test_backgammon_trains_from_the_wheel_survives_a_fault_and_is_reported(tmp_path, installed):
    options = "--init", "policy", "--set", "selfplay.games=32", "--set", "gate.most_pairs=32"
    options += "--set", "gate.interval_seconds=3", "--set", "gate.battery=['policy']"
    options += "--set", "gate.battery_pairs=8", "--set", "cluster.checkpoint_seconds=1"
    with training(tmp_path, "backgammon", *options, PYTHONPATH=str(installed)) as live:
        live.reach(lambda status: status["candidates"] > 1 and status["steps"])
        actors(live.family(), "Buffer")[0].kill()
        live.reach(lambda status: status["restarts"] == 1)
        live.goes_on()
        live.interrupt(signal.SIGTERM)
    assert exports_load(live.run) and "points per game" in live.events("gate")[-1]["reason"]
    assert load_checkpoint(live.run.checkpoints, pytest.fail).learner["steps"]
    assert selfplay("report", live.run.path, cwd=tmp_path).returncode == 0
    assert "Points per game against policy" in (live.run.path / "report.html").read_text()


@pytest.mark.long
def test_a_run_starts_from_given_positions_and_publishes_its_champions(tmp_path, kalah):
    """It is the `champion` preset, shrunk."""
    client, starts = tmp_path / "client", tmp_path / "starts.jsonl"
    start = np.array([[0, 6, 0, 5, 0, 10, 2, 9, 0, 8, 0, 7, 0, 1, 1]], np.uint8)
    starts.write_bytes(encode_starts(kalah.notation, start))
    options = shrunk({"publish_to": client, "selfplay.start_file": starts})
    assert str(client) in refusal("train", "champion", *options, cwd=tmp_path)
    (files := client / "src/commonMain/composeResources/files").mkdir(parents=True)
    (client / "build.gradle.kts").touch()
    with training(tmp_path, "champion", *options, "--set", "records=30000") as live:
        assert live.process.wait(240) == 0
    published = [event for event in live.events("publication") if "version" in event][-1]
    assert live.events("publication")[-1]["promotion"] == live.run.promotions()[-1]
    exported = live.run.promotion(published["promotion"]) / "mancala_weights.bin"
    assert (files / "mancala_weights.bin").read_bytes() == exported.read_bytes()
    store = connect(f"sqlite:///{tmp_path}/mlflow.db")
    tags = store.get_model_version_by_alias("kalah-6-4", "published").tags
    assert tags["promotion"] == str(published["promotion"])
    records = (
        load_checkpoint(live.run.checkpoints, pytest.fail).buffer["records"].view(kalah.record)
    )
    assert (records["position"][:, 0] == start).all(axis=1).sum() > 5
