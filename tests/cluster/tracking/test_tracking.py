import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress

import psutil
import pytest
from command import wait_for
from hypothesis import given
from hypothesis import strategies as st
from mirroring import mirror, run_with
from training import new_trainer

from cluster.run.directory import RunDirectory
from cluster.tracking.failures import LONGEST, one_line
from cluster.tracking.mirror import BEHIND, FILES, NUMBERS
from cluster.tracking.process import MirrorProcess
from cluster.tracking.store import connect, reading, ui_hint
from selfplay_common.errors import InputError


@pytest.fixture
def client(sqlite_store):
    return sqlite_store


def test_what_a_dead_server_missed_arrives_later_and_once(kalah, client, tmp_path, monkeypatch):
    run, warnings = run_with(kalah, tmp_path / "run", new_trainer(kalah)), []
    with socket.socket() as closed, monkeypatch.context() as patch:
        closed.bind(("127.0.0.1", 0))
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{closed.getsockname()[1]}")
        failing = mirror(kalah, run, warnings.append)
        failing.start()
        failing.finish()
    assert "waits in the run directory" in warnings[0]

    mirror(kalah, run).catch_up()
    (logged,) = client.search_runs([client.get_experiment_by_name("kalah-6-4").experiment_id])
    for part in (NUMBERS, FILES):  # As if the mirror had died early.
        client.set_tag(logged.info.run_id, part, 0)
    mirror(kalah, run).catch_up()
    assert len(client.get_metric_history(logged.info.run_id, "loss/value")) == 1
    assert len(client.search_model_versions()) == 1


@pytest.mark.parametrize(
    "revision, advice",
    [
        ("4465047574b1", "an older MLflow.*mlflow db upgrade` with its URI$"),  # Of MLflow 2.
        ("0123456789ab", "a newer MLflow.*pip install --upgrade mlflow.*_TRACKING_URI$"),
    ],
)
def test_a_store_of_another_release_is_called_what_it_is(revision, advice, empty_store, tmp_path):
    with closing(sqlite3.connect(path := shutil.copy(empty_store, tmp_path))) as store, store:
        store.execute("UPDATE alembic_version SET version_num = ?", [revision])
    with pytest.raises(InputError, match=advice), reading(f"sqlite:///{path}"):
        pass


def test_a_missing_driver_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(InputError, match="pip install 'psycopg"), reading("postgresql:///x"):
        pass


@given(st.lists(st.integers(1, 60), min_size=1, max_size=12))
def test_a_long_error_is_cut_between_its_sentences(lengths):
    sentences = ["word\n" * length + "end" for length in lengths]
    line = one_line(". ".join(sentences) + ".")
    assert line.endswith("end") and len(line) <= LONGEST and "\n" not in line


def test_the_ui_hint_quotes_paths():
    assert ui_hint("sqlite:////my runs/mlflow.db").endswith("'sqlite:////my runs/mlflow.db'")


def test_a_store_whose_creation_was_cut_short_is_made_again(tmp_path):
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    script = f"from cluster.tracking.store import connect; connect({uri!r})"
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        wait_for(lambda: process.poll() is not None or any(tmp_path.iterdir()))
        process.kill()
    assert connect(uri).search_registered_models() == []


DRIVER = """
import sys
from pathlib import Path
import cluster.runtime.train
from cluster.run.config import checked
from cluster.display import Display
from cluster.games import make_game
from cluster.run.progress import Counters, Progress
from cluster.runtime.recording import recorded
from cluster.run.directory import RunDirectory

config, run, progress = checked({}), RunDirectory(Path("run")), Progress(Counters(steps=1))
with run.claimed(), recorded(config, make_game(config), run, progress, Display()):
    progress.state = input()
assert "mlflow" not in sys.modules
"""


@contextmanager
def driver(folder):
    """A process that records a run until it is told the run's last state, and its one child."""
    for name in ("common", "random", "mlflow"):
        (folder / f"{name}.py").write_text("raise SystemExit('imported a file of the user')")
    command, pipes = [sys.executable, "-P", "-c", DRIVER], subprocess.PIPE
    with psutil.Popen(command, cwd=folder, stdin=pipes, stderr=pipes, text=True) as process:
        try:
            (child,) = wait_for(lambda: [*filter(is_a_mirror, process.children())])
            yield process, child
        finally:
            if process.poll() is None:
                process.kill()


def is_a_mirror(process):
    with suppress(psutil.Error):
        return "cluster.tracking.child" in " ".join(process.cmdline())


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def silent_server(monkeypatch):
    """It accepts a request and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(240)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "3600")
        yield server


@pytest.mark.long
def test_a_killed_mirror_is_replaced_by_one_that_sends_everything(kalah, client, tmp_path):
    run_with(kalah, tmp_path / "run", new_trainer(kalah))
    with driver(tmp_path) as (process, child):
        child.kill()
        _, warnings = process.communicate("finished\n")
    assert process.returncode == 0 and "killed by signal 9" in warnings and BEHIND not in warnings
    (logged,) = client.search_runs([client.get_experiment_by_name("kalah-6-4").experiment_id])
    assert logged.info.status == "FINISHED" and len(client.search_model_versions()) == 1


def test_the_mirror_outlives_signals_passes_on_warnings_and_dies_with_its_parent(
    silent_server, tmp_path
):
    with driver(tmp_path) as (process, child):
        request, _ = silent_server.accept()
        for number in (signal.SIGINT, signal.SIGTERM):
            os.kill(child.pid, number)
        request.close()
        assert "waits in the run directory" in process.stderr.readline() and not has_ended(child)
        process.kill()
        wait_for(lambda: has_ended(child))


def test_a_stopped_run_writes_its_status_and_leaves_a_mirror_that_hangs(silent_server, tmp_path):
    with driver(tmp_path) as (process, child):
        child.suspend()
        _, warnings = process.communicate("interrupted\n")
    assert RunDirectory(tmp_path / "run").status()["state"] == "interrupted"
    assert warnings == f"warning: {BEHIND}\n" and process.returncode == 0 and has_ended(child)


def test_a_mirror_that_cannot_work_says_why_once_and_lets_the_run_end(tmp_path):
    warnings = []
    broken = MirrorProcess(RunDirectory(tmp_path), warnings.append)
    broken.start()
    wait_for(lambda: warnings)
    broken.finish()
    assert "holds no run" in warnings[0] and warnings[1:] == [BEHIND]
