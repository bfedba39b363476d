"""Ranking moves, model files, scores and batches."""

import io

import h5py
import numpy as np
import plain_backgammon as plain
import pytest
from backgammon_data import games_of, reference, rows
from hypothesis import given, settings
from hypothesis import strategies as st

from backgammon.engine import rules
from backgammon.engine.lines import Turns, to_lines
from backgammon.engine.notation import LABEL_OF, LABELS
from backgammon.loading import decode_model, load_model
from backgammon.moves import load_policy, rank_moves, rank_plays
from backgammon.policies import StepPolicy, policy_from
from backgammon.training.dataset import Dataset
from backgammon.training.imitation import Examples, Imitation
from backgammon.training.scoring import score
from backgammon.weights import SHIPPED, BackgammonWeights
from learner.learner import as_tensors
from learner.settings import LearnerSettings, NetworkSettings
from learner.training import Trainer
from selfplay_common import formats
from selfplay_common.errors import InputError

MATRIX = np.random.default_rng(0).normal(size=(31, 601)).astype(np.float32) / 10
sides = st.sampled_from([1, -1])


def arbitrary(lines):
    return lines @ MATRIX


POLICIES = {
    "plays": load_policy,
    "value": lambda: load_policy(SHIPPED["champion"]),
    "steps": lambda: StepPolicy(arbitrary, masked=True),
}


@pytest.fixture(scope="module", params=POLICIES)
def policy(request):
    return POLICIES[request.param]()


def line_of(board, dice, side, black_first=False):
    turns = Turns(np.array([board], np.int8), np.array([dice], np.uint8), np.array([side], np.int8))
    return to_lines(turns, black_first)


def label_of(source, die, side):
    return LABEL_OF[int(side == 1), source, max(source - die, 0)]


def test_backpolicys_file_gives_its_own_answers_in_either_order():
    known, policy = rows("backpolicy_vectors.jsonl"), load_policy(reference("backpolicy.h5"))
    lines = np.array([row["x"] for row in known])
    for found in (
        rank_moves(lines, policy, black_first=True),
        rank_moves(lines[:, [*range(24), 25, 24, 27, 26, 28, 29, 30]], policy),
    ):
        assert found.labels.tolist() == [row["indices"] for row in known]
        np.testing.assert_allclose(found.probabilities, [row["probs"] for row in known], atol=1e-5)


@settings(max_examples=60)
@given(plain.boards(), plain.dice, sides)
def test_our_models_rank_every_legal_step_and_play_and_no_other(policy, board, dice, side):
    ways, line = plain.ways(board, dice), line_of(board, dice, side)
    firsts = {label_of(*steps[0], side) for some in ways.values() for steps in some if steps}
    labels, odds = (column[0] for column in rank_moves(line, policy, top=0))
    assert sorted(labels[labels >= 0]) == sorted(firsts or [LABELS.index("Cannot/move")])
    assert odds.sum() == pytest.approx(1) and (np.diff(odds) <= 0).all()
    plays = rank_plays(line, policy, top=0)
    ends = [line_of(end, dice, side)[0, :28].tolist() for end in ways if firsts]
    assert sorted(plays.after[plays.codes > 0].tolist()) == sorted(ends)
    assert plays.probabilities.sum() == pytest.approx(int(bool(firsts)))


@settings(max_examples=60)
@given(plain.boards(), plain.dice, sides)
def test_a_plays_probability_is_its_steps_multiplied_and_summed_over_orders(board, dice, side):
    policy, expected = StepPolicy(arbitrary, masked=False), {}
    for end, orders in plain.ways(board, dice).items():
        products = {}
        for steps in orders:
            now, left, product = board, dice, 1
            for taken, (source, die) in enumerate(steps):
                odds = np.exp(arbitrary(line_of(now, left, side, True))[0].astype(float))
                product *= odds[label_of(source, die, side)] / odds.sum()
                now = plain.step(now, source, die)
                left = left if dice[0] == dice[1] and taken < 2 else (0, sum(left) - die)
            # A step that either die makes is the larger's, whose orders come first.
            products.setdefault(tuple(label_of(*step, side) for step in steps), product)
        expected[tuple(line_of(end, dice, side)[0, :28])] = sum(products.values())
    found = rank_plays(line_of(board, dice, side), policy, top=0)
    for after, odds in zip(found.after[found.codes > 0], found.probabilities[0], strict=False):
        assert odds == pytest.approx(expected[tuple(after)] / sum(expected.values()), rel=1e-3)


def test_a_batch_gives_what_its_lines_give_alone(policy):
    lines = to_lines(games_of("heuristic", 25).turns)
    together = rank_plays(lines, policy)
    assert len(lines) > 1024 and rank_moves(lines[:0], policy).labels.shape == (0, 10)
    for row in range(0, len(lines), 97):
        alone = rank_plays(lines[row], policy).probabilities[0]
        np.testing.assert_allclose(together.probabilities[row], alone, atol=1e-3)


@pytest.mark.parametrize(
    ("dice", "steps"),
    [((3, 1), {(8, 3), (6, 1)}), ((6, 1), {(13, 6), (8, 1)}), ((4, 2), {(8, 4), (6, 2)})],
)
@pytest.mark.parametrize("name", ["champion", "policy"])
def test_the_shipped_models_know_the_opening_points(name, dice, steps):
    found = rank_plays(line_of(rules.START, dice, 1), load_policy(SHIPPED[name]))
    assert set(rules.steps_of(found.codes[0, 0])) == steps


def test_scores_agree_with_counting_from_the_rankings(policy):
    dataset = games_of("heuristic", 6)
    found, lines = score(policy, dataset), to_lines(dataset.turns)
    moves, plays = rank_moves(lines, policy), rank_plays(lines, policy)
    begun, whole = [], []
    for at, (board, dice, side) in enumerate(zip(*dataset.turns, strict=True)):
        if len(ways := plain.ways(board, dice)) > 1:
            end = tuple(rules.played(board[None], dataset.codes[at : at + 1])[0])
            begun.append(moves.labels[at, 0] in {label_of(*steps[0], side) for steps in ways[end]})
            whole.append(dataset.codes[at] in plays.codes[at])
    assert found["any_first_step_top1"] == pytest.approx(np.mean(begun))
    assert found["whole_play_top10"] == pytest.approx(np.mean(whole))
    assert (found["whole_play_count"], found["illegal_top"]) == (len(whole), 0)


@pytest.mark.parametrize(("kind", "whole"), [("plays", True), ("plays", False), ("steps", True)])
def test_training_learns_a_players_choices(kind, whole):
    game, dataset = Imitation(kind), games_of("heuristic", 200)
    training, held_out = dataset[~dataset.held_out], dataset[dataset.held_out]
    training.whole[:], training.codes[:] = whole, training.codes & (2**32 - 1 if whole else 255)
    shape, lessons = NetworkSettings(width=64, blocks=0, head_width=32), Examples(training, kind, 0)
    trainer = Trainer(game.layout, shape, LearnerSettings(device="cpu"), 0)
    trainer.network.adapt_to(as_tensors(lessons.draw(256)).features)
    before = score(policy_from(kind, trainer.network.evaluate), held_out)["whole_play_top1"]
    for step in range(150):
        trainer.step(as_tensors(lessons.draw(256 if kind == "steps" else 64)), step / 150)
    after = score(policy_from(kind, trainer.network.evaluate), held_out)["whole_play_top1"]
    assert after > before + (0.4 if kind == "plays" else 0.1)


def test_lessons_go_on_where_they_stopped():
    dataset = games_of("heuristic", 2)
    straight = Examples(dataset, "plays", 0)
    straight.draw(150)
    resumed = Examples(dataset, "plays", 0, drawn=150)
    np.testing.assert_array_equal(straight.draw(90).features, resumed.draw(90).features)


@pytest.mark.parametrize("suffix", formats.SUFFIXES)
@pytest.mark.parametrize("name", ["champion", "policy"])
def test_a_model_is_the_same_in_every_format(name, suffix):
    data = load_model(SHIPPED[name]).to_bytes(suffix)
    assert BackgammonWeights.from_bytes(data, suffix).to_bytes(".bin") == SHIPPED[name].read_bytes()
    assert len(data) < 4e6


@pytest.mark.parametrize(
    ("arrays", "strings", "cause"),
    [
        ({}, {"format_version": "2"}, "upgrade selfplay"),
        ({}, {"kind": "steps"}, "inputs and outputs"),
        ({}, {"game": "chess"}, "not a backgammon model"),
        ({"proj_b": np.zeros(7)}, {}, "proj_w has shape"),
        ({"policy_b2": np.array([np.nan])}, {}, "holds NaN"),
        ({"policy_ln_bias": np.full(128, 3e38)}, {}, "overflow"),
    ],
)
def test_a_damaged_model_is_refused(arrays, strings, cause):
    model = load_model(SHIPPED["policy"])
    data = formats.encode(model.arrays | arrays, model.strings | strings, ".bin")
    with pytest.raises(InputError, match=cause):
        decode_model(data, "model.bin")


def keras_file(*matrices):
    """As `save_weights` writes one, with no description of the model."""
    with h5py.File(stream := io.BytesIO(), "w") as file:
        file.attrs["layer_names"] = names = [f"dense_{at}" for at in range(len(matrices))]
        for name, matrix in zip(names, matrices, strict=True):
            file[f"{name}/kernel"], file[f"{name}/bias"] = matrix, np.zeros(matrix.shape[1])
            file[name].attrs["weight_names"] = ["kernel", "bias"]
    return stream.getvalue()


def test_keras_weights_whose_activations_are_unknown_are_refused():
    with pytest.raises(InputError, match="does not name its activations"):
        decode_model(keras_file(np.eye(31), MATRIX), "a.h5")


def test_a_keras_file_scales_its_inputs_and_must_fit():
    line = np.eye(31, dtype=np.float32)[:1]
    np.testing.assert_allclose(decode_model(keras_file(MATRIX), "a.H5")(7 * line), MATRIX[:1])
    for data, cause in ((keras_file(MATRIX.T), "31 inputs"), (keras_file(MATRIX)[:999], "trunc")):
        with pytest.raises(InputError, match=cause):
            decode_model(data, "a.h5")


@pytest.mark.parametrize("whole", [True, False])
def test_a_dataset_with_an_illegal_play_is_refused(tmp_path, whole):
    dataset = games_of("heuristic", 1)
    dataset.whole[:] = whole
    dataset.save(path := tmp_path / "plays.npz")
    assert len(Dataset.load(path)) == len(dataset)
    dataset.codes[0] = 0x69696969  # 13/12 four times, onto a held point.
    dataset.save(path)
    with pytest.raises(InputError, match="not legal"):
        Dataset.load(path)
