import client_data
import numpy as np
import plain
import pytest
from hypothesis import given, settings

from mancala.features import feature_count, features


def encoded(board):
    return features(np.array([[*board, 0]], np.uint8), sum(board))[0]


def test_features_are_the_clients_bit_for_bit():
    expected = client_data.column("vectors", "features", np.float32)
    np.testing.assert_array_equal(features(client_data.positions("vectors"), 48), expected)


def test_the_plain_features_are_the_clients_too():
    rows = [plain.features(position[:-1]) for position in client_data.positions("vectors")]
    np.testing.assert_allclose(rows, client_data.column("vectors", "features"), atol=1e-7)


@settings(max_examples=500)
@given(plain.boards())
def test_features_match_the_plain_version_at_any_size(board):
    row = encoded(board)
    assert len(row) == feature_count(plain.pits_of(board))
    np.testing.assert_allclose(row, plain.features(board), atol=1e-7)


@pytest.mark.parametrize(
    ("stones", "facing", "capture", "gain"),
    [
        pytest.param(8, [0, 0, 0, 0, 0, 3], 4, 6, id="a wrap is one short"),
        pytest.param(8, [3, 0, 0, 0, 0, 0], 0, 3, id="a wrap facing an empty pit is missed"),
        pytest.param(13, [3, 0, 0, 0, 0, 0], 0, 6, id="exactly a lap is missed"),
        pytest.param(21, [0, 0, 0, 0, 0, 3], 4, 2, id="over a lap is a phantom"),
    ],
)
def test_the_capture_feature_keeps_the_clients_quirks(stones, facing, capture, gain):
    board = [0, 1, 0, 0, 0, stones, 0, *facing, 44 - stones]
    assert encoded(board)[30:32] * 48 == pytest.approx([capture, gain])


def test_a_chain_takes_the_lowest_pit_on_a_tie_though_another_would_last_longer():
    # Actions 5, 3 and 4; playing 5, 3, 5, 4, 5 would make five.
    assert encoded([0, 0, 0, 3, 1, 1, 0, 43, 0, 0, 0, 0, 0, 0])[37] == pytest.approx(3 / 6)


def test_features_do_not_say_which_side_moves():
    positions = client_data.positions("vectors")
    flipped = positions.copy()
    flipped[:, -1] ^= 1
    np.testing.assert_array_equal(features(flipped, 48), features(positions, 48))


def test_no_positions_give_no_rows():
    assert features(np.empty((0, 15), np.uint8), 48).shape == (0, 56)
