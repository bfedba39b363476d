"""MLflow's model registry: a version for each promotion, and the alias of the strongest."""

import json
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from actors.game import Compiler, Game
from cluster.run.config import Config
from cluster.run.journal import Event
from cluster.tracking.experiments import unless_it_exists
from cluster.tracking.failures import one_line
from cluster.tracking.packaging import servable
from gate.match import play_match, stored_player
from selfplay_common.errors import InputError

ALIAS = "champion"
CHALLENGE_PAIRS = 512
LOCK_SECONDS = 30.0
"""The alias is locked for two requests, so a lock that stays this long has lost its owner."""


def register(
    client: Any,
    run_id: str,
    game: Game,
    compiler: Compiler,
    folder: Path,
    facts: Event,
    config: Config | None = None,
    warn: Callable[[str], None] = lambda _: None,
) -> None:
    """Make the promotion in `folder` a version, once, and move the alias if that is due."""
    config = config or Config()
    name = config.tracking.registered_name or game.name
    with unless_it_exists():
        client.create_registered_model(name)
    if (version := promoted_version(client, run_id, facts["number"])) is None:
        place = f"promotions/{folder.name}"
        tags = {"promotion": str(facts["number"])} | {
            key: str(facts[key]) for key in ("steps", "score")
        }
        with servable(game, folder, config) as model:
            client.log_artifacts(run_id, str(model), place)
            source = f"{client.get_run(run_id).info.artifact_uri}/{place}"
            version = client.create_model_version(name, source, run_id, tags=tags)
            _list_in_experiment(client, version, model, facts)
    if config.tracking.take_alias:
        data = (folder / game.weights_file).read_bytes()
        try:
            _claim_alias(client, version, partial(_beats, client, game, compiler, version, data))
        except _AliasStays as error:
            warn(f"version {version.version} of {version.name} does not take @{ALIAS}: {error}")


def promoted_version(client: Any, run_id: str, number: int) -> Any:
    """The version that a run's promotion became, or None."""
    own = client.search_model_versions(f"run_id = '{run_id}'")
    return next((one for one in own if one.tags.get("promotion") == str(number)), None)


def _list_in_experiment(client: Any, version: Any, folder: Path, facts: Event) -> None:
    """Make it a *logged model* too, which is what an experiment's Models tab lists."""
    from mlflow.entities import LoggedModelOutput
    from mlflow.exceptions import MlflowException

    with suppress(MlflowException):  # A server of MLflow 2 has no such tab.
        run = client.get_run(version.run_id).info
        registered = json.dumps([{"name": version.name, "version": version.version}])
        model = client.create_logged_model(
            run.experiment_id,
            f"champion-{facts['number']}",
            run.run_id,
            tags={"mlflow.modelVersions": registered},
        )
        client.log_model_artifacts(model.model_id, str(folder))
        client.log_outputs(run.run_id, [LoggedModelOutput(model.model_id, facts["steps"])])
        client.finalize_logged_model(model.model_id, "READY")


class _AliasStays(Exception):
    """Why the alias cannot be contested now, which is no reason to move it."""


def _claim_alias(client: Any, version: Any, beats: Callable[[Any], bool]) -> None:
    """Take the alias from a holder that `version` beats, provided that it still is the holder."""

    def holder() -> str | None:
        return client.get_registered_model(version.name).aliases.get(ALIAS)

    held = holder()
    while held is None or beats(client.get_model_version(version.name, held)):
        with _locked(client, version.name):
            if (now := holder()) == held:
                client.set_registered_model_alias(version.name, ALIAS, version.version)
                return
        held = now


@contextmanager
def _locked(client: Any, name: str) -> Iterator[None]:
    """Lock the alias against runs on any machine.

    MLflow has no locks, but only one client can create a registered model of a given name.
    """
    from mlflow.exceptions import MlflowException

    lock, began, first_seen = f"{name}-alias-lock", time.monotonic(), dict[int, float]()
    while True:
        with unless_it_exists():
            client.create_registered_model(lock)
            break
        time.sleep(0.2)
        if (now := time.monotonic()) - began > LOCK_SECONDS + 10:
            raise _AliasStays(f"the registered model {lock} is in the way, and should be deleted")
        with suppress(MlflowException):  # It may have gone, or be another user's.
            made = client.get_registered_model(lock).creation_timestamp
            if now - first_seen.setdefault(made, now) > LOCK_SECONDS:
                client.delete_registered_model(lock)
    try:
        yield
    finally:
        client.delete_registered_model(lock)


def _beats(
    client: Any, game: Game, compiler: Compiler, version: Any, data: bytes, holder: Any
) -> bool:
    """Within a run the gate's match has decided. The models of different runs play one here."""
    if holder.run_id == version.run_id:
        return int(version.version) > int(holder.version)
    try:
        incumbent = stored_player(game, download(client, holder, game.weights_file)[0], compiler)
    except Exception as error:  # Each kind of artifact store raises its own errors.
        raise _AliasStays(
            f"version {holder.version}, which holds it, cannot be played "
            f"({one_line(str(error))}). Delete the alias to let it go"
        ) from error
    challenger, rng = stored_player(game, data, compiler), np.random.default_rng(0)
    openings = game.openings(CHALLENGE_PAIRS, rng)
    match = play_match(
        game, challenger, incumbent, [openings], rng, round_pairs=128, false_promotions=0.05
    )
    tag = f"against_{holder.version}", f"{match.score:.3f}"
    client.set_model_version_tag(version.name, version.version, *tag)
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
    return client.get_model_version(name, int(number))  # PostgreSQL compares no number with text.


def split_uri(source: str) -> tuple[str, ...]:
    """The name, alias and version number in a `models:/` URI. One of the last two is empty."""
    match = re.fullmatch(r"models:/([^/@]+)(?:@([^/@]+)|/([0-9]+))", source)
    if not match:
        raise InputError("expected models:/NAME@ALIAS or models:/NAME/VERSION")
    return match.groups("")
