import os
import subprocess
import sys

import client_data
import numpy as np
import plain
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mancala.client.scores import find_suite
from mancala.engine import rules
from mancala.engine.endgames import built_table, entries, open_table, stones_within, table_path
from mancala.engine.solver import Solver
from mancala.engine.variant import Variant
from mancala.settings import KalahSettings
from selfplay_common.errors import RunError
from selfplay_rules.engine.engine import ILLEGAL, UNKNOWN


def position(board):
    return np.array([[*board, 0]], np.uint8)


def listed(margins):
    return [None if margin == ILLEGAL else margin for margin in margins[0].tolist()]


@st.composite
def endgames(draw):
    pits = draw(st.sampled_from([4, 5, 6, 7, 8]))
    rows = [draw(st.lists(st.integers(0, pits - 1), min_size=1, max_size=4)) for _ in range(2)]
    own, other = (np.bincount(row, minlength=pits).tolist() for row in rows)
    return (*own, draw(st.integers(0, 9)), *other, draw(st.integers(0, 9)))


@settings(max_examples=300)
@given(endgames(), st.booleans(), st.sampled_from([0, 5, 8]))
def test_margins_agree_with_brute_force_whatever_the_table_covers(board, empty, stones):
    solver = Solver(open_table(Variant(plain.pits_of(board), 4, empty), stones), bits=4)
    expected = plain.margins(board, empty)
    assert listed(solver.margins(position(board))) == expected
    signs = [margin and int(np.sign(margin)) for margin in expected]
    assert listed(solver.outcomes(position(board))) == signs


def plain_minimax(board, action, depth, empty):
    after, follows = plain.sow(board, action, empty)
    depth -= follows == plain.PASSED
    if follows == plain.OVER or depth == 0:
        return after[plain.pits_of(after)] - after[-1]
    sign, after = (-1, plain.turned(after)) if follows == plain.PASSED else (1, after)
    return sign * max(plain_minimax(after, reply, depth, empty) for reply in plain.actions(after))


@given(plain.boards(), st.booleans(), st.integers(1, 2))
def test_minimax_agrees_with_a_plain_version(board, empty, depth):
    solver = Solver(open_table(Variant(plain.pits_of(board), 4, empty), 0), bits=8)
    found = solver.minimax(position(board), depth)[0]
    for action in plain.actions(board):
        assert found[action] == plain_minimax(board, action, depth, empty)


def test_every_margin_of_the_solved_suite():
    suite = client_data.whole_suite()
    rows = ~np.isnan(client_data.suite_margins()).all(axis=1)
    found = Solver(open_table(Variant(), 16), bits=22).margins(suite.states[rows])
    assert rows.sum() == 4000
    assert (found == np.nan_to_num(client_data.suite_margins()[rows], nan=ILLEGAL)).all()


def test_every_outcome_of_the_six_stone_suite_up_to_24_stones():
    suite = find_suite("solved_6_6", Variant(6, 6))
    rows = rules.stones_left(suite.states) <= 24
    found = Solver(open_table(Variant(6, 6), 16), bits=22).outcomes(suite.states[rows])
    assert rows.sum() > 300 and (found == np.nan_to_num(suite.outcomes[rows], nan=ILLEGAL)).all()


def test_what_is_not_proven_in_time_is_unknown_and_the_solver_goes_on(table):
    solver, board = Solver(table), (1, 2, 0, 3, 0, 1, 17, 2, 0, 1, 0, 2, 1, 18)
    assert (solver.margins(Variant().start(), seconds=0.05) == UNKNOWN).all()
    assert listed(solver.margins(position(board))) == plain.margins(board)


def test_boards_too_full_for_a_unique_key_are_never_called_proven(table):
    assert (Solver(table).outcomes(Variant(6, 6).start()) == UNKNOWN).all()


def test_a_finished_board_has_no_margins(table):
    finished = position([0] * 6 + [20] + [0] * 6 + [28])
    assert rules.finished(finished) and listed(Solver(table).margins(finished)) == [None] * 6


def test_the_default_table_is_under_a_gigabyte():
    assert 1e8 < entries(6, stones_within(6, KalahSettings().table_megabytes * 1e6)) < 1e9


@pytest.fixture
def reference(tmp_path, monkeypatch):
    """A table from the usual cache, which is then swapped for an empty one."""
    gains = open_table(Variant(5), 13).gains
    monkeypatch.setenv("SELFPLAY_CACHE", str(tmp_path))
    return gains


def test_an_interrupted_build_goes_on_from_its_last_whole_layer(reference):
    def interrupt(done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        open_table(Variant(5), 13, interrupt)
    assert 10 <= built_table(Variant(5), 13).stones < 13
    with table_path(Variant(5)).open("ab") as file:
        file.write(b"half of a layer")
    reports = []
    assert (
        open_table(Variant(5), 13, lambda *report: reports.append(report)).gains == reference
    ).all()
    assert reports[0][0] > entries(5, 10) and reports[-1] == (len(reference), len(reference))


def test_simultaneous_builds_make_one_table(tmp_path):
    reference = open_table(Variant(5), 13).gains
    # The kernels are loaded from the usual cache before it is swapped.
    script = (
        "import os, sys; from mancala.engine.endgames import Variant, open_table; "
        "os.environ['SELFPLAY_CACHE'] = sys.argv[1]; print(open_table(Variant(5), 13).gains.sum())"
    )
    command = [sys.executable, "-c", script, os.fspath(tmp_path)]
    builders = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    assert {int(builder.communicate()[0]) for builder in builders} == {reference.sum()}
    assert (tmp_path / table_path(Variant(5)).name).read_bytes() == reference.tobytes()


def test_a_cache_folder_that_cannot_be_made_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SELFPLAY_CACHE", str(tmp_path / "file" / "cache"))
    with pytest.raises(RunError, match="SELFPLAY_CACHE"):
        open_table(Variant(4), 4)
