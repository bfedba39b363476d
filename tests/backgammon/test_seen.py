"""A held-out score counts only the positions that training did not have."""

import random
from dataclasses import replace

import numpy as np
import pytest
from test_import import csv, game, mat, read, table

from backgammon.engine.rules import played
from backgammon.loading import load_model
from backgammon.training.dataset import Dataset
from backgammon.training.evaluation import on_dataset
from backgammon.training.seen import KEY, SeenBoards
from backgammon.weights import SHIPPED
from selfplay_common.errors import InputError

__all__ = ["read"]


def ends(dataset):
    afters = played(dataset.boards, dataset.codes)
    return [{a.tobytes(), b.tobytes()} for a, b in zip(dataset.boards, afters, strict=True)]


def new_to(training, dataset):
    known = set().union(*ends(training))
    return sum(not boards & known for boards in ends(dataset))


def policy_with(strings):
    return replace(load_model(SHIPPED["policy"]), strings=strings)


def test_a_trained_match_is_not_scored_when_it_comes_again_as_a_table_or_in_part(read, tmp_path):
    trained = read(mat([game(0), game(1)]))[0]
    model, path = policy_with(SeenBoards().including(trained).as_strings()), tmp_path / "a.npz"
    again = [read(csv(table(0)[0] + table(1)[0]))[0], read(mat([game(1)[:20]]))[0]]
    Dataset.joined(again).save(path)
    with pytest.raises(InputError, match="no position is left"):
        on_dataset(model, path, held_out=False)
    Dataset.joined([*again, other := read(mat([game(2)]))[0]]).save(path)
    found = on_dataset(model, path, held_out=False)
    assert found["first_step_count"] == new_to(trained, other) > len(other) - 3
    assert found["matches"] == 1


def test_a_shuffled_table_holds_out_no_step_that_training_gives_away(read, tmp_path):
    rows = [row for seed in range(4) for row in table(seed)[0]]
    dataset = read(csv(random.Random(0).sample(rows, len(rows))))[0]
    dataset.matches[:] = np.arange(len(dataset)) // 10
    dataset.save(path := tmp_path / "a.npz")
    training, held_out = dataset[~dataset.held_out], dataset[dataset.held_out]
    found = on_dataset(policy_with({}), path, held_out=True)
    assert 0 < found["first_step_count"] == new_to(training, held_out) < len(held_out) / 2
    assert found["plays_left_out"] == len(dataset) - found["first_step_count"]


def test_the_shipped_policy_knows_that_it_trained_on_the_opening(read):
    dataset = read(mat([game(0)]))[0]
    unseen = SeenBoards.recorded_in(load_model(SHIPPED["policy"]).strings).unseen
    assert not len(unseen(dataset[:1])) and len(unseen(dataset)) > 0.8 * len(dataset)


@pytest.mark.parametrize("text", ["", "!a", "QlpoORdyRThQkAAAAAA=", "AAAA"])
def test_a_damaged_record_is_refused(text):
    with pytest.raises(InputError, match="training_boards is damaged"):
        SeenBoards.recorded_in({KEY: text})
