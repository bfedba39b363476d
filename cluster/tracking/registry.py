"""MLflow's model registry: a version for each promotion, and the alias of the strongest."""

import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from actors.game import Compiler, Game
from cluster.run.journal import Event
from gate.match import play_match
from selfplay_common.errors import InputError, OtherRulesError

ALIAS = "champion"
CHALLENGE_PAIRS = 512


def register(
    client: Any, run_id: str, game: Game, compiler: Compiler, folder: Path, facts: Event
) -> None:
    """Make the promotion in `folder` a version, once, and move the alias if that is due."""
    from mlflow.exceptions import MlflowException

    try:
        client.create_registered_model(game.name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    number = str(facts["number"])
    version = promoted_version(client, run_id, facts["number"])
    if version is None:
        source = _upload(client, run_id, game, folder)
        tags = {"promotion": number, "steps": str(facts["steps"]), "score": str(facts["score"])}
        version = client.create_model_version(game.name, source, run_id, tags=tags)
    if _deserves_alias(client, version, game, compiler, (folder / game.weights_file).read_bytes()):
        client.set_registered_model_alias(game.name, ALIAS, version.version)


def promoted_version(client: Any, run_id: str, number: int) -> Any:
    """The version that a run's promotion became, or None."""
    own = client.search_model_versions(f"run_id = '{run_id}'")
    return next((one for one in own if one.tags.get("promotion") == str(number)), None)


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
    """Whether `version` should take the `champion` alias from the version that holds it.

    Within a run the gate has decided, so the later one wins. Scores of different runs cannot be
    compared, so their models play a match.
    """
    held = client.get_registered_model(game.name).aliases.get(ALIAS)
    if held is None:
        return True
    holder = client.get_model_version(game.name, held)
    if holder.run_id == version.run_id:
        return int(version.version) > int(holder.version)
    try:
        held_weights = game.load(download(client, holder, game.weights_file)[0])
    except (FileNotFoundError, OtherRulesError):
        return True  # The holder's files are gone, or the game is no longer the one it plays.
    except InputError:
        return False  # It cannot be run here, so it cannot be shown to be weaker.
    challenger, incumbent = (
        game.contender(compiler(one)) for one in (game.load(data), held_weights)
    )
    rng = np.random.default_rng(0)
    openings = game.openings(CHALLENGE_PAIRS, rng)
    match = play_match(
        game, challenger, incumbent, openings, rng, round_pairs=128, false_promotions=0.05
    )
    client.set_model_version_tag(
        game.name, version.version, f"against_{held}", f"{match.score:.3f}"
    )
    return match.passed


def download(client: Any, version: Any, *names: str) -> tuple[bytes, str]:
    """The contents and name of the first of these files that a registered version has."""
    from mlflow.artifacts import download_artifacts, list_artifacts

    uri, store = (
        client.get_model_version_download_uri(version.name, version.version),
        client.tracking_uri,
    )
    files = {Path(file.path).name for file in list_artifacts(uri, tracking_uri=store)}
    if not (name := next((name for name in names if name in files), None)):
        raise FileNotFoundError(f"version {version.version} has no {' or '.join(names)}")
    with tempfile.TemporaryDirectory() as folder:
        path = download_artifacts(f"{uri}/{name}", dst_path=folder, tracking_uri=store)
        return Path(path).read_bytes(), name


def registered_version(client: Any, source: str) -> Any:
    """The version that a `models:/` URI names."""
    name, alias, number = split_uri(source)
    if alias:
        return client.get_model_version_by_alias(name, alias)
    return client.get_model_version(name, number)


def split_uri(source: str) -> tuple[str, ...]:
    """The name, alias and version number in a `models:/` URI. One of the last two is empty."""
    match = re.fullmatch(r"models:/([^/@]+)(?:@([^/@]+)|/([0-9]+))", source)
    if not match:
        raise InputError("expected models:/NAME@ALIAS or models:/NAME/VERSION")
    return match.groups("")
