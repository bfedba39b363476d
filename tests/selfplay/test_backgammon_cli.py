"""The backgammon commands, as a user runs them."""

import json
import signal
import subprocess

import numpy as np
import pytest
from backgammon_data import games_of
from command import SELFPLAY, answers, environment, refusal, selfplay, wait_for

from backgammon.engine.search import Expectimax
from backgammon.loading import load_model
from backgammon.playing.terminal import BackgammonSession
from backgammon.weights import SHIPPED
from cluster.report.page import render
from cluster.run.checkpoints import load_checkpoint
from cluster.run.directory import RunDirectory
from cluster.tracking.store import connect

POINTS = [2, 0, 0, 0, 0, -5, 0, -3, 0, 0, 0, 5, -5, 0, 0, 0, 3, 0, 5, 0, 0, 0, 0, -2]
OPENING = [*POINTS, 0, 0, 0, 0, 3, 1, 1]
ON_THE_BAR = [1, *POINTS[1:], 1, 0, 0, 0]
"""White is, in the default order."""


def lines(*rows):
    return "".join(f"{row}\n\n" for row in rows)


def test_moves_gives_labels_in_absolute_points_and_notation_from_the_movers_side():
    rows = OPENING, [*ON_THE_BAR, 5, 0, 1], [*ON_THE_BAR, 6, 6, 1]
    opening, entering, stuck = answers("backgammon", "moves", "--top", 2, stdin=lines(*rows))
    found = {(move["label"], move["notation"]) for move in opening["moves"]}
    assert found == {("17/20", "8/5"), ("19/20", "6/5")}
    assert entering["moves"] == [{"label": "bar/5", "notation": "bar/20", "probability": 1}]
    assert [move["label"] for move in stuck["moves"]] == ["Cannot/move"]


def test_plays_come_in_the_inputs_order_and_may_be_none():
    board = [0, *POINTS[1:], 0, 2, 0, 0]
    stdin = lines([*board, 2, 0, 1], [*board, 6, 6, 1])
    entering, stuck = answers("backgammon", "moves", "--plays", "--black-first", stdin=stdin)
    after = [0, 1, *POINTS[2:], 0, 1, 0, 0]
    assert entering["plays"] == [{"notation": "bar/23", "probability": 1, "after": after}]
    assert stuck["plays"] == [] and stuck["xgid"].endswith(":-1:66:0:0:0:0:10")


def test_best_answers_each_line_as_it_arrives():
    command = [*SELFPLAY, "backgammon", "best", "--json"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as best:

        def ask(row):
            print(row, file=best.stdin, flush=True)
            return json.loads(best.stdout.readline())

        opening = ask(OPENING)
        assert opening["notation"] == "8/5 6/5" and 0.1 < opening["equity"] < 0.25
        assert opening["after"][16:20] == [2, 0, 4, 2]
        assert ask([-1, *[0] * 10, 15, *[0] * 12, 0, 0, 0, 14, 2, 1, -1])["equity"] == 2
    assert best.returncode == 0


def test_best_lists_and_draws_the_candidates_of_an_id():
    xgid = "XGID=-b----E-C---eE---c-e----B-:0:0:1:31:0:0:0:0:10"
    (found,) = answers("backgammon", "best", "--top", 3, stdin=xgid)
    equities = [play["equity"] for play in found["plays"]]
    assert len(equities) == 3 and equities == sorted(equities, reverse=True)
    assert (found["plays"][0]["notation"], found["xgid"]) == ("8/5 6/5", xgid)
    text = selfplay("backgammon", "best", "--top", 3, stdin=xgid).stdout
    assert "X, on roll with 3-1: 167 pips" in text and "4HPwATDgc/ABMA:" in text
    assert "  1. 8/5 6/5" in text and "  4. " not in text


def test_cube_counts_an_owned_cube_as_one():
    last_roll = [0, 0, 0, 0, 0, -1, *[0] * 17, 1, 0, 0, 14, 14, 0, 0, -1]  # 27 rolls of 36 win.
    (found,) = answers("backgammon", "cube", "--owned", stdin=lines(last_roll))
    equities = found["no_double"], found["double_take"], found["double_pass"]
    assert equities == pytest.approx((0.5, 1, 1), abs=1e-5) and found["double"]
    assert ":1:1:1:00:" in found["xgid"]


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        (["moves", "--black-first"], [*ON_THE_BAR, 5, 1, 1], "valid without --black-first"),
        (["best", "--model", "policy"], OPENING, "has no values"),
        (
            ["moves", "--model", SHIPPED["policy"].parents[2] / "mancala/models/ppo.bin"],
            "",
            "not a back",
        ),
        (["evaluate", "plays.npz", "--plies", 1], "", "go with --against"),
        (["cube"], "XGID=-b----E-C---eE---c-e----B-:0:0:1:00:7:0:0:7:10", "has the score 7-0"),
        (["review", __file__], "", "nothing to review"),
        (["play", "--save", __file__], "", "exists already"),
        (["serve", "--port", 70000], "", "65535"),
        (["evaluate"], "", "either a dataset or --against"),
        (["fit", "plays.npz", "--preset", "backgammon"], "", "use `selfplay train`"),
    ],
)
def test_bad_input_is_one_line(arguments, stdin, cause, tmp_path):
    assert cause in refusal("backgammon", *arguments, stdin=lines(stdin), cwd=tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_general_commands_know_a_backgammon_model(tmp_path):
    copy = tmp_path / "a.npz"
    assert selfplay("convert", "backgammon-champion", copy).returncode == 0
    (match,) = answers("evaluate", "--model", copy, "--against", "random", "--pairs", 30)
    assert match["points_per_game"] - match["margin_of_error"] > 2
    assert "You rolled" in selfplay("play", "--model", copy, "--seed", 2, stdin="q\n").stdout
    opening = "2 0 0 0 0 -5 0 -3 0 0 0 5 -5 0 0 0 3 0 5 0 0 0 0 -2 0 0 0 0 3 1 1"
    assert answers("analyse", "--model", copy, "--board", opening)[0]["action"] == "8/5 6/5"
    assert "--seconds does not apply" in refusal("analyse", "--model", copy, "--seconds", 1)


def sitting(reply):
    """All that is said in a game in which `reply` makes the person's lines from it."""
    said, engine = [], Expectimax(load_model(SHIPPED["champion"]).layers)
    session = BackgammonSession(engine, 0, np.random.default_rng(1))
    session.say = said.append
    session.run(lambda prompt: reply(said, prompt))
    return said


def test_a_whole_game_by_typing_its_hints():
    def reply(said, prompt):
        hinted = said[-1].removeprefix("Hint: ").partition(",")[0].upper()
        return "q" if "quits" in prompt else hinted if said[-1].startswith("Hint") else "h"

    said = sitting(reply)
    assert "point" in said[-1] and said[-1].startswith(("You win", "The model wins"))
    assert "0 pips, 0 on the bar, 15 off" in said[-2] and not any("lists" in one for one in said)


def test_bad_plays_change_nothing_and_undo_keeps_the_dice():
    typed, prompts = ["24/2", "23/22", "what", "u", "l", "1", "u", ""], []
    said = sitting(lambda _, prompt: prompts.append(prompt) or typed.pop(0))
    boards = [text for text in said if "pips" in text]
    assert len(boards) == 3 and boards[0] == boards[2] != boards[1]
    assert len({*prompts[:6], prompts[-1]}) == 1
    for cause in ("not a legal play", "not there", "neither a play", "no move of yours"):
        assert cause in "\n".join(said)


@pytest.mark.long
def test_fit_is_interrupted_resumed_tracked_and_scored_on_other_matches(tmp_path):
    dataset, run = games_of("heuristic", 40), RunDirectory(tmp_path / "runs" / "policy")
    dataset.save(tmp_path / "plays.npz")
    command = "backgammon", "fit", "plays.npz"
    small = "--set", "network.width=32", "--set", "network.blocks=0", "--set", "learner.batch=64"
    first = [*SELFPLAY, *command, *small, "--set", "fit.epochs=9999"]
    with subprocess.Popen(first, cwd=tmp_path, env=environment()) as process:
        wait_for(lambda: run.exists and run.status()["steps"])
        process.send_signal(signal.SIGINT)
    saved = load_checkpoint(run.checkpoints, pytest.fail).counters
    assert process.returncode == 0 and run.status()["state"] == "interrupted"

    epochs = saved["samples"] // 1000 + 3
    done = selfplay(*command, "--set", f"fit.epochs={epochs}", cwd=tmp_path)
    assert done.returncode == 0 and "Resuming" in done.stdout and not done.stderr
    assert run.status()["steps"] > saved["steps"] and len(list(run.champion.glob("back*"))) == 4
    client = connect(f"sqlite:///{tmp_path}/mlflow.db")
    logged = client.get_run(
        client.get_model_version_by_alias("backgammon-plays", "champion").run_id
    )
    registered = "--model", "models:/backgammon-plays@champion"
    (found,) = answers("backgammon", "evaluate", "plays.npz", *registered, cwd=tmp_path)
    assert found["matches"] == 4 and found["whole_play_top1"] > 0.5
    held_out = logged.data.metrics["held_out/whole_play_top1"]
    assert held_out == pytest.approx(found["whole_play_top1"], abs=0.02)

    page = render([run])
    assert "Whole play top1" in page and "Gate decisions" not in page

    dataset[:500].save(tmp_path / "plays.npz")
    assert "other matches" in refusal(*command, cwd=tmp_path)
