"""Backgammon as the trainer sees it: see the `Game` protocol for what each method promises."""

import io
from collections.abc import Callable, Mapping

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from backgammon.engine import bearoff, positions, ranking, rules
from backgammon.engine.features import INPUTS, features
from backgammon.engine.outcomes import LOSE, STAKES, losses
from backgammon.engine.positions import Positions
from backgammon.engine.search import Expectimax
from backgammon.playing.ids import read_situation
from backgammon.settings import BackgammonSettings
from backgammon.training import opponents, records
from backgammon.training.players import ChoosingPlayer, ExploringPlayer, contender
from backgammon.training.probes import BearoffProbes
from backgammon.weights import FILE_STEM, KINDS, BackgammonWeights
from selfplay_common.arrays import Evaluator, Floats, Weights
from selfplay_common.errors import InputError
from selfplay_common.reading import naming
from selfplay_common.seam import Batch, Head, Layout, Trace

LEAST_DEVIATION = 0.25
"""The least deviation that an input is divided by.

A feature that is rare in the first games, such as a prime, must not be magnified.
"""


class Backgammon:
    name, kind = "backgammon", "value"
    record, stakes = records.RECORD, 3
    weights_file, serving_module = f"{FILE_STEM}.bin", "backgammon.serving"
    bytes_a_game, table_bytes = 100_000, bearoff.TABLE_BYTES

    def __init__(self, settings: BackgammonSettings) -> None:
        self.settings = settings
        value = Head("value", len(STAKES), "cross_entropy")
        policy = Head("policy", ranking.OUTPUTS, "options", settings.policy_loss)
        self.layout = Layout(INPUTS, (value, policy), least_deviation=LEAST_DEVIATION)

    def prepare(self, progress: Callable[[int, int], None]) -> None:
        """Each process builds the bear-off table for itself, in under a second."""

    def warm_up(self) -> None:
        rng, outputs = np.random.default_rng(0), len(STAKES) + ranking.OUTPUTS
        blank = self.explorer(lambda rows: np.zeros((len(rows), outputs), np.float32))
        blank.decide(self.starts(1, rng), rng)
        self.batch(np.zeros(1, self.record), rng)
        self.probes(10, rng)

    def starts(self, count: int, rng: Generator) -> Positions:
        return positions.openings(count, rng)

    def read_starts(self, data: bytes) -> Positions:
        starts, text = [], io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace")
        for number, line in enumerate(text, start=1):
            if line.strip(" \t\n,;"):
                with naming(f"line {number}"):
                    starts.append(read_situation(line).board)
        if not starts:
            raise InputError("holds no positions")
        seeds = positions.mixed(np.arange(1, len(starts) + 1, dtype=np.uint64))
        return positions.positions_of(np.array(starts), seeds)

    def openings(self, count: int, rng: Generator) -> Positions:
        return positions.openings(count, rng)

    def movers(self, positions: Positions) -> NDArray[np.uint8]:
        return positions["seat"]

    def finished(self, positions: Positions) -> NDArray[np.bool_]:
        return rules.finished(positions["board"])

    def points(self, finals: Positions, seats: NDArray[np.integer]) -> Floats:
        won = losses(finals["board"]) * np.where(finals["seat"] == seats, -1, 1)
        # The two seats' shares must add up to exactly 1.
        larger = np.asarray((1 + np.abs(won) / self.stakes) / 2, np.float32)
        return np.where(won > 0, larger, 1 - larger)

    def features(self, positions: Positions) -> Floats:
        return features(positions["board"])

    def explorer(self, evaluator: Evaluator) -> ExploringPlayer:
        return ExploringPlayer(Expectimax(evaluator), self.settings)

    def contender(self, evaluator: Evaluator) -> ChoosingPlayer:
        return contender(Expectimax(evaluator), self.settings.plies, self.settings.keep)

    def opponent(
        self, name: str, files: Mapping[str, bytes], compiler: Callable[[Weights], Evaluator]
    ) -> ChoosingPlayer:
        return opponents.make_opponent(name, files, compiler, self.settings)

    def opponent_files(self, name: str) -> list[str]:
        return opponents.opponent_files(name)

    def suits(self, name: str) -> bool:
        return True

    def records(self, trace: Trace, rng: Generator) -> np.ndarray:
        return records.records(trace, self.settings.hindsight)

    def batch(self, rows: np.ndarray, rng: Generator) -> Batch:
        return records.batch(rows)

    def probes(self, count: int, rng: Generator) -> BearoffProbes:
        return BearoffProbes(count, rng)

    def export(self, weights: Weights, provenance: Mapping[str, str]) -> dict[str, bytes]:
        return BackgammonWeights(self.kind, weights, provenance).files()

    def load(self, data: bytes) -> Weights:
        return dict(BackgammonWeights.from_bytes(data, self.weights_file).arrays)

    def adopt(self, data: bytes) -> Weights:
        model = BackgammonWeights.from_bytes(data, self.weights_file)
        if model.kind == "steps":
            raise InputError("self-play cannot begin from a model of steps: its inputs differ")
        return dict(model.arrays) if model.kind == self.kind else _as_value(dict(model.arrays))

    def reference(self, data: bytes) -> Evaluator:
        return BackgammonWeights.from_bytes(data, self.weights_file).layers


def _as_value(policy: Weights) -> Weights:
    """Turn a `plays` policy into a value network that prefers the same plays.

    A play's score becomes the logit of the opponent's losing.
    """
    tower = {name: array for name, array in policy.items() if name.startswith("policy_")}
    weights = policy | {name.replace("policy", "value"): array for name, array in tower.items()}
    for head, size in KINDS["value"][1].items():
        weights[f"{head}_w2"] = np.zeros((policy["policy_b1"].size, size), np.float32)
        weights[f"{head}_b2"] = np.zeros(size, np.float32)
    weights["value_w2"][:, LOSE] = 0.1 * policy["policy_w2"][:, 0]
    return weights
