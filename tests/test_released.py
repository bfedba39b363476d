"""The files that each release stored, as `tests/support/freeze_release.py` recorded them."""

import json
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from command import answers, environment
from freeze_release import BOARD, LINE, SWEEP, WORK

import selfplay
from backgammon.training.dataset import Dataset
from cluster.run.checkpoints import load_checkpoint

DATA = Path(__file__).parent / "data" / "released"
since_21010b6 = pytest.mark.parametrize("stored", ["21010b6"], indirect=True)


def python(program, *arguments, cwd):
    command = [sys.executable, *program, *arguments]
    done = subprocess.run(command, cwd=cwd, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(params=["bec487c", "21010b6"])
def stored(request, tmp_path, monkeypatch):
    """The working directory of that release's user, and what its commands answered there."""
    with tarfile.open(DATA / f"{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database, database:
        places = ("runs", "artifact_uri"), ("experiments", "artifact_location")
        places += ("model_versions", "source"), ("model_versions", "storage_location")
        places += (("logged_models", "artifact_location"),)
        for table, column in places:
            moved = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
            database.execute(moved, (str(WORK), str(tmp_path)))
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    return json.loads((tmp_path / "answers.json").read_text())


def mlflow_runs():
    with closing(sqlite3.connect("mlflow.db")) as database:
        return set(database.execute("SELECT run_uuid, status FROM runs"))


def resume(run):
    before = run.status()
    # The workers wait for the learner, or on a busy machine they could end the run before it.
    more = {"records": before.records + 6000, "buffer.least_samples_per_record": 3}
    selfplay.train(run_dir=run, minutes=10, overrides=more)
    assert run.status().state == "finished" and run.status().steps > before.steps


def test_its_run_opens_whole_and_resumes_as_the_same_mlflow_run(stored):
    run, before = selfplay.open_run("run"), stored["status"]
    assert run.status().details == before and len(run.candidates()) == before["candidates"]
    known, saved = mlflow_runs(), load_checkpoint(run.path / "checkpoints", pytest.fail)
    assert saved.counters["steps"] == before["steps"] and len(saved.buffer["records"]) == 1000
    resume(run)
    later = load_checkpoint(run.path / "checkpoints", pytest.fail)
    np.testing.assert_array_equal(later.learner["network/mean"], saved.learner["network/mean"])
    assert later.buffer["added"] > saved.buffer["added"]
    assert mlflow_runs() == known and {status for _, status in known} == {"FINISHED"}


def test_its_registered_model_loads_beside_a_users_common_and_configs(stored, tmp_path):
    (tmp_path / "common.py").write_text("raise SystemExit('imported')")
    (tmp_path / "configs").mkdir()
    (tmp_path / "configs" / "__init__.py").write_text("raise SystemExit('imported')")
    (tmp_path / "mine.py").write_text(f"""
import mlflow, selfplay
from cluster.run.config import load_config

uri, board = "models:/kalah-6-4@champion", [[{BOARD}]]
mlflow.set_tracking_uri("sqlite:///mlflow.db")
print(mlflow.pyfunc.load_model(uri).predict(board)["value"][0])
print(selfplay.load_model(uri).predict(board).value[0])
assert load_config("smoke").network.width == 64
""")
    values = [float(line) for line in python(["mine.py"], cwd=tmp_path).split()]
    assert values == pytest.approx([stored["analyse"]["value"]] * 2, abs=1e-5)


def test_its_client_state_rolls_back_and_its_dataset_opens(stored):
    selfplay.roll_back("client", record=False)
    installed = Path("client/src/commonMain/composeResources/files/mancala_weights.bin")
    assert installed.read_text() == "the model before"
    assert len(Dataset.load(Path("plays.npz"))) == stored["import"]["plays"] > 0


@since_21010b6
def test_its_models_of_rules_and_of_backgammon_answer_and_serve_as_they_did(stored, monkeypatch):
    import mlflow.pyfunc

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('mlflow.db').absolute()}")
    found = selfplay.load_model("noughts", rules="stored").analyse("a1")
    assert (found.action, found.value) == pytest.approx(
        (stored["noughts"]["action"], stored["noughts"]["value"]),
        abs=2e-3,  # That release gave the value in int8.
    )
    served = mlflow.pyfunc.load_model("models:/noughts/1").predict(["a1"])["value"]
    assert served == pytest.approx([found.value], abs=1e-5)
    for source in ("dice", "models:/backgammon@champion"):
        best = selfplay.load_model(source).analyse(LINE, plies=0)
        assert best.equity == pytest.approx(stored["dice"]["equity"], abs=1e-3)
    line = [[*map(int, LINE.split())]]
    assert len(mlflow.pyfunc.load_model("models:/backgammon@champion").predict(line)) > 0
    assert len(selfplay.open_run("noughts", rules="stored").buffer()) == 1000


@since_21010b6
def test_its_start_file_is_read(stored, kalah):
    data = Path("starts.jsonl").read_bytes()
    assert 0 < len(kalah.read_starts(data)) <= len(data.splitlines())


@pytest.mark.long
@since_21010b6
def test_its_other_runs_resume_and_its_sweep_is_rated_with_no_more_training(stored):
    for name in ("noughts", "dice"):
        resume(selfplay.open_run(name))
    (found,) = answers("sweep", *SWEEP)
    costs = (
        {one["label"]: one["cpu_seconds"] for one in s["results"]} for s in (found, stored["sweep"])
    )
    assert next(costs) == next(costs)
