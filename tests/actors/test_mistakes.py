"""The adversary, and self-play that dwells on a network's mistakes."""

import numpy as np
import plain
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toy import Pig
from training import new_trainer

from actors.adversary import Adversary, falls, line_to
from actors.mistakes import adversary_starts, disagreement, in_proportion
from actors.worker import Job, SelfPlaySettings, Worker
from cluster.games import make_compiler, make_game
from cluster.run.config import load_config
from learner.training import head_loss
from mancala.engine import rules
from mancala.lookup import find_model
from selfplay_common.errors import InputError


def game_of(name, *overrides):
    return make_game(load_config(name, overrides))


def unwon_endings(board, side, victim):
    """By plain recursion, against a victim that always sows its first pit."""
    if not (actions := plain.actions(board)):
        lead = board[plain.pits_of(board)] - board[-1]
        return {(*board, side)} if (lead if side == victim else -lead) <= 0 else set()
    found = set()
    for action in actions[:1] if side == victim else actions:
        after, follows = plain.sow(board, action)
        turn = (plain.turned(after), 1 - side) if follows == plain.PASSED else (after, side)
        found |= unwon_endings(*turn, victim)
    return found


@pytest.mark.parametrize("seat", [0, 1])
def test_a_wide_adversary_finds_every_ending_that_the_victim_does_not_win(seat):
    game = game_of("smoke", "kalah.pits=4", "kalah.stones=2")

    def first_pit(positions):
        return rules.play(positions, rules.legal(positions).argmax(axis=1), game.engine.variant)

    adversary = Adversary(game, first_pit, lambda rows, _: np.zeros(len(rows)), floor=-2)
    fronts = list(adversary.attack(start := game.first_position(), np.array([seat]), 10**6))
    found = {tuple(one) for front in fronts for one in front.positions[front.beaten].tolist()}
    assert found == unwon_endings(tuple(start[0, :-1].tolist()), 0, seat) != set()
    assert falls(fronts)[0].tolist() == [1]

    last = max(number for number, front in enumerate(fronts) if front.beaten.any())
    line = line_to(fronts[: last + 1], fronts[last].beaten.argmax())
    assert (line[0] == start).all()
    for before, after in zip(line[:-1, None], line[1:], strict=True):
        reached = first_pit(before) if before[0, -1] == seat else game.branches(before).positions
        assert after.tolist() in reached.tolist()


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


def test_the_network_misjudges_the_adversarys_starts_more_than_the_usual_ones():
    game, rng = game_of("kalah66"), np.random.default_rng(0)  # It has never met the adversary.
    evaluator = make_compiler(game)(dict(find_model("kalah66").arrays))

    def values(positions, depth):
        over, found = game.finished(positions), np.tanh(evaluator(game.features(positions))[:, 6])
        found[over] = 2 * game.points(positions[over], game.movers(positions[over])) - 1
        if depth:
            rows, _, after = game.branches(going := positions[~over])
            signs = np.where(game.movers(after) == game.movers(going)[rows], 1, -1)
            found[~over] = -1
            np.maximum.at(found, np.flatnonzero(~over)[rows], signs * values(after, depth - 1))
        return found

    found, usual = adversary_starts(game, evaluator, 200, rng), game.starts(200, rng)
    assert len(found) == 200 and len(np.unique(found, axis=0)) > 50
    errors = [np.abs(values(some, 0) - values(some, 3)).mean() for some in (found, usual)]
    assert errors[0] > 1.5 * errors[1] and not game.finished(found).any()


@pytest.mark.parametrize("name", ["smoke", "connect4"])
def test_a_job_with_hard_starts_plays_all_its_games_and_is_repeatable(name):
    game = game_of(name)
    settings = SelfPlaySettings(games=40, adversary_share=0.5, revisit_share=0.5, focus=0.5)
    weights = new_trainer(game).network.weights()
    first, second = (
        Worker(game, settings, 0, {}, make_compiler(game)).play(Job((3,), 0), weights)
        for _ in range(2)
    )
    assert first.games == {"self": 40} and len(first.records) > 100
    assert first.records.tobytes() == second.records.tobytes()


@pytest.mark.parametrize("games", [1, 2])
def test_a_job_whose_first_games_leave_nothing_to_revisit_plays_on(games):
    game = game_of("smoke", "kalah.pits=4", "kalah.stones=1", "kalah.labels.easy_stones=12")
    settings = SelfPlaySettings(games=games, revisit_share=0.5, adversary_share=0.5, focus=1)
    worker, weights = (
        Worker(game, settings, 0, {}, make_compiler(game)),
        new_trainer(game).network.weights(),
    )
    assert all(worker.play(Job((n,), 0), weights).games == {"self": games} for n in range(30))


def test_a_game_with_dice_refuses_hard_starts():
    with pytest.raises(InputError, match="whose moves can be listed, which backgammon is not"):
        game_of("backgammon", "selfplay.adversary_share=0.1")
    with pytest.raises(InputError, match="revisit_share"):
        SelfPlaySettings(revisit_share=0.1).check_suits(Pig())
