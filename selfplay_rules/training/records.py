"""From finished games to records, and from records to training batches."""

from functools import cached_property

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from selfplay_common.reading import naming
from selfplay_common.seam import Batch, Trace
from selfplay_rules.engine.engine import Engine
from selfplay_rules.engine.states import MOVER, States
from selfplay_rules.search.hindsight import add_surprises
from selfplay_rules.settings import RulesSettings
from selfplay_rules.training.suite import read_positions


class Labeller:
    def __init__(self, engine: Engine, settings: RulesSettings) -> None:
        self._engine, self._settings = engine, settings
        actions, state_bytes, _ = engine.sizes
        self.record = np.dtype(
            [("state", "u1", (state_bytes,)), ("policy", "f2", (actions,)), ("value", "f2")]
        )

    def records(self, trace: Trace) -> np.ndarray:
        """Make a record of each of the learning side's moves."""
        notes, searched = trace.notes, trace.players == 0
        linked = (searched & ~notes["proven"] & ~np.isnan(notes["expected"]))[:-1]
        linked &= searched[1:] & (np.diff(trace.games) == 0)
        records = np.zeros(len(notes), self.record)
        records["state"], records["policy"] = trace.positions, notes["policy"]
        records["value"] = add_surprises(
            notes["value"],
            expected=notes["expected"],
            movers=trace.positions[:, MOVER],
            linked=linked,
            share=self._settings.hindsight,
        )
        return records[searched & ~self.is_held_out(trace.positions)]

    def batch(self, records: np.ndarray, rng: Generator) -> Batch:
        """Each record stands for itself or for one of its symmetric images, at random."""
        engine, states = self._engine, records["state"].copy()
        policy, value = records["policy"].astype(np.float32), records["value"].astype(np.float32)
        numbers = rng.integers(-1, engine.rules.symmetry_count, len(records))
        if len(rows := np.flatnonzero(numbers >= 0)):
            states[rows], order = engine.images(states[rows], numbers[rows])
            policy[rows[:, None], order] = policy[rows]
        whole = np.ones((len(records), 1), np.float32)
        targets = {"policy": policy, "value": value[:, None]}
        return Batch(engine.features(states), targets, dict.fromkeys(targets, whole))

    def is_held_out(self, states: States) -> NDArray[np.bool_]:
        if not (hidden := self._held_out):
            return np.zeros(len(states), np.bool_)
        return np.array([key in hidden for key in self._keys(states)], np.bool_)

    @cached_property
    def _held_out(self) -> set[bytes]:
        if (file := self._settings.held_out) is None:
            return set()
        with naming(f"rules.held_out {file.name}"):
            states = read_positions(self._engine, file.text)
        numbers = range(self._engine.rules.symmetry_count)
        images = (self._engine.images(states, number)[0] for number in numbers)
        return set(self._keys(np.concatenate([states, *images])))

    def _keys(self, states: States) -> list[bytes]:
        """Positions are the same to a network if their features are."""
        return [row.tobytes() for row in self._engine.features(states)]
