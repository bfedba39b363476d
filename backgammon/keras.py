"""BackPolicy's Keras HDF5 file, run without TensorFlow."""

import io
import json
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

from backgammon.engine.lines import LENGTH
from backgammon.engine.notation import LABELS
from selfplay_common.arrays import Floats
from selfplay_common.errors import InputError
from selfplay_common.formats import KERAS_SUFFIXES, SIZE_LIMIT, as_floats
from selfplay_common.layers import Layer, relu
from selfplay_common.packages import DISTRIBUTION
from selfplay_common.reading import check_size

SUFFIXES = KERAS_SUFFIXES
_MAGIC = b"\x89HDF\r\n\x1a\n"
_ACTIVATIONS: dict[str, Callable[[Floats], Floats]] = {
    "linear": lambda x: x,
    "relu": relu,
    "tanh": np.tanh,
    "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "elu": lambda x: np.where(x > 0, x, np.expm1(x.clip(max=0))),
}
_IDLE_LAYERS = ("InputLayer", "Flatten", "Dropout", "GaussianNoise", "GaussianDropout")
"""Layers that change nothing once training is over."""


def is_keras(data: bytes, name: str) -> bool:
    """BackPolicy calls its own file `network.model`, so the contents count as well as the name."""
    return data.startswith(_MAGIC) or name.lower().endswith(SUFFIXES)


@dataclass(frozen=True)
class KerasModel:
    """An `Evaluator`: dense layers, on lines that are scaled to length 1."""

    layers: list[Layer]
    activations: tuple[str, ...] = ()
    """Those of the hidden layers."""

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        try:
            import h5py
        except ImportError as error:
            raise InputError(f"a Keras file needs h5py: install {DISTRIBUTION}[keras]") from error

        try:
            with h5py.File(io.BytesIO(data)) as file:
                described = file.attrs.get("model_config")
                activations = () if described is None else _activations(json.loads(described))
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
        if described is None and widths[1:-1]:
            raise InputError(
                "it holds weights alone, and does not name its activations: "
                "save the whole model, with Keras's model.save('NAME.h5')"
            )
        if len(activations) != len(widths) - 2 or [array.shape for array in arrays] != expected:
            raise InputError(f"expected dense layers from {LENGTH} inputs to {len(LABELS)} outputs")
        layers = [Layer(arrays[at], arrays[at + 1], None) for at in range(0, len(arrays), 2)]
        return cls(layers, activations)

    def __call__(self, lines: Floats) -> Floats:
        x = lines / np.linalg.norm(lines, axis=1, keepdims=True)
        for layer, name in zip(self.layers[:-1], self.activations, strict=True):
            x = _ACTIVATIONS[name](layer(x))
        return self.layers[-1](x)


def _activations(model: dict[str, Any]) -> tuple[str, ...]:
    """What follows each hidden layer of a model's description, if we can run all of it."""
    config, found = model["config"], list[str]()
    for layer in config if isinstance(config, list) else config["layers"]:
        kind, activation = layer["class_name"], str(layer["config"].get("activation"))
        if kind == "Dense":
            found.append(activation)
        elif kind == "Activation" and found[-1:] == ["linear"]:
            found[-1] = activation
        elif kind not in _IDLE_LAYERS:
            raise InputError(f"its {kind!r:.40} layer is not supported")
    *hidden, last = found
    if other := next((name for name in hidden if name not in _ACTIVATIONS), None):
        raise InputError(f"its activation {other!r:.40} is not one of {', '.join(_ACTIVATIONS)}")
    if last not in ("softmax", "softmax_v2", "linear"):
        raise InputError(f"its last activation is {last!r:.40}, expected softmax or linear")
    return tuple(hidden)
