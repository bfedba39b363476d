import os
import pty
import re
import signal
import subprocess
from itertools import cycle, pairwise

import client_data
import numpy as np
import plain
import pytest
from command import SELFPLAY, environment
from hypothesis import given
from training import new_trainer

import selfplay
from gate.tournament import meet
from mancala.client.forward import forward
from mancala.client.weights import KalahWeights
from mancala.engine import rules
from mancala.engine.features import features
from mancala.engine.notation import draw
from mancala.engine.variant import Variant
from mancala.model import KalahModel
from mancala.settings import KalahSettings
from mancala.training.game import kalah_game
from selfplay.cli.play import play
from selfplay_common.errors import InputError
from selfplay_rules.playing.levels import USUAL, at_level
from selfplay_rules.playing.terminal import RulesSession

KALAH = Variant()
OPENING = [4, 4, 4, 4, 4, 4, 0] * 2


WEAK = KalahModel(client_data.model())


def new_session(side=0, level=3):
    parts = WEAK._game, WEAK._trained, WEAK._analyst, USUAL, np.random.default_rng(0)
    session = RulesSession(*parts, side=side, level=level)
    session.seconds = 0.05
    return session


def transcript(lines, side=0, level=3):
    said, lines = [], iter(lines)

    def ask(prompt):
        said.append(prompt)
        return next((f"{line}\n" for line in lines), "")

    session = new_session(side, level)
    session.say = said.append
    session.run(ask)
    return "\n".join(said)


def boards_in(text):
    """Each drawn board, read back in the person's view."""
    rows = [re.findall(r"[0-9]+|\.", line) for line in text.splitlines() if line.startswith("  |")]
    rows = [[0 if cell == "." else int(cell) for cell in row] for row in rows]
    return [
        [*own, stores[1], *reversed(other), stores[0]]
        for other, stores, own in zip(rows[::3], rows[1::3], rows[2::3], strict=True)
    ]


def check_game(text, variant, side):
    """The moves told, the boards drawn and the result all follow the plain rules."""
    board, mine = variant.start()[0, :-1].tolist(), side == 0
    expected = [board]
    for who, pit in re.findall(r"^(You|The model) sowed pit ([0-9])", text, re.MULTILINE):
        assert (who == "You") == mine and board[int(pit) - 1]
        board, follows = plain.sow(board, int(pit) - 1, variant.empty_capture)
        expected.append(list(board if mine else plain.turned(board)))
        if follows == plain.PASSED:
            board, mine = plain.turned(board), not mine
    assert follows == plain.OVER and boards_in(text) == expected
    own, other = expected[-1][variant.pits], expected[-1][-1]
    results = [f"A draw, {own} each", f"You win, {own} to {other}", f"wins, {other} to {own}"]
    assert results[np.sign(own - other)] in text


def test_the_board_is_drawn_with_the_persons_row_below():
    assert draw([1, 2, 3, 0, 12, 5, 6, 7, 13, 9]).splitlines() == [
        "   model   4    3    2    1",
        "  +-----+----+----+----+----+-----+",
        "  |     | 13 |  7 |  6 |  5 |     |",
        "  |   9 +----+----+----+----+  12 |",
        "  |     |  1 |  2 |  3 |  . |     |",
        "  +-----+----+----+----+----+-----+",
        "           1    2    3    4   you",
    ]


@pytest.mark.parametrize(("side", "level"), [(0, 1), (1, 2), (0, 3), (1, 4), (1, 5)])
def test_a_whole_game_follows_the_rules_from_either_seat(side, level):
    check_game(transcript(cycle("123456"), side, level), KALAH, side)


@given(plain.boards(sizes=(4, 6)))
def test_a_move_is_told_with_its_capture_or_extra_turn(board):
    position, pits = np.array([[*board, 0]], np.uint8), plain.pits_of(board)
    for action in plain.actions(board):
        told = WEAK._game.notation.tell(
            position, action, rules.play(position, np.array([action]), KALAH)
        )
        (after, follows), last = plain.sow(board, action), plain.last_pocket(board, action)
        assert ("another move" in told, "ended" in told) == (follows == 1, follows == 2)
        sown = [(action + stone + 1) % (2 * pits + 1) for stone in range(board[action])]
        taken = after[pits] - board[pits] - sown.count(pits)
        captures = follows == plain.PASSED and last < pits and after[last] == 0
        assert re.findall("captured ([0-9]+)", told) == [str(taken)] * captures


def test_undo_takes_back_one_move_of_the_persons_and_the_replies_to_it():
    text = transcript(["3", "1", "u", "undo", "u"])
    boards = boards_in(text)
    assert "The model sowed" in text and boards[-3] != boards[1]
    assert boards[-2:] == [[4, 4, 0, 5, 5, 5, 1, 4, 4, 4, 4, 4, 4, 0], OPENING]
    assert text.count("no move of yours to take back") == 1


def test_a_finished_game_can_be_taken_back():
    moves = re.findall("You sowed pit ([0-9])", transcript(cycle("123456")))
    text = transcript([*moves, "u"])
    assert text.endswith("Your move (1-6):") and "anything else quits" in text
    assert boards_in(text)[-1] == boards_in(text[: text.rindex("You sowed")])[-1]


def test_bad_input_is_explained_and_changes_nothing():
    text = transcript(["", "0", "7", "\x1b[2J", "l 9", "3", "3", "?", "q", "1"])
    assert text.count("is not an action: they are 1 to 6") == 3 and "\x1b" not in text
    assert "3 is not legal there" in text and "This is level 3" in text and "anticlockwise" in text
    assert re.findall("sowed pit ([0-9])", text) == ["3"]


def test_the_level_and_seat_can_change_between_games():
    text = transcript(["3", "L 1", "n", "s"])
    assert boards_in(text)[2:4] == [OPENING, OPENING]
    assert re.search(r"level 1 \(beginner\). You move second.*The model sowed", text, re.DOTALL)


def test_a_hint_gives_the_outcomes_that_brute_force_does():
    board = [0, 2, 0, 1, 2, 1, 19, 1, 0, 0, 2, 0, 0, 20]
    session = new_session()
    session.state, session.seconds = np.array([[*board, 1]], np.uint8), 5
    hint = session.hint()
    outcomes = {pit + 1: np.sign(plain.margins(board)[pit]) for pit in plain.actions(board)}
    assert len(set(outcomes.values())) > 1
    assert outcomes[int(re.match("Hint: ([0-9])", hint)[1])] == max(outcomes.values())
    assert re.findall("([0-9]): .*proven ([a-z]+)", hint) == [
        (str(pit), ("draw", "win", "loss")[outcome]) for pit, outcome in outcomes.items()
    ]


def test_a_low_level_draws_from_a_softmax_of_one_look_at_each_move():
    model, level = selfplay.load_model(), USUAL[1]
    player, after = (
        at_level(model._game, model._trained, level),
        rules.play(KALAH.start(6), np.arange(6), KALAH),
    )
    values = forward(model.weights, features(after, Variant()))[1] * np.where(after[:, -1], -1, 1)
    weights = np.exp(values / level.temperature)
    notes = player.decide(KALAH.start(1000), np.random.default_rng(0)).notes
    counts = np.bincount(notes["action"], minlength=6)
    np.testing.assert_allclose(counts / 1000, weights / weights.sum(), atol=0.04)


def test_without_a_value_head_the_stores_give_the_value():
    boards = np.array([[4] * 6 + [own] + [3] * 6 + [6 - own, 0] for own in (1, 3, 5)], np.uint8)
    whole = client_data.model("v1_32_shared")
    arrays = {name: array for name, array in whole.arrays.items() if "value" not in name}
    model = KalahModel(KalahWeights(arrays, whole.strings))
    values = model._trained.evaluator(features(boards, KALAH))[:, -1]
    assert np.sign(values).tolist() == [-1, 0, 1]


def test_a_higher_level_beats_a_lower_one():
    model = selfplay.load_model()
    players = [at_level(model._game, model._trained, level) for level in USUAL]
    for lower, higher in pairwise(players):
        assert meet(model._game, higher, lower, 100, 0).score > 0.6


def test_a_piped_game_follows_the_models_variant_and_builds_no_table(tmp_path, monkeypatch, capsys):
    game = kalah_game(KalahSettings(pits=4, stones=3, empty_capture=True))
    model = KalahWeights.from_weights(new_trainer(game).network.weights(), game.engine.variant)
    monkeypatch.setattr("mancala.engine.endgames.cache_dir", lambda: tmp_path / "cache")
    (tmp_path / "moves").write_bytes(b"\xef\xbb\xbf5\r\n\xff\r\n" + b"1\r\n2\r\n3\r\n4\r\n" * 50)
    with (tmp_path / "moves").open() as moves:
        monkeypatch.setattr("sys.stdin", moves)
        KalahModel(model).play(side=1, level=4, seed=0)
    text = capsys.readouterr().out
    check_game(text, game.engine.variant, side=1)
    assert "'5' is not an action: they are 1 to 4" in text and not (tmp_path / "cache").exists()


@pytest.mark.parametrize(("ending", "status"), [("end of input", 0), ("Ctrl-C", 130)])
def test_on_a_terminal_it_ends_cleanly(ending, status):
    keyboard, terminal = pty.openpty()
    streams = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*SELFPLAY, "play"], env=environment(), **streams) as process:
        os.write(keyboard, b"3\n")
        shown = b""
        while shown.count(b"Your move") < 2 and (more := process.stdout.read1()):
            shown += more
        if status:
            process.send_signal(signal.SIGINT)
        else:
            os.write(keyboard, b"\x04")
        _, errors = process.communicate(timeout=60)
    os.close(keyboard)
    os.close(terminal)
    assert (process.returncode, errors.strip()) == (status, b"")
    assert b"You sowed pit 3 and earned another move." in shown


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"port": 8000}, "--port goes with --web"),
        ({"web": True, "level": 2}, "for the terminal"),
        ({"web": True, "export": "site"}, "give one of them"),
    ],
)
def test_options_that_would_be_ignored_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        play(**options)


def test_a_closed_input_is_refused(monkeypatch):
    monkeypatch.setattr("sys.stdin", None)
    with pytest.raises(InputError, match="standard input is closed"):
        play()
