"""A game with far more actions than are ever legal, against the same game with just those."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rules_games import NOUGHTS, SPARSE, engine_of, exact_values
from training import new_trainer, new_worker

from actors.worker import Job
from cluster.games import make_compiler
from learner import training
from learner.learner import as_tensors
from selfplay_common.jit import kernel
from selfplay_common.user_files import UserFile
from selfplay_rules.checking.check import check_rules
from selfplay_rules.file_game import file_game
from selfplay_rules.rules_file.lookahead import minimax
from selfplay_rules.search.edges import put_largest_first
from selfplay_rules.search.moves import OPTION
from selfplay_rules.settings import RulesSettings

CELLS = slice(7, None, 2000)


def game_of(text, **settings):
    return file_game(RulesSettings(source=UserFile(name="game.py", text=text), **settings))


@pytest.fixture(scope="module")
def wide():
    return game_of(SPARSE)


def positions(game, least=0):
    rng = np.random.default_rng(0)
    states = game.engine.wander(rng.integers(least, 7, size=30), rng)
    return states, game.notation.arrays(states)


def test_its_states_and_records_take_no_room_for_illegal_actions(wide):
    assert check_rules(wide.engine) == []
    assert wide.engine.sizes.board_bytes < 32 and wide.record.itemsize < 128


def test_the_search_and_minimax_are_those_of_the_small_game(wide):
    small, (states, boards) = game_of(NOUGHTS), positions(wide)
    weights = new_trainer(wide).network.weights()
    few = weights | {name: weights[name][..., CELLS] for name in ("policy_w2", "policy_b2")}
    found = wide.engine.search(make_compiler(wide, "float32")(weights)).run(states, 100)
    same = small.engine.states_of(boards)
    expected = small.engine.search(make_compiler(small, "float32")(few)).run(same, 100)
    np.testing.assert_allclose(found.priors[:, CELLS], expected.priors, atol=1e-4)
    assert (found.visits[:, CELLS] == expected.visits).all(axis=1).mean() > 0.8
    np.testing.assert_array_equal(
        minimax(wide.engine, states, 3)[:, CELLS], minimax(small.engine, same, 3)
    )


def test_with_too_few_slots_it_keeps_the_likeliest_moves_and_proves_nothing_false():
    game = game_of(SPARSE, slots=3)
    (states, boards), network = positions(game, least=3), new_trainer(game).network
    found = game.engine.search(make_compiler(game, "float32")(network.weights())).run(states, 2000)
    logits = np.where(
        game.engine.legal(states), network.evaluate(game.features(states))[:, :-1], -np.inf
    )
    third = np.sort(logits, axis=1)[:, [-3]]
    assert (found.legal == ((logits >= third) & (logits > -np.inf))).all()
    truth = np.array([exact_values(engine_of(NOUGHTS).rules, board) for board in boards])
    exact = found.exact[:, CELLS]
    assert exact.any() and (found.values[:, CELLS][exact] == truth[exact]).all()
    assert (found.best_values == np.nanmax(truth, axis=1))[found.proven].all()


def test_a_step_on_the_actions_in_use_is_the_step_on_all(wide, monkeypatch):
    records = new_worker(wide, 16).play(Job((0,), 0), new_trainer(wide).network.weights()).records
    batch = wide.batch(records, np.random.default_rng(0))
    cells = np.where(batch.options[:, :, 0] > 0, (batch.options[:, :, 0] - 1) // 2000, -1)
    for board, listed in zip(batch.features, cells, strict=True):  # Also in the mirror images.
        assert sorted(listed[listed >= 0]) == np.flatnonzero(board == 0).tolist()
    gradients = []
    for many in (256, 10**6):
        monkeypatch.setattr(training, "MANY_OUTPUTS", many)
        (trainer := new_trainer(wide)).step(as_tensors(batch), 0)
        gradients.append(np.concatenate([one.grad.ravel() for one in trainer.network.parameters()]))
    np.testing.assert_allclose(*gradients, atol=1e-6)


@kernel
def reorder(options, count):
    put_largest_first(options, count)


@given(st.lists(st.integers(-5, 5), max_size=40), st.integers(0, 45))
def test_the_largest_options_are_put_first(odds, count):
    reorder(options := np.array(list(enumerate(odds)), OPTION), count)
    assert sorted(options["odds"][:count])[::-1] == sorted(odds)[::-1][:count]
    assert sorted(options.tolist()) == list(enumerate(odds))
