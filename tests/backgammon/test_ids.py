"""Position IDs, against those that GNU Backgammon writes."""

import re
from dataclasses import replace

import numpy as np
import plain_backgammon as plain
import pytest
from backgammon_data import gnubg, own_rows
from hypothesis import given, settings
from hypothesis import strategies as st

import selfplay
from backgammon.cube.stakes import OWN, THEIRS, Stakes
from backgammon.engine.lines import to_lines
from backgammon.engine.rules import START
from backgammon.playing.ids import Situation, read_situation
from backgammon.settings import BackgammonSettings
from backgammon.training.game import Backgammon
from selfplay_common.errors import InputError

GNU_ID, XGID = "4HPwATDgc/ABMA:cIkFAAAAAAAE", "XGID=-b----E-C---eE---c-e----B-:0:0:1:31:0:0:0:0:10"
OGID = "11jjjjjhhhccccc:ooddddd88866666:N0N:31:W:R:0:0:0:0"
FIBS = (
    "board:You:other:7:2:6:0:-2:0:0:0:0:5:0:3:0:0:0:-5:5:0:0:0:-3:0:-5:0:0:0:0:2:0:"
    "-1:0:0:3:1:1:1:1:0:1:-1:0:25:0:0:0:0:2:0:0:0"
)


@st.composite
def situations(draw):
    length = draw(st.sampled_from([0, 1, 5, 64]))
    score = draw(st.tuples(*[st.integers(0, max(length - 1, 0))] * 2))
    cube, owner = draw(st.sampled_from([(1, 0), (2, 1), (2, -1), (8, -1)]))
    stakes = Stakes(cube, owner, length, score, cube == 1, draw(st.booleans())).checked()
    dice = draw(st.sampled_from([(0, 0), (6, 1), (3, 3)]))
    return Situation(draw(plain.boards()), dice, draw(st.sampled_from([-1, 1])), stakes)


def facts(now):
    return now.board.tolist(), now.dice, now.side, now.stakes, now.doubled


@pytest.mark.parametrize("name", ["gnubg_cube.jsonl.gz", "gnubg_plays.jsonl.gz"])
def test_ids_are_read_and_written_as_gnubg_wrote_them(name):
    for row in own_rows(name)[::4]:
        for now in map(read_situation, (row["id"], row["xgid"])):
            assert to_lines(now.turn, black_first=True)[0].tolist() == row["x"]
            assert (now.gnu_id, now.xgid) == (row["id"], row["xgid"])


@given(situations(), st.booleans())
def test_each_id_keeps_all_that_is_known(now, doubled):
    now = replace(now, doubled=doubled and not any(now.dice))
    assert facts(read_situation(now.xgid)) == facts(read_situation(now.gnu_id)) == facts(now)


def test_gnubg_reads_the_score_and_the_cube_of_an_xgid_as_we_do():
    xgids = [
        f"XGID=-b----E-C---eE---c-e----B-:{rest}:10"
        for rest in (
            "1:1:1:31:2:4:0:7",
            "2:1:-1:00:5:1:0:9",
            "0:0:1:65:3:6:1:7",
            "0:0:1:00:0:0:1:0",
        )
    ]
    for xgid in xgids:
        said = gnubg("set confirm default yes", f"set xgid {xgid}", "set display on", "show board")
        theirs = re.findall(r"Position ID: (\S+)\s+.*?Match ID   : (\S+)", said)[-1]
        ours = read_situation(xgid)
        assert read_situation(":".join(theirs)).stakes == ours.stakes != Stakes()


@pytest.mark.parametrize(
    "text",
    [
        f' "{GNU_ID}",\r\n',
        "Position ID: 4HPwATDgc/ABMA  Match ID: cIkFAAAAAAAE",
        "GNUBGID cIkFAAAAAAAE 4HPwATDgc/ABMA",
        XGID.removeprefix("XGID="),
        f"OGID={OGID}",
        XGID.replace("XGID=", "xgid = ").removesuffix(":10"),
    ],
)
def test_an_id_is_the_same_however_it_is_pasted(text):
    assert read_situation(text).xgid == XGID


def test_a_fibs_board_gives_the_score_from_the_side_on_roll():
    now = read_situation(FIBS)
    assert facts(now) == (START.tolist(), (3, 1), 1, Stakes(1, 0, 7, (6, 2), crawford=True), False)
    assert not read_situation(FIBS.removesuffix("0:0") + "1:0").stakes.crawford


def test_an_xgid_keeps_its_beavers_and_its_cube_limit():
    xgid = XGID.replace(":0:0:1:31:0:0:0:0:10", ":3:1:1:00:0:0:3:0:3")
    now = read_situation(xgid)
    assert now.stakes == Stakes(8, OWN, jacoby=True, beavers=True, limit=8) and now.xgid == xgid
    assert not now.stakes.may_double and read_situation(xgid[:-1] + "4").stakes.may_double


@pytest.mark.parametrize(
    ("rest", "side", "stakes", "doubled"),
    [
        ("W1N:25:B::1:2:7:", -1, Stakes(2, THEIRS, 7, (2, 1)), False),
        ("W1N:25:B:R:1:2:7:9", 1, Stakes(2, OWN, 7, (1, 2)), False),
        ("N0N:25:W:R:6:2:7C:9", -1, Stakes(1, 0, 7, (2, 6), crawford=True), False),
        ("N0N::W:C:6:2:7L", -1, Stakes(1, 0, 7, (2, 6)), False),
        ("B1O::B:D:0:0:0:11", -1, Stakes(2, OWN), True),
        ("N0N", -1, Stakes(), False),
    ],
)
def test_an_ogid_with_a_state_names_the_side_that_acted_last(rest, side, stakes, doubled):
    now = read_situation(f"0jjjq:66pp:{rest}")
    assert (now.side, now.stakes, now.doubled) == (side, stakes, doubled)
    assert now.xgid.startswith("XGID=a-----B------------c-----B:")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (GNU_ID.lower(), "letter case|checkers"),
        ("cIkFAAAAAAAE", "on the same line"),
        (XGID.replace("E", "F"), "17 checkers"),
        (XGID.replace(":31:", ":71:"), "not a roll"),
        (XGID.replace(":0:10", ":99:10"), "the limit is 64"),
        (XGID[:40], "10 fields"),
        (FIBS[:-2], "53 fields"),
        (OGID.replace(":ooddd", ":1oddd"), "both colours"),
        (OGID.replace(":31:", ":3:"), "an OGID has"),
        (OGID + ":3", "3 checkers a side"),
        ("XGID=-b------------------------:0:0:1:31:0:0:0:0:10", "the game is over"),
    ],
)
def test_a_bad_id_names_its_fault(text, cause):
    with pytest.raises(InputError, match=cause):
        read_situation(text)


@settings(max_examples=400)
@given(
    st.sampled_from([GNU_ID, XGID, FIBS, OGID]),
    st.integers(0, 130),
    st.integers(0, 2),
    st.text("0179:-+/AaPpzD ", max_size=3),
)
def test_a_damaged_id_is_a_sound_position_or_an_input_error(text, start, length, patch):
    try:
        now = read_situation(text[:start] + patch + text[start + length :])
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert read_situation(to_lines(now.turn)).board.tolist() == now.board.tolist()
        assert read_situation(now.xgid).stakes == now.stakes


def test_an_id_serves_wherever_a_board_does():
    model, line = selfplay.backgammon.load_backgammon(), to_lines(read_situation(XGID).turn)
    assert model.predict([XGID, GNU_ID]).value.tolist() == 2 * model.predict(line).value.tolist()
    for given_ in (XGID, np.array([GNU_ID]), list(map(str, line[0]))):
        assert (model.rank_plays(given_).codes == model.rank_plays(line).codes).all()
    starts = Backgammon(BackgammonSettings()).read_starts(f"{XGID}\n{FIBS}\n".encode())
    assert (starts["board"] == START).all() and len(starts) == 2
