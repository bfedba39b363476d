import shutil
import socket
import subprocess
import sys

import client_data
import numpy as np
import pytest
from command import wait_for
from training import new_trainer, train

from cluster.config import checked
from cluster.games import make_compiler
from cluster.models import find_model
from cluster.rundir import RunDirectory
from cluster.tracking import Mirror, connect, ui_hint
from common.errors import InputError
from mancala.forward import forward
from mancala.model import Model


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
    script = f"from cluster.tracking import connect; connect({uri!r})"
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        wait_for(lambda: process.poll() is not None or any(tmp_path.iterdir()))
        process.kill()
    assert connect(uri).search_registered_models() == []
