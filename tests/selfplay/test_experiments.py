"""Matches, comparisons and tables, on models that need no Ray to train."""

import shutil
from pathlib import Path

import numpy as np
import pandas
import plain
import pytest
from command import answers, refusal
from mirroring import run_with
from test_report import words
from training import new_trainer, new_worker, train

import selfplay
from actors.buffer import BufferSettings, ReplayBuffer
from actors.worker import Job
from cluster.games import make_game
from cluster.run.checkpoints import Checkpoint, save_checkpoint
from cluster.run.config import load_config
from selfplay import InputError

SMALL = ["network.width=32", "network.blocks=1", "network.head_width=32"]
TABLE = {"kalah.table_megabytes": 3, "kalah.labels.solve_stones": 12}
EXAMPLE = Path(__file__).parents[2] / "examples" / "kalah.py"


def saved_run(folder, source, trainer=None, overrides=()):
    """A run with a champion, and a checkpoint of the same network with a few games' records."""
    game = make_game(config := load_config(source, [*SMALL, *overrides]))
    trainer = trainer or new_trainer(game)
    run = run_with(game, folder, trainer, config=config)
    buffer = ReplayBuffer(BufferSettings(), game.record, [0])
    buffer.add(1, new_worker(game, 4).play(Job((1,), 1), trainer.network.weights()).records)
    save_checkpoint(run.checkpoints, Checkpoint(trainer.state(), buffer.state(), {}))
    return run.path


@pytest.fixture(scope="module")
def runs(kalah, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    saved_run(folder / "strong", "smoke", train(kalah, rounds=6), ["seed=1"])
    for name, source in [("weak", "smoke"), ("four", "connect4"), ("dice", "backgammon")]:
        saved_run(folder / name, source, None, ["network.kind=dense"])
    return folder


@pytest.fixture(autouse=True)
def among_the_runs(runs, monkeypatch):
    monkeypatch.chdir(runs)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)


@pytest.mark.parametrize("run", ["strong", "four", "dice"])
def test_every_name_of_a_model_scores_a_half_against_every_other(run):
    names = run, f"{run}/promotions/0001", f"{run}/checkpoints/00000001.npz"
    found = selfplay.match(*names, *Path(run).glob("champion/*.npz"), pairs=6)
    assert [one.score for one in found.matches] == [0.5] * 6 and not found.clear
    assert all(one.low < one.elo == 0 < one.high for one in found.ratings)
    for name in names:
        found = selfplay.evaluate(run, against=name, pairs=8).measurements
        assert found["against"] == name and found["model_plays"] == found["opponent_plays"]
        assert found["points_per_game"] == 0 if run == "dice" else found["score"] == 0.5


@pytest.mark.parametrize("search", [{"simulations": 24}, {"search": "alphabeta", "depth": 1}])
def test_evaluate_gives_two_models_the_same_search(search):
    found = selfplay.evaluate("champion", against="champion", pairs=16, **search).measurements
    assert found["score"] == 0.5 and found["model_plays"] == found["opponent_plays"]


def test_an_opponents_name_may_give_it_another_search():
    found = selfplay.evaluate("strong", against="policy:strong", pairs=64, simulations=24)
    assert found.score > 0.6 and "24 simulations" in found.measurements["model_plays"]
    assert "no search" in found.measurements["opponent_plays"]


def test_a_round_robin_puts_players_in_their_known_order():
    (found,) = answers(
        "match", "random", "champion", "minimax:3", "--pairs", 30, "--simulations", 32
    )
    assert [one["player"] for one in found["ratings"]] == ["champion", "minimax:3", "random"]
    assert found["clear"] and found["games"] == 180 and "32 sim" in found["ratings"][0]["plays"]
    assert sum(one["elo"] for one in found["ratings"]) == pytest.approx(0, abs=1e-6)


def test_fixed_opponents_play_each_other_and_a_clean_sweep_has_an_interval():
    found = selfplay.match("random", "minimax:6", pairs=5)
    assert (found.score, found.low, found.games) == (0, 0, 10) and found.high > 0.1
    assert selfplay.match("champion", "random", pairs=8, game="backgammon").low > 0.5
    assert selfplay.match("champion", "dice", pairs=4).stakes == 3


@pytest.mark.parametrize(
    ("players", "options", "cause"),
    [
        (["strong", "four"], {}, "plays connect4, not kalah-6-4"),
        (["strong", "nobody"], {}, "unknown opponent"),
        (["strong", "runs/mistyped"], {}, "No such file"),
        (["dice", "random"], {"simulations": 8}, "does not apply"),
        (["random"] * 201, {}, "the limit is 200"),
    ],
)
def test_a_match_refuses(players, options, cause):
    with pytest.raises(InputError, match=cause):
        selfplay.match(*players, **options)


def test_a_checkpoint_needs_its_run_and_leave_to_run_a_users_code(tmp_path):
    with pytest.raises(InputError, match="must stay in its run"):
        selfplay.load_model(shutil.copy("strong/checkpoints/00000001.npz", tmp_path))
    run = saved_run(tmp_path / "run", str(EXAMPLE))
    assert "--rules" in refusal("convert", run / "checkpoints/00000001.npz", tmp_path / "a.bin")
    (found,) = answers(
        "match", run / "checkpoints/00000001.npz", run, "--rules", EXAMPLE, "--pairs", 2
    )
    assert found["score"] == 0.5


def test_a_comparison_begins_with_what_differs_and_who_wins_and_keeps_games_apart(tmp_path):
    page = selfplay.report("weak", "dice", "strong", out=tmp_path / "a.html", pairs=64).path
    text = words(page.read_text())
    kalah, backgammon = text.split("kalah-6-4")[-1].split("backgammon Runs of")
    assert "What differs Key weak strong seed 0 1 Which is stronger" in kalah
    assert "strong is stronger. weak scores" in kalah and "dice" not in kalah
    assert "Which is stronger" not in backgammon


def test_kalahs_games_replay_by_the_plain_rules(tmp_path):
    written = selfplay.games(
        "strong", count=12, out=tmp_path / "a.parquet", overrides=TABLE | {"selfplay.games": 5}
    )
    table = pandas.read_parquet(written.path)
    assert len(table) == written.rows and table.game.unique().tolist() == list(range(12))
    np.testing.assert_allclose(np.stack(table.policy).sum(axis=1), 1, atol=1e-5)
    for _, moves in table.groupby("game"):
        *pockets, side = moves.position.iloc[0].tolist()
        for ply, move in enumerate(moves.itertuples()):
            assert (move.ply, move.position.tolist(), move.mover) == (ply, [*pockets, side], side)
            view = plain.turned if side else tuple
            after, follows = plain.sow(view(pockets), move.action)
            pockets, side = view(after), side ^ (follows == plain.PASSED)
        lead = np.sign(pockets[6] - pockets[13])
        assert (
            sum(pockets[:6]) == 0
            and (moves.result == lead * (1 - 2 * moves.mover.astype(int))).all()
        )
        assert np.sign(moves.value.iloc[-1]) >= moves.result.iloc[-1]


def test_connect_fours_games_are_positions_that_the_model_takes(tmp_path):
    answers("games", "--model", "connect4", "--count", 3, "--out", tmp_path / "a.parquet")
    table, model = pandas.read_parquet(tmp_path / "a.parquet"), selfplay.load_model("connect4")
    assert np.corrcoef(model.predict(np.stack(table.position)).value, table.value)[0, 1] > 0.7
    assert all(move.policy[move.action] > 0 for move in table.itertuples())
    assert (table.groupby("game").result.last() >= 0).all()


def test_backgammons_games_name_the_plays_that_were_made(tmp_path):
    model = selfplay.load_model("backgammon-champion")
    selfplay.games(
        model, count=2, out=tmp_path / "a.parquet", overrides={"backgammon.temperature": 0}
    )
    table = pandas.read_parquet(tmp_path / "a.parquet").query("game == 0")
    best = [model.analyse(line, plies=0) for line in table.position]
    agrees = [one.action == action for one, action in zip(best, table.action, strict=True)]
    follows = [
        one.after == line[:28].tolist() for one, line in zip(best, table.position[1:], strict=False)
    ]
    assert np.mean(agrees) > 0.8 and follows == agrees[:-1] and table.result.iloc[-1] in (1, 2, 3)


@pytest.mark.parametrize(("run", "width"), [("strong", 15), ("four", None), ("dice", 28)])
def test_a_buffer_has_named_columns(run, width):
    table = selfplay.open_run(run).buffer()
    assert len(table) > 10 and {"position", "policy", "value"} <= set(table)
    assert table.value.between(-3, 3).all() and len(table.position[0]) == (
        width or len(table.position[1])
    )
    if run != "dice":
        values = selfplay.load_model(run).predict(np.stack(table.position)).value
        assert len(values) == len(table)


def test_games_refuses_and_leaves_no_file(tmp_path):
    for model, out, cause in [
        ("strong", "a.csv", "ends in"),
        ("policy", "a.parquet", "only ranks"),
    ]:
        with pytest.raises(InputError, match=cause):
            selfplay.games(model, count=1, out=tmp_path / out)
    assert not list(tmp_path.iterdir())
