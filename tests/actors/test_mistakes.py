"""Training that dwells on a network's mistakes."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from training import new_trainer

from actors.mistakes import disagreement, in_proportion
from actors.worker import Job, SelfPlaySettings, Worker
from cluster.games import make_compiler, make_game
from cluster.run.config import checked, load_config
from learner.training import head_loss
from mancala.lookup import find_model
from selfplay_common.errors import InputError


def game_of(name, *overrides):
    return make_game(load_config(name, overrides))


@given(st.lists(st.floats(1e-3, 1e3), min_size=1, max_size=30), st.integers(0, 200))
def test_each_row_is_drawn_within_one_of_its_due(weights, count):
    drawn = in_proportion(np.array(weights), count, np.random.default_rng(count))
    due = count * np.array(weights) / sum(weights)
    assert np.abs(np.bincount(drawn, minlength=len(weights)) - due).max() < 1 + 1e-6


@pytest.mark.parametrize("name", ["smoke", "connect4", "backgammon"])
def test_disagreement_is_the_learners_loss_less_that_of_the_targets_themselves(name):
    game, rng = game_of(name), np.random.default_rng(0)
    compiler, weights = make_compiler(game, "float32"), new_trainer(game).network.weights()
    worker = Worker(game, SelfPlaySettings(games=8), 0, {}, compiler)
    batch = game.batch(worker.play(Job((0,), 0), weights).records, rng)
    outputs, expected = torch.tensor(compiler(weights)(batch.features)), 0
    for head in (head for head in game.layout.heads if not head.helps):
        own, outputs = outputs[:, : head.size], outputs[:, head.size :]
        if head.loss != "options":
            targets, shares = (torch.tensor(part[head.name]) for part in batch[1:3])
            ideal = targets.atanh() if head.loss == "tanh" else targets.clamp(min=1e-30).log()
            losses = [float(head_loss(head, one, targets, shares)) for one in (own, ideal)]
            expected += head.weight * (losses[0] - losses[1])
    found = disagreement(game.layout, compiler(weights), batch)
    assert found.mean() == pytest.approx(expected, rel=1e-3)


@pytest.fixture(scope="module")
def champion():
    return dict(find_model("champion").arrays)


def test_focus_keeps_records_that_the_network_gets_more_wrong(kalah, champion):
    compiler, rng = make_compiler(kalah), np.random.default_rng(0)

    def records(**settings):
        worker = Worker(kalah, SelfPlaySettings(games=64, **settings), 0, {}, compiler)
        return worker.play(Job((0,), 0), champion).records

    plainly, focused = records(), records(focus=1, kept_share=0.25)
    errors = [
        np.median(disagreement(kalah.layout, compiler(champion), kalah.batch(some, rng)))
        for some in (plainly, focused)
    ]
    assert errors[1] > 2 * errors[0] and len(focused) == -(-len(plainly) // 4)
    assert {one.tobytes() for one in focused} <= {one.tobytes() for one in plainly}


def test_a_stored_config_with_hard_starts_opens_without_them(caplog):
    stored = {"selfplay": {"games": 7, "adversary_share": 0.12, "revisit_share": 0.0}}
    assert checked(stored).selfplay == SelfPlaySettings(games=7)
    assert "adversary_share" in caplog.text and "revisit_share" not in caplog.text
    with pytest.raises(InputError, match="unknown config key"):
        checked({}, ["selfplay.revisit_share=0.1"])
