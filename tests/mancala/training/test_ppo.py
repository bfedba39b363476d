"""The shipped `ppo` opponent."""

from importlib import resources

import numpy as np
import pytest

from mancala.client.forward import forward
from mancala.client.weights import KalahWeights
from mancala.engine import rules
from mancala.engine.features import features
from mancala.engine.variant import Variant


@pytest.fixture(scope="module")
def model() -> KalahWeights:
    data = (resources.files("mancala") / "models" / "ppo.bin").read_bytes()
    return KalahWeights.from_bytes(data, ".bin")


def test_it_is_a_v1_network_with_a_value_head(model: KalahWeights) -> None:
    assert (model.version, model.has_value, model.variant) == (1, True, Variant())


@pytest.mark.parametrize("seat", [0, 1])
def test_it_beats_random_play_from_either_seat(model: KalahWeights, seat: int) -> None:
    positions, rng = model.variant.start(200), np.random.default_rng(seat)
    while (live := ~rules.finished(positions)).any():
        now = positions[live]
        logits, _ = forward(model, features(now, model.variant))
        scores = np.where(now[:, -1:] == seat, logits, rng.random(logits.shape))
        actions = np.where(rules.legal(now), scores, -np.inf).argmax(axis=1)
        positions[live] = rules.play(now, actions, Variant())
    margins = rules.margins(positions) * np.where(positions[:, -1] == seat, 1, -1)
    assert (margins > 0).mean() > 0.95
