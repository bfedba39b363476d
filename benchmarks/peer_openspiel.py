"""Kalah on OpenSpiel: its C++ `mancala` game under its Python MCTS, with a network evaluator.

Its inputs are the 14 counts padded with zeros to the network's 56, so it pays nothing for
features. The bot asks for one leaf at a time, so the batch is always 1.
"""

import math
import time
from collections.abc import Callable, Sequence
from itertools import cycle

import jax
import jax.numpy as jnp
import numpy as np
import peer_mctx
import pyspiel
from open_spiel.python.algorithms import mcts
from peer_mctx import INPUTS, POCKETS, STONES

from selfplay_common.arrays import Floats, Weights

GAME = pyspiel.load_game("mancala")
FIRST_PIT = (1, 8)
"""By player, OpenSpiel's pocket and action number for our action 0."""
TRIAL_SHARE = 0.5
"""A trial's length, as a share of a repeat's."""

Forward = Callable[[Floats], list[float]]
"""A row of 56 inputs to the six logits followed by the mover's value."""


def numpy_forward(weights: Weights) -> Forward:
    """A v2 network in as few NumPy calls as will do, since one row costs calls, not arithmetic."""

    def stage(name: str, index: str, norm: str) -> Callable[[Floats], Floats]:
        # With the outputs centred beforehand, LayerNorm has no mean to take.
        matrix, bias = weights[f"{name}_w{index}"], weights[f"{name}_b{index}"]
        matrix, bias = matrix - matrix.mean(axis=1, keepdims=True), bias - bias.mean()
        scale, shift = weights[f"{name}_{norm}_scale"], weights[f"{name}_{norm}_bias"]

        def linear_and_norm(x: Floats) -> Floats:
            y = x.dot(matrix)
            y += bias
            y *= (float(y.dot(y)) / len(y) + 1e-5) ** -0.5
            y *= scale
            y += shift
            return y

        return linear_and_norm

    project = stage("proj", "", "ln")
    names = [f"res{index}" for index in range(len(weights)) if f"res{index}_w1" in weights]
    blocks = [(stage(name, "1", "ln1"), stage(name, "2", "ln2")) for name in names]
    policy, value = stage("policy", "1", "ln"), stage("value", "1", "ln")
    value_w, value_b = weights["value_w2"][:, 0], weights["value_b2"].item()
    zero = np.zeros((), np.float32)

    def forward(inputs: Floats) -> list[float]:
        x = np.maximum(project(inputs), zero)
        for first, second in blocks:
            x = np.maximum(x + second(np.maximum(first(x), zero)), zero)
        logits = np.maximum(policy(x), zero).dot(weights["policy_w2"]) + weights["policy_b2"]
        return [*logits.tolist(), math.tanh(np.maximum(value(x), zero).dot(value_w) + value_b)]

    return forward


def jax_forward(weights: Weights, precision: str = "float32") -> Forward:
    params = peer_mctx.parameters(weights, precision)

    # The weights are constants, which spares checking dozens of arguments at every call.
    @jax.jit
    def outputs(inputs: Floats) -> jax.Array:
        return jnp.append(*peer_mctx.forward(params, inputs))

    return lambda inputs: np.asarray(outputs(inputs)).tolist()


def state_after(history: Sequence[int]) -> pyspiel.State:
    """The state that our actions, 0-5, lead to from the start position."""
    state = GAME.new_initial_state()
    for action in history:
        state.apply_action(FIRST_PIT[state.current_player()] + int(action))
    return state


def board(state: pyspiel.State) -> tuple[float, ...]:
    """The 14 counts in the mover's view."""
    pockets, first = state.observation_tensor(), FIRST_PIT[state.current_player()]
    return (*pockets[first:POCKETS], *pockets[:first])


class NetworkEvaluator(mcts.Evaluator):
    """The bot asks for a leaf's value, and on its next visit for its prior: one pass gives both."""

    def __init__(self, forward: Forward) -> None:
        self.outputs: dict[tuple[float, ...], list[float]] = {}
        self._forward = forward
        self._inputs = np.zeros(INPUTS, np.float32)

    def _infer(self, state: pyspiel.State) -> list[float]:
        counts = board(state)
        if (outputs := self.outputs.get(counts)) is None:
            self._inputs[:POCKETS] = counts
            outputs = self.outputs[counts] = self._forward(self._inputs / STONES)
        return outputs

    def evaluate(self, state: pyspiel.State) -> list[float]:
        value = self._infer(state)[-1]
        return [-value, value] if state.current_player() else [value, -value]

    def prior(self, state: pyspiel.State) -> list[tuple[int, float]]:
        logits, first = self._infer(state), FIRST_PIT[state.current_player()]
        actions = state.legal_actions()
        odds = [math.exp(logits[action - first]) for action in actions]
        total = sum(odds)
        return [(action, odd / total) for action, odd in zip(actions, odds, strict=True)]


def _passes_a_second(forward: Forward, seconds: float) -> float:
    inputs = np.ones(INPUTS, np.float32)
    forward(inputs)
    return peer_mctx.calls_a_second(lambda _: forward(inputs), seconds)


def tuned(
    weights: Weights, histories: Sequence[Sequence[int]], simulations: int, seconds: float
) -> tuple[Callable[[], float], dict[str, object]]:
    """A timer of simulations a CPU second, and its setting: the fastest forward pass in a trial.

    A search stops once its root is proven, and only the simulations that it ran are counted.
    """
    forwards = {
        ("numpy", "float32"): numpy_forward(weights),
        ("jax", "float32"): jax_forward(weights),
        ("jax", "bfloat16"): jax_forward(weights, "bfloat16"),
    }
    best = max(forwards, key=lambda name: _passes_a_second(forwards[name], seconds * TRIAL_SHARE))
    evaluator = NetworkEvaluator(forwards[best])
    bot = mcts.MCTSBot(
        GAME,
        uct_c=1.5,
        max_simulations=simulations,
        evaluator=evaluator,
        random_state=np.random.RandomState(0),
        child_selection_fn=mcts.SearchNode.puct_value,
    )
    states = map(state_after, cycle(histories))
    setting: dict[str, object] = {"batch": 1, "precision": best[1], "library": best[0]}
    bot.mcts_search(next(states))

    def measure() -> float:
        run, passes, spent = 0, 0, 0.0
        while spent < seconds:
            state = next(states)
            evaluator.outputs.clear()
            start = time.process_time()
            run += bot.mcts_search(state).explore_count
            spent += time.process_time() - start
            passes += len(evaluator.outputs)
        setting["network_share"] = passes / run
        return run / spent

    return measure, setting
