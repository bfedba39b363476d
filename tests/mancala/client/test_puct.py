import client_data
import numpy as np
import plain
import pytest
from numba import njit

from mancala.client import puct as client_search
from mancala.client.forward import network_of
from mancala.client.puct import client_puct
from mancala.engine.priors import tactical_priors
from mancala.engine.rules import legal
from mancala.engine.variant import Variant


def indifferent(pits):
    return lambda rows: (np.zeros((len(rows), pits), np.float32), np.zeros(len(rows), np.float32))


def assert_the_clients(moves, simulations):
    expected = [row["puct"][str(simulations)] for row in client_data.rows("moves")]
    assert len(expected) == 150
    assert moves.actions.tolist() == [row["action"] for row in expected]
    assert moves.visits.tolist() == [row["visits"] or [0] * 6 for row in expected]
    assert moves.simulations.tolist() == [row["sims"] for row in expected]
    np.testing.assert_allclose(moves.q, np.array([row["q"] for row in expected], float), atol=1e-5)


@pytest.mark.parametrize("simulations", [50, 200])
def test_every_search_is_the_clients(simulations):
    network, positions = network_of(client_data.model()), client_data.positions("moves")
    assert_the_clients(client_puct(network, positions, Variant(), simulations), simulations)


def test_searching_in_bounded_groups_changes_nothing(monkeypatch):
    monkeypatch.setattr(client_search, "MOST_NODES", 51 * 40)
    batches = []

    def network(rows):
        batches.append(len(rows))
        return network_of(client_data.model())(rows)

    assert_the_clients(client_puct(network, client_data.positions("moves"), Variant(), 50), 50)
    assert max(batches) == 40 and len(batches) <= 4 * 51


def test_tactical_priors_are_the_clients():
    @njit
    def apply(priors, features, positions):
        for row in range(len(priors)):
            tactical_priors(priors[row], features[row], positions[row], priors.shape[1])

    positions = client_data.positions("vectors")
    expected = [row["models"]["v2_32x2"] for row in client_data.rows("vectors")]
    priors = np.exp(np.array([row["logits"] for row in expected], np.float32)) * legal(positions)
    priors /= np.maximum(priors.sum(axis=1, keepdims=True), 1e-30)
    apply(priors, client_data.column("vectors", "features", np.float32), positions)
    np.testing.assert_allclose(priors, [row["priors"] for row in expected], rtol=0, atol=1e-5)


def test_forced_moves_and_finished_boards_never_reach_the_network():
    forced = [0, 0, 0, 2, 0, 0, 20, 1, 0, 0, 0, 0, 0, 25, 0]
    over = [0, 0, 0, 0, 0, 0, 20, 0, 0, 0, 0, 0, 0, 28, 0]
    moves = client_puct(None, np.array([forced, over], np.uint8), Variant())
    assert moves.actions.tolist() == [3, -1]
    assert not moves.simulations.any() and np.isnan(moves.q).all()
    assert client_puct(None, Variant().start(0), Variant()).visits.shape == (0, 6)


def test_a_proven_win_is_a_true_win_on_a_smaller_board():
    variant, random = Variant(3, 2), np.random.default_rng(0)
    boards = random.multinomial(12, [0.1, 0.1, 0.1, 0.2] * 2, 300)
    boards = boards[((boards[:, :3] > 0).sum(axis=1) > 1) & boards[:, 4:7].any(axis=1)]
    positions = np.column_stack([boards, np.zeros(len(boards))]).astype(np.uint8)
    moves = client_puct(indifferent(3), positions, variant, 500)
    proven = moves.simulations < 500
    wins = [i for i in np.flatnonzero(proven) if plain.margin(boards[i]) > 0]
    assert len(wins) > 50
    assert all(plain.margins(boards[i])[moves.actions[i]] > 0 for i in wins)


def test_a_network_that_gives_nan_still_yields_legal_moves():
    positions = client_data.positions("moves")
    moves = client_puct(
        lambda rows: tuple(part * np.nan for part in indifferent(6)(rows)), positions, Variant(), 20
    )
    assert legal(positions)[np.arange(len(positions)), moves.actions].all()


def test_a_network_for_another_board_is_refused():
    with pytest.raises(ValueError, match="for 6 pits"):
        client_puct(indifferent(4), Variant().start(), Variant())
