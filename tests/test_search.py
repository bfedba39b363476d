import client_data
import numpy as np
import plain
import pytest

from mancala import rules
from mancala.analysis import Analyst
from mancala.endgames import open_table
from mancala.forward import network_of
from mancala.players import Explorer, utilities
from mancala.positions import distinct, wander
from mancala.search import Search, Tuning
from mancala.settings import KalahSettings, SearchSettings
from mancala.solver import Solver
from mancala.variant import Variant

VARIANT, PLAIN = Variant(), Tuning(exploration=1.5, first_play=0.0)
NETWORK = network_of(client_data.model())


def search(network=NETWORK, stones=0, tuning=PLAIN, **options):
    return Search(
        network, VARIANT, open_table(Variant(), stones), utilities(VARIANT, 0), tuning, **options
    )


def positions_with(stones, count=3000):
    rng = np.random.default_rng(0)
    positions = distinct(wander(VARIANT, rng.integers(1, 50, count), rng), VARIANT, rng)
    return positions[np.isin(rules.stones_left(positions), stones)]


def perfect_network(solver):
    """Uniform priors and exact values, read back from the features' counts."""

    def network(features):
        boards = np.rint(features[:, :15] * 48).astype(np.uint8)
        boards[:, -1] = 0
        values = solver.outcomes(boards).max(axis=1).astype(np.float32)
        return np.zeros((len(boards), 6), np.float32), values

    return network


@pytest.mark.parametrize(("table_stones", "width"), [(0, 1), (12, 1), (0, 16)])
def test_search_finds_the_wins_that_need_an_extra_turn_chain(table, table_stones, width):
    """Negating the value at every ply would turn each of these wins into a loss."""
    solver, positions = Solver(table), positions_with(range(13, 17), 20_000)
    outcomes = solver.outcomes(positions)
    chains = client_features(positions)[:, 32:38] > 1.5 / 6
    needed = (outcomes == 1).any(axis=1) & ((outcomes < 1) | chains).all(axis=1)
    positions, outcomes = positions[needed], outcomes[needed]
    found = search(perfect_network(solver), table_stones, PLAIN._replace(width=width)).run(
        positions, np.full(len(positions), 400)
    )
    best = found.visits.argmax(axis=1)
    rows = np.arange(len(positions))
    assert len(positions) >= 20 and (found.visits.sum(axis=1) == 400).all()
    assert (outcomes[rows, best] == 1).mean() > 0.95 and found.values[rows, best].mean() > 0.5


def client_features(positions):
    return np.array([plain.features(position[:-1]) for position in positions])


def plain_puct(board, simulations):
    """Recursive PUCT on dictionaries, with uniform priors and the store margin as the value."""

    def simulate(board, edges):
        actions = plain.actions(board)
        reach = 1.5 * (1 + sum(edge["visits"] for edge in edges.values())) ** 0.5 / len(actions)

        def score(action):
            edge = edges.get(action)
            return (
                edge["total"] / edge["visits"] + reach / (1 + edge["visits"])
                if edge
                else leaf(board) + reach
            )

        action = max(actions, key=score)
        after, follows = plain.sow(board, action)
        sign, after = (-1, plain.turned(after)) if follows == plain.PASSED else (1, after)
        if follows == plain.OVER:
            value = np.sign(after[6] - after[13])
        else:
            value = sign * (
                simulate(after, edges[action]["edges"]) if action in edges else leaf(after)
            )
        edge = edges.setdefault(action, {"visits": 0, "total": 0, "edges": {}})
        edge["visits"] += 1
        edge["total"] += value
        return value

    root = {}
    for _ in range(simulations):
        simulate(board, root)
    return [root[action]["visits"] if action in root else 0 for action in range(6)]


def leaf(board):
    return (board[6] - board[13]) / 64


def test_visits_agree_with_a_plain_recursive_search():
    def network(features):
        return np.zeros((len(features), 6), np.float32), np.rint(
            (features[:, 6] - features[:, 13]) * 48
        ) / 64

    positions = positions_with(range(49), 100)[:40]
    found = search(network).run(positions, np.full(40, 50)).visits
    expected = [plain_puct(tuple(position[:-1].tolist()), 50) for position in positions]
    assert (found == expected).all(axis=1).mean() >= 0.95  # float32 may break a near tie otherwise.


def test_neither_other_rows_nor_the_cache_change_a_search(monkeypatch):
    monkeypatch.setattr("mancala.search.BLOCK", 16)

    def network(features):  # A matrix product's last bits depend on the batch.
        return features[:, :6] * 9, features[:, 6] - features[:, 13]

    positions, simulations = (
        positions_with(range(49), 60),
        np.random.default_rng(0).integers(1, 60, 60),
    )
    simulations = simulations[: len(positions)]
    cached, uncached = search(network), search(network, cache_bits=0)
    together = cached.run(positions, simulations).visits
    alone = [
        uncached.run(positions[[row]], simulations[[row]]).visits[0]
        for row in range(len(positions))
    ]
    assert (together == alone).all() and (together.sum(axis=1) == simulations).all()
    assert not together[~rules.legal(positions)].any()
    passes = cached.passes
    cached.run(positions, simulations)
    assert cached.passes - passes < passes / 5


def test_noise_changes_the_roots_priors_and_is_not_cached():
    start, noise = VARIANT.start(), np.eye(6, dtype=np.float32)[[3]]
    clean = search().run(start, np.array([8])).priors
    noisy = search(tuning=PLAIN._replace(noise_weight=0.4))
    for _ in range(2):
        np.testing.assert_allclose(
            noisy.run(start, np.array([8]), noise).priors, 0.6 * clean + 0.4 * noise, atol=1e-6
        )


def test_tactical_priors_are_the_clients():
    positions = client_data.positions("vectors")
    going = ~rules.finished(positions)
    expected = np.array([row["models"]["v2_32x2"]["priors"] for row in client_data.rows("vectors")])
    found = search(tuning=PLAIN._replace(tactical=True)).run(
        positions[going], np.ones(going.sum(), int)
    )
    np.testing.assert_allclose(found.priors, expected[going], atol=5e-3)


def explorer(**settings):
    whole = KalahSettings(search=SearchSettings(detours=0, **settings), labels={"solve_stones": 0})
    return Explorer(NETWORK, whole, Solver(open_table(Variant(), 0), bits=4))


def test_endgames_get_extra_simulations():
    positions = positions_with(range(49))
    player = explorer(simulations=5, endgame_boost={12: 2, 6: 4})
    visits = player.decide(positions, np.random.default_rng(0)).notes["visits"].sum(axis=1)
    stones = rules.stones_left(positions)
    assert (visits == np.select([stones <= 6, stones <= 12], [20, 10], 5)).all() and 20 in visits


@pytest.mark.parametrize("temperature", [0, 1])
def test_moves_are_drawn_by_visits_and_temperature(temperature):
    player = explorer(temperature=temperature, noise_weight=0)
    notes = player.decide(VARIANT.start(4000), np.random.default_rng(0)).notes
    shares = notes["visits"][0] / notes["visits"][0].sum()
    expected = shares if temperature else np.eye(6)[shares.argmax()]
    np.testing.assert_allclose(
        np.bincount(notes["action"], minlength=6) / 4000, expected, atol=0.03
    )


def test_analysis_plays_a_proven_best_move_even_with_an_untrained_network(table):
    analyst, positions = Analyst(NETWORK, VARIANT, table), positions_with(range(8, 12))[:15]
    for position in positions:
        outcomes = [margin and np.sign(margin) for margin in plain.margins(position[:-1])]
        found = analyst.analyse(position[None], 0.01)
        assert found.outcomes == outcomes
        assert outcomes[found.action] == max(one for one in outcomes if one is not None)
