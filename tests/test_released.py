"""What was released at commit bec487c keeps working: its names, and the files that it stored.

`tests/support/freeze_release.py` recorded both from a checkout of that commit.
"""

import json
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from command import environment
from freeze_release import BOARD, WORK

import selfplay
from backgammon.training.dataset import Dataset
from cluster.run.checkpoints import load_checkpoint

DATA = Path(__file__).parent / "data" / "released"


def python(program, *arguments, cwd):
    command = [sys.executable, *program, *arguments]
    done = subprocess.run(command, cwd=cwd, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """The working directory of that release's user, and what its commands answered there."""
    with tarfile.open(DATA / "files.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database, database:
        places = ("runs", "artifact_uri"), ("experiments", "artifact_location")
        places += ("model_versions", "source"), ("model_versions", "storage_location")
        for table, column in places:
            moved = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
            database.execute(moved, (str(WORK), str(tmp_path)))
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    return json.loads((tmp_path / "answers.json").read_text())


def test_its_run_opens_whole_and_resumes_as_the_same_mlflow_run(stored):
    run, before = selfplay.open_run("run"), stored["status"]
    assert run.status().details == before and len(run.candidates()) == before["candidates"]
    saved = load_checkpoint(run.path / "checkpoints", pytest.fail)
    assert saved.counters["steps"] == before["steps"] and len(saved.buffer["records"]) == 1000
    # The workers wait for the learner, or on a busy machine they could end the run before it.
    more = {"records": before["records"] + 6000, "buffer.least_samples_per_record": 3}
    selfplay.train(run_dir="run", minutes=10, overrides=more)
    assert run.status().state == "finished" and run.status().steps > before["steps"]
    later = load_checkpoint(run.path / "checkpoints", pytest.fail)
    np.testing.assert_array_equal(later.learner["network/mean"], saved.learner["network/mean"])
    assert later.buffer["added"] > saved.buffer["added"]
    with closing(sqlite3.connect("mlflow.db")) as database:
        assert database.execute("SELECT status FROM runs").fetchall() == [("FINISHED",)]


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
