"""The fixed opponents, and the names that choose them: `KIND`, then `:NUMBER`, then `:MODEL`."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from numpy.random import Generator
from numpy.typing import ArrayLike

from selfplay_common import formats
from selfplay_common.arrays import Floats
from selfplay_common.errors import InputError
from selfplay_rules.engine.engine import States
from selfplay_rules.training.expectimax import expectimax
from selfplay_rules.training.export import Trained

Score = Callable[[States, Generator], ArrayLike]


class Kind(NamedTuple):
    manner: str
    """How it plays, with a place for its number."""
    score: Callable[[Any, Any], Score]
    """Given the game's engine, or a `Trained` if it `takes_model`, and its number or command."""
    largest: int = 0
    """The largest number in its name, or 0 if it takes none."""
    takes_model: bool = False
    takes_command: bool = False

    def pattern(self, name: str) -> str:
        parts = {"N": self.largest, "MODEL": self.takes_model, "COMMAND": self.takes_command}
        return ":".join([name, *filter(parts.get, parts)])


class OpponentName(NamedTuple):
    kind: Kind
    number: int = 0
    model: str | None = None
    """A shipped model's name or a weights file's path."""
    command: str = ""


def _by_value(model: Trained, depth: int) -> Score:
    engine = model.engine

    def leaf(states: States) -> Floats:
        if not engine.sizes.is_duel:
            return engine.estimates(model.evaluator, states)
        return engine.by_seat(model.network(engine.features(states))[1], engine.movers(states))

    return lambda states, rng: expectimax(engine, leaf, states, depth)


def _by_policy(model: Trained, _: int) -> Score:
    return lambda states, rng: model.network(model.engine.features(states))[0]


def _by_search(model: Trained, simulations: int) -> Score:
    search = model.engine.search(model.evaluator)
    return lambda states, rng: search.preference(states, simulations)


KINDS = {
    "random": Kind("at random", lambda engine, _: lambda states, rng: 0),
    "policy": Kind("its policy's favourite move, with no search", _by_policy, takes_model=True),
    "value": Kind("by minimax over its network's value, depth {}", _by_value, 4, True),
    "search": Kind("by our search, {:,} simulations", _by_search, 1_000_000, True),
}
"""Those of every game. Each adds `minimax` and `rollouts`, and may have others."""


def parse_opponent(
    name: str, kinds: Mapping[str, Kind], shipped: Collection[str], bare: str
) -> OpponentName:
    """A model that is named alone plays as the opponent `bare`."""
    first, _, rest = (name if name.partition(":")[0] in kinds else f"{bare}:{name}").partition(":")
    kind, number = kinds[first], 0
    if kind.takes_command and rest.strip():
        return OpponentName(kind, command=rest)
    if kind.largest and (found := re.fullmatch(r"([0-9]{1,9})(?::(.+))?", rest)):
        number, rest = int(found[1]), found[2] or ""
        if not 1 <= number <= kind.largest:
            raise InputError(f"in the opponent {name!r}, the number must be 1 to {kind.largest}")
    is_a_model = rest in shipped or rest.lower().endswith(formats.SUFFIXES)
    is_whole = bool(number) == bool(kind.largest) and not kind.takes_command
    if not is_whole or (not is_a_model if kind.takes_model else rest):
        patterns = ", ".join(kinds[one].pattern(one) for one in kinds)
        models = "".join(f"{one}, " for one in shipped)
        raise InputError(
            f"unknown opponent {name!r}: use {patterns} or MODEL, where MODEL is {models}"
            f"{'or ' * bool(shipped)}a weights file"
        )
    return OpponentName(kind, number, rest or None)
