"""The games that a config can name, and what the config needs to know of each."""

import importlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from selfplay_common import packages
from selfplay_common.errors import InputError
from selfplay_common.settings import Settings


@dataclass(frozen=True, kw_only=True)
class GameEntry:
    """The part of a `Registration` that says how its game is configured."""

    name: str
    """The value of the config key `game`."""
    section: str
    """The name of the game's own part of the config."""
    settings: type[Settings]
    """The settings class of that section. Every key must have a default."""
    fixed_keys: tuple[str, ...] = ()
    """The keys of its section that a run's stored weights or records depend on."""
    settled_keys: tuple[str, ...] = ()
    """The keys of its section that `for_run` fills in. A run that lacked one has not changed."""
    code_keys: tuple[str, ...] = ()
    """The config keys, in full, that may hold a user's Python file for `make` to run."""
    presets: Mapping[str, Path] = field(default_factory=dict)
    """The game's preset configs, as TOML files, by the name that `train` takes."""
    defaults_for: Callable[[str, Mapping[str, Any]], Sequence[Mapping[str, Any]]] | None = None
    """Lets one registration serve a family of games, which `train` or the key `game` then names.

    Given a name and the keys that the user has set, it returns the config tables that go under
    those keys, each over the one before. It returns none if the name is not of its family.
    """


@cache
def catalogue() -> dict[str, GameEntry]:
    """By name: the built-in games, of which the first is the default, and the installed ones."""
    modules = (importlib.import_module(f"{package}.registration") for package in packages.GAMES)
    games = {game.name: game for module in modules for game in module.GAMES}
    for entry in entry_points(group=packages.ENTRY_POINTS):
        try:
            if entry.attr:  # Without one, it names a module of rules.
                check_new(game := entry.load(), games)
                games[game.name] = game
        except Exception as error:  # One broken package must not stop every command.
            warnings.warn(f"the installed game {entry.name} is left out: {error}", stacklevel=1)
    return games


def check_new(game: object, games: Mapping[str, GameEntry], taken: Sequence[str] = ()) -> None:
    if not isinstance(game, GameEntry):
        raise InputError(f"expected a Registration, not {game!r:.60}")
    others = (one.section for one in games.values() if one.name != game.name)
    if game.section in (*taken, *others):
        raise InputError(f"the config already has a section or key named {game.section!r}")


def entry_of(name: str) -> GameEntry:
    if name not in (known := catalogue()):
        raise InputError(f"it should be one of {', '.join(known)}")
    return known[name]
