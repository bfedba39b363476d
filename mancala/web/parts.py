"""What Kalah gives an export: its own board for the page, and the client's older network."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mancala.client.forward import raw_outputs
from mancala.client.layout import value_layers
from mancala.client.weights import KalahWeights
from selfplay_common.arrays import Floats
from selfplay_common.jit import helper
from selfplay_rules.exporting.assembly import Parts
from selfplay_rules.exporting.networks import Carried, Linear, apply, carried, linear
from selfplay_rules.playing.levels import NAMES, USUAL
from selfplay_rules.search.tree import copy_into
from selfplay_rules.search.values import quick_tanh
from selfplay_rules.training.export import Trained
from selfplay_rules.training.game import RulesGame

_SUREST = 0.999999
_PAGE = {
    "title": "Kalah",
    "levels": {
        name: {"simulations": level.simulations, "temperature": level.temperature}
        for name, level in zip(NAMES.values(), USUAL, strict=False)
    },
}


def parts_of(game: RulesGame, model: Trained) -> Parts:
    weights = model.weights
    assert isinstance(weights, KalahWeights)
    page = _PAGE, Path(__file__).parent / "page"
    if weights.version == 2:
        networks = [*carried(dict(weights.arrays), game.layout)]
        return Parts(game, model, networks, partial(raw_outputs, weights), *page)
    return Parts(game, model, [_older(weights, model)], model.evaluator, *page)


class _Older(NamedTuple):
    """A v1 network, with the outputs that `ClientFormat.opened` gives it."""

    policy: tuple[Linear, ...]
    value: tuple[Linear, ...]
    """Each is a body's layers, and then the head."""
    rectified: bool
    by_stores: Floats
    """With no value head, the value of each margin in the stores. Otherwise it is empty."""
    lines: Floats

    def evaluate_into(self, features: Floats, outputs: Floats) -> bool:
        pits, total = outputs.shape[1] - 1, len(self.by_stores) // 2
        for row in range(len(features)):
            _run(self.policy, self.rectified, features[row], self.lines)
            copy_into(self.lines[0, :pits], outputs[row])
            if total:
                margin = (features[row, pits] - features[row, 2 * pits + 1]) * total
                value = self.by_stores[int(total + margin + 0.5)]
            else:
                _run(self.value, self.rectified, features[row], self.lines)
                value = self.lines[0, 0]
            outputs[row, pits] = np.arctanh(min(max(value, -_SUREST), _SUREST))
        return True


@helper
def _run(layers: tuple[Linear, ...], rectified: bool, features: Floats, lines: Floats) -> None:
    """It leaves the outputs in the first line."""
    copy_into(features, lines[1])
    for layer in layers:
        apply(layer, lines[1], lines[0])
        for unit in range(len(layer.bias)):
            lines[1, unit] = max(lines[0, unit], 0) if rectified else quick_tanh(lines[0, unit])


def _older(weights: KalahWeights, model: Trained) -> Carried:
    arrays, total = weights.arrays, weights.variant.total

    def layers(body: str, count: int, head: str) -> tuple[Linear, ...]:
        names = [*(f"{body}_{{}}{layer}" for layer in range(count)), f"{head}_{{}}"]
        return tuple(linear(arrays[x.format("w")].T, arrays[x.format("b")]) for x in names)

    count, apart = int(arrays["n_layers"]), value_layers(arrays)
    policy = value = layers("fe", count, "action")
    by_stores = model.engine.utility(np.arange(-total, total + 1))
    if weights.has_value:
        value, by_stores = layers("vf" if apart else "fe", apart or count, "value"), by_stores[:0]
    widest = max(model.engine.sizes.inputs, *(len(layer.bias) for layer in (*policy, *value)))
    rectified, lines = (
        weights.strings.get("activation") == "relu",
        np.zeros((2, widest), np.float32),
    )
    widths = "-".join(str(layer.matrix.shape[1]) for layer in policy)
    return Carried(_Older(policy, value, rectified, by_stores, lines), widths)
