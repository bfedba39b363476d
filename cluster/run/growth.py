"""A wider or deeper dense network that computes what a smaller one does, to train further."""

import re

import numpy as np

from learner.settings import NetworkSettings
from selfplay_common.arrays import Floats, Weights


def can_grow(small: NetworkSettings, large: NetworkSettings) -> bool:
    """LayerNorm is unchanged only if every unit is repeated equally often."""
    alike = large.model_copy(update={"width": small.width, "blocks": small.blocks}) == small
    return (
        small.is_dense and alike and not large.width % small.width and large.blocks >= small.blocks
    )


def grown(weights: Weights, small: NetworkSettings, large: NetworkSettings) -> Weights:
    rng, copies = np.random.default_rng(0), large.width // small.width
    found = {}
    for name, array in weights.items():
        if re.fullmatch(r"res\d+_w\d|\w+_w1", name):  # This layer's inputs are trunk units.
            found[name] = _shared_out(array, copies, rng)
        else:
            found[name] = array
        if re.match(r"proj_|res\d+_", name):  # This layer's outputs are trunk units.
            found[name] = np.tile(found[name], copies)
    for block in range(small.blocks, large.blocks):
        found |= _idle_block(f"res{block}", large.width, rng)
    return found


def _shared_out(matrix: Floats, copies: int, rng: np.random.Generator) -> Floats:
    """Divide each row among its unit's copies unevenly, or the copies would learn alike."""
    noise = rng.normal(scale=matrix.std(), size=(copies, *matrix.shape))
    return np.concatenate((matrix + (noise - noise.mean(axis=0))) / copies).astype(np.float32)


def _idle_block(prefix: str, width: int, rng: np.random.Generator) -> Weights:
    """A residual block that adds nothing yet, because its last scale is 0."""
    block = {}
    for layer, scale in ((1, 1), (2, 0)):
        block[f"{prefix}_w{layer}"] = rng.normal(scale=width**-0.5, size=(width, width))
        block[f"{prefix}_b{layer}"] = block[f"{prefix}_ln{layer}_bias"] = np.zeros(width)
        block[f"{prefix}_ln{layer}_scale"] = np.full(width, scale)
    return {name: array.astype(np.float32) for name, array in block.items()}
