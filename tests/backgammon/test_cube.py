"""The cube and the score, against Janowski's formulas, exact endings and GNU Backgammon."""

import re
from functools import cache
from itertools import cycle, product

import numpy as np
import plain_backgammon as plain
import pytest
from backgammon_data import OWN as DATA
from backgammon_data import gnubg, own_rows
from hypothesis import given
from hypothesis import strategies as st
from test_expectimax import flipped
from test_import import game, opening, sgf

import selfplay
from backgammon.cube.equity import holding, match_chance
from backgammon.cube.stakes import OWN, THEIRS, Stakes
from backgammon.engine.lines import to_lines
from backgammon.playing.ids import Situation, read_situation
from selfplay_common.errors import InputError


@pytest.fixture(scope="module")
def model():
    return selfplay.backgammon.load_backgammon()


@given(st.floats(0.45, 0.55), st.floats(0, 0.5), st.floats(0, 0.5))
def test_a_live_money_cube_is_worth_what_janowski_says(wins, gammons, gammoned):
    won, lost = 1 + gammons, 1 + gammoned
    outcomes = np.array([[0, gammons, 1 - gammons, 1 - gammoned, gammoned, 0]])
    outcomes *= np.repeat([wins, 1 - wins], 3)
    owned = wins * (won + lost + 0.5) - lost
    for owner, expected in ((OWN, owned), (THEIRS, owned - 0.5), (0, 4 / 3 * (owned - 0.25))):
        assert holding(outcomes, Stakes(owner=owner), 1)[0] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(
    ("own", "other", "crawford", "published"),
    [  # Kazaross's XG2 table.
        (1, 2, True, 0.67736),
        (1, 5, True, 0.84179),
        (2, 1, False, 0.48803),
        (3, 1, False, 0.32264),
        (2, 3, False, 0.59947),
        (2, 4, False, 0.66870),
        (3, 7, False, 0.76209),
        (5, 7, False, 0.62658),
    ],
)
def test_the_table_agrees_with_published_rollouts(own, other, crawford, published):
    assert match_chance(own, other, crawford) == pytest.approx(published, abs=0.006)


def test_every_point_helps_up_to_the_longest_match():
    table = np.array([[match_chance(a, b, True) for b in range(1, 65)] for a in range(1, 65)])
    assert (np.diff(table, axis=1) > 0).all() and table + table.T == pytest.approx(1)


@cache
def exact(board, owner, may_double=True):
    """The equity of a short race without gammons, when every choice is right."""
    if board[27] == 15:
        return -1
    if may_double:
        held = exact(board, owner, False)
        return held if owner < 0 else max(held, min(1, 2 * exact(board, -1, False)))
    throws = product(range(1, 7), repeat=2)
    ends = (plain.ways(board, dice) for dice in throws)
    return np.mean([max(-exact(flipped(end), -owner) for end in some) for some in ends])


@pytest.mark.parametrize("owned", [False, True])
@pytest.mark.parametrize(
    ("own", "other"), [({5: 1, 2: 1}, {1: 1}), ({6: 1}, {6: 1}), ({2: 2}, {5: 1, 2: 1})]
)
def test_the_last_rolls_are_exact(model, own, other, owned):
    board = plain.board_of(own, other)
    found, board = model.cube(Situation(board).xgid, owned=owned), tuple(board.tolist())
    assert found.no_double == pytest.approx(exact(board, int(owned), False), abs=1e-4)
    assert found.double_take == pytest.approx(2 * exact(board, -1, False), abs=1e-4)


@pytest.mark.parametrize(("plies", "most"), [(0, 0.06), (2, 0.03)])
def test_money_equities_are_near_gnubgs(model, plies, most):
    rows = own_rows("gnubg_cube.jsonl.gz")[::20]
    found = [model.cube(row["id"], plies=plies) for row in rows]
    for name in ("no_double", "double_take"):
        errors = [getattr(ours, name) - row[name] for ours, row in zip(found, rows, strict=True)]
        assert np.abs(errors).mean() < most


def at(rest, board="-b----E-C---eE---c-e----B-"):
    return f"XGID={board}:{rest}:10"


def test_equities_at_a_score_are_near_gnubgs(model):
    """The second bound takes off each side's money equity, which leaves the score's effect."""
    scores = ["0:0:0:7", "3:5:0:7", "5:3:0:7", "4:5:0:7", "1:6:0:7", "4:2:0:9"]
    rows = [row for row in own_rows("gnubg_cube.jsonl.gz") if row["cube"] == 1][::40]
    boards = [Situation(read_situation(row["id"]).board).xgid[5:31] for row in rows]
    xgids = [at(f"0:0:1:00:{score}", board) for board, score in zip(boards, cycle(scores))]
    setup = "set player 0 human", "set player 1 human", "set evaluation cube evaluation plies 2"
    said = gnubg(*setup, *(f"set xgid {xgid}\nhint" for xgid in xgids))
    found = [
        (model.cube(xgid), model.cube(row["id"])) for xgid, row in zip(xgids, rows, strict=True)
    ]
    for name, label, most in (
        ("no_double", "No double", 0.035),
        ("double_take", "Double, take", 0.07),
    ):
        theirs = np.array(re.findall(rf"\d\. {label} +(\S+)", said), float)
        whole = np.abs([getattr(scored, name) for scored, _ in found] - theirs).mean()
        assert whole < most
        theirs -= [row[name] for row in rows]
        ours = [getattr(scored, name) - getattr(money, name) for scored, money in found]
        assert np.abs(ours - theirs).mean() < 0.04 < np.abs(theirs).mean() / 4


def test_the_trailer_doubles_at_once_but_only_after_the_crawford_game(model):
    after, during, leader = (
        model.cube(at(f"0:0:1:00:{score}:7")) for score in ("4:6:0", "4:6:1", "6:4:0")
    )
    assert (after.double, after.take) == (True, True)
    assert (during.double, during.take, leader.double, leader.take) == (False, None, False, None)


def test_the_jacoby_rule_leaves_no_position_too_good_to_double(model):
    closed_out = "bBBBBBBC-----------bcccb--"
    plain_, jacoby = (model.cube(at(f"0:0:1:00:0:0:{rule}:0", closed_out)) for rule in (0, 1))
    assert (plain_.advice, jacoby.advice) == ("Too good to double, pass", "Double, pass")


def test_a_money_play_is_chosen_with_the_cube_unless_there_is_none(model):
    """With the Jacoby rule, Open Sage at 3 plies gives 21/10 +0.808 and 7/1* 6/1 +0.541."""
    xgid = at("0:0:1:65:0:0:1:0", "-a-BaBEB--B-dA---b-cbA-b--")
    found = model.analyse(xgid, top=3)
    assert found.action == "21/10" and found.cubeful_equity == pytest.approx(0.808, abs=0.05)
    (player,) = model.review(DATA / "jacoby.mat").players
    assert (player.plays, player.play_loss) == (1, 0)
    for cubeless in (to_lines(read_situation(xgid).turn), xgid.removesuffix("10") + "0"):
        found = model.analyse(cubeless)
        assert (found.action, found.cubeful_equity) == ("7/1* 6/1", None)


def test_a_cube_at_its_limit_is_dead(model):
    last = model.cube(at("1:1:1:00:0:0:0:0").removesuffix("10") + "2", plies=0)
    dead = model.cube(at("2:1:1:00:0:0:0:0").removesuffix("10") + "2", plies=0)
    cubeless = model.analyse(dead.xgid, plies=0).equity
    assert dead.take is None and dead.no_double == pytest.approx(cubeless, abs=1e-5)
    assert last.double_take == pytest.approx(2 * cubeless, abs=1e-5)


def test_a_double_by_the_underdog_is_beavered_where_the_rules_allow(model):
    found = [model.cube(at(f"0:0:1:00:0:0:{rules}:0"), plies=0).advice for rules in (1, 3)]
    assert found == ["No double, take", "No double, beaver"]


def test_in_a_one_point_match_a_play_is_chosen_for_wins_alone(model):
    differ = 0
    for row in own_rows("gnubg_plays.jsonl.gz")[:60]:
        match = model.analyse(row["xgid"].removesuffix("0:10") + "1:10", plies=0, top=0)
        wins = [sum(list(play.outcomes.values())[:3]) for play in match.plays]
        assert [match.match_chance, wins[0]] == pytest.approx([max(wins)] * 2, abs=1e-5)
        differ += match.action != model.analyse(row["xgid"], plies=0).action
    assert differ > 2


def test_a_review_blames_each_player_for_their_own_errors(model, tmp_path):
    text = opening(
        "31: 8/5 6/5       61: 8/2 8/7",
        " Doubles => 2     Takes",
        "42: 8/4 6/4       Doubles => 4",
        " Drops            Wins 2 points",
    )
    heading = " 9 point match\n Game 1\n Ann : 1        Bo B : 3\n"
    (tmp_path / "a.mat").write_text(text.replace(" Game 1\n", heading))
    ann, bo = (found := model.review(tmp_path, tmp_path / "a.mat")).players
    assert found.games == 1 and "earlier file" in found.skipped[0]
    assert (ann.name, ann.plays, ann.cube_decisions) == ("Ann", 2, 2)
    assert (bo.name, bo.plays, bo.cube_decisions) == ("Bo B", 1, 2)
    assert (bo.worst_plays[0].best, bo.worst_plays[0].line) == ("13/7 8/7", 4)
    dropped, redoubled = ann.worst_cube_decisions[0], bo.worst_cube_decisions[0]
    assert (dropped.played, dropped.best, redoubled.played) == ("pass", "take", "double")
    assert read_situation(redoubled.id).stakes == Stakes(2, OWN, 9, (3, 1))
    assert dropped.loss == pytest.approx(1 - model.cube(dropped.id, plies=1).double_take)
    assert ann.error_rate == pytest.approx(250 * (ann.cube_loss + ann.play_loss))


@pytest.mark.parametrize(
    ("heading", "stakes"),
    [
        ("7-point match\n Game 1\n #1 :  4    B :  3  (rated)", Stakes(length=7, score=(4, 3))),
        ('; [Match Length "7"]\n A : 6   B : 3', Stakes(length=7, score=(6, 3), crawford=True)),
        ('; [Crawford "Off"]\n7 point match\n A : 6   B : 3', Stakes(length=7, score=(6, 3))),
        ('; [Jacoby "On"]\n0 point match\n A : 6   B : 3', Stakes(jacoby=True)),
    ],
)
def test_a_review_plays_for_the_stakes_in_the_heading(model, tmp_path, heading, stakes):
    (tmp_path / "a.mat").write_text(f"{heading}\n  1) 61: 8/2 8/7\n")
    (player,) = model.review(tmp_path).players
    assert read_situation(player.worst_plays[0].id).stakes == stakes


def test_a_review_says_when_a_match_has_no_score(model, tmp_path):
    (tmp_path / "a.mat").write_text("7 point match\n" + opening("61: 8/2 8/7"))
    with pytest.raises(InputError, match="gives the score"):
        model.review(tmp_path)


def test_a_review_follows_a_beaver_and_a_game_without_the_cube(model, tmp_path):
    (tmp_path / "a.sgf").write_text("(;GM[6];W[31hefe];B[double];W[double];B[take];B[61qwqr])")
    white, black = model.review(tmp_path).players
    assert (white.cube_decisions, white.cube_loss) == (1, 0)
    assert read_situation(black.worst_plays[0].id).stakes == Stakes(4, THEIRS)
    (tmp_path / "a.sgf").write_bytes(sgf([game(0)]).replace(b"GM[6]MI[length:7]", b"RU[NoCube]MI"))
    assert [player.cube_decisions for player in model.review(tmp_path, plies=0).players] == [0, 0]


def test_a_review_blames_a_missed_beaver(model, tmp_path):
    plays = opening("31: 8/5 6/5       Doubles => 2", " Takes")
    (tmp_path / "a.mat").write_text(f'; [Beaver "On"]\n0 point match\n{plays}')
    (answer,) = model.review(tmp_path).players[0].worst_cube_decisions
    assert (answer.played, answer.best) == ("take", "beaver")


@pytest.mark.parametrize(
    ("nodes", "stakes"),
    [
        ("CV[2]CP[The club];W[31hefe]", Stakes(2)),
        (";W[31hefe];CV[4];CP[w]", Stakes(4, THEIRS)),
        ("CO[b]CV[8];W[31hefe];CV[2]", Stakes(2, OWN)),
        ("CO[n];W[31hefe]", Stakes(limit=1)),
    ],
)
def test_a_review_follows_the_cube_that_an_sgf_sets(model, tmp_path, nodes, stakes):
    (tmp_path / "a.sgf").write_text(f"(;GM[6]{nodes};B[61qwqr])")
    _, black = model.review(tmp_path, plies=0).players
    assert read_situation(black.worst_plays[0].xgid).stakes == stakes
