"""Connect Four on mctx, with pgx's rules and our network, in one jitted, batched JAX function."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import mctx
import numpy as np
import pgx
from peer_mctx import POLICIES, Parameters, Setting, forward, parameters

from selfplay_common.arrays import Weights

GAME = pgx.make("connect_four")


def _evaluate(params: Parameters, states: pgx.State) -> tuple[jax.Array, jax.Array]:
    planes = states.observation[:, ::-1].transpose(0, 3, 1, 2)
    logits, values = forward(params, planes.reshape(len(planes), -1).astype(jnp.float32))
    return jnp.where(states.legal_action_mask, logits, -1e9), values


def _expand(
    params: Parameters, key: jax.Array, actions: jax.Array, states: pgx.State
) -> tuple[mctx.RecurrentFnOutput, pgx.State]:
    after = jax.vmap(GAME.step)(states, actions)
    logits, values = _evaluate(params, after)
    output = mctx.RecurrentFnOutput(
        reward=after.rewards[jnp.arange(len(actions)), states.current_player],
        discount=jnp.where(after.terminated, 0.0, -1.0),
        prior_logits=logits,
        value=values,
    )
    return output, after


@partial(jax.jit, static_argnames=("simulations", "policy"))
def _search(
    params: Parameters, key: jax.Array, states: pgx.State, *, simulations: int, policy: str
) -> tuple[jax.Array, jax.Array]:
    logits, values = _evaluate(params, states)
    root = mctx.RootFnOutput(prior_logits=logits, value=values, embedding=states)
    illegal = ~states.legal_action_mask
    output = POLICIES[policy](params, key, root, _expand, simulations, invalid_actions=illegal)
    return output.action, output.action_weights


@jax.jit
@jax.vmap
def _replay(columns: jax.Array) -> pgx.State:
    """The state after these columns, of which -1 is padding."""

    def play(state: pgx.State, column: jax.Array) -> tuple[pgx.State, None]:
        return jax.lax.cond(column < 0, lambda: state, lambda: GAME.step(state, column)), None

    return jax.lax.scan(play, GAME.init(jax.random.key(0)), columns)[0]


def searcher(
    weights: Weights, games: np.ndarray, simulations: int, setting: Setting
) -> Callable[[int], object]:
    """A compiled search of the n-th batch of positions, each given as the columns played."""
    params, key = parameters(weights, setting.precision), jax.random.key(0)
    shape = -(-len(games) // setting.batch), setting.batch, games.shape[1]
    batches = [_replay(columns) for columns in np.resize(games, shape)]
    options = {"simulations": simulations, "policy": setting.policy}
    compiled = _search.lower(params, key, batches[0], **options).compile()
    return lambda index: compiled(params, key, batches[index % len(batches)])
