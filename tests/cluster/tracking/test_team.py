"""MLflow as a team uses it. Most tests run on SQLite, and if `long` on a server and PostgreSQL."""

import json
import shutil
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import client_data
import numpy as np
import pytest
import requests
from browser import chromium
from command import refusal, wait_for
from command import selfplay as command
from hypothesis import given
from hypothesis import strategies as st
from mirroring import mirror, mlflow_serving, postgres, run_with
from rules_games import NOUGHTS
from training import new_trainer, train

import selfplay
from cluster.environment import changed
from cluster.run.config import load_config
from cluster.run.origin import origin
from cluster.run.progress import Counters, Progress
from cluster.tracking import registry
from cluster.tracking.experiments import find_run
from cluster.tracking.failures import describe_failure
from cluster.tracking.reruns import recorded_config
from cluster.tracking.store import (
    LOCAL_UI,
    connect,
    links_to,
    tracking_uri,
    ui_hint,
)
from mancala.client.forward import forward
from selfplay_common.errors import InputError

PASSWORD = "correct-horse-battery"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    pytest.importorskip("flask_wtf")
    folder = tmp_path_factory.mktemp("server")
    (folder / "auth.ini").write_text(
        f"[mlflow]\ndefault_permission = READ\ndatabase_uri = sqlite:///{folder}/auth.db\n"
        f"admin_username = admin\nadmin_password = {PASSWORD}\nauth_cache_ttl_seconds = 3600\n"
    )
    options = "--workers", "1", "--app-name", "basic-auth", "--backend-store-uri", "sqlite:///s.db"
    secrets = {"MLFLOW_AUTH_CONFIG_PATH": "auth.ini", "MLFLOW_FLASK_SERVER_SECRET_KEY": PASSWORD}
    with mlflow_serving("server", *options, cwd=folder, **secrets) as address:
        for user in ("first", "second"):
            account = {"username": user, "password": PASSWORD}
            url = f"{address}/api/2.0/mlflow/users/create"
            requests.post(url, json=account, auth=("admin", PASSWORD)).raise_for_status()
        yield address


@pytest.fixture
def on_server(server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "first")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)
    return connect(server)


@pytest.fixture(scope="module")
def database():
    with postgres() as uri:
        yield uri


@pytest.fixture
def on_postgres(database, monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", database)
    monkeypatch.chdir(tmp_path)
    return connect(database)


SHARED = [pytest.param(store, marks=pytest.mark.long) for store in ("on_server", "on_postgres")]


@pytest.fixture(params=["sqlite_store", *SHARED])
def client(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def networks(kalah):
    return SimpleNamespace(weak=new_trainer(kalah), strong=train(kalah, rounds=6))


@pytest.fixture
def name():
    return f"n{uuid.uuid4().hex[:8]}"


@pytest.fixture
def begin(kalah, tmp_path, name):
    """Makes a run whose experiment and registered model have the test's own name."""

    def make(*trainers, config=(), **tracking):
        tracking = {"experiment": name, "registered_name": name} | tracking
        folder, facts = tmp_path / uuid.uuid4().hex, {"began": time.time() - 57, "origin": origin()}
        return run_with(
            kalah, folder, *trainers, config={"tracking": tracking, **dict(config)}, **facts
        )

    return make


def logged(client, run):
    return find_run(client, run.description()["id"])


def holder(client, name):
    return int(client.get_model_version_by_alias(name, "champion").version)


def test_the_alias_follows_the_strongest_model_of_any_run(kalah, client, begin, networks, name):
    import mlflow.pyfunc

    weak, strong, holders = networks.weak, networks.strong, []
    for run in (
        runs := [begin(weak, weak), begin(strong, take_alias=False), begin(strong), begin(weak)]
    ):
        mirror(kalah, run).catch_up()
        holders.append(holder(client, name))
    assert holders == [2, 2, 4, 4] and len(client.search_model_versions(f"name = '{name}'")) == 5

    model, uri = selfplay.load_model(runs[2].path).weights, f"models:/{name}@champion"
    for source in (uri, f"models:/{name}/4"):
        assert selfplay.load_model(source).weights.to_bytes(".bin") == model.to_bytes(".bin")
    with pytest.raises(InputError, match="nobody"):
        selfplay.load_model(f"models:/{name}@nobody")
    assert selfplay.match(uri, runs[2].path, pairs=8).score == 0.5
    assert selfplay.evaluate(uri, against=f"value:1:{uri}", pairs=4).measurements["pairs"] == 4
    loaded, rows = mlflow.pyfunc.load_model(uri), client_data.rows("vectors")
    features = np.array([row["features"] for row in rows], np.float32)
    boards = [[*row["pockets"], row["side"]] for row in rows]
    for given_rows in (features, boards, np.array(boards)):
        found = loaded.predict(given_rows)["value"]
        np.testing.assert_allclose(found, forward(model, features)[1], atol=1e-5)


def test_a_holder_that_cannot_be_played_keeps_the_alias(
    kalah, sqlite_store, begin, networks, name, tmp_path
):
    mirror(kalah, begin(networks.strong)).catch_up()
    shutil.rmtree(tmp_path / "mlruns")
    mirror(kalah, begin(networks.weak), (warnings := []).append).catch_up()
    assert holder(sqlite_store, name) == 1 and "does not take @champion" in warnings[0]


def test_of_two_runs_that_promote_at_once_the_stronger_holds_the_alias(client, name):
    """Each has beaten the holder before either sets the alias, and the weakest comes last."""
    client.create_registered_model(name)
    versions = [client.create_model_version(name, "s3://bucket/files") for _ in range(4)]
    client.set_registered_model_alias(name, "champion", 1)

    def claim(version):
        def beats(held):
            time.sleep(1 if int(version.version) == 4 else 2)
            return int(version.version) > int(held.version)

        registry._claim_alias(client, version, beats)

    list(ThreadPoolExecutor(3).map(claim, versions[1:]))
    assert holder(client, name) == 4
    assert [one.name for one in client.search_registered_models(f"name LIKE '{name}%'")] == [name]


def test_a_lock_whose_owner_died_is_broken(sqlite_store, kalah, begin, networks, name, monkeypatch):
    monkeypatch.setattr(registry, "LOCK_SECONDS", 0.5)
    sqlite_store.create_registered_model(f"{name}-alias-lock")
    mirror(kalah, begin(networks.weak)).catch_up()
    assert holder(sqlite_store, name) == 1


def test_a_run_has_its_names_its_origin_its_duration_and_its_models(
    kalah, client, begin, networks, name, monkeypatch
):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", f"team/{name}")
    run, said = begin(networks.weak, experiment=None, run_name="mine", tags={"ticket": 7}), []
    run.end(Progress(Counters(steps=5), "finished").status())
    mirror(kalah, run, say=said.append).catch_up()
    info, tags = logged(client, run).info, logged(client, run).data.tags
    experiment = client.get_experiment(info.experiment_id)
    assert (experiment.name, info.run_name, tags["ticket"]) == (f"team/{name}", "mine", "7")
    assert experiment.tags["mlflow.experimentKind"] == "custom_model_development"
    assert info.status == "FINISHED" and 57_000 <= info.end_time - info.start_time < 90_000
    assert tags["selfplay.version"] == selfplay.__version__ and "python" in tags["selfplay.command"]
    assert tags["mlflow.user"] == tags["selfplay.user"] and "cores" in tags["selfplay.hardware"]
    assert f"/#/experiments/{info.experiment_id}/runs/{info.run_id}" in said[0]
    (model,) = client.search_logged_models([info.experiment_id])
    assert (model.source_run_id, str(model.status)) == (info.run_id, "READY")

    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")  # A resumed run stays where it is.
    mirror(kalah, run, say=said.append).catch_up()
    assert said[2] == said[0]


def test_the_recorded_config_is_the_runs_own(kalah, client, begin, networks, name):
    config = {
        "init": "runs/moved-on",
        "publish_to": "client",
        "kalah": {"search": {"endgame_boost": {12: 2}}},
    }
    mirror(kalah, run := begin(networks.weak, config=config)).catch_up()
    run_id, said = logged(client, run).info.run_id, []
    again = recorded_config(f"runs:/{run_id}", ["seed=3"], said.append).flat()
    assert {key: value for key, value in again.items() if value != run.config().flat()[key]} == {
        "seed": 3,
        "init": f"models:/{name}/1",
        "publish_to": None,
        "tracking.tags": {"rerun_of": run_id},
    }
    assert "published to client" in said[0]
    for wrong in ("runs:/", "runs:/" + "0" * 32):
        with pytest.raises(InputError, match="runs:/"):
            recorded_config(wrong, [], print)


def test_what_was_deleted_stays_deleted(kalah, client, begin, networks, name):
    mirror(kalah, run := begin(networks.weak)).catch_up()
    info = logged(client, run).info
    client.delete_run(info.run_id)
    with pytest.raises(InputError, match="was deleted"):
        mirror(kalah, run).catch_up()
    client.delete_experiment(info.experiment_id)
    with pytest.raises(InputError, match=r"tracking\.experiment"):
        mirror(kalah, begin(networks.weak)).catch_up()
    assert client.get_experiment(info.experiment_id).lifecycle_stage == "deleted"
    assert len(client.search_model_versions(f"name = '{name}'")) == 1


def test_files_that_cannot_be_uploaded_hold_up_no_metric(
    kalah, sqlite_store, begin, networks, name
):
    sqlite_store.create_experiment(name, "nowhere://bucket")
    run, warnings = begin(networks.weak, networks.weak), []
    run.end(Progress(Counters(steps=1), "finished").status())
    (failing := mirror(kalah, run, warnings.append)).start()
    failing.finish()
    found = logged(sqlite_store, run)
    assert len(sqlite_store.get_metric_history(found.info.run_id, "loss/value")) == 2
    assert found.info.status == "FINISHED" and "its files and models wait" in warnings[0]


def test_an_idle_run_and_a_killed_one_fail_and_a_copy_reports_nothing(
    kalah, client, begin, tmp_path
):
    idle, killed = begin(), begin()
    idle.end(Progress(Counters(), "finished").status())
    for run in (idle, killed):
        mirror(kalah, run).catch_up()
    assert [logged(client, run).info.status for run in (idle, killed)] == ["FAILED", "RUNNING"]
    copied = selfplay.report(shutil.copytree(killed.path, tmp_path / "copy"))
    run_id = logged(client, killed).info.run_id
    assert "it is a copy" in copied.warnings[0]
    assert "report.html" not in [file.path for file in client.list_artifacts(run_id)]
    assert selfplay.report(killed.path).logged_to == (killed.path,)
    assert logged(client, killed).info.status == "FAILED"


def test_a_registry_of_its_own_gets_the_versions(
    kalah, sqlite_store, empty_store, begin, networks, name, tmp_path, monkeypatch
):
    monkeypatch.setenv(
        "MLFLOW_REGISTRY_URI", f"sqlite:///{shutil.copy(empty_store, tmp_path / 'r.db')}"
    )
    mirror(kalah, begin(networks.weak)).catch_up()
    assert not sqlite_store.search_model_versions()
    assert selfplay.load_model(f"models:/{name}@champion").game == "kalah-6-4"


def test_the_default_store_moves_with_a_folder_of_any_name(
    kalah, networks, empty_store, tmp_path, monkeypatch
):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    (first := tmp_path / "My%20Project").mkdir()
    shutil.copy(empty_store, first)
    monkeypatch.chdir(first)
    mirror(kalah, run_with(kalah, first / "a", networks.strong)).catch_up()
    monkeypatch.chdir(second := first.rename(tmp_path / "50%41 #1?"))
    mirror(kalah, run_with(kalah, second / "b", networks.weak)).catch_up()
    assert selfplay.match("models:/kalah-6-4@champion", "a", pairs=4).score == 0.5
    assert len(connect(tracking_uri()).search_model_versions()) == 2
    assert list(tmp_path.iterdir()) == [second]


@given(
    st.sampled_from(
        ["postgresql://me:{}@db/x", "http://a@b.example:{}@host:80", "https://host?password={}"]
    ),
    st.lists(st.sampled_from([*"/+@:#?% [", ";key="]), max_size=3),
)
def test_no_piece_of_a_password_is_printed(form, marks):
    uri = form.format("".join(f"Zq{number}{mark}" for number, mark in enumerate(marks)) + "Zq")
    run = SimpleNamespace(info=SimpleNamespace(experiment_id=1, run_id=2))
    with changed({"MLFLOW_TRACKING_URI": uri}):
        error = OSError(f"{uri!r} has no host {uri[uri.rindex('Zq') :].lower()}")
        printed = [ui_hint(uri), *links_to(uri, run), describe_failure(uri, error)]
    assert "zq" not in " ".join(printed).lower()


@pytest.mark.parametrize(
    "uri", ["http://me:Zq+1@Zq2@127.0.0.1:0", "postgresql://me:Zq/1@/x?password=Zq"]
)
def test_a_command_that_fails_on_the_store_prints_no_password(uri):
    done = command("convert", "models:/a@b", "a.bin", MLFLOW_TRACKING_URI=uri)
    assert done.returncode == 2 and "MLflow at" in done.stderr and "zq" not in done.stderr.lower()


@pytest.mark.long
def test_a_second_user_is_told_to_choose_names_and_then_can(
    kalah, on_server, begin, networks, name, monkeypatch
):
    mirror(kalah, begin(networks.weak)).catch_up()
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "second")
    (refused := mirror(kalah, begin(networks.weak), (warnings := []).append)).start()
    refused.finish()
    assert "tracking.experiment" in warnings[0] and PASSWORD not in json.dumps(warnings)
    mirror(
        kalah, begin(networks.weak, experiment=f"{name}2", registered_name=f"{name}2")
    ).catch_up()
    assert holder(on_server, f"{name}2") == 1


@pytest.mark.long
def test_the_printed_links_open_on_the_runs_and_their_models(
    kalah, sqlite_store, begin, networks, tmp_path
):
    mirror(kalah, begin(networks.weak, run_name="the-run"), say=(said := []).append).catch_up()
    options = "--workers", "1", "--backend-store-uri", tracking_uri()
    with mlflow_serving("ui", *options, cwd=tmp_path) as address, chromium(1400) as browser:

        def shows(text):
            return wait_for(lambda: text in browser.find_element("tag name", "body").text, 40)

        for line in said:
            browser.get(address + line.partition(LOCAL_UI)[2])
            assert shows("the-run")
        browser.find_element("link text", "Models").click()
        assert shows("Source run") and shows("champion-1")


def test_a_recorded_config_runs_its_code_only_with_consent(client, tmp_path):
    witness, rules = tmp_path / "ran", tmp_path / "game.py"
    rules.write_text(f"{NOUGHTS}\nopen({str(witness)!r}, 'w').close()")
    (tmp_path / "config.toml").write_text((config := load_config(str(rules))).as_toml())
    witness.unlink()
    run_id = client.create_run(client.create_experiment(uuid.uuid4().hex)).info.run_id
    client.log_artifact(run_id, tmp_path / "config.toml")
    source = f"runs:/{run_id}"
    for words in (["train", source], ["sweep", source, "--vary", "network.width=8,16"]):
        uri = {"MLFLOW_TRACKING_URI": tracking_uri()}
        assert "--rules stored" in refusal(*words, "--run-dir", tmp_path / "run", **uri)
    assert not witness.exists()
    for allowed in ("stored", str(rules)):
        assert recorded_config(source, [], print, allowed).rules == config.rules
