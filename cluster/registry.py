"""MLflow's model registry: a version for each promotion, and the alias of the strongest."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from actors.game import Compiler, Game
from cluster.journal import Event
from gate.match import play_pairs

ALIAS = "champion"
CHALLENGE_PAIRS = 256


def register(
    client: Any, run_id: str, game: Game, compiler: Compiler, folder: Path, facts: Event
) -> None:
    """Make the promotion in `folder` a version, unless it is one, and move the alias if it is due."""
    from mlflow.exceptions import MlflowException

    try:
        client.create_registered_model(game.name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    number = str(facts["number"])
    own = client.search_model_versions(f"run_id = '{run_id}'")
    version = next((one for one in own if one.tags.get("promotion") == number), None)
    if version is None:
        source = _upload(client, run_id, game, folder)
        tags = {"promotion": number, "steps": str(facts["steps"]), "score": str(facts["score"])}
        version = client.create_model_version(game.name, source, run_id, tags=tags)
    if _deserves_alias(client, version, game, compiler, (folder / game.weights_file).read_bytes()):
        client.set_registered_model_alias(game.name, ALIAS, version.version)


def _upload(client: Any, run_id: str, game: Game, folder: Path) -> str:
    """Log the exported files, with the description that makes them a `pyfunc` model."""
    from mlflow.models import Model
    from mlflow.pyfunc import add_to_model

    model, place = Model(run_id=run_id), f"promotions/{folder.name}"
    add_to_model(model, loader_module=game.serving_module, data=game.weights_file)
    client.log_artifacts(run_id, str(folder), place)
    client.log_text(run_id, model.to_yaml(), f"{place}/MLmodel")
    return f"{client.get_run(run_id).info.artifact_uri}/{place}"


def _deserves_alias(client: Any, version: Any, game: Game, compiler: Compiler, data: bytes) -> bool:
    """Within a run the gate has decided. Scores of different runs do not compare, so they play."""
    held = client.get_registered_model(game.name).aliases.get(ALIAS)
    if held is None:
        return True
    holder = client.get_model_version(game.name, held)
    if holder.run_id == version.run_id:
        return int(version.version) > int(holder.version)
    players = [
        game.contender(compiler(game.load(one)))
        for one in (data, download(client, holder, game.weights_file))
    ]
    rng = np.random.default_rng(0)
    points = play_pairs(game, players[0], players[1], game.openings(CHALLENGE_PAIRS, rng), rng)
    client.set_model_version_tag(
        game.name, version.version, f"score_against_{held}", f"{points.mean():.3f}"
    )
    return bool(points.mean() > 0.5)


def download(client: Any, version: Any, name: str) -> bytes:
    """One file of a registered version."""
    from mlflow.artifacts import download_artifacts

    with tempfile.TemporaryDirectory() as folder:
        uri = client.get_model_version_download_uri(version.name, version.version)
        path = download_artifacts(
            f"{uri}/{name}", dst_path=folder, tracking_uri=client.tracking_uri
        )
        return Path(path).read_bytes()
