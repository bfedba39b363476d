"""A wider or deeper network that computes what a smaller one does, to train further."""

import re

import numpy as np

from learner.settings import NetworkSettings
from selfplay_common.arrays import Floats, Weights

SIZES = "width", "blocks", "head_width"
_AJAR = 1e-6
"""A new unit's output, which changes nothing, and yet lets a gradient through its ReLU."""


def can_grow(small: NetworkSettings, large: NetworkSettings) -> bool:
    sizes = {key: getattr(small, key) for key in SIZES}
    no_smaller = all(getattr(large, key) >= size for key, size in sizes.items())
    return small.is_dense and no_smaller and large.model_copy(update=sizes) == small


def grown(weights: Weights, small: NetworkSettings, large: NetworkSettings) -> Weights:
    """New units read nothing yet, and are read at random, so that each learns something else."""
    rng, found = np.random.default_rng(0), dict(weights)
    for name in weights:
        if not (parts := re.fullmatch(r"(proj|res\d+|(\w+?))_w([12]?)", name)):
            continue
        layer, head, number = parts.groups()
        is_last = head and number == "2"
        if layer != "proj":
            inputs = large.head_width if is_last else large.width
            shape = inputs - len(weights[name]), weights[name].shape[1]
            found[name] = np.vstack([weights[name], rng.normal(0, weights[name].std(), shape)])
        if not is_last:
            norm = f"{layer}_ln{'' if head else number}"
            names = name, f"{layer}_b{number}", f"{norm}_scale", f"{norm}_bias"
            matrix, bias, gain, shift = (found[one] for one in names)
            widened = _widened(matrix, bias, gain, shift, large.head_width if head else large.width)
            found |= dict(zip(names, widened, strict=True))
    for block in range(small.blocks, large.blocks):
        found |= _idle_block(f"res{block}", large.width, rng)
    return {name: array.astype(np.float32) for name, array in found.items()}


def _widened(matrix: Floats, bias: Floats, gain: Floats, shift: Floats, width: int) -> list[Floats]:
    """LayerNorm is unchanged if the new outputs lie at the mean, and the old ones stretch."""
    more, stretch = (0, width - len(bias)), (width / len(bias)) ** 0.5
    return [
        np.pad(stretch * (matrix - matrix.mean(axis=1, keepdims=True)), [(0, 0), more]),
        np.pad(stretch * (bias - bias.mean()), more),
        np.pad(gain / stretch, more, constant_values=np.abs(gain).mean() / stretch),
        np.pad(shift, more, constant_values=_AJAR),
    ]


def _idle_block(prefix: str, width: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """A residual block that adds nothing yet, because its last scale is 0."""
    block = {}
    for layer, scale in ((1, 1), (2, 0)):
        block[f"{prefix}_w{layer}"] = rng.normal(scale=width**-0.5, size=(width, width))
        block[f"{prefix}_b{layer}"] = block[f"{prefix}_ln{layer}_bias"] = np.zeros(width)
        block[f"{prefix}_ln{layer}_scale"] = np.full(width, scale)
    return block
