"""A model's weights as the start of training on another variant."""

import numpy as np

from mancala.client import layout
from mancala.client.weights import KalahWeights
from mancala.engine.features import count_features
from mancala.engine.variant import Variant
from selfplay_common.arrays import Floats, Weights
from selfplay_common.errors import InputError

HEADS = ("policy", "value")
_UNITS = ("w1", "b1", "ln_scale", "ln_bias")
"""A head's arrays whose last axis is its hidden units."""


def transferred(model: KalahWeights, variant: Variant) -> Weights:
    """Weights that see a board of `variant` as `model` sees the same pits and margin."""
    own, arrays = model.variant, model.arrays
    if model.version != 2:
        raise InputError("this is a v1 network, and training can only begin from a v2")
    if own.pits != variant.pits:
        raise InputError(
            f"this model plays {own.name}, and {variant.name} needs one of {variant.pits} pits"
        )
    shapes = layout.v2_shapes(own.pits, int(arrays["hidden_dim"]), int(arrays["num_blocks"]))
    weights = {name: arrays[name].copy() for name, _ in shapes}
    # With the same pits and margin, each store holds half of the extra stones.
    stores = weights["proj_w"][[own.pits, own.pockets - 1]].sum(axis=0)
    weights["proj_b"] -= stores * np.float32((variant.total - own.total) / 2 / own.total)
    weights["proj_w"][count_features(own.pits)] *= np.float32(variant.total / own.total)
    return _narrowed(weights)


def _narrowed(weights: Weights) -> Weights:
    """Undo an export's repeating of head units. Copies would learn alike, at twice the cost."""

    def repeats(units: Floats, width: int) -> bool:
        return bool((units[..., width:] == units[..., :-width]).all())

    names = [f"{head}_{part}" for head in HEADS for part in _UNITS]
    widths = (16, 32, 64, 128, layout.HEAD_WIDTH)
    width = next(one for one in widths if all(repeats(weights[name], one) for name in names))
    narrow = {name: weights[name][..., :width].copy() for name in names}
    for head in HEADS:
        last = weights[f"{head}_w2"]
        narrow[f"{head}_w2"] = last.reshape(-1, width, last.shape[1]).sum(axis=0)
    return weights | narrow
