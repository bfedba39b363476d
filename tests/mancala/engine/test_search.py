import client_data
import numpy as np
import plain
import pytest
from training import playing_by

from learner.inference import evaluator
from mancala.client.forward import evaluator_of, network_of
from mancala.engine import rules
from mancala.engine.endgames import open_table
from mancala.engine.engine import KalahEngine
from mancala.engine.solver import Solver
from mancala.engine.variant import Variant
from mancala.settings import KalahSettings, SearchSettings
from mancala.training.game import kalah_game
from selfplay_rules.playing.analysis import Analyst

VARIANT, PLAIN = Variant(), {"exploration": 1.5, "fpu_reduction": 0.0}
ENGINE, NETWORK = KalahEngine(VARIANT, margin_weight=0), evaluator_of(client_data.model())


def search(network=NETWORK, stones=0, engine=ENGINE, **options):
    solver = Solver(open_table(engine.variant, stones), bits=4)
    return engine.search(network, solver, **PLAIN | options)


def positions_with(stones, count=3000):
    rng = np.random.default_rng(0)
    positions = ENGINE.distinct(ENGINE.wander(rng.integers(1, 50, count), rng), rng)
    return positions[np.isin(rules.stones_left(positions), stones)]


def outputs(logits, values):
    with np.errstate(divide="ignore"):
        return np.column_stack([logits, np.arctanh(values)]).astype(np.float32)


def perfect_network(solver):
    """Uniform priors and exact values, read back from the features' counts."""

    def network(features):
        boards = np.rint(features[:, :15] * 48).astype(np.uint8)
        boards[:, -1] = 0
        return outputs(np.zeros((len(boards), 6)), solver.outcomes(boards).max(axis=1))

    return network


@pytest.mark.parametrize(("table_stones", "width"), [(0, 1), (12, 1), (0, 16)])
def test_search_finds_the_wins_that_need_an_extra_turn_chain(table, table_stones, width):
    """Negating the value at every ply would turn each of these wins into a loss."""
    solver, positions = Solver(table), positions_with(range(13, 17), 20_000)
    outcomes = solver.outcomes(positions)
    chains = client_features(positions)[:, 32:38] > 1.5 / 6
    needed = (outcomes == 1).any(axis=1) & ((outcomes < 1) | chains).all(axis=1)
    positions, outcomes = positions[needed], outcomes[needed]
    found = search(perfect_network(solver), table_stones, width=width).run(
        positions, np.full(len(positions), 400)
    )
    best = found.visits.argmax(axis=1)
    rows = np.arange(len(positions))
    assert len(positions) >= 20 and (found.visits.sum(axis=1) == 400).all()
    assert (outcomes[rows, best] == 1).mean() > 0.95 and found.values[rows, best].mean() > 0.5


def client_features(positions):
    return np.array([plain.features(position[:-1]) for position in positions])


def plain_puct(board, simulations, empty=False):
    """Recursive PUCT on dictionaries, with uniform priors and the store margin as the value."""
    pits = plain.pits_of(board)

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
        after, follows = plain.sow(board, action, empty)
        sign, after = (-1, plain.turned(after)) if follows == plain.PASSED else (1, after)
        if follows == plain.OVER:
            value = np.sign(after[pits] - after[-1])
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
    return [root[action]["visits"] if action in root else 0 for action in range(pits)]


def leaf(board):
    return (board[plain.pits_of(board)] - board[-1]) / 64


@pytest.mark.parametrize("variant", [VARIANT, Variant(4, 3, empty_capture=True), Variant(8, 4)])
def test_visits_agree_with_a_plain_recursive_search(variant):
    def network(features):
        lead = np.rint(
            (features[:, variant.pits] - features[:, variant.pockets - 1]) * variant.total
        )
        return outputs(np.zeros((len(features), variant.pits)), lead / 64)

    rng = np.random.default_rng(0)
    engine = KalahEngine(variant, margin_weight=0)
    positions = engine.wander(rng.integers(1, 50, 40), rng)
    found = search(network, engine=engine).run(positions, np.full(40, 50)).visits
    expected = [
        plain_puct(tuple(row[:-1].tolist()), 50, variant.empty_capture) for row in positions
    ]
    assert (found == expected).all(axis=1).mean() >= 0.95  # float32 may break a near tie otherwise.


@pytest.mark.parametrize(("count", "simulations"), [(500, 40), (3, 700)])
def test_a_network_called_from_compiled_code_searches_as_one_called_from_python(count, simulations):
    """The first case has more roots than trees, and the second pauses for signals."""
    compiled = evaluator(dict(client_data.model().arrays), ["policy", "value"])
    if not getattr(compiled, "routine", None):
        pytest.skip("needs a C compiler")
    positions = positions_with(range(30, 49))[:count]
    direct, through_python = (
        search(network).run(positions, np.full(count, simulations))
        for network in (compiled, lambda features: compiled(features))
    )
    same = (direct.visits == through_python.visits).all(axis=1)
    assert same.mean() > 0.98  # Their tanh differs in the last bits.
    np.testing.assert_allclose(direct.priors, through_python.priors, atol=1e-6)
    np.testing.assert_allclose(direct.values[same], through_python.values[same], atol=1e-3)


def test_with_no_exploration_an_optimist_tries_each_legal_move_once():
    positions = positions_with(range(49), 300)
    legal = rules.legal(positions)
    found = search(exploration=0.0, fpu_reduction=-100.0).run(positions, legal.sum(1))
    assert (found.visits == legal).all() and not legal.all()


def test_the_line_is_that_of_the_last_position():
    positions, together, alone = (
        positions_with(range(30, 49), 30),
        search(by_counts),
        search(by_counts),
    )
    together.run(positions, np.full(len(positions), 300))
    best = int(alone.run(positions[-1:], np.array([300])).visits.argmax())
    assert together.line(best) == alone.line(best) and len(alone.line(best)) > 2


def by_counts(features):
    """A network whose last bits, unlike a matrix product's, do not depend on the batch."""
    return np.column_stack([features[:, :6] * 9, features[:, 6] - features[:, 13]])


def test_neither_other_rows_nor_the_cache_change_a_search(monkeypatch):
    monkeypatch.setattr("selfplay_rules.search.search.BLOCK", 16)
    positions, simulations = (
        positions_with(range(49), 60),
        np.random.default_rng(0).integers(1, 60, 60),
    )
    simulations = simulations[: len(positions)]
    cached, uncached = search(by_counts), search(by_counts, cache_bits=0)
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
    noisy = search(noise_weight=0.4)
    for _ in range(2):
        np.testing.assert_allclose(
            noisy.run(start, np.array([8]), noise).priors, 0.6 * clean + 0.4 * noise, atol=1e-6
        )


def test_tactical_priors_are_the_clients():
    positions = client_data.positions("vectors")
    going = ~rules.finished(positions)
    expected = np.array([row["models"]["v2_32x2"]["priors"] for row in client_data.rows("vectors")])
    found = search(adjusts_priors=True).run(positions[going], np.ones(going.sum(), int))
    np.testing.assert_allclose(found.priors, expected[going], atol=5e-3)


def explorer(**settings):
    search = SearchSettings(detours=0, **settings)
    whole = KalahSettings(search=search, labels={"solve_stones": 0}, table_megabytes=0)
    return kalah_game(whole).explorer(NETWORK)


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
    model = playing_by(NETWORK, KalahEngine(VARIANT, table_stones=table.stones))
    analyst = Analyst(model, network_of(client_data.model()))
    for position in positions_with(range(8, 12))[:15]:
        outcomes = [margin and np.sign(margin) for margin in plain.margins(position[:-1])]
        found = analyst.timed(position[None], 0.01)
        assert found.outcomes == outcomes
        assert outcomes[found.action] == max(one for one in outcomes if one is not None)
