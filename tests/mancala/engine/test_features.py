from fractions import Fraction

import client_data
import numpy as np
import plain
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mancala.engine.features import feature_count, features
from mancala.engine.variant import Variant


def encoded(board, empty=False):
    """The board may hold any number of stones."""
    pits = plain.pits_of(board)
    variant = Variant(pits, Fraction(sum(board), 2 * pits), empty)
    return features(np.array([[*board, 0]], np.uint8), variant)[0]


def test_features_are_the_clients_bit_for_bit():
    expected = client_data.column("vectors", "features", np.float32)
    np.testing.assert_array_equal(features(client_data.positions("vectors"), Variant()), expected)


def test_the_plain_features_are_the_clients_too():
    rows = [plain.features(position[:-1]) for position in client_data.positions("vectors")]
    np.testing.assert_allclose(rows, client_data.column("vectors", "features"), atol=1e-7)


@settings(max_examples=500)
@given(plain.boards(), st.booleans())
def test_features_match_the_plain_version_at_any_size_and_either_rule(board, empty):
    row = encoded(board, empty)
    assert len(row) == feature_count(plain.pits_of(board))
    np.testing.assert_allclose(row, plain.features(board, empty), atol=1e-7)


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
    np.testing.assert_array_equal(features(flipped, Variant()), features(positions, Variant()))


def test_no_positions_give_no_rows():
    assert features(np.empty((0, 15), np.uint8), Variant()).shape == (0, 56)
