"""BackPolicy's Keras HDF5 file, run without TensorFlow."""

import io
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from backgammon.engine.lines import LENGTH
from backgammon.engine.notation import LABELS
from selfplay_common.arrays import Floats
from selfplay_common.errors import InputError
from selfplay_common.formats import KERAS_SUFFIXES, SIZE_LIMIT, as_floats
from selfplay_common.layers import Layer, relu
from selfplay_common.reading import check_size

SUFFIXES = KERAS_SUFFIXES


@dataclass(frozen=True)
class KerasModel:
    """An `Evaluator`: dense layers with ReLU between, on lines that are scaled to length 1."""

    layers: list[Layer]

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        import h5py

        try:
            with h5py.File(io.BytesIO(data)) as file:
                weights = file.get("model_weights", file)  # `save_weights` writes no such group.
                groups = [weights[name] for name in weights.attrs["layer_names"]]
                stored = [group[name] for group in groups for name in group.attrs["weight_names"]]
                check_size(sum(array.nbytes for array in stored), SIZE_LIMIT, "the network")
                if any(array.external or array.is_virtual for array in stored):
                    raise InputError("its weights are kept in other files")
                arrays = list(as_floats({array.name: array[...] for array in stored}).values())
        except InputError:
            raise
        except (OSError, KeyError, ValueError, TypeError, AttributeError, RuntimeError) as error:
            raise InputError(f"truncated or not a Keras HDF5 model ({error!s:.200})") from error
        widths = [LENGTH, *(bias.size for bias in arrays[1:-1:2]), len(LABELS)]
        expected = [shape for a, b in pairwise(widths) for shape in ((a, b), (b,))]
        if [array.shape for array in arrays] != expected:
            raise InputError(f"expected dense layers from {LENGTH} inputs to {len(LABELS)} outputs")
        return cls([Layer(arrays[at], arrays[at + 1], None) for at in range(0, len(arrays), 2)])

    def __call__(self, lines: Floats) -> Floats:
        x = lines / np.linalg.norm(lines, axis=1, keepdims=True)
        for layer in self.layers[:-1]:
            x = relu(layer(x))
        return self.layers[-1](x)
