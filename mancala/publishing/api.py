"""Publishing a model to a checkout of the game client, and recording that in MLflow."""

import warnings
from pathlib import Path

from cluster.run.directory import RunDirectory
from mancala.client.searches import client_search
from mancala.model import load_kalah
from mancala.publishing import install
from mancala.publishing.checks import CLIENT, USUAL_SEARCH
from mancala.publishing.history import Change
from mancala.publishing.install import Publication
from mancala.publishing.registry_tags import record_in_store, replaced_by
from selfplay.models import Model
from selfplay_common.errors import InputError, RunError
from selfplay_rules.arguments import PathLike, SearchOptions, as_path, environment_kept


def publish(
    model: Model | PathLike | None = None,
    *,
    to: PathLike,
    force: bool = False,
    dry_run: bool = False,
    record: bool = True,
    if_better: bool = False,
    search: str | None = None,
    milliseconds: float | None = None,
    depth: int | None = None,
    simulations: int | None = None,
) -> Publication:
    """Check a model and install it in the checkout of the client at `to`.

    A match must show that it is at most two points of score weaker than the installed one, or with
    `if_better` that it is stronger. `force` skips that match. The last four arguments say how the
    client searches in it, by default alpha-beta for 600 ms with a depth limit of 2.

    A `dry_run` changes nothing. `record` moves the alias `published` in MLflow's registry.
    """
    if force and if_better:
        raise InputError("force plays no match, so it does not go with if-better")
    setting = client_search(SearchOptions(simulations, search, milliseconds, depth)).otherwise(
        USUAL_SEARCH
    )
    install.check_client(as_path(to))
    found = load_kalah(model)
    done = install.publish_model(
        found.weights,
        as_path(to),
        force=force,
        dry_run=dry_run,
        if_better=if_better,
        search=setting,
    )
    if record and not dry_run:
        _record_or_warn(done, found.source)
    return done


@environment_kept()
def roll_back(to: PathLike, *, dry_run: bool = False, record: bool = True) -> Publication:
    """Restore, byte for byte, what the last `publish` to that checkout replaced.

    A fresh clone has no history of its own, so there the model comes from MLflow's registry.
    """
    done = install.roll_back(as_path(to), dry_run=dry_run, replaced_by=replaced_by)
    if record and not dry_run:
        _record_or_warn(done, None)
    return done


@environment_kept()
def record_in_registry(done: Publication, source: str | None) -> str | None:
    """The URI of the registered version that is now published, if any. Raises RunError."""
    run = RunDirectory.holding(Path(source)) if source else None
    name = (run and run.config().tracking.registered_name) or CLIENT.name
    change = Change(done.replaced, done.version, done.directory, done.action == "rollback")
    return record_in_store(name, done.version, done.directory, source, change=change)


def _record_or_warn(done: Publication, source: str | None) -> None:
    try:
        record_in_registry(done, source)
    except RunError as error:
        warnings.warn(f"not recorded in the registry: {error}", stacklevel=3)
