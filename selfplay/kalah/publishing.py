"""Publishing a model to a checkout of the game client, and recording that in MLflow."""

import warnings
from pathlib import Path

from cluster.run.directory import RunDirectory
from mancala.client import install
from mancala.client.checks import CLIENT
from mancala.client.install import Publication
from mancala.client.registry_tags import record_in_store
from selfplay._arguments import PathLike, as_path, environment_kept
from selfplay.kalah.model import load_kalah
from selfplay.models import Model
from selfplay_common.errors import RunError


def publish(
    model: Model | PathLike | None = None,
    *,
    to: PathLike,
    force: bool = False,
    dry_run: bool = False,
    record: bool = True,
) -> Publication:
    """Check a model and install it in the checkout of the client at `to`.

    A model that is clearly weaker than the installed one is refused, unless `force` skips that
    match. A `dry_run` changes nothing. `record` moves the alias `published` in MLflow's registry.
    """
    install.check_client(as_path(to))
    found = load_kalah(model)
    done = install.publish_model(found.weights, as_path(to), force=force, dry_run=dry_run)
    if record and not dry_run:
        _record_or_warn(done, found.source)
    return done


def roll_back(to: PathLike, *, dry_run: bool = False, record: bool = True) -> Publication:
    """Restore, byte for byte, what the last `publish` to that checkout replaced."""
    done = install.roll_back(as_path(to), dry_run=dry_run)
    if record and not dry_run:
        _record_or_warn(done, None)
    return done


@environment_kept()
def record_in_registry(done: Publication, source: str | None) -> str | None:
    """The URI of the registered version that is now published, if any. Raises RunError."""
    run = RunDirectory.holding(Path(source)) if source else None
    name = (run and run.config().tracking.registered_name) or CLIENT.name
    return record_in_store(name, done.version, done.directory, source)


def _record_or_warn(done: Publication, source: str | None) -> None:
    try:
        record_in_registry(done, source)
    except RunError as error:
        warnings.warn(f"not recorded in the registry: {error}", stacklevel=3)
