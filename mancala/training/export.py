"""Kalah's export format, which is the game client's."""

from collections.abc import Mapping

import numpy as np

from actors.game import Compiler
from mancala.client.forward import evaluator_of, network_of, raw_outputs
from mancala.client.weights import KalahWeights
from mancala.engine.engine import KalahEngine
from mancala.engine.variant import MARGIN_WEIGHT
from mancala.settings import SHIPPED, shipped_path
from mancala.training.transfer import transferred
from selfplay_common.arrays import Evaluator, Floats, Weights, network_from
from selfplay_common.errors import InputError
from selfplay_common.weights_file import WeightsFile
from selfplay_rules.training.export import ExportFormat, Trained


class ClientFormat(ExportFormat):
    weights_type = KalahWeights
    serving_module = "mancala.serving"
    shipped = {name: shipped_path(name) for name in SHIPPED}

    def __init__(self, engine: KalahEngine, margin_weight: float) -> None:
        self._engine, self._variant, self._margin_weight = engine, engine.variant, margin_weight

    def export(self, weights: Weights, provenance: Mapping[str, str]) -> dict[str, bytes]:
        model = KalahWeights.from_weights(weights, self._variant, provenance)
        return model.on_scale(self._margin_weight).files()

    def own_weights(self, model: WeightsFile) -> Weights:
        assert isinstance(model, KalahWeights)
        if model.variant != self._variant:
            raise InputError(f"this model plays {model.variant.name}, not {self._variant.name}")
        return dict(model.arrays)

    def adopt(self, data: bytes) -> Weights:
        return transferred(KalahWeights.from_bytes(data, ".bin"), self._variant)

    def reference(self, data: bytes) -> Evaluator:
        model = KalahWeights.from_bytes(data, ".bin")
        return lambda rows: raw_outputs(model, rows)

    def opened(self, model: WeightsFile, compiler: Compiler) -> Trained:
        """The config may name the scale of a model that records none."""
        assert isinstance(model, KalahWeights)
        weights, engine = self.own_weights(model), self._engine
        if "margin_weight" in model.strings or self._margin_weight == MARGIN_WEIGHT:
            engine = engine.on_scale(model.margin_weight)
        if model.version == 2:  # Only these have the fast path.
            return Trained(model, engine, evaluator := compiler(weights), network_from(evaluator))
        evaluator = evaluator_of(model) if model.has_value else _valuing_by_stores(model, engine)
        return Trained(model, engine, evaluator, network_of(model), model.has_value)

    def suits(self, shipped: str) -> bool:
        return SHIPPED[shipped] == self._variant


def _valuing_by_stores(model: KalahWeights, engine: KalahEngine) -> Evaluator:
    """For a model with no value head: a board is worth what its stores would be at the end."""
    network, variant = network_of(model), engine.variant

    def outputs(rows: Floats) -> Floats:
        margins = (rows[:, variant.pits] - rows[:, variant.pockets - 1]) * variant.total
        values = engine.utility(np.rint(margins).astype(int)).clip(-0.999999, 0.999999)
        return np.column_stack([network(rows)[0], np.arctanh(values)])

    return outputs
