"""The client's forward pass in plain float32 NumPy, independent of the learner's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from mancala.client.layout import Arrays, value_layers
from mancala.client.model import Model
from mancala.engine.features import feature_count
from selfplay_common.arrays import Evaluator, Floats, Routine
from selfplay_common.layers import read_layers, relu

Network = Callable[[Floats], tuple[Floats, Floats]]
"""A function from full feature rows to unmasked logits (n, pits) and values (n,).

A value is from the side whose view the features show: -1 is a loss and +1 a win.
"""


def forward(model: Model, features: Floats) -> tuple[Floats, Floats]:
    """Logits (n, pits) and values (n,). The values are zero if the model has no value head."""
    features = np.asarray(features, np.float32)
    if model.version == 1:
        return _v1(model, features)
    outputs = raw_outputs(model, features)
    return np.ascontiguousarray(outputs[:, :-1]), np.tanh(outputs[:, -1])


def network_of(model: Model) -> Network:
    return partial(forward, model)


@dataclass(frozen=True)
class _Wrapped:
    evaluator: Evaluator

    def __call__(self, features: Floats) -> tuple[Floats, Floats]:
        pits = (features.shape[1] - feature_count(0)) // (feature_count(1) - feature_count(0))
        outputs = self.evaluator(features)
        return np.ascontiguousarray(outputs[:, :pits]), np.tanh(outputs[:, pits])


def network_from(evaluator: Evaluator) -> Network:
    """Wrap a v2 evaluator whose columns are the logits, the value before tanh, then any others."""
    return _Wrapped(evaluator)


def routine_of(network: Network, pits: int) -> Routine | None:
    """The compiled evaluator that `network` wraps, if there is one and it suits the board."""
    evaluator = network.evaluator if isinstance(network, _Wrapped) else None
    routine: Routine | None = getattr(evaluator, "routine", None)
    suits = routine and routine.inputs == feature_count(pits) and routine.outputs > pits
    return routine if suits else None


def evaluator_of(model: Model) -> Evaluator:
    """Any model as a v2 evaluator. A v1 value, which has no tanh, is clipped to fit."""

    def evaluator(features: Floats) -> Floats:
        logits, values = forward(model, features)
        return np.column_stack([logits, np.arctanh(values.clip(-0.999999, 0.999999))])

    return evaluator


def _linear(arrays: Arrays, x: Floats, prefix: str, number: int | str = "") -> Floats:
    return x @ arrays[f"{prefix}_w{number}"] + arrays[f"{prefix}_b{number}"]


def raw_outputs(model: Model, features: Floats) -> Floats:
    """A v2 model's logits, then its value before tanh: what an `Evaluator` gives."""
    return read_layers(dict(model.arrays), ("policy", "value"))(features)


def _v1(model: Model, features: Floats) -> tuple[Floats, Floats]:
    arrays = model.arrays
    # The client compares the name exactly: "ReLU" means tanh.
    rectified = model.strings.get("activation") == "relu"

    def body(prefix: str, layers: int) -> Floats:
        x = features[:, : len(arrays["fe_w0"])]
        for layer in range(layers):
            x = _linear(arrays, x, prefix, layer)
            x = relu(x) if rectified else np.tanh(x)
        return x

    hidden = body("fe", int(arrays["n_layers"]))
    logits = _linear(arrays, hidden, "action")
    if not model.has_value:
        return logits, np.zeros(len(features), np.float32)
    if layers := value_layers(arrays):
        hidden = body("vf", layers)
    return logits, _linear(arrays, hidden, "value")[:, 0]
