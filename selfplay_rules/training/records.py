"""From finished games to records, and from records to training batches."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from selfplay_common.arrays import Floats
from selfplay_common.reading import naming
from selfplay_common.seam import Batch, Head, Trace
from selfplay_rules.engine.engine import Margins, Mask, States
from selfplay_rules.engine.notation import Notation
from selfplay_rules.engine.position_files import read_positions
from selfplay_rules.settings import Recipe
from selfplay_rules.training.td_lambda import lambda_returns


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
        sizes, values = self.engine.sizes, self.engine.sizes.values
        fields: list[Any] = [
            ("state", "u1", (sizes.board_bytes,)),
            ("policy", "f2", (sizes.edges,)),
        ]
        fields += [("actions", "i2", (sizes.edges,))] * bool(sizes.slots)
        # Outside a duel, good and bad moves may differ by less than a float16 can show.
        fields += [("value", "f2" if sizes.is_duel else "f4", (values,) if values > 1 else ())]
        self.record = np.dtype(fields)
        self.heads = [
            Head("policy", sizes.actions, "options" if sizes.slots else "cross_entropy"),
            Head("value", values, self.engine.value_scale.loss, recipe.value_loss),
        ]

    def labels(self, trace: Trace) -> Labels:
        engine, notes, states = self.engine, trace.notes, trace.positions
        values, solved, movers = notes["value"].copy(), engine.solves(states), engine.movers(states)
        margins = np.zeros((0, engine.sizes.actions), np.int16)
        if engine.oracle:
            margins = engine.oracle.margins(states[solved])
            values[solved] = engine.utility(margins.max(axis=1))
        expected, estimates = (
            engine.by_seat(notes[name], movers) for name in ("expected", "estimate")
        )
        known = solved | (trace.players == 0)
        estimated = known & ~(solved | notes["proven"] | np.isnan(expected[:, 0]))
        scores = lambda_returns(
            engine.by_seat(values, movers),
            expected=expected[:-1] + estimates[1:],
            linked=estimated[:-1] & known[1:] & (np.diff(trace.games) == 0),
            td_lambda=self.recipe.td_lambda,
        )
        values = engine.by_turn(scores, movers).reshape(values.shape)
        return Labels(values, solved, margins, known & ~self.held_out(states))

    def records(self, trace: Trace, rng: Generator) -> np.ndarray:
        labels, records = self.labels(trace), np.zeros(len(trace.notes), self.record)
        records["state"] = trace.positions[:, : self.engine.sizes.board_bytes]
        records["policy"], records["value"] = trace.notes["policy"], labels.values
        if self.engine.sizes.slots:
            records["actions"] = trace.notes["actions"]
        return records[labels.kept]

    def states_of(self, records: np.ndarray) -> States:
        """They have no seed for their dice."""
        return np.pad(records["state"], [(0, 0), (0, 8 * bool(self.engine.sizes.outcomes))])

    def batch(self, records: np.ndarray, rng: Generator) -> Batch:
        """Each record stands for itself or for one of its symmetric images, at random."""
        engine, states, count = self.engine, self.states_of(records), len(records)
        policy, values = records["policy"].astype(np.float32), records["value"].astype(np.float32)
        values = values.reshape(count, engine.sizes.values) - engine.banked(states)[:, None]
        actions = records["actions"].copy() if engine.sizes.slots else None
        numbers = rng.integers(-1, engine.symmetry_count, count)
        if len(rows := np.flatnonzero(numbers >= 0)) and actions is not None:
            states[rows], actions[rows] = engine.images(states[rows], numbers[rows], actions[rows])
        elif len(rows):
            states[rows], order = engine.images(states[rows], numbers[rows])
            policy[rows[:, None], order] = policy[rows]
        values = engine.value_scale.targets(values)
        targets, whole = {"policy": policy, "value": values}, np.ones((count, 1), np.float32)
        options = None if actions is None else actions[:, :, None] + np.int16(1)
        return Batch(engine.features(states), targets, dict.fromkeys(targets, whole), options)

    def columns(self, records: np.ndarray) -> dict[str, np.ndarray]:
        """The records as `Run.buffer` gives them, after their `position`."""
        states = self.states_of(records)
        facts: dict[str, np.ndarray] = {"mover": self.engine.movers(states).astype(np.uint8)}
        if self.engine.sizes.slots:
            facts["actions"] = records["actions"]
        else:
            facts["legal"] = self.engine.legal(states)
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
