"""Registered models of every kind of game, outside this project's environment."""

import json
import shutil
import subprocess
import sys
import venv
from functools import cache
from importlib import metadata
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
import requests
import toy
from command import environment
from mirroring import mirror, mlflow_serving, run_with
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from training import new_trainer

import selfplay
from cluster.games import make_game
from cluster.run.config import load_config
from cluster.tracking.packaging import servable

ROOT = Path(__file__).parents[3]
GAMES = ["smoke", "backgammon", "connect4", str(ROOT / "examples" / "kalah.py")]
PREDICT = """
import json, sys
import mlflow.pyfunc
for folder in sys.argv[1:]:
    example = json.load(open(f"{folder}/serving_input_example.json"))["inputs"]
    try:
        model = mlflow.pyfunc.load_model(folder)
        assert model.predict(example, {"level": "easy"})["name"][0]
        found = model.predict(example)
        print(json.dumps({name: found[name].tolist() for name in found}))
    except ImportError as error:
        print(json.dumps(str(error)))
print(json.dumps(sys.modules["selfplay_common"].__file__))
"""


def trained(source, folder, *overrides):
    small = ["network.width=32", "network.blocks=1", "network.head_width=32"]
    game = make_game(config := load_config(source, [*small, *overrides]))
    return game, run_with(game, folder, new_trainer(game), config=config)


def stored(game, run):
    with servable(game, run.promotion(1), run.config()) as model:
        return shutil.copytree(model, run.path / "model")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return [stored(*trained(source, tmp_path_factory.mktemp("run"))) for source in GAMES[:3]]


@pytest.fixture(scope="module")
def of_another_release(models, tmp_path_factory):
    """Kalah's model, with other code than that which is installed."""
    model = shutil.copytree(models[0], tmp_path_factory.mktemp("other") / "model")
    with ZipFile(model / "code" / "packages.zip", "w") as archive:
        for package in ("mancala", "selfplay_common"):
            archive.writestr(f"{package}/__init__.py", "raise SystemExit('the stored code ran')")
    return model


def predictions(*folders, cwd, python=sys.executable, first=""):
    """What a new process makes of each model's example, and then where it found our code."""
    command, variables = [python, "-P", "-c", first + PREDICT, *folders], environment(PYTHONPATH="")
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def assert_answers_as_its_run(found, folder):
    model = selfplay.load_model(folder.parent, rules="stored")
    rows = json.loads((folder / "serving_input_example.json").read_text())["inputs"]
    if "codes" in found:
        assert found["codes"] == model.rank_plays(rows).codes.tolist()
    else:
        np.testing.assert_allclose(found["value"], model.predict(rows).value, atol=1e-5)


def modules_not_installed_by(requirements):
    wanted, waiting = set(), [Requirement(line) for line in requirements.read_text().split()]
    while waiting:
        if (name := canonicalize_name(waiting.pop().name)) not in wanted:
            wanted.add(name)
            further = map(Requirement, metadata.requires(name) or ())
            waiting += [one for one in further if not one.marker or one.marker.evaluate()]
    owners = metadata.packages_distributions()
    return [
        module
        for module, names in owners.items()
        if wanted.isdisjoint(map(canonicalize_name, names)) and not (ROOT / module).exists()
    ]


def test_models_of_one_release_run_together_on_their_requirements_alone(
    models, of_another_release, tmp_path
):
    absent = modules_not_installed_by(models[0] / "requirements.txt")
    assert {"ray", "torch", "typer"} <= set(absent)
    hide = f"""import os, sys
sys.path[:] = [one for one in sys.path if not os.path.isdir(one + "/selfplay_common")]
sys.modules |= dict.fromkeys({absent})"""
    *found, refusal, place = predictions(*models, of_another_release, cwd=tmp_path, first=hide)
    for answer, model in zip(found, models, strict=True):
        assert_answers_as_its_run(answer, model)
    assert "separate processes" in refusal and not Path(place).exists()


def test_a_models_own_code_never_takes_the_place_of_the_installed(
    models, of_another_release, tmp_path
):
    installed = f"import sys; sys.path.insert(0, {str(ROOT)!r})"
    found, place = predictions(of_another_release, cwd=tmp_path, first=installed)
    assert_answers_as_its_run(found, models[0])
    assert Path(place).is_relative_to(ROOT)


def reply(folder, inputs, **params):
    """What MLflow's server answers, as strict JSON, or else the message of its refusal."""
    from mlflow.exceptions import MlflowException
    from mlflow.pyfunc import scoring_server

    request = json.dumps({"inputs": inputs, "params": params})
    try:
        found = scoring_server.invocations(request, "application/json", loaded(folder), None)
    except MlflowException as error:
        assert error.get_http_status_code() == 400 and "Traceback" not in error.serialize_as_json()
        return error.message
    return json.loads(found.response, parse_constant=pytest.fail)["predictions"]


@cache
def loaded(folder):
    import mlflow.pyfunc

    return mlflow.pyfunc.load_model(str(folder))


def test_a_reply_has_a_legal_action_its_name_and_the_probabilities(models):
    found = reply(models[2], ["111111", "1212121"])
    (odds, over), logits = np.array(found["probabilities"]), np.array(found["logits"][0][1:])
    assert found["action"] == [odds.argmax(), -1] and found["name"] == [f"{odds.argmax() + 1}", ""]
    assert found["logits"][0][0] is None and odds[0] == 0 and not over.any()
    np.testing.assert_allclose(odds[1:], np.exp(logits) / np.exp(logits).sum(), rtol=1e-5)
    assert loaded(models[2]).predict(["111111"])["logits"][0, 0] == -np.inf


@pytest.mark.parametrize("budget", [{"simulations": 50}, {"milliseconds": 20}, {"level": "Hard"}])
def test_with_a_budget_an_untrained_model_finds_the_win(models, budget):
    found = reply(models[2], ["121212", "747475"], **budget)
    assert (found["name"], found["value"]) == (["1", "7"], [1, 1])
    capture = [0, 1, 0, 0, 1, 0, 15, 12, 0, 0, 0, 0, 1, 18]
    assert reply(models[0], [capture], **budget)["name"] == ["5"]


def test_backgammon_names_its_play_and_looks_ahead_by_level(models):
    model = selfplay.load_model(models[1].parent)
    rows = json.loads((models[1] / "serving_input_example.json").read_text())["inputs"]
    plain, deeper = reply(models[1], rows), reply(models[1], rows, level="medium")
    assert plain["action"] == [plain["codes"][0][0]] and "/" in plain["name"][0]
    assert plain["value"] == pytest.approx(model.predict(rows).value, abs=0.02)
    assert deeper["value"] != plain["value"]
    assert "its budget is a level" in reply(models[1], rows, simulations=5)


def test_a_bad_request_gets_its_reason(models):
    assert "move 7: 1 is not legal there" in reply(models[2], ["1111111"])
    assert "the board holds 14 stones" in reply(models[0], [[1] * 14])
    assert "expected easy, medium, hard" in reply(models[2], ["4"], level="expert")
    assert "simulations is -1" in reply(models[2], ["4"], simulations=-1)
    assert "only one of" in reply(models[2], ["4"], simulations=5, level="easy")
    with pytest.raises(selfplay.InputError, match="not legal there"):
        loaded(models[2]).predict(["1111111"])


def test_the_requirements_name_what_a_users_rules_import(tmp_path):
    rules = tmp_path / "mine.py"
    rules.write_text(f"from yaml import safe_load\nimport math\n{Path(GAMES[3]).read_text()}")
    model = stored(*trained(str(rules), tmp_path / "run"))
    pins = dict(line.split("==") for line in (model / "requirements.txt").read_text().split())
    assert pins["PyYAML"] == metadata.version("pyyaml")
    assert not {"math", "torch", "selfplay-cluster"} & set(pins)


def test_a_game_of_the_full_protocol_gets_a_signature_and_its_own_module(tmp_path):
    from mlflow.models import Model

    model = stored(game := toy.Pig(), run_with(game, tmp_path / "run", new_trainer(game)))
    assert Model.load(str(model)).signature.inputs.inputs[0].shape == (-1, 3)
    assert "toy.py" in ZipFile(model / "code" / "packages.zip").namelist()


@pytest.mark.long
def test_models_predict_in_a_new_environment_made_from_their_requirements(models, tmp_path):
    users = stored(*trained(GAMES[3], tmp_path / "user"))
    convolutional = stored(*trained("connect4", tmp_path / "conv", "network.kind=conv"))
    venv.create(tmp_path / "venv", with_pip=True)
    python = tmp_path / "venv" / "bin" / "python"
    for model in (*models, users, convolutional):  # Each needs what the one before it does.
        install = [python, "-m", "pip", "install", "--quiet", "-r", model / "requirements.txt"]
        subprocess.run(install, cwd=tmp_path, env=environment(PYTHONPATH=""), check=True)
        found, place = predictions(model, cwd=tmp_path, python=python)
        assert_answers_as_its_run(found, model)
        assert not Path(place).is_relative_to(ROOT)


@pytest.mark.long
@pytest.mark.parametrize("source", GAMES)
def test_mlflow_serves_a_real_request(source, sqlite_store, tmp_path):
    game, run = trained(source, tmp_path / "run")
    mirror(game, run).catch_up()
    folder = stored(game, run)
    request = json.loads((folder / "serving_input_example.json").read_text())
    options = "--model-uri", f"models:/{game.name}@champion", "--env-manager", "local"
    store = {"MLFLOW_TRACKING_URI": sqlite_store.tracking_uri}
    with mlflow_serving("models", "serve", *options, cwd=tmp_path, **store) as address:
        found = requests.post(f"{address}/invocations", json=request).json()["predictions"]
        hard = requests.post(f"{address}/invocations", json=request | {"params": {"level": "hard"}})
        assert hard.json()["predictions"]["value"] != found["value"]
        bad = requests.post(f"{address}/invocations", json={"inputs": [[1, 2]]})
        assert bad.status_code == 400 and "unexpected" not in bad.json()["message"]
    assert_answers_as_its_run(found, folder)
