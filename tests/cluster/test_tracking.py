import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import client_data
import numpy as np
import psutil
import pytest
from command import wait_for
from training import new_trainer, train

from cluster.games import make_compiler
from cluster.run.config import checked
from cluster.run.directory import RunDirectory
from cluster.tracking.mirror import BEHIND, Mirror
from cluster.tracking.process import MirrorProcess
from cluster.tracking.store import connect, ui_hint
from mancala.client.forward import forward
from mancala.client.model import Model
from mancala.lookup import find_model
from selfplay_common.errors import InputError


@pytest.fixture
def client(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{tmp_path}/mlflow.db")
    return connect(uri)


def run_with(kalah, path, *trainers):
    run = RunDirectory(path)
    with run.claimed():
        run.begin(checked({}))
    for steps, trainer in enumerate(trainers):
        run.journal.append(
            "metrics", steps=steps, values={"loss/value": 0.5, "battery/../a b:c.bin": 1}
        )
        run.promote(kalah.export(trainer.network.weights(), {}), {"steps": steps, "score": 0.5})
    return run


def mirror(kalah, run, warn=pytest.fail):
    return Mirror(run, kalah, make_compiler(kalah), warn)


def test_the_alias_follows_the_strongest_model_of_any_run(kalah, client, tmp_path):
    import mlflow.pyfunc

    weak, strong = new_trainer(kalah), train(kalah, rounds=6)
    aliases = []
    for name, trainers in [("first", [weak, weak]), ("long", [strong]), ("trial", [weak])]:
        mirror(kalah, run_with(kalah, tmp_path / name, *trainers)).catch_up()
        aliases.append(int(client.get_model_version_by_alias("kalah-6-4", "champion").version))
    assert aliases == [2, 3, 3] and len(client.search_model_versions()) == 4

    model = Model.load(tmp_path / "long" / "champion" / "mancala_weights.bin")
    assert find_model("models:/kalah-6-4@champion").to_bytes(".bin") == model.to_bytes(".bin")
    with pytest.raises(InputError, match="nobody"):
        find_model("models:/kalah-6-4@nobody")
    loaded, rows = (
        mlflow.pyfunc.load_model("models:/kalah-6-4@champion"),
        client_data.rows("vectors"),
    )
    features = np.array([row["features"] for row in rows], np.float32)
    for given in (features, np.array([[*row["pockets"], row["side"]] for row in rows])):
        np.testing.assert_allclose(
            loaded.predict(given)["value"], forward(model, features)[1], atol=1e-5
        )

    shutil.rmtree(tmp_path / "mlruns")
    client.delete_experiment(client.get_experiment_by_name("kalah-6-4").experiment_id)
    mirror(kalah, run_with(kalah, tmp_path / "afresh", weak)).catch_up()
    assert int(client.get_model_version_by_alias("kalah-6-4", "champion").version) == 5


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
    client.set_tag(logged.info.run_id, "selfplay.offset", 0)  # As if the mirror had died early.
    mirror(kalah, run).catch_up()
    assert len(client.get_metric_history(logged.info.run_id, "loss/value")) == 1
    assert len(client.search_model_versions()) == 1


def test_the_ui_hint_quotes_paths_and_hides_passwords():
    assert ui_hint("sqlite:////my runs/mlflow.db").endswith("'sqlite:////my runs/mlflow.db'")
    assert "secret" not in ui_hint("https://me:secret@mlflow.example")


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

config, run, progress = checked({}), RunDirectory(Path("run")), Progress(Counters())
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
