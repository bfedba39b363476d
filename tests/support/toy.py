"""Pig, a race with a die: a second game, to keep the shared code honest.

The mover rolls, adding to the turn's pot unless a 1 loses it, or holds and banks the pot. The
first to GOAL wins. Unlike Kalah it has dice, no policy head, and values the positions after a move.
"""

from pathlib import Path
from types import SimpleNamespace

import numpy as np

from selfplay_common import formats
from selfplay_common.errors import InputError
from selfplay_common.layers import read_layers
from selfplay_common.seam import Batch, Decisions, Head, Layout

GOAL = 20
POSITION = np.dtype(
    [("banks", "i2", 2), ("pot", "i2"), ("mover", "i1"), ("turn", "u2"), ("seed", "u4")]
)


def die(positions):
    """A pure function of seed and turn, so that a pair of games sees the same dice."""
    mixed = (positions["seed"].astype(np.uint64) * 1000 + positions["turn"]) * np.uint64(
        0x9E3779B97F4A7C15
    )
    mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return ((mixed >> np.uint64(40)) % 6 + 1).astype(np.int16)


def move(positions, holds):
    after, rows, rolled = positions.copy(), np.arange(len(positions)), die(positions)
    holds = holds & (positions["pot"] > 0)
    after["banks"][rows, positions["mover"]] += positions["pot"] * holds
    passes = holds | (rolled == 1)
    after["pot"] = np.where(passes, 0, positions["pot"] + rolled)
    after["mover"] ^= passes
    after["turn"] += 1
    return after


def own_bank(positions):
    return positions["banks"][np.arange(len(positions)), positions["mover"]]


class Rule:
    def __init__(self, holds):
        self._holds = holds

    def decide(self, positions, rng):
        holds = self._holds(positions, rng) | (own_bank(positions) + positions["pot"] >= GOAL)
        return Decisions(move(positions, holds), holds)


class Pig:
    name, weights_file, serving_module, bytes_a_game = "pig-20", "pig.npz", __name__, 1000
    stakes, table_bytes, representative = 1, 0, True
    layout = Layout(3, (Head("value", 1, "tanh"),))
    record = np.dtype([("position", POSITION), ("result", "f4")])

    def prepare(self, progress):
        pass

    def warm_up(self):
        pass

    def starts(self, count, rng):
        positions = np.zeros(count, POSITION)
        positions["seed"] = rng.choice(2**22, count, replace=False)
        positions["banks"] = rng.integers(GOAL // 2, size=(count, 2))
        return positions

    openings = starts

    def read_starts(self, data):
        if not data or len(data) % POSITION.itemsize:
            raise InputError("not a whole number of positions")
        return np.frombuffer(data, POSITION)

    def movers(self, positions):
        return positions["mover"]

    def finished(self, positions):
        return positions["banks"].max(axis=1) >= GOAL

    def points(self, finals, seats):
        return (finals["banks"].argmax(axis=1) == seats).astype(np.float32)

    def features(self, positions):
        own = own_bank(positions)
        columns = [own, positions["banks"].sum(axis=1) - own, positions["pot"]]
        return (np.column_stack(columns) / GOAL).astype(np.float32)

    def contender(self, evaluator):
        def holds(positions, rng):
            held = move(positions, np.ones(len(positions), bool))
            return -evaluator(self.features(held))[:, 0] > evaluator(self.features(positions))[:, 0]

        return Rule(holds)

    explorer = contender

    def opponent(self, name, files, compiler):
        rules = {
            "random": lambda positions, rng: rng.random(len(positions)) < 0.5,
            "timid": lambda positions, rng: positions["pot"] > 0,
        }
        return Rule(rules[name])

    def opponent_files(self, name):
        if name not in ("random", "timid"):
            raise InputError(f"unknown opponent {name!r}")
        return []

    def suits(self, name):
        return True

    def records(self, trace, rng):
        own = trace.players == 0
        records = np.zeros(own.sum(), self.record)
        records["position"] = trace.positions[own]
        won = self.points(trace.finals[trace.games[own]], trace.positions["mover"][own])
        records["result"] = 2 * won - 1
        return records

    def batch(self, records, rng):
        results = records["result"][:, None].copy()
        return Batch(
            self.features(records["position"]), {"value": results}, {"value": np.ones_like(results)}
        )

    def probes(self, count, rng):
        return self

    def measure(self, evaluator):
        """As probes: being far ahead is better than being far behind."""
        ahead, behind = evaluator(np.array([[0.9, 0, 0], [0, 0.9, 0]], np.float32))[:, 0]
        return {"agreement/lead": float(ahead > behind)}

    def export(self, weights, provenance):
        strings = {**provenance, "format_version": "1"}
        return {self.weights_file: formats.encode(weights, strings, self.weights_file)}

    def load(self, data):
        arrays, strings = formats.decode(data, self.weights_file)
        formats.check_version(strings, 1)
        return arrays

    adopt = load

    def reference(self, data):
        return read_layers(self.load(data), self.layout.head_names)


def _load_pyfunc(path):
    """MLflow's entry point. The model takes rows of features."""
    network = Pig().reference(Path(path).read_bytes())
    return SimpleNamespace(predict=lambda rows, params=None: network(np.float32(rows)))
