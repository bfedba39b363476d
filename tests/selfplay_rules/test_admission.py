"""Rules that would waste a run or give a wrong model, and the sizes that a run is given."""

import tracemalloc

import numpy as np
import pytest
from rules_games import NOUGHTS, engine_of
from test_rules_models import SMALL, exported
from training import new_trainer, new_worker

import selfplay
from actors.worker import Job
from cluster.games import check_game, make_game
from cluster.run.config import load_config
from cluster.run.directory import RunDirectory
from selfplay_common import formats
from selfplay_common.errors import InputError
from selfplay_rules.admission import for_run
from selfplay_rules.checking.check import check_rules
from selfplay_rules.checking.sizing import JOB_BYTES
from selfplay_rules.compiling import loops
from selfplay_rules.rules_file import engine as engines
from selfplay_rules.rules_file import playthroughs
from selfplay_rules.rules_file.rules import load_rules

PLAIN = [*SMALL, "rules.compile=false"]
FILLING = """\
import numpy as np
def start(): return np.zeros(CELLS, np.int32)
def mover(board): return int(board.sum())
def legal(board): return board == 0
def move(board, cell):
    after = board.copy()
    after[cell] = 1 - 2 * mover(board)
    return after
def result(board): return board[0] if board.all() else None
def features(board): return board
"""


def config_of(folder, text, overrides=PLAIN):
    (folder / "game.py").write_text(text)
    return load_config(str(folder / "game.py"), overrides)


def test_a_game_that_only_blunders_end_is_refused():
    text = """import numpy as np
def start(): return np.zeros(3, int)
def mover(at): return at[0]
def legal(at): return np.ones(40, np.bool_)
def move(at, action): return np.array([1 - at[0], action >= 2, (7 * at[2] + action) % 499])
def result(at): return 1 - 2 * at[0] if at[1] else None
def features(at): return at"""
    with pytest.raises(InputError, match=r"never ends.*call a draw at some limit"):
        check_rules(engine_of(text, compiled=False))


@pytest.mark.parametrize("compiled", [False, True])
def test_a_function_that_never_returns_is_named_with_its_position(compiled, monkeypatch):
    monkeypatch.setattr(loops, "LOOP_SECONDS", 0.2)
    spin = "    while board[4] == 1 and cell >= 0:\n        cell = (cell + 1) % 9\n"
    engine = engine_of(NOUGHTS.replace("    after = b", f"{spin}    after = b"), compiled)
    cause = r"line 18: move never returns.* action 0 in the position \[0, 0, 0, 0, 1, 0"
    with pytest.raises(InputError, match=cause):
        engine.play(engine.play(engine.start(), 4), 0)


def walled(cell):
    """Noughts and crosses, whose first move may not be on the cell that an expression gives."""
    free = "return (board == 0) & ((np.arange(9) != WALL) | board.any())"
    rules = NOUGHTS.replace("return board == 0", free).replace("def symmetries", "def unused")
    return f"{rules}\nWALL = {cell}"


def test_rules_that_differ_in_each_process_are_refused(tmp_path):
    with pytest.raises(InputError, match="every process would play other rules"):
        check_game(config_of(tmp_path, walled("np.random.randint(9)")))


def as_a_new_process():
    for cached in (load_rules, engines._engine, playthroughs.changes):
        cached.cache_clear()


def test_rules_that_read_a_file_cannot_change_under_a_model_or_a_run(tmp_path):
    (wall := tmp_path / "wall.txt").write_text("4")
    run = RunDirectory(tmp_path / "run")
    config = config_of(tmp_path, walled(f"int(np.loadtxt({str(wall)!r}))"))
    with run.claimed():
        run.begin(for_run(config, run))
    new, _ = exported(tmp_path / "new", config)
    old, _ = exported(tmp_path / "old", config)
    arrays, strings = formats.decode((old / "game_weights.bin").read_bytes(), ".bin")
    del strings["playthroughs"]
    (old / "game_weights.bin").write_bytes(formats.encode(arrays, strings, ".bin"))

    uses = [
        lambda: selfplay.load_model(new, rules="stored").predict("a1"),
        lambda: selfplay.load_model(old / "game_weights.bin", rules="stored").predict("a1"),
        lambda: check_game(for_run(config, run)),
    ]
    for use in uses:
        use()
    wall.write_text("0")
    as_a_new_process()
    for use in uses:
        with pytest.raises(InputError, match="does not behave as it did"):
            use()


def test_features_that_hide_the_legal_actions_are_refused():
    blind = NOUGHTS.replace("(board * (1 - 2 * mover(board))).reshape(3, 3)", "board[:2]")
    with pytest.raises(InputError, match="a network could not see the game"):
        check_rules(engine_of(blind, compiled=False))


def test_openspiels_warning_is_passed_on_and_its_blind_quoridor_is_refused():
    pytest.importorskip("pyspiel")
    warnings = []
    with pytest.raises(InputError, match="a network could not see the game"):
        check_game(load_config("openspiel:quoridor(board_size=5)"), warnings.append)
    assert any("OpenSpiel says" in one and "quoridor" in one for one in warnings)


def test_a_job_of_long_games_takes_the_memory_that_was_estimated(tmp_path):
    config = config_of(tmp_path, f"CELLS = 400\n{FILLING}", [*SMALL, "rules.simulations=2"])
    game = make_game(config)
    assert 1 < config.selfplay.games <= JOB_BYTES / game.bytes_a_game
    worker, weights = new_worker(game, games=8), new_trainer(game).network.weights()
    worker.play(Job((0,), 0), weights)
    tracemalloc.start()
    worker.play(Job((1,), 0), weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.4 < peak / (8 * game.bytes_a_game) < 1


def test_what_cannot_fit_in_memory_is_refused(tmp_path, monkeypatch):
    folder, _ = exported(tmp_path / "model", config_of(tmp_path, f"CELLS = 400\n{FILLING}", SMALL))
    model = selfplay.load_model(folder, rules="stored")
    for module in ("selfplay_rules.search.search", "cluster.runtime.sizes"):
        monkeypatch.setattr(f"{module}.memory_bytes", lambda: 2**30)
    with pytest.raises(InputError, match=r"1,000,000 simulations needs .* the limit here is"):
        model.analyse(np.zeros(400), simulations=1_000_000)
    with pytest.raises(InputError, match=r"selfplay\.games"):
        selfplay.games(
            model, count=512, out=tmp_path / "a.parquet", overrides={"selfplay.games": 512}
        )


@pytest.mark.parametrize(
    ("seconds", "width", "channels", "batch"),
    [(300, 96, 8, 1024), (1200, 128, 8, 1024), (7200, 128, 8, 2048), (30_000, 192, 16, 2048)],
)
def test_a_duel_on_a_board_gets_steadier_steps_before_a_larger_network(
    seconds, width, channels, batch
):
    config = load_config("connect4", [f"cpu_seconds={seconds}"])
    network = config.network
    assert (network.kind, network.width, network.channels) == ("patterns", width, channels)
    assert config.learner.batch == batch and config.learner.smoothing
