import gzip
import json

import client_data
import numpy as np
import plain
import pytest

from mancala.client.forward import network_of
from mancala.client.scores import Scores, alphabeta_score, find_suite, score
from mancala.engine.held_out import held_out
from mancala.engine.rules import stones_left
from mancala.engine.variant import Variant
from selfplay_common.errors import InputError
from selfplay_rules.engine import position_files
from selfplay_rules.engine.suite import Suite

SMALL = Variant(2, 2)


def row_of(board):
    margins = plain.margins(board)
    outcomes = [None if margin is None else int(np.sign(margin)) for margin in margins]
    return {"pockets": board, "outcomes": outcomes, "margins": margins}


# Action 1 keeps the turn, and action 0 then captures; action 0 at once loses.
CRITICAL = row_of([1, 1, 2, 1, 0, 3])
LOST = row_of([1, 1, 0, 1, 0, 5])
DRAWN = row_of([0, 1, 3, 1, 0, 3])
TEXT = "".join(json.dumps(row) + "\n" for row in (CRITICAL, LOST, DRAWN))


def read(tmp_path, data, name="suite.jsonl"):
    (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return find_suite(tmp_path / name, SMALL)


def constant(logits, value):
    return lambda rows: (np.tile(np.float32(logits), (len(rows), 1)), np.full(len(rows), value))


def test_the_built_in_suites_agree_with_brute_force_on_small_endgames():
    suite = client_data.whole_suite()
    small = np.flatnonzero(stones_left(suite.states) <= 6)
    assert len(small) > 20
    exact = [plain.margins(position[:-1]) for position in suite.states[small]]
    np.testing.assert_array_equal(client_data.suite_margins()[small], np.array(exact, float))


def test_a_built_in_suite_scores_every_row_that_is_held_out_of_training_and_no_other():
    solved, openings = (find_suite(name, Variant()).states for name in ("solved", "openings"))
    whole = client_data.whole_suite().states
    assert (len(whole), len(solved), len(openings)) == (5538, 5538 - 504, 693)
    np.testing.assert_array_equal(solved, whole[held_out(whole, Variant())])


def test_the_start_and_the_positions_after_a_first_move_are_trained_on(kalah):
    start = kalah.engine.start(6)
    assert not held_out(np.vstack([start, kalah.engine.play(start, np.arange(6))]), Variant()).any()


def test_an_untrained_network_scores_near_chance_on_the_openings():
    scores = score(network_of(client_data.model()), find_suite("openings", Variant()), Variant())
    assert (scores.value_rows, scores.policy_rows, scores.puct_rows) == (633, 412, 412)
    assert [scores.value, scores.policy, scores.puct] == pytest.approx([0.46, 0.47, 0.51], abs=0.03)


def test_value_leaves_out_draws_and_policy_counts_only_critical_rows(tmp_path):
    suite = read(tmp_path, TEXT)
    assert suite.outcomes[:2].tolist() == [[-1, 1], [-1, -1]]
    assert score(constant([0, 1], 0.5), suite, SMALL) == Scores(0.5, 1.0, 1.0, 2, 1, 1)
    assert score(constant([1, 0], 0.0), suite, SMALL) == Scores(0.0, 0.0, 1.0, 2, 1, 1)


@pytest.mark.parametrize("depth", [1, 2])
def test_alphabeta_is_scored_on_critical_rows_by_the_move_that_the_client_makes(depth):
    positions, rows = client_data.positions("moves"), client_data.rows("moves")
    # Here the policy's move is called the only win, so a forced move is no critical row.
    outcomes = np.where(positions[:, :6] > 0, np.float32(-1), np.nan)
    outcomes[np.arange(len(rows)), [row["policy"] for row in rows]] = 1
    searches = [(row["alphabeta"][str(depth)], row["policy"]) for row in rows]
    agreed = [one["action"] == best for one, best in searches if one["scores"].count(None) < 5]
    suite, network = Suite(positions, outcomes), network_of(client_data.model())
    assert alphabeta_score(network, suite, Variant(), depth) == np.mean(agreed)


def test_a_score_with_no_rows_is_none(tmp_path):
    network = constant([0, 1], 0.5)
    assert score(network, read(tmp_path, TEXT), SMALL, 0) == Scores(0.5, 1.0, None, 2, 1, 0)
    drawn = read(tmp_path, json.dumps(DRAWN))
    assert score(network, drawn, SMALL) == Scores(None, None, None, 0, 0, 0)
    assert alphabeta_score(network, drawn, SMALL, 2) is None


@pytest.mark.parametrize(
    ("data", "name"),
    [
        ("\ufeff" + TEXT, "bom.jsonl"),
        (TEXT.replace("\n", "\r\n"), "crlf.jsonl"),
        (TEXT.replace("\n", "\r"), "cr.jsonl"),
        ("\n" + TEXT.replace("\n", "\n \t\n"), "blank.jsonl"),
        (TEXT.rstrip(), "unterminated.jsonl"),
        (TEXT.replace("1,", "1.0,"), "floats.jsonl"),
        (TEXT.replace("{", '{"note": "a\u2028b", '), "extra.jsonl"),
        (gzip.compress(TEXT.encode(), mtime=0), "SUITE.JSONL.GZ"),
    ],
    ids=lambda value: value if isinstance(value, str) and "{" not in value else "",
)
def test_how_a_file_was_saved_makes_no_difference(data, name, tmp_path):
    suite, reference = read(tmp_path, data, name), read(tmp_path, TEXT)
    for field in ("states", "outcomes"):
        np.testing.assert_array_equal(getattr(suite, field), getattr(reference, field))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("{'pockets': 1}", "not one JSON object"),
        ("[1, 2]", "expected a JSON object"),
        pytest.param("[" * 50_000, "JSON", id="deep"),
        pytest.param("1" * 70_000, "longer than the limit", id="long"),
        ('{"pockets": [1, 1, 2, 1, 0, 3]}', "'outcomes' must be a list"),
        ({"pockets": [1, 1, 6]}, "3 counts"),
        ({"pockets": [1, 1, 2, 1, 0, 4]}, "9 stones"),
        ({"pockets": [1, 1, 6, 1, 0, -1]}, "negative"),
        ({"pockets": [True, 1, 2, 1, 0, 3]}, "true.* a whole number"),
        ({"pockets": [1.5, 1, 2, 1, 0, 2.5]}, "1.5.* a whole number"),
        ({"pockets": [1e308, 1e308, 2, 1, 0, 3]}, "a whole number"),
        ({"pockets": [1, 1, 3, 0, 0, 3]}, "one row is empty"),
        ({"pockets": [0, 0, 4, 0, 0, 4]}, "game is over"),
        ({"pockets": [0, 2, 2, 1, 0, 3]}, "action 0 must be null"),
        ({"outcomes": [None, 1]}, "action 0 must be a number"),
        ({"outcomes": [2, 1]}, "a number from -1 to 1"),
        ({"outcomes": [float("nan"), 1]}, "a number from -1 to 1"),
        ({"side": 1}, "mover's view"),
    ],
)
def test_a_bad_row_is_named_by_its_line(row, cause, tmp_path):
    line = row if isinstance(row, str) else json.dumps(CRITICAL | row)
    with pytest.raises(InputError, match=f"suite.jsonl: line 5: .*{cause}"):
        read(tmp_path, f"{TEXT}\n{line}\n")


def test_what_is_not_a_suite_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(position_files, "SIZE_LIMIT", 2**20)
    for data, name, cause in [
        ("\n\n", "a.jsonl", "no positions"),
        (TEXT.encode("utf-16"), "a.jsonl", "line 1: not one JSON object in UTF-8"),
        (TEXT, "a.jsonl.gz", "not gzip"),
        (bytes(2**20 + 1), "a.jsonl", "limit of 1 MiB"),
        (gzip.compress(bytes(2**22)), "a.jsonl.gz", "limit of 1 MiB"),
    ]:
        with pytest.raises(InputError, match=cause):
            read(tmp_path, data, name)
    for source, cause in [
        ("sovled", "built-in suites"),
        (tmp_path, "directory"),
        ("solved", "6-4"),
    ]:
        with pytest.raises(InputError, match=cause):
            find_suite(source, SMALL)
