"""What was released at commit bec487c keeps working: its names, and the files that it stored.

`tests/support/freeze_release.py` recorded both from a checkout of that commit.
"""

import importlib
import inspect
import json
import pickle
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from functools import reduce
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from command import environment
from freeze_release import BOARD, WORK

import selfplay
from backgammon.training.dataset import Dataset
from cluster.games import make_game
from cluster.run.checkpoints import load_checkpoint
from cluster.run.config import Config

DATA = Path(__file__).parent / "data" / "released"
INTERFACE = json.loads((DATA / "interface.json").read_text())


@pytest.mark.parametrize("name", INTERFACE)
def test_every_name_is_there_and_takes_its_arguments(name):
    module = importlib.import_module(name)
    for path, released in INTERFACE[name].items():
        found = reduce(getattr, path.split("."), module)
        if isinstance(released, dict):
            hints = (inspect.get_annotations(base) for base in found.__mro__)
            fields = [field for part in hints for field in part]
            if hasattr(found, "model_fields"):
                assert not released["fields"] or set(released["fields"]) <= set(dict(found()))
            elif released["fields"]:
                assert fields[: len(released["fields"])] == released["fields"], path
        elif released:
            (positional, keywords, optional), signature = released, inspect.signature(found)
            bound = signature.bind(*positional, **{keyword: keyword for keyword in keywords})
            assert all(key == value for key, value in bound.arguments.items()), path
            signature.bind(*positional[: len(positional) - optional], **dict.fromkeys(keywords))


def python(program, *arguments, cwd):
    command = [sys.executable, *program, *arguments]
    done = subprocess.run(command, cwd=cwd, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_an_old_program_runs_in_a_fresh_process_even_if_it_is_called_selfplay(tmp_path):
    (tmp_path / "selfplay.py").write_text("""
from common.errors import InputError
import cluster.tracking, cluster.kalah.publishing
from cluster.config import load_config
from cluster.models import find_model
from mancala import rules
from mancala.variant import *

try:
    load_config("smoke", ["kalah.pits=99"])
except InputError:
    print(find_model(None).variant == Variant(), rules.legal(Variant().start()).sum())
print(cluster.tracking.without_password("a://b:c@d"), cluster.kalah.publishing.CLIENT.name)
""")
    assert python(["selfplay.py"], cwd=tmp_path) == "True 6\na://b:***@d kalah-6-4\n"


def test_the_old_module_form_of_the_command_works(tmp_path):
    assert selfplay.__version__ in python(["-m", "cluster", "--version"], cwd=tmp_path)


def test_an_old_class_takes_its_old_arguments_and_an_old_module_can_be_patched():
    from cluster.run import config
    from cluster.runtime.driver.worker_pool import WorkerPool
    from cluster.staffing import Staffing

    pool = Staffing(config.Config(), 1, team=None, progress=None, past=[])
    assert isinstance(pool, WorkerPool) and pool.weights_are_due
    with mock.patch("cluster.config.SIZE_LIMIT", 1), pytest.raises(selfplay.InputError):
        config.load_config()
    assert config.load_config().game == "kalah"


def test_old_modules_pickle_and_star_imports_give_the_old_names():
    assert pickle.loads(pickle.dumps(old := importlib.import_module("mancala.variant"))) is old
    names = {}
    for module in ("cluster.models", "cluster.tracking", "cluster.games", "cluster.team"):
        exec(f"from {module} import *", names)
    assert {"find_model", "locate", "connect", "GAMES", "make_game", "Team"} <= names.keys()


def test_a_copied_config_makes_the_game_that_it_names():
    assert make_game(Config().model_copy(update={"game": "backgammon"})).name == "backgammon"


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
