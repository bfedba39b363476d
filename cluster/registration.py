"""How a game makes itself known. Nothing else in this package names a game."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from selfplay_common import packages
from selfplay_common.errors import InputError
from selfplay_common.settings import Settings

if TYPE_CHECKING:
    from actors.game import Game
    from cluster.display import Display
    from cluster.run.config import Config
    from cluster.run.directory import RunDirectory
    from cluster.run.journal import Event
    from cluster.run.progress import Progress


class Exportable(Protocol):
    def to_bytes(self, name: str, /) -> bytes:
        """The model as a weights file of that name."""


class PromotionFollower:
    """What a game does with a run's new champions while training goes on. This one does nothing."""

    def __init__(
        self, config: "Config", run: "RunDirectory", progress: "Progress", display: "Display"
    ) -> None:
        """Prepare to follow a run. `progress.champion` always describes its latest champion."""

    async def follow(self) -> None:
        """Runs beside the training until it is cancelled. Returning would end the run."""
        import asyncio

        await asyncio.Future()

    async def caught_up(self) -> None:
        """Returns once the last champion has been dealt with."""


@dataclass(frozen=True, kw_only=True)
class Registration:
    """All that the trainer needs to know of a game. Only the first five fields are required.

    It travels to the actors with a run's config, and every command imports it. So its functions
    should import the game's heavy modules only when they are called.
    """

    name: str
    """The value of the config key `game`."""
    section: str
    """The name of the game's own part of the config."""
    settings: type[Settings]
    """The settings class of that section. Every key must have a default."""
    make: Callable[["Config"], "Game"]
    weights_file: str
    """The name of the exported weights file, the same as `Game.weights_file`."""
    fixed_keys: tuple[str, ...] = ()
    """The keys of its section that a run's stored weights or records depend on."""
    code_keys: tuple[str, ...] = ()
    """The config keys, in full, that may hold a user's Python file for `make` to run."""
    presets: Mapping[str, Path] = field(default_factory=dict)
    """The game's preset configs, as TOML files, by the name that `train` takes."""
    shipped_models: Mapping[str, Path] = field(default_factory=dict)
    """The weights files that ship with the game, by the name that `--model` takes.

    Where two games use one name, the one registered earlier has it.
    """
    packages: tuple[str, ...] = ()
    """The packages that hold its code, which are sent to a cluster's nodes."""
    defaults_for: Callable[[str, Mapping[str, Any]], Sequence[Mapping[str, Any]]] | None = None
    """Lets one registration serve a family of games, which `train` or the key `game` then names.

    Given a name and the keys that the user has set, it returns the config tables that go under
    those keys, each over the one before. It returns none if the name is not of its family.
    """
    for_run: Callable[["Config", "RunDirectory"], "Config"] | None = None
    """Gives the config with whatever the run, new or resumed, must remember of the game's code."""
    check: Callable[["Config", Callable[[str], None]], None] | None = None
    """Raises InputError if the game is unfit to train, and may warn. A run's clock waits for it."""
    worker_precision: str = "auto"
    """The precision of the workers' inference when `cluster.precision` is `auto`."""
    trained_by: str | None = None
    """The command that trains it, if that is not self-play."""
    find_initial: Callable[[str], Exportable] | None = None
    """Opens the model that `train --init` names."""
    check_publishing: Callable[[str, str], None] | None = None
    """Given `publish_to` and the `Game`'s name, raises InputError unless it can publish there."""
    on_promotion: Callable[["Config", "RunDirectory", "Progress", "Display"], PromotionFollower] = (
        PromotionFollower
    )
    mirror_event: Callable[[Any, str, "Event"], None] | None = None
    """Records a journal event of the game's own, given MLflow's client and the run's id."""
    recognises: Callable[[bytes, str], bool] | None = None
    """Whether a weights file with these contents and this name is the game's."""
    model_class: str | None = None
    """The `selfplay.Model` that `load_model` makes of such a file, as `module:name`."""
    tables: str | None = None
    """A module whose `move_columns(game, trace)` and `record_columns(game, records)` make tables.

    Each gives arrays by name, with a row for each move or record. Without it, `games` and
    `Run.buffer` give the fields of the game's own arrays.
    """
    commands: str | None = None
    """A function that adds the game's commands to a Typer app, as `module:name`."""


@cache
def _registered() -> dict[str, Registration]:
    modules = (importlib.import_module(f"{package}.registration") for package in packages.GAMES)
    return {game.name: game for module in modules for game in module.GAMES}


def register_game(game: Registration) -> None:
    """Make a game known to this process and the runs that it starts, in place of any namesake."""
    from cluster.run.config import Config

    if not isinstance(game, Registration):
        raise InputError(f"expected a Registration, not {game!r:.60}")
    others = (one.section for one in registrations() if one.name != game.name)
    if game.section in {*Config.model_fields, *others}:
        raise InputError(f"the config already has a section or key named {game.section!r}")
    _registered()[game.name] = game


def registrations() -> list[Registration]:
    """Return the games in the order in which they were registered. The first is the default."""
    return list(_registered().values())


def registration(name: str) -> Registration:
    if name not in (known := _registered()):
        raise InputError(f"it should be one of {', '.join(known)}")
    return known[name]
