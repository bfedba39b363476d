"""How a game makes itself known. Nothing else in this package names a game."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, cast

from actors.game import Game
from cluster.display import Display
from cluster.run.catalogue import GameEntry, catalogue, check_new, entry_of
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
        self, config: Config, run: RunDirectory, progress: Progress, display: Display
    ) -> None:
        """Prepare to follow a run. `progress.champion` always describes its latest champion."""

    async def follow(self) -> None:
        """Runs beside the training until it is cancelled. Returning would end the run."""
        import asyncio

        await asyncio.Future()

    async def caught_up(self) -> None:
        """Returns once the last champion has been dealt with."""


@dataclass(frozen=True, kw_only=True)
class Registration(GameEntry):
    """All that the trainer needs to know of a game.

    Only `name`, `section`, `settings`, `make` and `weights_file` are required.

    It travels to the actors with a run's config, and every command imports it. So its functions
    should import the game's heavy modules only when they are called.
    """

    make: Callable[[Config], Game]
    weights_file: str
    """The name of the exported weights file, the same as `Game.weights_file`."""
    shipped_models: Mapping[str, Path] = field(default_factory=dict)
    """The weights files that ship with the game, by the name that `--model` takes.

    Where two games use one name, the one registered earlier has it.
    """
    packages: tuple[str, ...] = ()
    """The packages that hold its code, which are sent to a cluster's nodes."""
    for_run: Callable[[Config, RunDirectory], Config] | None = None
    """Gives the config with whatever the run, new or resumed, must remember of the game's code."""
    check: Callable[[Config, Callable[[str], None]], None] | None = None
    """Raises InputError if the game is unfit to train, and may warn. A run's clock waits for it."""
    worker_precision: str = "auto"
    """The precision of the workers' inference when `cluster.precision` is `auto`."""
    trained_by: str | None = None
    """The command that trains it, if that is not self-play."""
    find_initial: Callable[[str], Exportable] | None = None
    """Opens the model that `train --init` names."""
    check_publishing: Callable[[str, str], None] | None = None
    """Given `publish_to` and the `Game`'s name, raises InputError unless it can publish there."""
    on_promotion: Callable[[Config, RunDirectory, Progress, Display], PromotionFollower] = (
        PromotionFollower
    )
    mirror_event: Callable[[Any, str, Event], None] | None = None
    """Records a journal event of the game's own, given MLflow's client and the run's id."""
    client: str | None = None
    """A kind of folder that `publish` can update, as `module:name` of its `Client`."""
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


def register_game(game: Registration) -> None:
    """Make a game known to this process and the runs that it starts, in place of any namesake."""
    check_new(game, catalogue(), taken=[*Config.model_fields])
    catalogue()[game.name] = game


def registrations() -> list[Registration]:
    """Return the games in the order in which they were registered. The first is the default."""
    return cast(list[Registration], list(catalogue().values()))


def registration(name: str) -> Registration:
    return cast(Registration, entry_of(name))


def registration_of(config: Config) -> Registration:
    return cast(Registration, config.entry)
