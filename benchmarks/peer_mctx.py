"""Kalah on mctx: rules, network and search in one jitted, batched JAX function.

Every doubt goes mctx's way. Its inputs are the 14 counts padded with zeros to the network's 56, so
it pays nothing for features, and every simulation counts, even below a finished game.
"""

import time
from collections.abc import Callable
from functools import cache, partial
from itertools import count
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mctx
import numpy as np

from mancala.engine.rules import Positions
from selfplay_common.arrays import Weights

PITS, POCKETS, LAP, STONES, INPUTS = 6, 14, 13, 48, 56
FIRST_BATCH = 128
PRECISIONS = ("float32", "bfloat16")
POLICIES = {"puct": mctx.muzero_policy, "gumbel": mctx.gumbel_muzero_policy}
TRIAL_SHARE = 0.6
"""A trial's length, as a share of a repeat's."""
LONGEST_SEARCH = 5.0
"""Seconds. A batch that took longer to search is not doubled, which bounds the run's length."""

Parameters = dict[str, jax.Array]


class Setting(NamedTuple):
    batch: int
    precision: str
    policy: str


def step(boards: jax.Array, actions: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Play one action on each (n, 14) int32 board: the boards, whether it passed, whether it ended.

    As in our own rules, a board is in the next mover's view and a finished one in the last's.
    """
    pocket, action = jnp.arange(POCKETS), actions[:, None]
    own, other = pocket < PITS, (pocket > PITS) & (pocket < LAP)

    def total(where: jax.Array) -> jax.Array:
        return jnp.where(where, boards, 0).sum(axis=1, keepdims=True)

    stones = total(pocket == action)
    sown = (stones + (action - pocket) % LAP) // LAP
    boards = jnp.where(pocket == action, 0, boards) + jnp.where(pocket < LAP, sown, 0)
    last = (action + stones) % LAP
    landing, facing = pocket == last, pocket == 2 * PITS - last
    taken = (landing | facing) & (last < PITS) & (total(landing) == 1) & (total(facing) > 0)
    boards = jnp.where(taken, 0, boards) + (pocket == PITS) * total(taken)
    over = (total(own) == 0) | (total(other) == 0)
    banked = (pocket == PITS) * total(pocket <= PITS) + (pocket == LAP) * total(pocket > PITS)
    passed = ~over & (last != PITS)
    boards = jnp.where(over, banked, jnp.where(passed, jnp.roll(boards, PITS + 1, axis=1), boards))
    return boards, passed[:, 0], over[:, 0]


def parameters(weights: Weights, precision: str) -> Parameters:
    """`weights` on the device, the matrices in `precision`."""
    return {
        name: jnp.asarray(array, precision if array.ndim == 2 else "float32")
        for name, array in weights.items()
    }


def forward(params: Parameters, inputs: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A v2 network's (n, 6) logits and (n,) values for the mover."""

    def linear(x: jax.Array, name: str, index: str = "") -> jax.Array:
        matrix = params[f"{name}_w{index}"]
        product = jnp.dot(x.astype(matrix.dtype), matrix, preferred_element_type=jnp.float32)
        return product + params[f"{name}_b{index}"]

    def norm(x: jax.Array, name: str) -> jax.Array:
        x = x - x.mean(axis=-1, keepdims=True)
        x = x * jax.lax.rsqrt((x * x).mean(axis=-1, keepdims=True) + 1e-5)
        return x * params[f"{name}_scale"] + params[f"{name}_bias"]

    def head(x: jax.Array, name: str) -> jax.Array:
        return linear(jax.nn.relu(norm(linear(x, name, "1"), f"{name}_ln")), name, "2")

    x = jax.nn.relu(norm(linear(inputs, "proj"), "proj_ln"))
    for block in (f"res{index}" for index in count()):
        if f"{block}_w1" not in params:
            break
        inner = jax.nn.relu(norm(linear(x, block, "1"), f"{block}_ln1"))
        x = jax.nn.relu(x + norm(linear(inner, block, "2"), f"{block}_ln2"))
    return head(x, "policy"), jnp.tanh(head(x, "value")[..., 0])


def _evaluate(params: Parameters, boards: jax.Array) -> tuple[jax.Array, jax.Array]:
    logits, values = forward(params, jnp.pad(boards / STONES, ((0, 0), (0, INPUTS - POCKETS))))
    return jnp.where(boards[:, :PITS] > 0, logits, -1e9), values


def expand(
    params: Parameters, key: jax.Array, actions: jax.Array, boards: jax.Array
) -> tuple[mctx.RecurrentFnOutput, jax.Array]:
    """One edge for each board. A reward is the mover's, and a value the next mover's."""
    after, passed, over = step(boards, actions)
    logits, values = _evaluate(params, after)
    output = mctx.RecurrentFnOutput(
        reward=jnp.where(over, jnp.sign(after[:, PITS] - after[:, LAP]), 0.0),
        # The sign changes only with the mover. A discount of 0 hides all below a finished game.
        discount=jnp.where(over, 0.0, jnp.where(passed, -1.0, 1.0)),
        prior_logits=logits,
        value=values,
    )
    return output, after


@partial(jax.jit, static_argnames=("simulations", "policy"))
def search(
    params: Parameters, key: jax.Array, boards: jax.Array, *, simulations: int, policy: str
) -> tuple[jax.Array, jax.Array]:
    """The (n,) actions and (n, 6) policy targets of a search from each unfinished board."""
    logits, values = _evaluate(params, boards)
    root = mctx.RootFnOutput(prior_logits=logits, value=values, embedding=boards)
    illegal = boards[:, :PITS] == 0
    output = POLICIES[policy](params, key, root, expand, simulations, invalid_actions=illegal)
    return output.action, output.action_weights


def calls_a_second(call: Callable[[int], object], seconds: float) -> float:
    """Repeat `call`, given its own number, for `seconds` of CPU time and at least once."""
    start, calls = time.process_time(), 0
    while True:
        jax.block_until_ready(call(calls))
        calls += 1
        if (elapsed := time.process_time() - start) >= seconds:
            return calls / elapsed


def _network_rate(weights: Weights, precision: str, batch: int, seconds: float) -> float:
    params, inputs = parameters(weights, precision), jnp.ones((batch, len(weights["proj_w"])))
    compiled = jax.jit(forward)
    jax.block_until_ready(compiled(params, inputs))
    return batch * calls_a_second(lambda _: compiled(params, inputs), seconds)


def _searcher(
    weights: Weights, positions: Positions, simulations: int, setting: Setting
) -> Callable[[int], object]:
    """A compiled search of the n-th batch of `positions`, going round as often as need be."""
    params, key = parameters(weights, setting.precision), jax.random.key(0)
    boards = positions[:, :POCKETS].astype(np.int32)
    batches = np.resize(boards, (-(-len(boards) // setting.batch), setting.batch, POCKETS))
    options = {"simulations": simulations, "policy": setting.policy}
    compiled = search.lower(params, key, batches[0], **options).compile()
    return lambda index: compiled(params, key, batches[index % len(batches)])


def tuned(
    weights: Weights,
    positions: Positions,
    simulations: int,
    seconds: float,
    new_searcher: Callable[..., Callable[[int], object]] = _searcher,
) -> tuple[Callable[[], float], dict[str, object]]:
    """A timer of simulations a CPU second, and its setting: the best that short trials find."""
    brief = seconds * TRIAL_SHARE
    searcher = cache(partial(new_searcher, weights, positions, simulations))
    trials: dict[Setting, float] = {}

    def measure(setting: Setting, duration: float) -> float:
        return calls_a_second(searcher(setting), duration) * setting.batch * simulations

    def trial(setting: Setting) -> float:
        if setting not in trials:
            # The first search is the warm-up, unless it is so long that warming up is lost in it.
            trials[setting] = measure(setting, 0)
            if setting.batch * simulations / trials[setting] < brief:
                trials[setting] = measure(setting, brief)
        return trials[setting]

    def with_best_policy(setting: Setting) -> Setting:
        return max((setting._replace(policy=policy) for policy in POLICIES), key=trial)

    precision = max(PRECISIONS, key=lambda name: _network_rate(weights, name, 128, brief / 3))
    best = with_best_policy(Setting(FIRST_BATCH, precision, "puct"))
    # Large batches feed the matrix products and small ones keep the trees in cache: one peak.
    for factor in (2, 0.5):
        while batch := int(best.batch * factor):
            too_long = factor > 1 and best.batch * simulations / trial(best) > LONGEST_SEARCH
            if too_long or trial(best._replace(batch=batch)) <= trial(best):
                break
            best = best._replace(batch=batch)
    best = with_best_policy(best)
    tried = [{**setting._asdict(), "rate": speed} for setting, speed in trials.items()]
    return partial(measure, best, seconds), {**best._asdict(), "trials": tried}
