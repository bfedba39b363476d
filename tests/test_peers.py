"""The benchmark's peers play our game with our network."""

import importlib
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

from mancala.client.forward import forward
from mancala.client.weights import KalahWeights
from mancala.engine import rules
from mancala.engine.features import features
from mancala.engine.variant import Variant
from selfplay_common.arrays import Floats

for package in ("jax", "mctx", "pyspiel"):
    pytest.importorskip(package, reason="needs the `peers` extra")

TESTS = Path(__file__).parent
KALAH = Variant()
MODEL = KalahWeights.load(TESTS / "data" / "client" / "models" / "v2_32x2.bin")
WEIGHTS = dict(MODEL.arrays)

Moves = tuple[rules.Positions, NDArray[np.int64], list[list[int]]]


def benchmark(name: str) -> ModuleType:
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(TESTS.parent / "benchmarks")
        return importlib.import_module(name)


peer_mctx, peer_openspiel = benchmark("peer_mctx"), benchmark("peer_openspiel")


@pytest.fixture(scope="module")
def moves() -> Moves:
    """From 100 random games: each position, the action played there, and those before it."""
    rng, positions, actions, histories = np.random.default_rng(0), [], [], []
    for _ in range(100):
        position, history = KALAH.start(), []
        while not rules.finished(position)[0]:
            action = int(rng.choice(np.flatnonzero(rules.legal(position))))
            positions.append(position[0])
            actions.append(action)
            histories.append(history)
            position, history = rules.play(position, np.array([action]), KALAH), [*history, action]
    return np.array(positions), np.array(actions), histories


@pytest.fixture(scope="module")
def inputs(moves: Moves) -> Floats:
    return features(moves[0][:40], KALAH)


def test_jax_rules_agree_with_ours_on_random_games(moves: Moves) -> None:
    positions, actions, _ = moves
    step = peer_mctx.jax.jit(peer_mctx.step)
    boards, passed, over = step(positions[:, :-1].astype(np.int32), actions)
    after = rules.play(positions, actions, KALAH)
    np.testing.assert_array_equal(boards, after[:, :-1])
    np.testing.assert_array_equal(passed, after[:, -1] != positions[:, -1])
    np.testing.assert_array_equal(over, rules.finished(after))


def test_mctx_is_told_the_result_and_flips_a_value_only_with_the_mover() -> None:
    extra_turn_or_pass = [4, 4, 4, 4, 4, 4, 0, 4, 4, 4, 4, 4, 4, 0]
    lost_by_the_last_stone = [0, 0, 0, 0, 0, 1, 20, 5, 0, 0, 0, 0, 0, 22]
    boards = np.array([extra_turn_or_pass, extra_turn_or_pass, lost_by_the_last_stone], np.int32)
    params, expand = peer_mctx.parameters(WEIGHTS, "float32"), peer_mctx.jax.jit(peer_mctx.expand)
    output, _ = expand(params, None, np.array([2, 0, 5]), boards)
    assert output.discount.tolist() == [1, -1, 0]
    assert output.reward.tolist() == [0, 0, -1]
    assert (np.asarray(output.prior_logits)[0] < -1e6).tolist() == [0, 0, 1, 0, 0, 0]


def test_openspiel_reaches_our_positions_on_random_games(moves: Moves) -> None:
    positions, _, histories = moves
    states = map(peer_openspiel.state_after, histories)
    reached = [[*peer_openspiel.board(state), state.current_player()] for state in states]
    np.testing.assert_array_equal(reached, positions)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.1)])
def test_batched_jax_network_agrees_with_ours(
    inputs: Floats, precision: str, tolerance: float
) -> None:
    outputs = peer_mctx.jax.jit(peer_mctx.forward)(peer_mctx.parameters(WEIGHTS, precision), inputs)
    expected = np.column_stack(forward(MODEL, inputs))
    np.testing.assert_allclose(np.column_stack(outputs), expected, atol=tolerance)


@pytest.mark.parametrize("name", ["numpy_forward", "jax_forward"])
def test_single_row_network_agrees_with_ours(inputs: Floats, name: str) -> None:
    single = getattr(peer_openspiel, name)(WEIGHTS)
    expected = np.column_stack(forward(MODEL, inputs))
    np.testing.assert_allclose([single(row) for row in inputs], expected, atol=1e-4)


def test_mctx_is_timed_at_the_best_of_its_trials(
    moves: Moves, monkeypatch: pytest.MonkeyPatch
) -> None:
    best = peer_mctx.Setting(256, "bfloat16", "gumbel")

    def calls_a_second(setting: Any, _: float) -> float:
        distance = abs(np.log2(setting.batch / best.batch)) + (setting.policy != best.policy)
        return 1e6 / (1 + distance) / setting.batch

    monkeypatch.setattr(peer_mctx, "_network_rate", lambda _, name, *rest: name == best.precision)
    monkeypatch.setattr(peer_mctx, "_searcher", lambda *given: given[-1])
    monkeypatch.setattr(peer_mctx, "calls_a_second", calls_a_second)
    timer, setting = peer_mctx.tuned(WEIGHTS, moves[0], simulations=1, seconds=1)
    assert setting.items() >= best._asdict().items()
    assert timer() == pytest.approx(1e6)


def test_openspiel_makes_at_most_one_pass_a_simulation(moves: Moves) -> None:
    timer, setting = peer_openspiel.tuned(WEIGHTS, moves[2][:50], simulations=32, seconds=0.05)
    assert timer() > 0
    assert 0 < setting["network_share"] <= 1
