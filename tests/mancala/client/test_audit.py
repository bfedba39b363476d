"""Playing as the client does, `audit`, and the opponents made for the client."""

import json
import shlex

import client_data
import numpy as np
import plain
import pytest
from command import answers, refusal
from command import selfplay as command

import selfplay
from mancala.client.forward import network_of
from mancala.client.player import ClientPlayer
from mancala.model import LOSING_FIRST_MOVES
from mancala.settings import ClientSearch
from selfplay import difficulties

SMALL_TABLE = "kalah.table_megabytes=3"
WEAK = str(client_data.model_path("v2_32x2"))


def player(**setting):
    return ClientPlayer(model := client_data.model(), network_of(model), ClientSearch(**setting))


@pytest.mark.parametrize(
    ("setting", "recorded"),
    [
        ({"search": "none"}, lambda row: row["policy"]),
        ({"depth": 2}, lambda row: row["alphabeta"]["2"]["action"]),
        ({"depth": 2, "milliseconds": 5000}, lambda row: row["alphabeta"]["2"]["action"]),
        ({"depth": 8, "milliseconds": 0.001}, lambda row: row["alphabeta"]["1"]["action"]),
        ({"simulations": 50}, lambda row: row["puct"]["50"]["action"]),
    ],
)
def test_each_setting_plays_the_moves_of_the_clients_engine(setting, recorded):
    found = player(**setting).actions(client_data.positions("moves"))
    assert found.tolist() == [recorded(row) for row in client_data.rows("moves")]


def test_a_larger_network_gets_fewer_simulations_in_the_same_time():
    champion = selfplay.load_model("champion").weights
    large = ClientPlayer(champion, None, ClientSearch(search="puct"))
    assert large.manner.endswith("simulations in 600 ms")
    assert 200 < large.simulations < 1000 < player(search="puct").simulations
    assert player(milliseconds=600, simulations=7).simulations == 7


def test_match_and_evaluate_say_which_search_was_used():
    found = selfplay.match(WEAK, WEAK, pairs=4, milliseconds=5000, depth=1)
    manner = "by the client's alpha-beta, depth limit 1 in 5,000 ms"
    assert found.plays == (manner, manner) and found.score == 0.5
    options = {"suite": "openings", "against": "random", "pairs": 4}
    found = selfplay.evaluate(WEAK, search="PUCT", simulations=200, **options).measurements
    assert found["client_plays"] == found["model_plays"] == "by the client's PUCT, 200 simulations"
    assert found["client"] == found["puct"]


@pytest.mark.parametrize(
    ("players", "options", "cause"),
    [
        ((WEAK, WEAK), {"search": "minimax"}, "^search .*alphabeta"),
        ((WEAK, WEAK), {"search": "MCTS", "depth": 2}, "^a depth is for"),
        ((WEAK, WEAK), {"depth": 2, "simulations": 9}, "a depth is for"),
        ((WEAK, WEAK), {"search": "none", "milliseconds": 9}, "a time is for"),
        (("connect4", "random"), {"depth": 2}, "connect4 has none"),
        (("greedy", "random"), {"depth": 2}, "none of these players"),
    ],
)
def test_a_search_that_makes_no_sense_is_refused(players, options, cause):
    with pytest.raises(selfplay.InputError, match=cause):
        selfplay.match(*players, **options)


def test_an_audits_lines_are_the_clients_own_games_and_replay_in_play(tmp_path, kalah):
    options = "--model", WEAK, "--depth", 1, "--lines", 3, "--set", SMALL_TABLE
    (found,) = answers("audit", *options, "--save-starts", starts := tmp_path / "starts.jsonl")
    assert [line["model_side"] for line in found["lines"]] == [0, 0, 0, 1, 1, 1]
    client, met = player(depth=1), set()
    for line in found["lines"]:
        board, side = (4, 4, 4, 4, 4, 4, 0) * 2, 0
        for action in line["moves"]:
            if side == line["model_side"]:
                met.add((*board, side))
                assert client.actions(np.array([[*board, side]], np.uint8)) == [action]
            board, follows = plain.sow(board, action)
            board, side = (
                (plain.turned(board), 1 - side) if follows == plain.PASSED else (board, side)
            )
        own, other = (board[6], board[13])[:: 1 if side == line["model_side"] else -1]
        assert follows == plain.OVER and line["model_stones"] == own <= other
        assert not line["model_side"] or line["moves"][0] in LOSING_FIRST_MOVES
    assert {*map(tuple, kalah.read_starts(starts.read_bytes()).tolist())} <= met

    shown = command(*shlex.split(line["replay"])[1:], stdin="u\nq\n").stdout
    assert f"You win, {other} to {own}." in shown and "Took back your last move." in shown
    assert "plays by the client's alpha-beta, depth 1" in shown
    assert "move 2: 3 is not legal there" in refusal("play", "--moves", "3,3")


def test_an_audit_that_finds_nothing_says_how_far_it_looked():
    found = selfplay.audit(minutes=1e-9, side=0, overrides=[SMALL_TABLE])
    assert not found.lines and found.plays == "by the client's PUCT, 200 simulations"
    assert [(seat.width, seat.exhaustive) for seat in found.seats] == [(0, False)]


def test_opponents_are_small_models_that_rise_in_strength(tmp_path, monkeypatch):
    monkeypatch.setattr(difficulties, "RUNGS", {1: 1, 16: 1, 64: 4, 200: 16})
    easy, medium, hard = selfplay.kalah.opponents(out=tmp_path, pairs=40)
    assert easy.high < medium.elo < hard.low and abs(easy.elo) < 200
    index = json.loads((tmp_path / "opponents.json").read_text())
    assert [one["file"] for one in index["opponents"]] == ["easy.bin", "medium.bin", "hard.bin"]
    file = tmp_path / hard.file
    assert file.stat().st_size < 150_000
    assert hard.setting == "AiMode.Mcts(simulations = 16, timeBudgetMs = 0L)"
    again = selfplay.match(file, "greedy", search="puct", simulations=16, pairs=60)
    assert again.score == pytest.approx(hard.scores["greedy"], abs=0.1)

    with pytest.raises(selfplay.InputError, match="already: choose another folder"):
        selfplay.kalah.opponents(out=tmp_path)
