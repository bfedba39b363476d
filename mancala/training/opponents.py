"""Kalah's own fixed opponents."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mancala.client.alphabeta import DEEPEST, client_alphabeta
from mancala.client.puct import client_puct
from mancala.engine.engine import KalahEngine
from mancala.engine.rollouts import rollout_search
from mancala.engine.rules import Positions
from selfplay_rules.training.export import Trained
from selfplay_rules.training.opponents import Kind, Score


def _store_after(engine: KalahEngine, positions: Positions) -> np.ndarray:
    """The mover's store after each action."""
    rows, actions = np.nonzero(legal := engine.legal(positions))
    after, stores = engine.play(positions[rows], actions), np.zeros(legal.shape)
    again = after[:, -1] == positions[rows, -1]
    stores[rows, actions] = np.where(again, after[:, engine.variant.pits], after[:, -2])
    return stores


def _as_the_client(search: Callable[..., Any], model: Trained, effort: int) -> Score:
    assert isinstance(model.engine, KalahEngine)
    variant = model.engine.variant
    chosen = np.eye(variant.pits)
    return lambda states, _: chosen[search(model.network, states, variant, effort).actions]


OPPONENTS = {
    "greedy": Kind(
        "the move that banks most",
        lambda engine, _: lambda states, rng: _store_after(engine, states),
    ),
    "minimax": Kind(
        "by alpha-beta on the stores, depth {}",
        lambda engine, depth: lambda states, rng: engine.minimax(states, depth),
        largest=12,
    ),
    "rollouts": Kind(
        "by {:,} random playouts",
        lambda engine, games: (
            lambda states, rng: rollout_search(states, engine.variant, games, rng)
        ),
        largest=10_000,
    ),
    "alphabeta": Kind(
        "by the client's alpha-beta, depth {}",
        partial(_as_the_client, client_alphabeta),
        DEEPEST,
        True,
    ),
    "puct": Kind(
        "by the client's PUCT, {:,} simulations", partial(_as_the_client, client_puct), 10_000, True
    ),
}
