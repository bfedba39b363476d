"""Registered models of every kind of game, outside this project's environment."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import requests
import toy
from command import environment
from mirroring import mirror, mlflow_serving, run_with
from training import new_trainer

import selfplay
from cluster.games import make_game
from cluster.run.config import load_config
from cluster.tracking.packaging import servable

ROOT = Path(__file__).parents[3]
GAMES = ["smoke", "backgammon", "connect4", str(ROOT / "examples" / "kalah.py")]
ALONE = """
import json, sys
sys.path[:] = [sys.argv[1], *(folder for folder in sys.path if folder != sys.argv[2])]
sys.modules |= dict.fromkeys(["ray", "torch", "typer", "rich", "tomli_w", "wheel"])
import mlflow.pyfunc
for folder in sys.argv[3:]:
    example = json.load(open(f"{folder}/serving_input_example.json"))["inputs"]
    print(len(mlflow.pyfunc.load_model(folder).predict(example)))
assert sys.modules["selfplay_common"].__file__.startswith(sys.argv[1])
"""


def trained(source, folder):
    config = load_config(source, ["network.width=32", "network.blocks=1", "network.head_width=32"])
    game = make_game(config)
    return game, run_with(game, folder, new_trainer(game), config=config)


def test_a_model_runs_on_its_own_wheel_and_names_no_package_of_ours(tmp_path):
    folders = []
    for number, source in enumerate(GAMES[:3]):
        game, run = trained(source, tmp_path / f"run{number}")
        with servable(game, run.promotion(1), run.config()) as model:
            folders.append(shutil.copytree(model, tmp_path / f"model{number}"))
    *published, wheel = (folders[0] / "requirements.txt").read_text().split()
    assert all("==" in line and "selfplay" not in line for line in published)
    zipfile.ZipFile(folders[0] / wheel).extractall(site := tmp_path / "site")
    command = [sys.executable, "-P", "-c", ALONE, site, ROOT, *folders]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert done.stdout.split() == ["2", "3", "2"], done.stderr


def test_a_game_of_the_full_protocol_gets_a_signature_and_its_own_module(tmp_path):
    from mlflow.models import Model

    run = run_with(game := toy.Pig(), tmp_path / "run", new_trainer(game))
    with servable(game, run.promotion(1), run.config()) as model:
        assert Model.load(str(model)).signature.inputs.inputs[0].shape == (-1, 3)
        assert "toy.py" in zipfile.ZipFile(next(model.glob("wheels/*"))).namelist()


@pytest.mark.long
@pytest.mark.parametrize("source", GAMES)
def test_mlflow_serves_a_real_request(source, sqlite_store, tmp_path):
    game, run = trained(source, tmp_path / "run")
    mirror(game, run).catch_up()
    request = json.loads(next(tmp_path.glob("mlruns/**/serving_input_example.json")).read_text())
    options = "--model-uri", f"models:/{game.name}@champion", "--env-manager", "local"
    store = {"MLFLOW_TRACKING_URI": sqlite_store.tracking_uri}
    with mlflow_serving("models", "serve", *options, cwd=tmp_path, **store) as address:
        found = requests.post(f"{address}/invocations", json=request).json()["predictions"]
        assert requests.post(f"{address}/invocations", json={"inputs": [[1, 2]]}).status_code == 400
    model = selfplay.load_model(run.path, rules="stored")
    if source == "backgammon":
        assert found["codes"] == model.rank_plays(request["inputs"]).codes.tolist()
    else:
        np.testing.assert_allclose(
            found["value"], model.predict(request["inputs"]).value, atol=1e-5
        )
