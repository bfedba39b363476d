"""Other programs as opponents, and a model as an engine, through the Go Text Protocol."""

import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from command import SELFPLAY, environment, refusal
from hypothesis import given
from hypothesis import strategies as st
from rules_games import NOUGHTS, TOWER
from test_rules_tools import untrained

import selfplay
from cluster.games import make_compiler, make_game
from cluster.run.config import load_config
from cluster.run.directory import RunDirectory
from gate.gate import Gate, GateSettings
from selfplay import InputError
from selfplay_rules.outside import rival
from selfplay_rules.outside.server import GtpServer

RHINO = shutil.which("gtp-rhino") or shutil.which("gtp-rhino", path="/usr/games")
needs_rhino = pytest.mark.skipif(not RHINO, reason="needs GRhino")
PASSING = ["d3", "c3", "b3", "b2", "f5", "a3", "a1", "c1"]
"""After these, Black has no move."""


@pytest.fixture(scope="module")
def othello():
    return make_game(load_config("othello"))


def server_of(game):
    return GtpServer(game.notation, lambda state: int(game.engine.legal(state).argmax()))


def program(text):
    return f"gtp:{shlex.join([sys.executable, '-uc', text])}"


def answering(move):
    return program(f"import sys\nfor l in sys.stdin: print('=', {move!r} * ('gen' in l), '\\n')")


@needs_rhino
def test_grhino_is_an_opponent_in_a_match_and_in_the_gate(othello):
    name = f"gtp:{RHINO} -l 1 -b 0 -r 0"
    found = selfplay.match(name, "random", game="othello", pairs=20)
    assert found.score > 0.85 and RHINO in found.plays[0]
    settings = GateSettings(battery=[name], battery_pairs=4, probes=10)
    gate = Gate(othello, settings, 0, {}, make_compiler(othello))
    measured = gate.measure(lambda rows: np.zeros((len(rows), 66), np.float32))
    assert measured[f"battery/{name}/seat_0"] + measured[f"battery/{name}/seat_1"] < 1


@needs_rhino
def test_our_othello_is_grhinos_to_the_last_disc(othello):
    rng, engine, rhino = np.random.default_rng(0), othello.engine, rival.Program(f"{RHINO} -l 1")
    for _ in range(30):
        state, _ = engine.start(), rhino.order("clear_board")
        while not engine.finished(state)[0]:
            colour, action = "bw"[engine.movers(state)[0]], engine.best_actions(state, 0, rng)[0]
            for cell in rng.choice(np.flatnonzero(~engine.legal(state)[0, :64]), 3):
                assert not rhino.ask(f"play {colour} {engine.action_names[cell]}")[0]
            if action < 64:
                rhino.order(f"play {colour} {engine.action_names[action]}")
            state = engine.play(state, action)
        assert rhino.order("final_score")[0] == "W0B"[int(engine.results(state)[0]) + 1]


def test_a_model_plays_itself_through_both_ends_as_it_does_directly(tmp_path):
    model = untrained(tmp_path, NOUGHTS)
    command = [
        *SELFPLAY,
        "gtp",
        "--model",
        model.source,
        "--rules",
        "stored",
        "--simulations",
        "900",
    ]
    assert (
        selfplay.match(model, f"gtp:{shlex.join(command)}", simulations=900, pairs=10).score == 0.5
    )
    text = "\ufeff# A comment\r\n1 play B a1\r\n\r\nquit\r\nname\r\n"
    done = subprocess.run(command, input=text, text=True, capture_output=True, env=environment())
    assert (done.stdout, done.returncode) == ("=1\n\n=\n\n", 0)


@pytest.mark.parametrize("told", [[], ["play black pass"], ["genmove b"]])
def test_a_controller_may_tell_of_a_forced_pass_or_leave_it_out(othello, told):
    server = server_of(othello)
    for line in [f"play {'bw'[at % 2]} {cell.upper()}" for at, cell in enumerate(PASSING)] + told:
        assert server.answer(line) in ("=\n\n", "= pass\n\n")
    assert server.answer("7 genmove white") == "=7 e3\n\n"
    assert "3 O O O O O . . ." in server.answer("showboard")
    assert server.answer("undo") == "=\n\n"
    assert server.answer("genmove w") == "= e3\n\n"


@pytest.mark.parametrize(
    "line, answer",
    [
        ("boardsize 8", "="),
        ("boardsize 9", "? unacceptable size"),
        ("play black a1", "? illegal move"),
        ("play white f5", "? illegal move"),
        ("play black pass", "? illegal move"),
        ("play red f5", "? syntax error"),
        ("3 genmove", "?3 syntax error"),
        ("undo", "? cannot undo"),
        ("final_score", "? cannot score"),
        ("known_command genmove", "= true"),
        ("frobnicate", "? unknown command"),
    ],
)
def test_the_protocols_own_answers(othello, line, answer):
    assert server_of(othello).answer(line) == f"{answer}\n\n"


WORDS = ["play", "genmove", "undo", "b", "w", "f5", "pass", "8", "showboard", "final_score"]


@given(st.lists(st.lists(st.sampled_from(WORDS) | st.text(max_size=3), max_size=3), max_size=8))
def test_every_line_gets_one_response_or_none(othello, lines):
    server = server_of(othello)
    for answer in (server.answer(" ".join(words)) for words in lines):
        assert not answer or (answer[0] in "=?" and answer.index("\n\n") == len(answer) - 2)


@pytest.mark.parametrize(
    "name, cause",
    [
        ("gtp:", "unknown opponent .* gtp:COMMAND"),
        ("gtp:no-such-program", "cannot be started"),
        ("gtp:'unclosed", "cannot be started"),
        (program("exit('no licence')"), r"ended.* \(no licence\)"),
        (program("print('Welcome'); input()"), "'Welcome', which is not GTP"),
        (program("input(); input()"), "hung"),
        (program("input(); print('? unacceptable size\\n')"), "refused boardsize 8: unacceptable"),
        (answering("D4"), "played 'D4', which is not legal after: [a-h][1-8] "),
    ],
)
def test_a_program_that_fails_is_named_with_the_cause(name, cause, monkeypatch):
    monkeypatch.setattr(rival, "MOVE_SECONDS", 1)
    with pytest.raises(InputError, match=cause):
        selfplay.match(name, "random", game="othello", pairs=1)


def test_a_program_that_resigns_plays_on_at_random():
    assert selfplay.match(answering("resign"), "rollouts:32", game="othello", pairs=4).score < 0.3


def test_a_game_with_dice_is_refused(tmp_path):
    (rules := tmp_path / "tower.py").write_text(TOWER)
    with pytest.raises(InputError, match="no dice"):
        selfplay.match(answering("add"), "random", game=rules)


def test_a_command_in_a_stored_config_runs_only_with_consent(tmp_path):
    battery = f'gate.battery=["gtp:touch {tmp_path}/ran"]'
    (run := RunDirectory(tmp_path / "run")).path.mkdir()
    run.begin(load_config("connect4", [battery]))
    assert "starts a program: add --rules stored" in refusal("train", "--run-dir", run.path)
    assert not (tmp_path / "ran").exists()
    for overrides, rules in (([], "stored"), ([battery], None), (["gate.battery=[]"], None)):
        run.config(overrides).check_commands(overrides, rules)


@needs_rhino
def test_the_shipped_othello_model_beats_grhinos_first_level():
    assert selfplay.match("othello", f"gtp:{RHINO} -l 1 -b 0 -r 0", pairs=10).score > 0.7
