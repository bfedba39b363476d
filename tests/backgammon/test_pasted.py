"""Positions in what players paste, and what a program sends a line at a time."""

import json
import os
import pty
import subprocess
import time

import pytest
from backgammon_data import OWN, gnubg
from command import SELFPLAY, refusal
from hypothesis import given
from hypothesis import strategies as st
from test_ids import FIBS, GNU_ID, XGID, situations

from backgammon.engine.lines import to_lines
from backgammon.playing.drawing import draw
from backgammon.playing.ids import read_situation, read_written
from backgammon.playing.pasted import positions_among
from selfplay_common.console import Silence
from selfplay_common.errors import InputError

ROLLED = "XGID=-a--B-D-C-a-dD---b-ebB----:1:-1:1:52:2:1:0:7:10"
NUMBERS = " ".join(map(str, to_lines(read_situation(XGID).turn)[0]))
POSITION_ID, MATCH_ID = GNU_ID.split(":")
BGBLITZ = f"""\
 +13-14-15-16-17-18------19-20-21-22-23-24-+   O: BackgammonKing  167
 | X           O    |   | O              X |
 +12-11-10--9--8--7-------6--5--4--3--2--1-+   X: MICHAELSMITH  167

 Position-ID: {POSITION_ID}    Match-ID: {MATCH_ID}
 {XGID}

Evaluation
==========
 1) 8-5 6-5                0.573 / 0.189
    0.553  0.173  0.008  -  0.447  0.119  0.005
"""


def sample(name):
    return (OWN / f"pasted/{name}.txt").read_text()


def found_in(*lines, typed=False):
    """The number of each line that gives something, and its notation."""
    return [(one.number, one.notation.name) for one in positions_among(lines, typed)]


@pytest.mark.parametrize(
    ("text", "same"),
    [
        (sample("two_lines_roll"), ROLLED),
        (sample("xg_block"), ROLLED),
        (sample("ogid"), ROLLED),
        (sample("hyphens"), "s90GBgBsO0cGAA:cAmgADAACAAE"),
        (BGBLITZ, XGID),
        (f"Match ID: {MATCH_ID}\r\n\r\nPosition ID: {POSITION_ID}\r\n", XGID),
        (f"ID de position : {POSITION_ID}\nID de match : {MATCH_ID}", XGID),
        (f"What would you play in [code]{XGID}[/code], and why?", XGID),
        (f"I had {GNU_ID}. Congratulations!", XGID),
        ("https://example.org/" + sample("ogid").replace(":", "%3A"), ROLLED),
        (f"> {FIBS}\nIt's your turn.", FIBS),
        (f"[{NUMBERS[:30]}\n{NUMBERS[30:]}]", NUMBERS),
    ],
)
def test_a_paste_is_the_position_of_its_id(text, same):
    assert read_situation(text).xgid == read_situation(same).xgid


def test_gnubgs_own_board_and_export_are_read_with_their_analysis(tmp_path):
    setting = "set player 0 human", "set matchid QYnqABAAEAAE", "set board sM/gCSCY5+ABBg"
    said = gnubg(*setting, "show board", "hint", "export position text a.txt", cwd=tmp_path)
    for text in (said[said.rindex(" GNU Backgammon  Pos") :], (tmp_path / "a.txt").read_text()):
        assert "Cubeful" in text and read_situation(text).xgid == ROLLED


@given(
    situations(), st.sampled_from(["{}:{}", "Position ID: {}\nMatch ID   : {}", "{} and {} ..."])
)
def test_any_id_is_found_among_drawings(now, form):
    text = "\n".join([draw(now.board), form.format(*now.gnu_id.split(":")), str(now.stakes)])
    assert [read_written(one).gnu_id for one in positions_among(text.split("\n"))] == [now.gnu_id]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([POSITION_ID, MATCH_ID, POSITION_ID, POSITION_ID], [(2, "GNU"), (3, "GNU"), (4, "GNU")]),
        ([f"Position ID: {POSITION_ID}", Silence.BRIEF, MATCH_ID], [(2, "GNU")]),
        ([POSITION_ID, Silence.BRIEF, MATCH_ID], [(1, "GNU"), (2, "GNU")]),
        ([XGID, "X to play 31", Silence.BRIEF, Silence.LONG], [(1, "XGID")]),
        ([XGID, Silence.BRIEF, "hello", Silence.LONG], [(1, "XGID"), (2, "NONE")]),
        ([NUMBERS, "hello", NUMBERS], [(1, "NUMBERS"), (2, "NONE"), (3, "NUMBERS")]),
        ([XGID, "1,2,3", GNU_ID[:-2]], [(1, "XGID"), (2, "NUMBERS"), (3, "GNU")]),
    ],
)
def test_only_the_text_around_an_id_is_passed_over(lines, expected):
    assert found_in(*lines) == expected


def test_a_terminal_waits_for_the_enter_that_sends_a_match_id():
    lines = f"Position ID: {POSITION_ID}", *Silence, f"Match ID: {MATCH_ID}"
    assert found_in(*lines, typed=True) == [(2, "GNU")] != found_in(*lines)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "an OGID"),
        ("Who is winning?\n42", "an XGID.*an OGID.*31 numbers"),
        (f"Position ID: {POSITION_ID} Match ID: {MATCH_ID[:-1]} at 0-0", "match ID of 12"),
        (f"{XGID}\n{ROLLED}", "one position, not 2"),
    ],
)
def test_text_without_exactly_one_position_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        read_situation(text)


def test_the_command_lists_the_notations():
    assert "line 2: found no position" in refusal("backgammon", "moves", stdin="\nhello\nthere\n")


@pytest.mark.parametrize("typed", [False, pytest.param(True, marks=pytest.mark.long)])
def test_pastes_in_a_row_get_one_answer_each_without_waiting_for_more(typed):
    reading, writing = pty.openpty()[::-1] if typed else os.pipe()
    command = [*SELFPLAY, "backgammon", "best", "--json"]
    pipes = {"stdin": reading, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as best, open(writing, "wb", buffering=0) as keys:

        def ask(text, count=1):
            keys.write(text.replace("\n", "\r\n").encode())
            return [json.loads(best.stdout.readline())["notation"] for _ in range(count)]

        pastes = "".join(map(sample, ("two_lines_roll", "xg_block", "ogid"))) + BGBLITZ
        assert ask(pastes, 4) == ["13/8 6/4"] * 3 + ["8/5 6/5"]
        assert ask(f"{POSITION_ID}\n") == [""] and ask(f"{XGID}\n{XGID}\n", 2) == ["8/5 6/5"] * 2
        if typed:
            keys.write(f"Position ID: {POSITION_ID}\nMatch ID: {MATCH_ID}".encode())
            time.sleep(2 * Silence.LONG.value)
            assert ask("\n") == ["8/5 6/5"]
        keys.write(b"\x04") if typed else keys.close()
        rest, said = best.communicate()
    os.close(reading)
    assert (best.returncode, rest) == (0, "") and "no position" not in said
