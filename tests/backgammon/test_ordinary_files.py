"""Files as other programs write them, against results that were worked out without our code."""

import io
import json
import shutil
from dataclasses import replace

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from backgammon_data import OWN, own_rows
from hypothesis import given, settings
from hypothesis import strategies as st
from test_import import assert_holds, assert_same, csv, game, mat, opening, read, table, turned

import selfplay
from backgammon.engine.notation import LABELS
from backgammon.engine.rules import START, played
from backgammon.importing import read_sources
from backgammon.importing.columns import NAMES
from backgammon.loading import decode_model
from backgammon.playing.ids import Situation
from selfplay_common.errors import InputError

__all__ = ["read"]
FAULTS, CASES = OWN / "faults", own_rows("faults/expected.jsonl.gz")
TWO_PLAYS = "31: 8/5 6/5    42: 8/4 6/4"


def cases(*checks):
    found = [case for case in CASES if case["check"] in checks]
    return pytest.mark.parametrize("case", found, ids=[case["file"] for case in found])


@pytest.fixture(scope="module")
def model():
    return selfplay.backgammon.load_backgammon()


@cases("dataset")
def test_an_import_has_every_true_row_and_no_other(case):
    paths = [FAULTS / name for name in case["args"] if name != "--black-first"]
    dataset, report = read_sources(paths, "--black-first" in case["args"])
    columns = dataset.boards, dataset.dice, played(dataset.boards, dataset.codes)
    found = [list(row) for row in zip(*(column.tolist() for column in columns), strict=True)]
    true = [[row["board"], row["dice"], row["after"]] for row in case["rows"]]
    needed = [one for one, row in zip(true, case["rows"], strict=True) if row["needed"]]
    assert all(row in true for row in found) and all(row in found for row in needed)
    assert bool(report.messages()) == (case["kind"] in ("missing_play", "folder"))
    assert len(found) == len(true) or case["kind"] == "missing_play"


@cases("position", "before_roll")
def test_a_position_has_its_equity_and_an_id_the_answer_of_its_numbers(model, case):
    for line in case["lines"]:
        found = model.analyse(line["x"], black_first=True)
        assert found.equity == pytest.approx(line["equity"], abs=line["within"])
        assert found.action == line.get("play", "")
        by_id = model.analyse(line.get("text", found.xgid), black_first=True)
        assert replace(by_id, cubeful_equity=None, plays=found.plays) == found


@cases("no_gammon")
@pytest.mark.parametrize("plies", [0, 1, 2])
def test_a_side_with_a_checker_off_cannot_lose_a_gammon(model, case, plies):
    for line in case["lines"]:
        outcomes = model.analyse(line["x"], black_first=True, plies=plies).outcomes
        assert [outcomes[name] for name in line["impossible"]] == [0, 0]
        assert sum(outcomes.values()) == pytest.approx(1)


@cases("model")
def test_a_keras_file_is_known_by_its_contents(case, tmp_path):
    ranker = selfplay.load_model(shutil.copy(FAULTS / case["file"], tmp_path / "network"))
    for line in case["lines"]:
        labels, odds = ranker.rank_moves(line["x"], black_first=True)
        assert [LABELS[at] for at in labels[0]] == line["labels"]
        np.testing.assert_allclose(odds[0], line["probs"], atol=1e-5)


def test_even_a_keras_model_predicts_minus_infinity_for_an_illegal_step():
    ranker = selfplay.load_model(FAULTS / "01-model/network.model")
    (logits,) = ranker.predict(Situation(START, (6, 5)).xgid).logits
    legal = {LABELS[at] for at in np.flatnonzero(logits > -np.inf)}
    assert legal == {"24/18", "13/7", "8/2", "13/8", "8/3"}


def keras_with(change):
    with h5py.File(
        stream := io.BytesIO((FAULTS / "01-model/network.model").read_bytes()), "a"
    ) as file:
        config = json.loads(file.attrs["model_config"])
        change(config["config"]["layers"])
        file.attrs["model_config"] = json.dumps(config)
    return decode_model(stream.getvalue(), "network.model")


@pytest.mark.parametrize("name", ["tanh", "sigmoid", "elu", "relu"])
def test_a_keras_models_activations_are_honoured(name):
    def apart(layers):
        layers[1]["config"]["activation"] = "linear"
        layers.insert(2, {"class_name": "Activation", "config": {"activation": name}})

    line = np.eye(31, dtype=np.float32)[:3]
    for model in map(keras_with, (apart, lambda all_: all_[1]["config"].update(activation=name))):
        hidden = getattr(torch.nn.functional, name)(torch.tensor(model.layers[0](line)))
        np.testing.assert_allclose(model(line), model.layers[1](hidden.numpy()), atol=1e-4)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda layers: layers[1]["config"].update(activation="mish"), "activation 'mish'"),
        (lambda layers: layers[2]["config"].update(activation="relu"), "last activation"),
        (lambda layers: layers.insert(2, {"class_name": "PReLU", "config": {}}), "'PReLU' layer"),
    ],
)
def test_a_keras_model_that_we_cannot_run_is_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        keras_with(change)


@pytest.mark.parametrize("first", [0, 1])
def test_a_set_position_is_seen_from_the_left_column(read, first):
    turns = next(game(0)[at:] for at in (6, 7) if game(0)[at].player == first)
    board = np.array(turned(turns[0].board) if first else turns[0].board, np.int8)
    setting = f"; Set Pos={Situation(board).xgid[5:31]}/0\n  1)".encode()
    assert_holds(read(mat([turns]).replace(b"  1)", setting))[0], turns)


@pytest.mark.parametrize(
    "gap",
    [
        "  2) ??: ???    ??: ???\n  3)",
        "  2) ???        ???\n  3)",
        "  2)\n  3)",
        "  3)",
        "; Set Pos=-b----E-C---eE---c-e----B-/0\n  2)",
        "  2) 21:        21:\n  3)",
    ],
)
def test_no_board_is_imported_after_turns_that_the_file_leaves_out(read, gap):
    dataset, report = read(f"{opening(TWO_PLAYS)}{gap} 65: 24/13    65: 24/13\n")
    [(line, reason)] = report.skips
    assert (len(dataset), line) == (2, 3) and "rest of the game is left out" in reason


@settings(max_examples=60)
@given(st.integers(0, 3), st.integers(1, 40), st.integers(0, 1), st.integers(2, 60))
def test_a_play_that_is_lost_or_cut_short_gives_no_wrong_board(read, seed, at, steps, more):
    turns = game(seed)[: at + more]
    lost = [*turns[:at], turns[at]._replace(steps=turns[at].steps[:steps]), *turns[at + 1 :]]
    dataset, _ = read(mat([lost]))
    assert_holds(dataset, turns if lost == turns else turns[:at])


def test_half_a_play_is_doubted_once_a_later_one_cannot_be_made(read):
    lost_half = opening("31: 8/5    42: 8/4 6/4", "21: 5/3 5/4")
    dataset, report = read(lost_half.encode() + mat([game(0)]))
    assert len(dataset) == len(game(0)) and [line for line, _ in report.skips] == [2]


@pytest.mark.parametrize(
    "write",
    [
        lambda frame: frame.set_axis(range(0, 2 * len(frame), 2)).to_csv(),
        lambda frame: frame.to_csv(header=False),
        lambda frame: frame.assign(**{"game id": "Lee, Ann", "note": ""}).to_csv(),
        lambda frame: frame.to_string(),
        lambda frame: frame.set_axis(range(32), axis=1).to_csv(sep=";"),
        lambda frame: frame.rename_axis("Unnamed: 0").reset_index().to_csv(),
        lambda frame: frame.iloc[:, ::-1].rename_axis("row").to_csv(),
        lambda frame: frame.iloc[:, ::-1].rename(columns=str.title).to_csv().replace("_", " "),
        lambda frame: frame.set_axis(list(map(str, range(32))), axis=1).sort_index(axis=1).to_csv(),
    ],
)
def test_a_table_is_the_same_however_pandas_saved_it(read, write):
    dataset, report = read(write(pd.DataFrame(rows := table(1)[0], columns=NAMES)))
    assert_same(dataset, read(csv(rows))[0])
    assert not report.skips


@pytest.mark.parametrize("options", [{}, {"index": False}, {"index": False, "header": False}])
def test_inputs_and_labels_are_paired_by_their_names(read, tmp_path, options):
    for name, seed in (("test", 0), ("training", 1)):
        frame = pd.DataFrame(table(seed)[0])
        frame.iloc[:, :31].to_csv(tmp_path / f"{name}X.csv", **options)
        pd.Series(map(LABELS.index, frame[31])).to_csv(tmp_path / f"{name}Y.csv", **options)
    dataset, report = read_sources([tmp_path])
    assert_same(dataset, read(csv(table(0)[0] + table(1)[0]))[0])
    assert not report.messages()
    with pytest.raises(InputError, match="it has no labels"):
        read_sources([tmp_path / "testX.csv", tmp_path / "trainingY.csv"])
    shutil.copy(tmp_path / "trainingY.csv", tmp_path / "testY.csv")
    with pytest.raises(InputError, match="rows, but the file of its labels has"):
        read_sources([tmp_path / "testX.csv", tmp_path / "testY.csv"])


def test_every_file_that_a_folder_holds_is_read_or_named(tmp_path):
    shutil.copytree(FAULTS / "11-folder", tmp_path, dirs_exist_ok=True)
    (tmp_path / "club.match").write_bytes(mat([game(0)]))
    foreign, other = read_sources([tmp_path])[1].messages()
    assert "final.xg: this format is not read" in foreign and "club.match: the ending" in other
