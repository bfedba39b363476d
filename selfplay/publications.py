"""Exporting a model as a player, publishing one to a client, and recording that in MLflow."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from cluster.run.directory import RunDirectory
from selfplay.models import Model, load_rules_model
from selfplay_common.errors import InputError, RunError
from selfplay_rules.arguments import PathLike, SearchOptions, as_path, environment_kept
from selfplay_rules.exporting.bundle import Target, platforms_for
from selfplay_rules.playing.levels import Level
from selfplay_rules.publishing import exported, install
from selfplay_rules.publishing.client import client_at
from selfplay_rules.publishing.history import Change
from selfplay_rules.publishing.install import Publication as Publication
from selfplay_rules.publishing.registry_tags import record_in_store, replaced_by


@dataclass(frozen=True)
class Export:
    folder: Path
    files: list[str]
    levels: Mapping[str, Level]
    """Each one's `simulations`, `temperature`, and `elo` above the easiest if it was measured."""
    precision: str
    """Of the network's hidden layers."""
    platforms: list[str]


def export(
    model: Model | PathLike | None = None,
    *,
    out: PathLike,
    target: str = "web",
    platforms: Sequence[str] = (),
    rules: PathLike | None = None,
) -> Export:
    """Write a player that needs no Python: a page and a JavaScript module, or else a C library.

    With the `target` "c", `platforms` are those to build for, by default this machine's.
    """
    names = [platforms] if isinstance(platforms, str) else platforms
    names = platforms_for(target := str(target).lower(), [str(one).lower() for one in names])
    found, folder = load_rules_model(model, rules), as_path(out).expanduser()
    done = exported.export(found, folder, cast(Target, target), names)
    return Export(folder, done.names, done.levels, done.precision, done.platforms)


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
    rules: PathLike | None = None,
) -> Publication:
    """Check a model and install it at `to`: a folder that `export` wrote, or the Kotlin client.

    A match must show that it is at most two points of score weaker than the installed one, or with
    `if_better` that it is stronger. `force` skips that match. An exported player has 64
    `simulations` in it, and the Kotlin client alpha-beta for 600 ms with a `depth` limit of 2.

    A `dry_run` changes nothing. `record` moves the alias `published` in MLflow's registry.
    """
    if force and if_better:
        raise InputError("force plays no match, so it does not go with if-better")
    client, found = client_at(as_path(to)), load_rules_model(model, rules)
    options = SearchOptions(simulations, search, milliseconds, depth)
    done = install.publish_model(
        found, client, options, force=force, dry_run=dry_run, if_better=if_better
    )
    if record and not dry_run:
        _record_or_warn(done, found.source)
    return done


@environment_kept()
def roll_back(
    to: PathLike, *, dry_run: bool = False, record: bool = True, rules: PathLike | None = None
) -> Publication:
    """Restore, byte for byte, what the last `publish` to that folder replaced.

    A fresh clone has no history of its own, so there the model comes from MLflow's registry,
    and a user's game then needs its `rules`.
    """
    done = install.roll_back(
        client_at(as_path(to)),
        dry_run=dry_run,
        replaced_by=lambda *published: load_rules_model(replaced_by(*published), rules),
    )
    if record and not dry_run:
        _record_or_warn(done, None)
    return done


@environment_kept()
def record_in_registry(done: Publication, source: str | None) -> str | None:
    """The URI of the registered version that is now published, if any. Raises RunError."""
    run = RunDirectory.holding(Path(source)) if source else None
    name = (run and run.config().tracking.registered_name) or client_at(done.directory).game
    change = Change(done.replaced, done.version, done.directory, done.action == "rollback")
    return record_in_store(name, done.version, done.directory, source, change=change)


def _record_or_warn(done: Publication, source: str | None) -> None:
    try:
        record_in_registry(done, source)
    except RunError as error:
        warnings.warn(f"not recorded in the registry: {error}", stacklevel=3)
