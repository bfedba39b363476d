import client_data
import numpy as np
import pytest

from mancala.client.forward import forward, network_of
from mancala.client.layout import HEAD_WIDTH, v2_shapes
from mancala.client.weights import KalahWeights
from mancala.engine.features import features
from mancala.engine.variant import Variant
from selfplay_common.arrays import network_from
from selfplay_common.errors import InputError

ROWS = client_data.column("vectors", "features", np.float32)


def learner_weights(pits, head_width, blocks=1):
    random = np.random.default_rng(0)
    shapes = {
        name: [head_width if size == HEAD_WIDTH else size for size in shape]
        for name, shape in v2_shapes(pits, 16, blocks)
    }
    return {name: random.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}


def plain_outputs(weights, x):
    """A float64 pass with no blocks, at whatever width the heads have."""

    def layer(x, prefix, number):
        y = x @ weights[f"{prefix}_w{number}"] + weights[f"{prefix}_b{number}"]
        y = (y - y.mean(axis=1, keepdims=True)) / np.sqrt(y.var(axis=1, keepdims=True) + 1e-5)
        return np.maximum(y * weights[f"{prefix}_ln_scale"] + weights[f"{prefix}_ln_bias"], 0)

    x = layer(x.astype(np.float64), "proj", "")
    heads = ("policy", "value")
    return np.hstack([layer(x, h, 1) @ weights[f"{h}_w2"] + weights[f"{h}_b2"] for h in heads])


@pytest.mark.parametrize("name", client_data.MODELS)
def test_outputs_are_the_clients(name):
    expected = [row["models"][name] for row in client_data.rows("vectors")]
    logits, values = network_of(client_data.model(name))(ROWS)
    assert logits.dtype == values.dtype == np.float32
    np.testing.assert_allclose(logits, [row["logits"] for row in expected], rtol=0, atol=1e-5)
    np.testing.assert_allclose(values, [row["value"] for row in expected], rtol=0, atol=1e-5)


@pytest.mark.parametrize("strings", [{}, {"activation": "ReLU"}])
def test_any_activation_but_exactly_relu_is_tanh(strings):
    model = client_data.model("v1_14_split")
    assert model.strings["activation"] == "tanh"
    logits, _ = forward(KalahWeights(model.arrays, strings), ROWS)
    np.testing.assert_array_equal(logits, forward(model, ROWS)[0])


def test_a_v1_model_without_a_value_head_gives_zeros():
    whole = client_data.model("v1_32_shared")
    arrays = {name: a for name, a in whole.arrays.items() if not name.startswith("value")}
    model = KalahWeights(arrays, whole.strings)
    logits, values = forward(model, ROWS)
    assert not model.has_value and values.tolist() == [0] * len(ROWS)
    np.testing.assert_array_equal(logits, forward(whole, ROWS)[0])


@pytest.mark.parametrize("head_width", [16, 64, 256])
def test_a_narrow_head_is_widened_to_the_same_function(head_width):
    weights = learner_weights(6, head_width, blocks=0)
    model = KalahWeights.from_weights(weights, Variant())
    assert model.arrays["value_w2"].shape == (256, 1)
    wrapped = network_from(lambda rows: plain_outputs(weights, rows))
    for ours, theirs in zip(forward(model, ROWS), wrapped(ROWS), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5)


@pytest.mark.parametrize("head_width", [48, 512])
def test_a_head_that_cannot_be_widened_is_refused(head_width):
    with pytest.raises(InputError, match=f"{head_width}, does not divide 256"):
        KalahWeights.from_weights(learner_weights(6, head_width), Variant())


def test_a_learners_weights_become_a_labelled_model_of_any_variant():
    variant = Variant(4, 3)
    weights = learner_weights(4, 64, blocks=3) | {"margin_w1": np.ones((16, 64), np.float32)}
    data = KalahWeights.from_weights(weights, variant, {"steps": "7"}).to_bytes(".bin")
    model = KalahWeights.from_bytes(data, ".bin")
    assert model.strings == {"steps": "7", "variant": "kalah-4-3", "format_version": "1"}
    assert [model.arrays[name] for name in ("version", "hidden_dim", "num_blocks")] == [2, 16, 3]
    assert model.variant == variant and "margin_w1" not in model.arrays
    assert forward(model, features(variant.start(2), variant))[0].shape == (2, 4)
