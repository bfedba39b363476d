"""From finished games to records, and from records to training batches."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from selfplay_common.arrays import Floats
from selfplay_common.reading import naming
from selfplay_common.seam import Batch, Head, Trace
from selfplay_rules.engine.engine import Margins, Mask, States
from selfplay_rules.engine.notation import Notation
from selfplay_rules.engine.position_files import read_positions
from selfplay_rules.search.td_lambda import lambda_returns
from selfplay_rules.settings import Recipe


class Labels(NamedTuple):
    """What is known of each move of a trace, for its mover."""

    values: Floats
    solved: Mask
    margins: Margins
    """The oracle's, for the rows that are `solved`."""
    kept: Mask
    """The moves that the learning side searched or the oracle solved, unless they are held out."""


class Labeller:
    """A game with further heads has a subclass, whose `record` holds their targets."""

    def __init__(self, notation: Notation, recipe: Recipe) -> None:
        self.notation, self.engine, self.recipe = notation, notation.engine, recipe
        actions, state_bytes, _ = self.engine.sizes
        self.record = np.dtype(
            [("state", "u1", (state_bytes,)), ("policy", "f2", (actions,)), ("value", "f2")]
        )
        self.heads = [
            Head("policy", actions, "cross_entropy"),
            Head("value", 1, "tanh", recipe.value_loss),
        ]

    def labels(self, trace: Trace) -> Labels:
        engine, notes, states = self.engine, trace.notes, trace.positions
        values, solved = notes["value"].copy(), engine.solves(states)
        margins = np.zeros((0, engine.sizes.actions), np.int16)
        if engine.oracle:
            margins = engine.oracle.margins(states[solved])
            values[solved] = engine.utility(margins.max(axis=1))
        known = solved | (trace.players == 0)
        estimated = known & ~(solved | notes["proven"] | np.isnan(notes["expected"]))
        values = lambda_returns(
            values,
            expected=notes["expected"],
            movers=engine.movers(states),
            linked=estimated[:-1] & known[1:] & (np.diff(trace.games) == 0),
            td_lambda=self.recipe.td_lambda,
        )
        return Labels(values, solved, margins, known & ~self.held_out(states))

    def records(self, trace: Trace, rng: Generator) -> np.ndarray:
        labels, records = self.labels(trace), np.zeros(len(trace.notes), self.record)
        records["state"], records["policy"] = trace.positions, trace.notes["policy"]
        records["value"] = labels.values
        return records[labels.kept]

    def states_of(self, records: np.ndarray) -> States:
        return records["state"].copy()

    def batch(self, records: np.ndarray, rng: Generator) -> Batch:
        """Each record stands for itself or for one of its symmetric images, at random."""
        engine, states = self.engine, self.states_of(records)
        policy, value = records["policy"].astype(np.float32), records["value"].astype(np.float32)
        numbers = rng.integers(-1, engine.symmetry_count, len(records))
        if len(rows := np.flatnonzero(numbers >= 0)):
            states[rows], order = engine.images(states[rows], numbers[rows])
            policy[rows[:, None], order] = policy[rows]
        whole = np.ones((len(records), 1), np.float32)
        targets = {"policy": policy, "value": value[:, None]}
        return Batch(engine.features(states), targets, dict.fromkeys(targets, whole))

    def columns(self, records: np.ndarray) -> dict[str, np.ndarray]:
        """The records as `Run.buffer` gives them, after their `position`."""
        states = self.states_of(records)
        facts = {"mover": self.engine.movers(states), "legal": self.engine.legal(states)}
        return facts | {"policy": records["policy"].clip(min=0), "value": records["value"]}

    def held_out(self, states: States) -> Mask:
        """Which states are for tests, and so are never trained on."""
        if not (hidden := self._held_out):
            return np.zeros(len(states), np.bool_)
        return np.array([key in hidden for key in self._keys(states)], np.bool_)

    @cached_property
    def _held_out(self) -> set[bytes]:
        if (file := self.recipe.held_out) is None:
            return set()
        with naming(f"rules.held_out {file.name}"):
            states = read_positions(self.notation, file.text.encode())
        images = (self.engine.images(states, one)[0] for one in range(self.engine.symmetry_count))
        return set(self._keys(np.concatenate([states, *images])))

    def _keys(self, states: States) -> list[bytes]:
        """Positions are the same to a network if their features are."""
        return [row.tobytes() for row in self.engine.features(states)]
