"""The convolutional network in plain NumPy, against which torch's pass is checked."""

from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from selfplay_common.arrays import Floats, Weights
from selfplay_common.errors import InputError
from selfplay_common.layers import EPSILON, relu
from selfplay_common.seam import Layout

HEAD_PLANES = 8
"""The planes that the last convolution hands to the heads."""


def planes_of(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """Features' shape as (planes, rows, columns). A lone board is one plane."""
    if len(shape) not in (2, 3):
        raise InputError(
            f"a convolutional network needs features of (planes, rows, columns), not {shape}"
        )
    return shape[0] if len(shape) == 3 else 1, shape[-2], shape[-1]


@dataclass(frozen=True)
class Planes:
    weights: Weights
    layout: Layout

    @property
    def sizes(self) -> dict[str, Any]:
        """The `width`, `blocks` and `head_width` of its settings."""
        blocks = takewhile(lambda block: f"conv.firsts.{block}.bias" in self.weights, count())
        width, head_width = (self.weights[f"conv.{name}.bias"].size for name in ("stem", "hidden"))
        return {"width": width, "blocks": len([*blocks]), "head_width": head_width}

    def __call__(self, features: Floats) -> Floats:
        x = relu(self._convolve("stem", features.reshape(-1, *planes_of(self.layout.shape))))
        for block in range(self.sizes["blocks"]):
            inner = relu(self._convolve(f"firsts.{block}", x))
            x = relu(self._convolve(f"seconds.{block}", inner) + x)
        x = relu(self._linear("hidden", relu(self._convolve("neck", x, 1)).reshape(len(x), -1)))
        return np.hstack([self._linear(f"heads.{name}", x) for name in self.layout.head_names])

    def _linear(self, name: str, x: Floats) -> Floats:
        return x @ self.weights[f"conv.{name}.weight"].T + self.weights[f"conv.{name}.bias"]

    def _convolve(self, name: str, x: Floats, size: int = 3) -> Floats:
        matrix, scale, bias = (
            self.weights[f"conv.{name}.{part}"] for part in ("matrix", "scale", "bias")
        )
        padded = np.pad(x, [(0, 0)] * 2 + [(size // 2, size // 2)] * 2)
        windows = sliding_window_view(padded, (size, size), axis=(2, 3))
        y = np.tensordot(
            windows, matrix.reshape(len(matrix), -1, size, size), ((1, 4, 5), (1, 2, 3))
        )
        board = 1, 2, 3
        y = (y - y.mean(board, keepdims=True)) / np.sqrt(y.var(board, keepdims=True) + EPSILON)
        return np.moveaxis(y * scale + bias, 3, 1)


def read_planes(weights: Weights, layout: Layout) -> Planes:
    """The network that these weights make, checked by a pass."""
    planes = Planes(weights, layout)
    try:
        planes(np.zeros((1, layout.inputs), np.float32))
    except (KeyError, ValueError) as error:
        raise InputError(
            f"the weights are not those of a convolutional network: {error}"
        ) from error
    return planes
