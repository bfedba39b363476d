"""Rules as people write them: in several files, in plain Python, slowly, and then edited."""

import numpy as np
import pytest
from command import answers
from hypothesis import given
from hypothesis import strategies as st
from rules_games import NOUGHTS, engine_of
from test_rules_engine import edited, line_of
from test_rules_models import SMALL, exported

import selfplay
from cluster.run.config import checked, load_config
from cluster.run.directory import RunDirectory
from selfplay import InputError
from selfplay_common import formats
from selfplay_rules.admission import for_run
from selfplay_rules.checking import profile
from selfplay_rules.checking.check import check_rules
from selfplay_rules.engine.names import Names
from selfplay_rules.rules_file.engine import engine_for

PLAIN = [*SMALL, "rules.compile=false"]
HEAPS = {
    "heaps.py": """import numpy as np
import logic.taking
from limits import MOST
def start(): return np.array([9, 0], np.int8)
def mover(p): return int(p[1])
def legal(p): return np.array([logic.taking.may_take(p[0], n + 1) for n in range(MOST)])
def move(p, a): return np.array([p[0] - a - 1, 1 - p[1]], np.int8)
def result(p): return None if p[0] else 2 * int(p[1]) - 1
def features(p): return (np.arange(10) == p[0]).astype(np.float32)""",
    "limits.py": "MOST = 3",
    "logic/taking.py": "from . import sums\ndef may_take(left, n): return sums.fits(n, left)",
    "logic/sums.py": "def fits(some, whole):\n    return some <= whole",
    "unrelated.py": "raise SystemExit",
}
ORDINARY = """import numpy as np
LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
THROUGH = [[line for line in LINES if cell in line] for cell in range(9)]
SIGNS, SYMBOLS = [1, -1], {0: ".", 1: "X", -1: "O"}
def start(): return np.zeros(9, np.int8)
def mover(board): return int(sum(cell for cell in board))
def free(board):
    if all(board):
        return []
    found = []
    for cell in range(9):
        if 0 in (board[cell], -1):
            found.append(cell)
    return found
def legal(board): return np.array([cell in free(board) for cell in range(9)])
def move(board, cell):
    after = board.copy()
    after[cell] = SIGNS[mover(board)]
    return after
def result(board):
    for sign in SIGNS:
        if any(all(board[at] == sign for at in line) for one in range(9) for line in THROUGH[one]):
            return sign
    return None if any([cell == 0 for cell in board]) else 0
def features(board):
    return np.concatenate([np.stack([board == sign for sign in SIGNS]), np.stack([board != 0])])
"""


def written(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return str(folder / next(iter(texts)))


def test_modules_beside_the_rules_compile_and_travel_with_them(tmp_path):
    config = load_config(written(tmp_path / "source", HEAPS), SMALL)
    (tmp_path / "source").rename(tmp_path / "gone")
    source = checked(config.stored()).rules.source
    assert source == config.rules.source and source.texts.keys() == HEAPS.keys() - {"unrelated.py"}
    assert check_rules(engine_for(source)) == []
    folder, _ = exported(tmp_path / "model", config)
    logits = selfplay.load_model(folder, rules="stored").predict("2 2 0").logits
    assert np.isfinite(logits).tolist() == [[True, True, False]]
    (folder / "modules.json").write_text('{"rules.py": {"../limits.py": "MOST = 3"}}')
    with pytest.raises(InputError, match="not the file that the model was trained with"):
        selfplay.load_model(folder, rules="stored").predict("2")


def test_a_fault_in_a_module_is_named_by_its_own_file(tmp_path):
    with pytest.raises(InputError, match=r"^logic/sums\.py, line 2: NameError"):
        load_config(
            written(tmp_path, HEAPS | {"logic/sums.py": "def fits(some, whole):\n    return x"})
        )


def test_ordinary_python_compiles_as_it_is_and_plays_the_same(monkeypatch):
    engine, plain, rng = (
        engine_of(ORDINARY),
        engine_of(NOUGHTS, compiled=False),
        np.random.default_rng(0),
    )
    assert check_rules(engine) == []
    states = engine.start(200)
    while len(states):
        states = engine.play(states, engine.best_actions(states, 0, rng))
        same = plain.states_of(engine.fields(states)["position"])
        np.testing.assert_array_equal(engine.results(states), plain.results(same))
        states = states[~engine.finished(states)]
    monkeypatch.setattr(profile, "SLOW_MICROSECONDS", 0)
    (advice,) = profile.advice_on_speed(engine)
    assert "is in free: it is called" in advice and "through legal" in advice
    assert f"most on line {line_of(ORDINARY, 'found.append')}" in advice


def test_every_fault_is_reported_at_once_with_its_line_and_a_remedy():
    text = """import itertools, numpy as np
SIGNS = {0: 1, 1: -1}
def start(): return np.zeros(9, np.int8)
def mover(board): return int(board.sum())
def empty(board):
    return board.tolist().count(0)
def legal(board):
    return np.array([board[at] == 0 for at, _ in itertools.product(range(9), range(1))])
def move(board, cell):
    after = board.copy()
    after[cell] = SIGNS[mover(board)]
    return after
def result(board):
    if empty(board):
        return None
    return np.argwhere(board.reshape(3, 3).max(axis=0, initial=0)).size % 2
def features(board): return board
"""
    with pytest.raises(InputError) as refused:
        engine_of(text).start()
    first, *faults = str(refused.value).splitlines()
    remedies = {
        "tolist": "`tolist`",
        "itertools.": "no `itertools.product`",
        "SIGNS[": "dictionary `SIGNS`",
        "axis=0": "loop",
    }
    assert "compile=false" in first and len(faults) == len(remedies)
    for fault, (words, remedy) in zip(faults, remedies.items(), strict=True):
        assert fault.startswith(f"  game.py, line {line_of(text, words)}: ") and remedy in fault


def test_rules_compile_in_a_new_process_after_an_edit_of_a_comment(tmp_path):
    for words in ("", "# A comment.\n"):
        rules = written(tmp_path, {"game.py": words + NOUGHTS})
        assert answers("match", "random", "random", "--game", rules, "--pairs", 2)[0]["games"] == 4


def test_slow_rules_get_smaller_jobs(tmp_path):
    slow = edited("    after = b", "    for _ in range(1500):\n        np.zeros(2)\n    after = b")
    games = [
        load_config(written(tmp_path, {"game.py": text}), ["network.kind=dense"]).selfplay.games
        for text in (NOUGHTS, slow)
    ]
    assert games[0] == 512 > games[1] >= 32


def test_features_that_turn_without_the_actions_draw_a_warning():
    seen = "(board * (1 - 2 * mover(board)))"
    turned = edited(seen, f"np.roll({seen}, 4 * mover(board))")
    assert any(
        "do not turn with it" in one for one in check_rules(engine_of(turned, compiled=False))
    )


EDITS = {
    "a docstring": f'"""Noughts, and crosses."""\n{NOUGHTS}',
    "a new show": f"{NOUGHTS}\ndef show(board): return 'a board'",
    "a faster move": edited("1 - 2 * mover(board)\n", "-1 if board.sum() else 1\n"),
}
FEATURES = edited(".reshape(3, 3)", ".repeat(2) / 2")
RESULT = edited("0 if board.all()", "1 if board.all()")


@pytest.fixture
def begun(tmp_path):
    """A run of noughts and crosses, and a model of it."""
    run = RunDirectory(tmp_path / "run")
    with run.claimed():
        run.begin(for_run(load_config(written(tmp_path, {"game.py": NOUGHTS}), PLAIN), run))
    return run, exported(tmp_path / "old", run.config())[0]


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_that_changes_no_behaviour_cuts_off_nothing(begun, tmp_path, edit):
    run, old = begun
    config = for_run(load_config(rules := written(tmp_path, {"game.py": EDITS[edit]}), PLAIN), run)
    assert run.changes(config).keys() == {"rules.source"}
    new, _ = exported(tmp_path / "new", load_config(rules, PLAIN))
    for allowed in (rules, "stored"):
        assert selfplay.match(old, new, rules=allowed, pairs=4).score == 0.5


def test_models_that_differ_only_in_their_features_play_each_other(begun, tmp_path):
    run, old = begun
    config = load_config(rules := written(tmp_path, {"game.py": FEATURES}), PLAIN)
    new, _ = exported(tmp_path / "new", config)
    there, back = (
        selfplay.match(*two, rules="stored", pairs=6, simulations=2000)
        for two in ((old, new), (new, old))
    )
    assert there.score == back.score == 0.5
    with pytest.raises(InputError, match=r"the features differ.*--rules stored"):
        selfplay.match(new, old, rules=rules)
    with pytest.raises(InputError, match=r"the features differ.*--init"):
        for_run(config, run)


def test_every_refusal_of_other_rules_names_init(begun, tmp_path):
    run, old = begun
    config = load_config(rules := written(tmp_path, {"game.py": RESULT}), PLAIN)
    new, _ = exported(tmp_path / "new", config)
    for use in (
        lambda: for_run(config, run),
        lambda: selfplay.load_model(old, rules=rules).predict("a1"),
        lambda: selfplay.match(old, new, rules="stored"),
        lambda: selfplay.evaluate(
            selfplay.load_model(new, rules=rules), against=f"policy:{old}/game_weights.bin"
        ),
    ):
        with pytest.raises(InputError, match=r"the result differs.*--init"):
            use()


def test_a_model_with_no_playthroughs_opens_after_an_edit_of_words_alone(begun, tmp_path):
    file = begun[1] / "game_weights.bin"
    arrays, strings = formats.decode(file.read_bytes(), ".bin")
    del strings["playthroughs"]
    file.write_bytes(formats.encode(arrays, strings, ".bin"))
    rules = written(tmp_path, {"game.py": EDITS["a docstring"]})
    assert selfplay.load_model(file, rules=rules).analyse("a1 a2 b1 b2").action == 2
    with pytest.raises(InputError, match=r"trained on other rules.*--init"):
        selfplay.load_model(file, rules=written(tmp_path, {"game.py": RESULT})).predict("a1")


SQUARES = Names([*(f"{file}{rank}" for file in "abc" for rank in range(1, 12)), "pass"], "action")


@given(st.lists(st.integers(0, 33), min_size=1, max_size=12), st.booleans())
def test_names_need_nothing_between_them(actions, shouted):
    word = "".join(SQUARES.names[action] for action in actions)
    assert SQUARES.run(word.upper() if shouted else word) == actions


def test_a_run_of_names_that_is_unclear_is_refused():
    with pytest.raises(InputError, match="can be read in two ways"):
        Names(["a", "ab", "bc", "c"], "action").run("abc")
    with pytest.raises(InputError, match="'25' is not an action"):
        Names([*map(str, range(20))], "action").run("25")
    with pytest.raises(InputError, match="'z9' is not an action"):
        SQUARES.run("a1z9")
