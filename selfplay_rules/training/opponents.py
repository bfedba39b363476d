"""The fixed opponents, and the names that choose them."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from numpy.random import Generator
from numpy.typing import ArrayLike

from selfplay_common import formats
from selfplay_common.errors import InputError
from selfplay_common.seam import Decisions
from selfplay_rules.engine.engine import Engine
from selfplay_rules.engine.lookahead import minimax, rollouts
from selfplay_rules.engine.states import States
from selfplay_rules.training.players import decisions

_LARGEST = {"minimax": 12, "rollouts": 10_000}


@dataclass(frozen=True)
class Opponent:
    """Plays the legal action that `score` rates highest."""

    engine: Engine
    score: Callable[[States, Generator], ArrayLike]
    manner: str

    def decide(self, positions: States, rng: Generator) -> Decisions:
        actions = self.engine.best_actions(positions, self.score(positions, rng), rng)
        return decisions(self.engine, positions, actions)


def is_a_file(name: str) -> bool:
    return name.lower().endswith(formats.SUFFIXES)


def fixed_opponent(engine: Engine, name: str) -> Opponent:
    """An opponent that needs no network."""
    if name == "random":
        return Opponent(engine, lambda positions, rng: 0, "at random")
    if not (match := re.fullmatch(r"(minimax|rollouts):([0-9]{1,9})", name)):
        raise InputError(
            f"unknown opponent {name!r}: use random, minimax:DEPTH, rollouts:N or a weights file"
        )
    kind, effort = match[1], int(match[2])
    if not 1 <= effort <= _LARGEST[kind]:
        raise InputError(f"in the opponent {name!r}, the number must be 1 to {_LARGEST[kind]}")
    if kind == "minimax":
        manner = f"by alpha-beta, depth {effort}"
        return Opponent(engine, lambda positions, rng: minimax(engine, positions, effort), manner)
    manner = f"by {effort:,} random playouts"
    return Opponent(engine, lambda positions, rng: rollouts(engine, positions, effort, rng), manner)
