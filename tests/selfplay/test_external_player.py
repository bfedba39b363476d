"""`backgammon serve` and saved games, with the real GNU Backgammon on the other side."""

import re
import signal
import socket
import subprocess
import threading
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import pytest
from backgammon_data import gnubg
from command import SELFPLAY, environment, refusal

import selfplay
from backgammon.cube.stakes import Stakes
from backgammon.engine.rules import legal_plays
from backgammon.engine.search import Expectimax
from backgammon.importing import read_sources
from backgammon.importing.mat import read_mat
from backgammon.loading import load_model
from backgammon.playing.external import Server
from backgammon.playing.ids import read_situation
from backgammon.playing.terminal import BackgammonSession
from backgammon.weights import FILE_STEM, SHIPPED
from cluster.tracking.store import connect

START = "0:-2:0:0:0:0:5:0:3:0:0:0:-5:5:0:0:0:-3:0:-5:0:0:0:0:2:0"
CLOSED_OUT = "-2:2:2:2:2:2:2:3:0:0:0:0:0:0:0:0:0:0:0:-2:-3:-3:-3:-2:0:0"


@contextmanager
def serving(*arguments, **variables):
    command = [*SELFPLAY, "backgammon", "serve", "--plies", "0", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment(**variables), **pipes) as server:
        try:
            server.address = server.stdout.readline().split()[-1]
            yield server
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0


@pytest.fixture(scope="module")
def server():
    with serving() as running:
        assert running.address.startswith("127.0.0.1:")
        yield running


def seats(server, seat):
    theirs = ["gnubg", "chequerplay evaluation plies 0", "cubedecision evaluation plies 0"]
    players = [f"set player {1 - seat} {setting}" for setting in theirs]
    ours = f"set player {seat} external {server.address}"
    return "set seed 5", *players, ours


@contextmanager
def asking(server):
    with (
        socket.create_connection(server.address.split(":"), 60) as link,
        link.makefile() as replies,
    ):

        def ask(board, dice="0:0", doubled=0):
            rest = f"1:{dice}:{dice}:1:1:1:{doubled}:1:-1:0:25:0:0:0:0:0:0:0:1"
            link.sendall(f"board:a:b:0:0:0:{board}:{rest}\n\0".encode())
            return replies.readline()

        yield ask


@pytest.mark.parametrize("seat", [0, 1])
@pytest.mark.parametrize("begin", ["new session", "new match 15"])
def test_whole_games_in_either_seat_are_legal_and_well_played(server, seat, begin, tmp_path):
    commands = (
        [begin] if "match" in begin else ["set automatic game off", begin, *["new game"] * 12]
    )
    saving = "export match mat games.mat", "save match games.sgf"  # Only SGF has the Jacoby rule.
    said = gnubg(*seats(server, seat), *commands, *saving, cwd=tmp_path)
    dataset, report = read_sources([tmp_path / "games.mat"])
    assert len(dataset) > 150 and not report.messages()
    assert ("has won the match" in said) if "match" in begin else report.totals()["games"] >= 12
    # At the server's own depth it must agree with itself, unless it misread a score or a cube.
    players = selfplay.backgammon.load_backgammon().review(tmp_path / "games.sgf", plies=0).players
    name = read_mat((tmp_path / "games.mat").read_text())[0][0].names[seat]
    ours, theirs = sorted(players, key=lambda player: player.name != name)
    assert ours.cube_decisions and ours.error_rate < 1e-3 < theirs.error_rate < 15


@pytest.mark.parametrize("turn", [1, -1])
@pytest.mark.parametrize("score", ["2:4:0", "2:6:1", "6:2:1", "3:6:0", "6:3:0"])
def test_the_score_is_read_before_in_and_after_the_crawford_game(score, turn):
    now, asked = read_situation(f"XGID=-b----E-C---eE---c-e----B-:0:0:{turn}:31:{score}:7:10"), []

    class Listening:
        def plays(self, now):
            asked.append(now.stakes)
            return legal_plays(now.turn.boards, now.turn.dice).codes

    with Server("127.0.0.1", 0, Listening, print) as listener:
        threading.Thread(target=listener.handle_request, daemon=True).start()
        ours = f"set player {int(turn > 0)} external 127.0.0.1:{listener.server_address[1]}"
        setting = "set matchid {1}\nset board {0}".format(*now.gnu_id.split(":"))
        gnubg("set player 0 human", "set player 1 human", setting, ours, "play")
    assert asked == [now.stakes]


def test_a_player_named_you_keeps_their_score_in_the_crawford_game():
    asked = []

    class Listening:
        def doubles(self, now):
            asked.append(now.stakes)

    line = f"board:You:b:7:6:2:{START}:1:0:0:0:0:1:1:1:0:1:-1:0:25:0:0:0:0:0:0:0:0"
    with Server("127.0.0.1", 0, Listening, print) as listener:
        threading.Thread(target=listener.handle_request, daemon=True).start()
        with socket.create_connection(listener.server_address, 60) as link:
            link.sendall(f"{line}\n".encode())
            assert link.recv(99) == b"roll\n"
    assert asked == [Stakes(length=7, score=(2, 6), crawford=True)]
    assert read_situation(line.replace(":1:0:0:0:0:1", ":1:3:1:3:1:1")).stakes == asked[0]


def cube_actions(server, seat, doubler, board, commands, folder):
    """What is done with the cube when a person gives `commands`, with `doubler` on roll."""
    position = read_situation(f"XGID={board}:0:0:1:00:0:0:1:0:10").gnu_id[:14]
    human = "set player 0 human", "set player 1 human", "set automatic game off", "new game"
    setting = f"set turn {doubler}", f"set board {position}"
    ours = f"set player {seat} external {server.address}"
    gnubg(*human, *setting, ours, *commands, "save match a.sgf", cwd=folder)
    return " ".join(re.findall(r"[BW]\[(double|take|drop)\]", (folder / "a.sgf").read_text()))


AHEAD, BEHIND = "-CCCCC-------------eee----", "----EEE-------------ccccc-"


@pytest.mark.parametrize("seat", [0, 1])
def test_beavers_are_made_and_answered_up_to_gnubgs_limit(server, seat, tmp_path):
    def actions(doubler, board, *commands):
        return cube_actions(server, seat, doubler, board, commands, tmp_path)

    assert actions(seat, AHEAD, "play", "redouble", "redouble") == "double " * 4 + "take"
    assert actions(1 - seat, BEHIND, "double", "redouble", "take") == "double " * 4 + "take"
    assert actions(1 - seat, AHEAD, "double") == "double drop"


def test_the_rules_are_gnubgs_defaults_unless_they_are_given(server):
    with asking(server) as ask:
        assert (ask(CLOSED_OUT), ask(START, doubled=1)) == ("double\n", "beaver\n")
    with serving("--no-jacoby", "--beavers", "0") as other, asking(other) as ask:
        assert (ask(CLOSED_OUT), ask(START, doubled=1)) == ("roll\n", "take\n")


def test_a_last_checker_uses_both_dice_as_gnubg_demands(server):
    xgid = "XGID=-aA--------------------g--:0:0:1:00:0:0:0:0:10"
    human = "set player 0 human", "set player 1 human"
    setting = f"set xgid {xgid}", "set dice 6 1", f"set player 1 external {server.address}"
    assert re.search(r"wins a single game", gnubg(*human, *setting, "play"))
    with asking(server) as ask:
        assert ask("0:-1:1:" + "0:" * 20 + "-7:0:0", "6:1") == "2/1* 1/0\n"


def test_a_bad_line_ends_its_connection_and_no_other(server):
    with asking(server) as good, asking(server) as bad:
        assert bad("nonsense") == "" and "53 fields" in server.stderr.readline()
        assert (good(START), good(START, "3:1")) == ("roll\n", "8/5 6/5\n")
    assert "cannot listen on" in refusal("backgammon", "serve", "--port", server.address[10:])


def test_an_alias_is_followed_between_games_and_kept_while_it_is_gone(tmp_path):
    client = connect(uri := f"sqlite:///{tmp_path}/mlflow.db")
    client.create_registered_model("ours")
    for name in ("champion", "policy"):
        (tmp_path / name).mkdir()
        load_model(SHIPPED[name]).save(tmp_path / name / f"{FILE_STEM}.bin")
        client.create_model_version("ours", (tmp_path / name).as_uri())
    client.set_registered_model_alias("ours", "champion", 1)
    model = "--model", "models:/ours@champion"
    with serving(*model, MLFLOW_TRACKING_URI=uri) as server, asking(server) as ask:
        assert ask(CLOSED_OUT, doubled=1) == "drop\n"
        client.set_registered_model_alias("ours", "champion", 2)  # A policy takes every double.
        assert ask(CLOSED_OUT, doubled=1) == "drop\n"
        assert ask(START, "3:1") and ask(CLOSED_OUT, doubled=1) == "take\n"
        assert server.stdout.readline() == "Now playing models:/ours/2.\n"
        client.delete_registered_model_alias("ours", "champion")
        assert ask(START, "3:1") and "still playing models:/ours/2" in server.stderr.readline()


@pytest.mark.parametrize("length", [0, 5])
def test_gnubg_imports_the_games_that_play_saves(length, tmp_path):
    said, engine = [], Expectimax(load_model(SHIPPED["champion"]).layers)
    session = BackgammonSession(engine, 0, np.random.default_rng(2), cube=True, length=length)
    session.say = said.append
    session.save_as(tmp_path / "ours.mat")

    def reply(prompt):
        if "quits" in prompt:
            return "n" if sum("New game" in text for text in said) < 6 else "q"
        return said[-1][6:].partition(",")[0] if said[-1].startswith("Hint") else "h"

    session.run(reply)
    assert ("and the match" in said[-1]) == bool(length) and "You doubled." in said
    answer = gnubg("import mat ours.mat", "export match mat theirs.mat", cwd=tmp_path)
    # A warning between stars is about a bear-off database that gnubg can do without.
    assert not re.search(r"warning(?!\*)|invalid|illegal|unrecogni", answer, re.IGNORECASE)
    assert read_sources([tmp_path])[1].totals()["duplicates"] == 1
    (ours,), (theirs,) = (
        read_mat((tmp_path / f"{one}.mat").read_text()) for one in ("ours", "theirs")
    )
    for one, other in zip(ours, theirs, strict=True):
        assert one.stakes == other.stakes
        assert [act[1:] for act in one.cube_actions] == [act[1:] for act in other.cube_actions]
    rule = '; [Crawford "On"]' if length else '; [Jacoby "Off"]\n; [Beaver "Off"]'
    assert (tmp_path / "ours.mat").read_text().startswith(f'{rule}\n; [CubeLimit "1024"]')


@pytest.mark.parametrize("length", [0, 5])
def test_an_abandoned_game_stays_in_the_saved_file(length, tmp_path):
    engine, file = Expectimax(load_model(SHIPPED["champion"]).layers), tmp_path / "ours.mat"
    session = BackgammonSession(engine, 0, np.random.default_rng(2), cube=True, length=length)
    session.save_as(file)
    typed, saved = [*"11111n111n11q"], []
    session.run(lambda _: saved.append(file.read_text()) or typed.pop(0))
    for before, after in pairwise(saved):
        assert after.startswith(before.rstrip())
    gnubg("import mat ours.mat", "export match mat theirs.mat", cwd=tmp_path)
    (ours,), (theirs,) = (read_mat(one.read_text()) for one in (file, tmp_path / "theirs.mat"))
    assert len(ours) == 3 and [len(one.rolls) for one in ours] == [len(one.rolls) for one in theirs]
