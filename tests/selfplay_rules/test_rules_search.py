"""The search, the fixed opponents and the labels, against exhaustive minimax."""

from types import SimpleNamespace

import numpy as np
import pytest
from rules_games import NOUGHTS, SCORED, engine_of, exact_values
from training import new_trainer, new_worker

from actors.worker import Job
from cluster.games import make_compiler
from selfplay_common.user_files import UserFile
from selfplay_rules.file_game import file_game
from selfplay_rules.rules_file.lookahead import minimax, rollouts
from selfplay_rules.settings import RulesSettings

NOUGHTS_FILE = UserFile(name="game.py", text=NOUGHTS)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[(NOUGHTS, 2), (SCORED, 7)], ids=["noughts", "extra turns and scores"])
def endings(request, rng):
    text, moves = request.param
    engine = engine_of(text)
    return engine, engine.wander(rng.integers(moves, moves + 5, size=40), rng)


def exact(engine, states, depth=np.inf):
    positions = engine.fields(states)["position"]
    return np.array([exact_values(engine.rules, position, depth) for position in positions])


def misleading(engine):
    """A network whose outputs mean nothing, and do not depend on the batch."""
    width = engine.rules.actions + 1
    return lambda rows: np.sin(np.outer((rows * np.arange(rows.shape[1])).sum(1), range(width))) / 2


@pytest.mark.parametrize("width", [1, 8])
def test_whatever_the_search_proves_is_true_and_with_time_it_plays_perfectly(endings, width, rng):
    engine, states = endings
    truth = exact(engine, states)
    for simulations in (20, 30_000):
        found = engine.search(misleading(engine), exploration=30.0, width=width).run(
            states, simulations
        )
        np.testing.assert_allclose(found.values[found.exact], truth[found.exact], atol=1e-6)
        assert found.exact.any() and not found.visits[np.isnan(truth)].any()
    chosen = truth[np.arange(len(states)), engine.best_actions(states, found.preference, rng)]
    np.testing.assert_allclose(chosen, np.nanmax(truth, axis=1))
    assert (found.visits.sum(axis=1) < simulations).mean() > 0.9  # A proof ends a search.


def plain_puct(engine, network, state, simulations):
    """Each action's (visits, mean) after a recursive search with no proofs, by the formulas."""
    tuning = engine.tuning

    def leaf(state):
        *logits, output = network(engine.features(state))[0]
        actions = np.flatnonzero(engine.legal(state)[0])
        odds = (1 + (np.take(logits, actions) - np.take(logits, actions).max()) / 256) ** 256
        edges = {
            action: SimpleNamespace(prior=prior, results=[], child=None)
            for action, prior in zip(actions, odds / odds.sum(), strict=True)
        }
        return SimpleNamespace(state=state, value=np.tanh(output), edges=edges)

    def visit(node):
        total = 1 + sum(len(edge.results) for edge in node.edges.values())
        reach = tuning.exploration * (1 + tuning.exploration_growth * total) ** 0.25 * total**0.5

        def score(action):
            edge = node.edges[action]
            mean = np.mean(edge.results or [node.value - tuning.fpu_reduction])
            return mean + reach * edge.prior / (1 + len(edge.results))

        edge = node.edges[action := max(node.edges, key=score)]
        if edge.child:
            value = -visit(edge.child)
        elif engine.finished(after := engine.play(node.state, action))[0]:
            value = engine.for_seats(engine.results(after), engine.movers(node.state))[0]
        else:
            edge.child = leaf(after)
            value = -edge.child.value
        edge.results.append(value)
        return value

    root = leaf(state)
    for _ in range(simulations):
        visit(root)
    return {at: (len(e.results), np.mean(e.results)) for at, e in root.edges.items() if e.results}


def test_a_duel_searches_as_plain_puct_does_and_plays_the_highest_lower_bound(rng):
    engine, not_most_visited = engine_of(NOUGHTS), 0
    network, states = misleading(engine), engine.wander(rng.integers(1, 4, size=24), rng)
    found = engine.search(network, proofs=False).run(states, 120)
    for state, visits, preference in zip(states, found.visits, found.preference, strict=True):
        plain = plain_puct(engine, network, state[None], 120)
        assert {at: visits[at] for at in visits.nonzero()[0]} == {at: plain[at][0] for at in plain}
        best = max(plain, key=lambda at: plain[at][1] - engine.tuning.lcb / plain[at][0] ** 0.5)
        assert preference.argmax() == best
        not_most_visited += visits[best] < visits.max()
    assert not_most_visited


def test_neither_other_rows_nor_the_cache_change_a_search(endings):
    engine, states = endings
    warm = engine.search(misleading(engine))
    together = warm.run(states, 50).visits
    passes, alone = warm.passes, warm.run(states[-1:], 50).visits
    assert (alone == together[-1]).all() and warm.passes == passes
    assert (engine.search(misleading(engine)).run(states[-1:], 50).visits == alone).all()


@pytest.mark.parametrize(
    "actions", [121, *(pytest.param(count, marks=pytest.mark.long) for count in (1, 64, 1024))]
)
def test_it_finds_the_one_win_among_any_number_of_actions(actions, rng):
    text = f"""import numpy as np
start, mover, features = lambda: np.zeros(1, int), lambda at: 0, lambda at: at
legal, move = lambda at: np.ones({actions}, bool), lambda at, action: at + action + 1
result = lambda at: None if at[0] == 0 else 1 if at[0] == {actions} else -1"""
    engine = engine_of(text, compiled=False)
    found = engine.search(misleading(engine)).run(engine.start(), 2000)
    assert engine.best_actions(engine.start(), found.preference, rng) == actions - 1


def test_compiled_and_plain_rules_search_alike(rng):
    engines = engine_of(NOUGHTS), engine_of(NOUGHTS, compiled=False)
    states = engines[0].wander(np.arange(5), rng)
    first, second = (one.search(misleading(one)).run(states, 100) for one in engines)
    assert (first.visits == second.visits).all() and (first.values == second.values).all()


@pytest.mark.parametrize("depth", [1, 2, 5])
def test_alpha_beta_gives_the_values_of_plain_minimax(endings, depth):
    engine, states = endings
    np.testing.assert_allclose(minimax(engine, states, depth), exact(engine, states, depth), 1e-6)


def test_rollouts_give_the_known_odds_of_random_noughts_and_crosses(rng):
    engine = engine_of(NOUGHTS)
    # The first player wins 737 of every 1,260 random games, and loses 363.
    assert rollouts(engine, engine.start(), 45_000, rng).mean() == pytest.approx(
        374 / 1260, abs=0.02
    )


def self_play(**settings):
    game = file_game(RulesSettings(source=NOUGHTS_FILE, **settings))
    weights = new_trainer(game).network.weights()
    return game, new_worker(game, 100, {"self": 3, "random": 1}).play(Job((0,), 0), weights).records


def test_the_labels_of_a_deep_search_are_exact_in_spite_of_random_moves():
    game, records = self_play(simulations=3000, exploration=30, random_moves=0.5)
    records = records[game.engine.fields(records["state"])["moves"] >= 4]
    truth = exact(game.engine, records["state"])
    assert len(records) > 100 and (records["value"] == np.nanmax(truth, axis=1)).all()
    assert ((records["policy"] < 0) == np.isnan(truth)).all()
    favourites = truth[np.arange(len(truth)), records["policy"].argmax(axis=1)]
    assert (favourites == records["value"]).mean() > 0.97


def test_a_batch_turns_the_policy_with_the_board(rng):
    game, records = self_play()
    board = np.array([1, -1, 0, 0, 0, 0, 0, 0, 0])
    records = np.repeat(records[:1], 60)
    records["state"], records["policy"] = game.engine.states_of([board]), board + 2
    batch = game.batch(records, rng)
    assert (batch.targets["policy"] == batch.features + 2).all()
    assert len(np.unique(batch.features, axis=0)) == 3


def test_held_out_positions_and_their_images_are_never_recorded():
    def first_moves(game, records):
        boards = game.engine.fields(records["state"])["position"]
        return set(np.nonzero(boards[np.abs(boards).sum(axis=1) == 1])[1].tolist())

    held_out = UserFile(name="held.txt", text='a1\n\n{"moves": "b2"}\n')
    assert first_moves(*self_play(opening_moves=1)) == set(range(9))
    assert first_moves(*self_play(opening_moves=1, held_out=held_out)) == {1, 3, 5, 6, 7}


def test_the_compiled_pass_searches_as_the_plain_one_does(rng):
    game = file_game(RulesSettings())
    network, states = new_trainer(game).network, game.starts(50, rng)
    evaluators = make_compiler(game, "float32")(network.weights()), network.evaluate
    first, second = (game.engine.search(one).run(states, 30).visits for one in evaluators)
    assert evaluators[0].routine and (first == second).all(axis=1).mean() > 0.9


def test_where_every_move_is_proven_to_lose_the_favourite_is_still_legal():
    engine = engine_of(NOUGHTS)
    lost = engine.states_of([[1, -1, 0, 1, 1, 0, -1, 0, 0]])
    found = engine.search(misleading(engine)).run(lost, 500)
    assert found.proven and found.best_values == -1
    assert engine.legal(lost)[0, found.preference.argmax()]
