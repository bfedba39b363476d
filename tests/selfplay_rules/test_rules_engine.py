"""Rules against independent engines, and what a user is told of rules that are wrong."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rules_games import KALAH, NOUGHTS, ROOT, engine_of

from mancala.engine import rules as kalah_rules
from mancala.engine.variant import Variant
from selfplay_common.errors import InputError
from selfplay_common.user_files import UserFile, imported
from selfplay_rules.checking.check import check_rules
from selfplay_rules.rules_file import engine as engines
from selfplay_rules.rules_file.engine import engine_for
from selfplay_rules.rules_file.notation import FileNotation
from selfplay_rules.rules_file.rules import Rules

choices = st.lists(st.integers(0, 419), min_size=100, max_size=100)


@settings(max_examples=60)
@given(choices)
def test_connect_four_plays_as_openspiels_does(picks):
    theirs = pytest.importorskip("pyspiel").load_game("connect_four").new_initial_state()
    engine = engine_for("connect4")
    state = engine.start()
    for pick in picks:
        ours = engine.fields(state)[0]
        assert np.flatnonzero(ours["legal"]).tolist() == theirs.legal_actions()
        if theirs.is_terminal():
            break
        assert ours["mover"] == theirs.current_player()
        action = theirs.legal_actions()[pick % ours["legal"].sum()]
        theirs.apply_action(action)
        state = engine.play(state, action)
    assert ours["over"] and ours["value"] == theirs.returns()[0]


@settings(max_examples=30)
@given(choices)
def test_the_example_kalah_plays_as_our_own_does(picks):
    engine, own = engine_of(KALAH, compiled=False), Variant().start()
    state = engine.start()
    for pick in picks:
        assert engine.fields(state)["position"][0].tolist() == [
            *kalah_rules.to_absolute(own)[0],
            own[0, -1],
        ]
        legal = np.flatnonzero(kalah_rules.legal(own))
        action = legal[[pick % len(legal)]]
        own, state = kalah_rules.play(own, action, Variant()), engine.play(state, action)
        ours = engine.fields(state)[0]
        assert ours["over"] == kalah_rules.finished(own)[0]
        if ours["over"]:
            assert ours["value"] == np.sign(kalah_rules.margins(own)[0]) * (1 - 2 * int(own[0, -1]))
            break


def test_sound_rules_pass_their_check():
    for engine in (engine_for("connect4"), engine_of(NOUGHTS), engine_of(KALAH, compiled=False)):
        assert check_rules(engine) == []


def edited(old, new):
    assert old in NOUGHTS
    return NOUGHTS.replace(old, new)


def line_of(text, words):
    return next(n for n, line in enumerate(text.splitlines(), start=1) if words in line)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0 if board.all() else None", "None", "no action is legal"),
        ("after[cell] = 1 - 2 * mover(board)", "pass", "never ends"),
        ("after = board.copy()", "after = board", "move changed its position in place"),
        ("(board * (1 - 2 * mover(board))).reshape(3, 3)", "board[board == 0]", "features gave"),
        ("2, 5, 8, 1, 4, 7, 0, 3, 6", "1, 0, 2, 3, 4, 5, 6, 7, 8", "symmetry 0 is not one"),
        ("np.arange(8, -1, -1)", "np.arange(9)", "symmetry 1 is not one"),
        ("return board[a]\n", "return 3 * board[a]\n", "set STAKES"),
        ("return int(board.sum())", "return int(board.sum()) + 2 * board[4]", "mover must give"),
        ("return board[a]\n", "return board[a] == 1\n", "result must give None or numbers"),
        ("return after", "return after.astype(int)", "move gave an array of int64"),
        (".reshape(3, 3)", " + np.random.rand(9)", "features draws a random number"),
        (".reshape(3, 3)", " * (np.inf if board[4] else 1)", "not finite"),
        ("after[cell]", "after[cell + 9]", "line 19: IndexError"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_broken_promise_is_named_with_its_position(old, new, cause):
    with pytest.raises(InputError, match=rf"^game\.py.*{cause}.* in the position \[[-01, ]+\]$"):
        check_rules(engine_of(edited(old, new)))


def test_a_game_that_never_repeats_and_never_ends_is_refused():
    text = """import numpy as np
start, mover, result = lambda: np.zeros(1, int), lambda at: 0, lambda at: None
legal, move, features = lambda at: at >= 0, lambda at, action: at + 1, lambda at: at"""
    with pytest.raises(InputError, match="never ends: it has gone on for 10,000 moves"):
        check_rules(engine_of(text))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("def mover(board):", "def mover(board)", "line 11: SyntaxError"),
        ("import numpy as np", "import nowhere", "line 1: ModuleNotFoundError"),
        ("import numpy as np", "raise SystemExit(3)", "line 1: SystemExit"),
        ("def legal", "def allowed", "lack these functions: legal"),
        ("np.zeros(9, np.int8)", "[0] * 9", "start must give a NumPy array"),
        ("np.zeros(9, np.int8)", "np.zeros(5000, np.int8)", "the limit is 1 to 4,096"),
        ("return board == 0", "return np.flatnonzero(board == 0)", "one True or False"),
        ("[(image, TURN), (board[::-1].copy(), np.arange(8, -1, -1))]", "image, TURN", "of pairs"),
        ("if board.all() else None", "", "result must give None while the game goes on"),
        ('in "abc"', 'in "aab"', "9 different names"),
    ],
)
def test_a_file_that_is_no_game_is_refused(old, new, cause):
    with pytest.raises(InputError, match=rf"^game\.py.*{cause}"):
        engine_of(edited(old, new))


def test_what_numba_cannot_compile_is_named_by_its_line_and_runs_uncompiled():
    text = edited("    after[cell] =", "    cell = int(f'{cell}'.encode())\n    after[cell] =")
    with pytest.raises(InputError, match=f"compile=false.*\n.*line {line_of(text, 'encode')}: "):
        check_rules(engine_of(text))
    assert check_rules(engine_of(text, compiled=False)) == []


def test_a_result_that_gives_the_winners_seat_draws_a_warning():
    text = edited("return board[a]\n", "return int(board[a] < 0)\n")
    (warning,) = check_rules(engine_of(text, compiled=False))
    assert "not the winner's seat" in warning


def test_bitboards_passes_and_numbas_own_decorator_work_and_a_constant_may_change(monkeypatch):
    text = """import os, numba, numpy as np
CELLS, TOP = int(os.environ["CELLS"]), np.uint64(2**63)
@numba.njit(cache=True)
def taken(at, cell): return bool((at[0] | at[1]) & (TOP >> np.uint64(cell)))
def start(): return np.array([0, 0, 1], np.uint64)
def mover(at): return at[2]
def legal(at): return [not taken(at, cell) for cell in range(CELLS)] + [mover(at) == 1]
def move(at, cell):
    after = at.copy()
    if cell < CELLS:
        after[at[2]] |= TOP >> np.uint64(cell)
    after[2] = np.uint64(1) - at[2]
    return after
def result(at):
    for cell in range(CELLS):
        if not taken(at, cell):
            return None
    return 0.5 if at[0] & TOP else -0.5
def features(at): return [taken(at, cell) for cell in range(CELLS)]"""
    for cells in (64, 5):
        monkeypatch.setenv("CELLS", str(cells))
        file = UserFile(name="bits.py", text=text)
        engine = engines.engine_of(Rules("bits", file, imported.__wrapped__(file)), compiled=True)
        assert check_rules(engine) == [] and engine.rules.actions == cells + 1
    position = [2**63 + 1, 0, 1]
    assert engine.fields(FileNotation(engine).read(position))["position"].tolist() == [position]


def test_a_fault_in_compiled_rules_is_explained_by_the_plain_ones():
    engine = engine_of(NOUGHTS)
    with pytest.raises(InputError, match=r"line 19: IndexError.* with action 40 in the position"):
        engine.play(engine.start(3), [0, 40, 1])
    assert engine.fields(engine.play(engine.start(), 4))["position"][0, 4] == 1


def test_an_interrupt_passes_through_uncompiled_rules():
    later = 'if "CTRL_C" in globals(): raise KeyboardInterrupt\n    after = board.copy()'
    engine = engine_of(edited("after = board.copy()", later), compiled=False)
    engine.rules.functions.CTRL_C = True
    with pytest.raises(KeyboardInterrupt):
        engine.play(engine.start(), 0)


@given(st.permutations(range(9)), st.sampled_from(["", " ", ",", "; ", "\t"]), st.booleans())
def test_a_position_is_the_moves_played_however_they_are_typed(cells, separator, shouted):
    engine = engine_of(NOUGHTS)
    text = separator.join(engine.rules.action_names[cell] for cell in cells[:4]) + separator
    board = engine.fields(FileNotation(engine).parse(text.upper() if shouted else text))["position"]
    assert board[0, cells[:4]].tolist() == [1, -1, 1, -1] and np.count_nonzero(board) == 4


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("448", "move 3: '8' is not an action: they are 1 to 7"),
        ("4444444", "move 7: 4 is not legal"),
        ("12121213", "move 8: the game is already over"),
        (np.zeros((6, 6)), "has the shape"),
        (np.full((6, 7), 0.5), "not a finite int8"),
        ([[0], [0, 1]], "expected positions"),
    ],
)
def test_a_bad_position_is_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        FileNotation(engine_for("connect4")).read(given)


def test_the_rules_own_parse_is_used_and_its_errors_name_its_line():
    engine = engine_of(KALAH, compiled=False)
    state = FileNotation(engine).parse("4,4,0,5,5,5,1, 4,4,4,4,4,4,0, 0")
    assert (engine.features(state) == engine.features(engine.play(engine.start(), 2))).all()
    with pytest.raises(InputError, match=f"line {line_of(KALAH, 'int(word)')}: ValueError"):
        FileNotation(engine).parse("four")


@pytest.mark.parametrize(
    "name",
    [
        *("dots_and_boxes", "othello", "hex(swap=true,board_size=2)", "python_tic_tac_toe"),
        *("pig(players=3,winscore=12)", "catch", "einstein_wurfelt_nicht"),
    ],
)
def test_an_openspiel_game_keeps_every_promise_and_ends_as_it_should(name):
    pyspiel = pytest.importorskip("pyspiel")
    engine, rng = engine_for(f"openspiel:{name}"), np.random.default_rng(0)
    theirs = pyspiel.load_game(name).new_initial_state()
    check_rules(engine)
    state = engine.start()
    while not theirs.is_terminal():
        assert engine.fields(state)["mover"] == theirs.current_player()
        for outcome, odds in theirs.chance_outcomes() if theirs.is_chance_node() else ():
            assert engine.odds(state)[0, outcome] == pytest.approx(odds)
        theirs.apply_action(action := int(engine.best_actions(state, 0, rng)[0]))
        state = engine.play(state, action)
    assert engine.finished(state)
    np.testing.assert_allclose(engine.stakes * engine.scores(state)[0], theirs.returns())


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("negotiation", "it rolls its own dice"),
        ("phantom_ttt", "hidden information"),
        ("matrix_rps", "do not take turns"),
        ("chess", "the limit is"),
        ("pig(players=9)", "it has 9 players"),
        ("hex(size=3)", "cannot load"),
        ("hexx", "no game named 'hexx'"),
    ],
)
def test_other_openspiel_games_are_refused_with_the_reason(name, cause, capfd):
    pytest.importorskip("pyspiel")
    with pytest.raises(InputError, match=cause):
        engine_for(f"openspiel:{name}")
    assert not capfd.readouterr().err


def test_the_guide_shows_the_rules_that_are_built_in():
    rules = engine_for("connect4").rules.file.text
    assert rules in (ROOT / "docs" / "guides" / "adding-a-game.md").read_text()
