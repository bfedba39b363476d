"""Solved positions, and how often a network or a player is right about them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from selfplay_common.arrays import Evaluator, Floats, Network
from selfplay_rules.engine.engine import Actions, Engine, Mask, States

BATCH = 4096
LEAST_ROWS = 20
"""The fewest positions in a breakdown that is reported. With fewer, its score is mostly noise."""


def share(right: Mask) -> float | None:
    return float(right.mean()) if len(right) else None


@dataclass(frozen=True)
class Suite:
    states: States
    outcomes: Floats
    """(n, actions): the mover's result with perfect play after each action, or NaN if illegal."""
    sets: NDArray[np.str_] | None = None
    """The name of the set that each row belongs to."""

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, rows: np.ndarray) -> Self:
        sets = None if self.sets is None else self.sets[rows]
        return type(self)(self.states[rows], self.outcomes[rows], sets)

    @cached_property
    def best(self) -> Floats:
        return np.nanmax(self.outcomes, axis=1)

    @cached_property
    def critical(self) -> Mask:
        """The rows whose actions differ in outcome."""
        return np.asarray(np.nanmin(self.outcomes, axis=1) < self.best)

    def keeps_best(self, actions: Actions) -> Mask:
        return np.asarray(self.outcomes[np.arange(len(self)), actions] == self.best)

    def agreement(self, engine: Engine, network: Network) -> dict[str, tuple[Mask, Mask]]:
        """For the value and for the policy: the rows that count, and where it is right."""
        logits, values = np.empty_like(self.outcomes), np.empty(len(self), np.float32)
        for first in range(0, len(self), BATCH):
            rows = slice(first, first + BATCH)
            logits[rows], values[rows] = network(engine.features(self.states[rows]))
        return {
            "value": (self.best != 0, np.sign(values) == np.sign(self.best)),
            "policy": (
                self.critical,
                self.keeps_best(engine.best_actions(self.states, logits, None)),
            ),
        }

    def mistakes(self, actions: Actions) -> dict[str, float]:
        """The shares of rows in which an action does worse than the best one.

        `mistakes` is the mean of the sets' shares. `critical_mistakes` counts only critical rows.
        """
        wrong, found = ~self.keeps_best(actions), dict[str, float]()
        sets = np.full(len(self), "") if self.sets is None else self.sets
        for measure, counted in (("mistakes", True), ("critical_mistakes", self.critical)):
            rows = {name: counted & (sets == name) for name in dict.fromkeys(sets)}
            shares = {name: float(wrong[some].mean()) for name, some in rows.items() if some.any()}
            found |= {measure: float(np.mean([*shares.values()]))} if shares else {}
            found |= {f"{measure}/{name}": shares[name] for name in shares if len(rows) > 1}
        return found


@dataclass(frozen=True)
class SuiteProbes:
    """The gate's tests: parts of a suite that the game has made and solved itself."""

    engine: Engine
    suite: Suite
    tests: Mapping[str, Mask]
    """The rows of each test. It is of the policy, unless its name has `/value` in it."""
    representative: bool

    def measure(self, evaluator: Evaluator) -> dict[str, float]:
        heads, found = self.suite.agreement(self.engine, self.engine.network(evaluator)), {}
        for name, rows in self.tests.items():
            counted, right = heads["value" if "/value" in name else "policy"]
            if len(scored := right[rows & counted]) >= (LEAST_ROWS if "by_" in name else 1):
                found[name] = float(scored.mean())
        return found
