"""Kalah as the trainer sees it: see the `Game` protocol for what each method promises."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import cached_property

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mancala.client.forward import Network, network_from, network_of, raw_outputs
from mancala.client.model import Model
from mancala.engine import rules
from mancala.engine.endgames import Progress, entries, open_table, stones_within
from mancala.engine.features import feature_count, features
from mancala.engine.rules import Positions
from mancala.engine.solver import Solver
from mancala.engine.variant import Variant
from mancala.settings import MARGIN_WEIGHT, KalahSettings
from mancala.training.opponents import SHIPPED, Opponent, make_opponent, parse_opponent
from mancala.training.players import Contender, Explorer
from mancala.training.positions import balanced_openings, wander
from mancala.training.probes import KalahProbes
from mancala.training.records import Labeller, record_type
from mancala.training.starts import decode_starts
from mancala.training.transfer import transferred
from selfplay_common import formats
from selfplay_common.arrays import Evaluator, Floats, Weights
from selfplay_common.seam import Batch, Branches, Head, Layout, Trace

FILE_STEM = "mancala_weights"


class Kalah:
    weights_file = f"{FILE_STEM}.bin"
    serving_module = "mancala.serving"
    stakes = 1

    def __init__(self, settings: KalahSettings) -> None:
        self.settings, self.variant = settings, settings.variant
        self.name, self.record = self.variant.name, record_type(settings.pits)
        self.layout = _layout(self.variant, settings)
        fitting = stones_within(settings.pits, settings.table_megabytes * 1e6)
        self.table_stones = min(fitting, self.variant.total)
        search = settings.search
        nodes = search.simulations * max(search.endgame_boost.values(), default=1)
        self.bytes_a_game = 24 * settings.pits * nodes + 500 * self.variant.total
        self.table_bytes = entries(settings.pits, self.table_stones)
        self._labeller = Labeller(settings)

    @cached_property
    def solver(self) -> Solver:
        return Solver(open_table(self.variant, self.table_stones))

    def prepare(self, progress: Progress) -> None:
        open_table(self.variant, self.table_stones, progress)

    def warm_up(self) -> None:
        rng, outputs = np.random.default_rng(0), self.variant.pits + 1
        positions = wander(self.variant, np.array([2]), rng)
        blank = self.contender(lambda rows: np.zeros((len(rows), outputs), np.float32))
        blank.decide(positions, rng)

    def starts(self, count: int, rng: Generator) -> Positions:
        return wander(self.variant, rng.integers(self.settings.opening_moves + 1, size=count), rng)

    def read_starts(self, data: bytes) -> Positions:
        return decode_starts(data, self.variant)

    def openings(self, count: int, rng: Generator) -> Positions:
        return balanced_openings(self.variant, count, rng)

    def first_position(self) -> Positions:
        return self.variant.start()

    def branches(self, positions: Positions) -> Branches:
        rows, actions = np.nonzero(rules.legal(positions))
        return Branches(rows, actions, rules.play(positions[rows], actions, self.variant))

    def positions_of(self, records: np.ndarray) -> Positions:
        return records["position"]

    def movers(self, positions: Positions) -> NDArray[np.uint8]:
        return positions[:, -1]

    def finished(self, positions: Positions) -> NDArray[np.bool_]:
        return rules.finished(positions)

    def points(self, finals: Positions, seats: NDArray[np.integer]) -> Floats:
        results = np.sign(rules.margins(finals)) * np.where(finals[:, -1] == seats, 1, -1)
        return np.asarray((results + 1) / 2, np.float32)

    def features(self, positions: Positions) -> Floats:
        return features(positions, self.variant)

    def explorer(self, evaluator: Evaluator) -> Explorer:
        return Explorer(network_from(evaluator), self.settings, self.solver)

    def contender(self, evaluator: Evaluator) -> Contender:
        return Contender(network_from(evaluator), self.settings)

    def opponent(
        self, name: str, files: Mapping[str, bytes], compiler: Callable[[Weights], Evaluator]
    ) -> Opponent:
        return make_opponent(name, self.variant, files, lambda model: runnable(model, compiler))

    def opponent_files(self, name: str) -> list[str]:
        source = parse_opponent(name).model
        return [] if source is None or source in SHIPPED else [source]

    def suits(self, name: str) -> bool:
        return SHIPPED.get(parse_opponent(name).model or "", self.variant) == self.variant

    def records(self, trace: Trace, rng: Generator) -> np.ndarray:
        return self._labeller.records(trace, self.solver, rng)

    def batch(self, records: np.ndarray, rng: Generator) -> Batch:
        return self._labeller.batch(records)

    def probes(self, count: int, rng: Generator) -> KalahProbes:
        return KalahProbes(self.variant, self.solver, count, rng)

    def export(self, weights: Weights, provenance: Mapping[str, str]) -> dict[str, bytes]:
        model = Model.from_weights(weights, self.variant, provenance)
        model = model.on_scale(self.settings.labels.margin_weight)
        return {FILE_STEM + suffix: model.to_bytes(suffix) for suffix in formats.SUFFIXES}

    def load(self, data: bytes) -> Weights:
        return dict(Model.from_bytes(data, self.weights_file).arrays)

    def as_trained(self, data: bytes) -> "Kalah":
        return game_of(Model.from_bytes(data, self.weights_file), self.settings)

    def adopt(self, data: bytes) -> Weights:
        return transferred(Model.from_bytes(data, self.weights_file), self.variant)

    def reference(self, data: bytes) -> Evaluator:
        model = Model.from_bytes(data, self.weights_file)
        return lambda rows: raw_outputs(model, rows)


def game_of(model: Model, settings: KalahSettings) -> Kalah:
    """Kalah in the model's variant and on the scale of its values, with the rest of `settings`.

    `settings` may name the scale of a model that records none.
    """
    labels = settings.labels
    if "margin_weight" in model.strings or labels.margin_weight == MARGIN_WEIGHT:
        labels = labels.model_copy(update={"margin_weight": model.margin_weight})
    return Kalah(settings.model_copy(update=asdict(model.variant) | {"labels": labels}))


def runnable(model: Model, compiler: Callable[[Weights], Evaluator]) -> Network:
    """The model on the fast path, which only v2 networks have."""
    return network_from(compiler(dict(model.arrays))) if model.version == 2 else network_of(model)


def _layout(variant: Variant, settings: KalahSettings) -> Layout:
    pits, labels = variant.pits, settings.labels
    heads = [Head("policy", pits, "cross_entropy"), Head("value", 1, "tanh", labels.value_loss)]
    heads.append(Head("margins", pits, "huber", labels.margin_loss, helps="policy"))
    both_rows = [*range(pits), *range(pits + 1, 2 * pits + 1)]
    counts = range(1, 2 * pits + 2)
    thresholds = tuple((pit, count / variant.total) for count in counts for pit in both_rows)
    return Layout(feature_count(pits), tuple(heads), thresholds)
