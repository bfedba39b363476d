"""The network of pattern tables: each pass against a plain loop, and the boards that it finds."""

import numpy as np
import pytest
import torch
from graphs import taped
from rules_games import NOUGHTS, ROOT
from test_inference import AVX2, PORTABLE

from cluster.games import make_game
from cluster.run.config import load_config
from learner import compiler
from learner.inference import evaluator
from learner.learner import as_tensors
from learner.networks import tables
from learner.networks.lookups import lookups
from learner.settings import LearnerSettings, NetworkSettings
from learner.training import Trainer
from selfplay_common.errors import InputError
from selfplay_common.layers import read_layers
from selfplay_common.seam import Batch, Board, Head, Layout
from selfplay_common.user_files import UserFile
from selfplay_rules.file_game import file_game
from selfplay_rules.rules_file.board import board_of
from selfplay_rules.rules_file.engine import engine_for
from selfplay_rules.settings import RulesSettings

GRID = np.arange(20).reshape(4, 5)
CASES = {
    "cells are actions": (
        Board((3, 4, 5), [(0, 1), (1, 1)], [2], [GRID, GRID[::-1]], [1, 1, 3]),
        21,
        8,
    ),
    "rows are shared": (
        Board((3, 4, 5), [(0, n) for n in range(1, 16)], [], [GRID], [15, 0, 1]),
        5,
        16,
    ),
}


def trainer_of(case, width=16, **options):
    board, actions, channels = CASES[case]
    heads = Head("policy", actions, "cross_entropy"), Head("value", 1, "tanh")
    layout = Layout(60, heads, shape=board.shape, board=lambda: board)
    shape = NetworkSettings(
        kind="patterns", width=width, blocks=1, head_width=16, channels=channels
    )
    trainer = Trainer(layout, shape, LearnerSettings(device="cpu"), 0, **options)
    torch.nn.init.normal_(trainer.network.tables.table, std=0.3)
    return trainer


def batch_of(case, rows, seed=0):
    (board, actions, _), rng = CASES[case], np.random.default_rng(seed)
    planes, states = np.zeros((rows, 3, 20), np.float32), rng.integers(-3, 15, (rows, 20))
    for state, (plane, number) in enumerate(board.marks):
        planes[:, plane][states == state] = number
    planes[:, 2] = rng.integers(2, size=(rows, 1))
    targets = {"policy": rng.dirichlet(np.ones(actions), rows), "value": rng.random((rows, 1))}
    return Batch(planes.reshape(rows, 60), targets, dict.fromkeys(targets, np.ones((rows, 1))))


def as_the_docs_say(w, features):
    planes, cells = features.reshape(3, 20), []
    states = [0] * 21
    for state, (plane, number) in enumerate(w["pattern_marks"], start=1):
        states = [state if x == number else old for x, old in zip(planes[int(plane)], states)] + [0]  # noqa: B905
    for cell in range(20):
        total = np.append(planes[:, cell], 1) @ w["pattern_planes"]
        own = (w[f"pattern_{name}"][cell] for name in ("reads", "firsts", "strides"))
        for reads, first, stride in zip(*own, strict=True):
            row = 0
            for one in reads:
                row = row * (len(w["pattern_marks"]) + 1) + states[int(one)]
            row = row * int(stride) + int(first)
            for plane in w["pattern_switch"]:
                row = 2 * row + int(planes[int(plane), 0])
            total += w["pattern_table"][row % 2**18]
        cells.append(total.clip(0))
    return np.array(cells)


@pytest.mark.parametrize("case", CASES)
def test_the_numpy_pass_is_the_one_that_the_docs_describe(case):
    weights, features = trainer_of(case).network.weights(), batch_of(case, 5).features
    found, logits = read_layers(weights, ["policy"]).patterns(features)
    expected = np.array([as_the_docs_say(weights, row) for row in features])
    np.testing.assert_allclose(found, expected.reshape(5, -1), atol=1e-5)
    if logits.size:
        np.testing.assert_allclose(logits, expected @ weights["pattern_policy"], atol=1e-5)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    "variables",
    [{}, AVX2, PORTABLE, {"CC": "no-such-compiler"}],
    ids=["own", "avx2", "sse", "torch"],
)
def test_every_pass_gives_the_learners_outputs(case, variables, monkeypatch):
    network, features = trainer_of(case).network, batch_of(case, 77).features
    expected, heads = network.evaluate(features), ["policy", "value"]
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    np.testing.assert_allclose(read_layers(network.weights(), heads)(features), expected, atol=1e-4)
    exact, quick = (evaluator(network.weights(), heads, precision=p) for p in ("float32", "auto"))
    np.testing.assert_allclose(exact(features), expected, atol=1e-3)
    assert np.std(quick(features) - expected) < 0.02 * np.std(expected)
    np.testing.assert_array_equal(exact(features[:0]), expected[:0])


@pytest.mark.parametrize("case", CASES)
def test_sparse_steps_are_those_that_torch_takes_on_the_whole_table(case, monkeypatch):
    def gradients_and_table():
        trainer, found = trainer_of(case, shards=2), []
        for seed in range(3):
            trainer.step(as_tensors(batch_of(case, 201, seed)), 0)
            found = found or [one.grad.clone() for one in trainer.network.parameters()]
        return trainer.path, [*found, trainer.network.tables.table.detach()]

    monkeypatch.setattr("learner.training.has_bfloat16", lambda _: False)
    sparse = gradients_and_table()
    monkeypatch.setattr(compiler, "library", lambda *_: None)
    plain = gradients_and_table()
    assert "fused" in sparse[0] and "plain" in plain[0]
    for found, expected in zip(sparse[1], plain[1], strict=True):
        assert (found - expected).norm() <= 1e-3 * expected.norm()


def test_centring_the_channels_changes_no_output():
    network, features = trainer_of(case := "cells are actions").network, batch_of(case, 99).features
    expected = network.evaluate(features)
    network.centre(torch.tensor(features), None)
    cells, _ = read_layers(network.weights(), ["policy"]).patterns(features)
    np.testing.assert_allclose(network.mean, cells.mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(network.evaluate(features), expected, atol=1e-5)


def test_its_step_can_be_captured_as_a_gpus_is_and_resumes_exactly(monkeypatch):
    monkeypatch.setattr("learner.training.has_bfloat16", lambda _: False)
    monkeypatch.setattr(tables.compiler, "library", lambda *_: None)
    plain, captured = (trainer_of(case := "cells are actions") for _ in range(2))
    captured.recorder = taped
    for seed in range(4):
        for trainer in (plain, captured):
            trainer.step(as_tensors(batch_of(case, 32, seed)), 0)
        state, plain = plain.state(), trainer_of(case)
        plain.restore(state)
    assert "captured" in captured.path
    for name, array in plain.state().items():
        np.testing.assert_array_equal(captured.state()[name], array, err_msg=name)


@pytest.mark.parametrize(
    "name, change",
    [
        ("reads", lambda a: a + 1),
        ("reads", lambda a: a[:, :, :0]),
        ("firsts", lambda a: a - 1),
        ("firsts", lambda a: a + 2**18),
        ("marks", lambda a: a + 5),
        ("marks", lambda a: a[:, :1]),
        ("switch", lambda a: a + 1),
        ("table", lambda a: a[:-1]),
        ("table", lambda a: a[:, :4]),
        ("planes", lambda a: a[:1]),
        ("policy", lambda a: a[None]),
    ],
)
def test_weights_that_would_read_outside_the_table_are_refused(name, change):
    weights = trainer_of("cells are actions").network.weights()
    weights[f"pattern_{name}"] = change(weights[f"pattern_{name}"])
    with pytest.raises(InputError, match="pattern_"):
        evaluator(weights, ["policy", "value"])


def board_in(text):
    return board_of(engine_for(UserFile(name="game.py", text=text), compiled=False))


def test_the_board_its_pieces_and_its_symmetries_are_found_in_the_features():
    othello, connect4 = (board_of(engine_for(name, False)) for name in ("othello", "connect4"))
    hexagons = board_in((ROOT / "examples" / "hex.py").read_text())
    found = [(one.marks, one.switch, len(one.symmetries)) for one in (othello, connect4, hexagons)]
    both = [(0, 1), (1, 1)]
    assert found == [(both, [], 8), (both, [], 2), (both, [2], 2)]
    tiles = board_in((ROOT / "examples" / "2048.py").read_text())
    assert (tiles.marks, len(tiles.symmetries)) == ([(plane, 1) for plane in range(1, 16)], 8)
    for name in ("ur", "pig"):
        assert board_in((ROOT / "examples" / f"{name}.py").read_text()) is None
    signed = NOUGHTS + "\ndef features(board):\n    return board.reshape(3, 3) * 1.0\n"
    assert board_in(signed).marks == [(0, -1), (0, 1)]


HEX = (ROOT / "examples" / "hex.py").read_text().replace("SIZE = 7", "SIZE = 3")


def test_features_with_their_planes_last_are_no_board():
    assert (
        board_in(HEX.replace("SIZE = 3", "SIZE = 7").replace("return planes", "return planes.T"))
        is None
    )


def started(text, arrays=None):
    game = file_game(RulesSettings(source=UserFile(name="game.py", text=text), compile=False))
    shape = NetworkSettings(kind="patterns", width=16, blocks=1, head_width=16)
    layout = tables.with_patterns_of(arrays, game.layout)
    features = game.features(game.starts(32, np.random.default_rng(0)))
    return Trainer(layout, shape, LearnerSettings(device="cpu"), 0), features


def test_a_plane_of_large_numbers_weighs_as_one_of_small_ones():
    usual, loud = (
        started(HEX.replace("column] = seat", f"column] = {n} * seat")) for n in (1, 200)
    )
    found, expected = (one.network.evaluate(features) for one, features in (loud, usual))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    layers = read_layers(loud[0].network.weights(), ["policy", "value"])
    np.testing.assert_allclose(layers(loud[1]), expected, atol=1e-4)


def test_training_goes_on_with_its_own_patterns_after_the_rules_gain_symmetries():
    before, features = started(HEX.replace("def symmetries", "def unused"))
    torch.nn.init.normal_(table := before.network.tables.table)
    assert started(HEX)[0].network.tables.table.shape != table.shape
    (resumed := started(HEX, before.state())[0]).restore(before.state())
    (warmed := started(HEX, weights := before.network.weights())[0]).network.load(weights)
    for one in (resumed, warmed):
        np.testing.assert_allclose(
            one.network.evaluate(features), before.network.evaluate(features)
        )


def test_cells_that_are_images_of_each_other_read_the_images_of_the_same_rows():
    board = board_of(engine_for("connect4", False))
    (reads, firsts, _), mirror = lookups(board), np.append(board.symmetries[1].ravel(), 42)
    for cell in np.flatnonzero(mirror[:42] != np.arange(42)):
        np.testing.assert_array_equal(firsts[cell], firsts[mirror[cell]])
        own = sorted(np.sort(mirror[reads[cell]]).tolist())
        assert own == sorted(np.sort(reads[mirror[cell]]).tolist())
    assert sorted(reads[0, 0])[:7] == [*range(7)] and sorted(reads[0, 1])[:6] == [*range(0, 42, 7)]


@pytest.mark.parametrize(("kind", "kept"), [("patterns", 0.7), ("dense", 1)])
def test_only_after_tables_do_the_dense_layers_biases_decay(kind, kept):
    game = make_game(config := load_config("connect4", [f"network.kind={kind}"]))
    network = Trainer(game.layout, config.network, config.learner, 0).network
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.fill_(1)
    network.decay(0.1)
    weights = network.weights()
    for name, share in {
        "res0_b1": kept,
        "res0_ln1_bias": kept,
        "res0_ln1_scale": 1,
        "value_b2": 1,
    }.items():
        assert weights[name] == pytest.approx(share)
