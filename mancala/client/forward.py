"""The client's forward pass in plain float32 NumPy, and the same model as an evaluator."""

from functools import partial

import numpy as np

from learner.inference import evaluator
from mancala.client.layout import Arrays, value_layers
from mancala.client.weights import KalahWeights
from selfplay_common.arrays import Evaluator, Floats, Network, network_from
from selfplay_common.layers import read_layers, relu

HEADS = "policy", "value"


def forward(model: KalahWeights, features: Floats) -> tuple[Floats, Floats]:
    """Logits (n, pits) and values (n,). The values are zero if the model has no value head."""
    features = np.asarray(features, np.float32)
    if model.version == 1:
        return _v1(model, features)
    outputs = raw_outputs(model, features)
    return np.ascontiguousarray(outputs[:, :-1]), np.tanh(outputs[:, -1])


def network_of(model: KalahWeights) -> Network:
    return partial(forward, model)


def runnable(model: KalahWeights, precision: str = "auto") -> Network:
    """The model on the fast path, which only v2 networks have."""
    if model.version != 2:
        return network_of(model)
    return network_from(evaluator(dict(model.arrays), HEADS, precision=precision))


def evaluator_of(model: KalahWeights) -> Evaluator:
    """Any model as a v2 evaluator. A v1 value, which has no tanh, is clipped to fit."""

    def outputs(features: Floats) -> Floats:
        logits, values = forward(model, features)
        return np.column_stack([logits, np.arctanh(values.clip(-0.999999, 0.999999))])

    return outputs


def _linear(arrays: Arrays, x: Floats, prefix: str, number: int | str = "") -> Floats:
    return x @ arrays[f"{prefix}_w{number}"] + arrays[f"{prefix}_b{number}"]


def raw_outputs(model: KalahWeights, features: Floats) -> Floats:
    """A v2 model's logits, then its value before tanh: what an `Evaluator` gives."""
    return read_layers(dict(model.arrays), HEADS)(features)


def _v1(model: KalahWeights, features: Floats) -> tuple[Floats, Floats]:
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
