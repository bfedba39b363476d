"""The fixed opponents, and the names that choose them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path

import numpy as np
from numpy.random import Generator

from mancala.client.alphabeta import DEEPEST, client_alphabeta
from mancala.client.forward import Network
from mancala.client.model import Model
from mancala.client.puct import client_puct
from mancala.engine import rules
from mancala.engine.endgames import open_table
from mancala.engine.features import features
from mancala.engine.rollouts import rollout_search
from mancala.engine.rules import Positions
from mancala.engine.solver import Solver
from mancala.engine.variant import Variant
from mancala.training.players import decisions, utilities
from mancala.training.positions import best_actions
from selfplay_common import formats
from selfplay_common.arrays import Floats
from selfplay_common.errors import InputError
from selfplay_common.reading import naming
from selfplay_common.seam import Decisions

SHIPPED = {"ppo": Variant(6, 4), "champion": Variant(6, 4), "kalah66": Variant(6, 6)}
NAMES = (
    "random, greedy, minimax:DEPTH, rollouts:N, MODEL, policy:MODEL, value:DEPTH:MODEL, "
    "alphabeta:DEPTH:MODEL or puct:N:MODEL"
)
_LARGEST = {"minimax": 12, "rollouts": 10_000, "value": 4, "alphabeta": DEEPEST, "puct": 10_000}
_MANNERS = {
    "random": "at random",
    "greedy": "the move that banks most",
    "minimax": "by alpha-beta on the stores, depth {}",
    "rollouts": "by {:,} random playouts",
    "policy": "its policy's favourite move, with no search",
    "value": "by minimax over its network's value, depth {}",
    "alphabeta": "by the client's alpha-beta, depth {}",
    "puct": "by the client's PUCT, {:,} simulations",
}
_ROOTS_AT_ONCE = 64


@dataclass(frozen=True)
class Choice:
    """A parsed opponent's name. `model` is a shipped model's name or a weights file's path."""

    kind: str
    effort: int = 0
    model: str | None = None


@dataclass(frozen=True)
class Opponent:
    """Plays the legal action that `score` rates highest."""

    variant: Variant
    score: Callable[[Positions, Generator], np.ndarray]
    manner: str = ""

    def decide(self, positions: Positions, rng: Generator) -> Decisions:
        actions = best_actions(self.score(positions, rng), positions, rng)
        return decisions(positions, actions, self.variant)


def parse_opponent(name: str) -> Choice:
    if name in ("random", "greedy"):
        return Choice(name)
    match = re.fullmatch(r"(minimax|rollouts|value|alphabeta|puct):([0-9]{1,9})(?::(.+))?", name)
    choice = (
        Choice(match[1], int(match[2]), match[3])
        if match
        else Choice("policy", 0, name.removeprefix("policy:"))
    )
    if match and not 1 <= choice.effort <= _LARGEST[choice.kind]:
        raise InputError(
            f"in the opponent {name!r}, the number must be 1 to {_LARGEST[choice.kind]}"
        )
    if choice.kind in ("minimax", "rollouts"):
        known = choice.model is None
    else:
        known = choice.model in SHIPPED or str(choice.model).lower().endswith(
            tuple(formats.SUFFIXES)
        )
    if not known:
        raise InputError(
            f"unknown opponent {name!r}: use {NAMES}; "
            f"MODEL is {', '.join(SHIPPED)} or a weights file"
        )
    return choice


def shipped_path(name: str) -> Path:
    return Path(str(resources.files("mancala") / "models" / f"{name}.bin"))


def make_opponent(
    name: str, variant: Variant, files: Mapping[str, bytes], run: Callable[[Model], Network]
) -> Opponent:
    """`files` holds the contents of weights files by path, and `run` makes a model runnable."""
    choice = parse_opponent(name)
    manner = _MANNERS[choice.kind].format(choice.effort)
    return replace(_opponent(choice, variant, files, run), manner=manner)


def _opponent(
    choice: Choice, variant: Variant, files: Mapping[str, bytes], run: Callable[[Model], Network]
) -> Opponent:
    if choice.model is not None:
        with naming(choice.model):
            return _with_model(choice, _model(choice.model, variant, files), run)
    if choice.kind == "random":
        return Opponent(variant, lambda positions, _: np.zeros((len(positions), variant.pits)))
    if choice.kind == "greedy":
        return Opponent(variant, lambda positions, _: _store_after(positions, variant))
    if choice.kind == "rollouts":
        return Opponent(
            variant, lambda positions, rng: rollout_search(positions, variant, choice.effort, rng)
        )
    solver = Solver(open_table(variant, 0), bits=16)
    return Opponent(variant, lambda positions, _: solver.minimax(positions, choice.effort))


def _model(source: str, variant: Variant, files: Mapping[str, bytes]) -> Model:
    shipped = source in SHIPPED
    model = Model.load(shipped_path(source)) if shipped else Model.from_bytes(files[source], source)
    if model.variant != variant:
        raise InputError(f"this model plays {model.variant.name}, not {variant.name}")
    return model


def _with_model(choice: Choice, model: Model, run: Callable[[Model], Network]) -> Opponent:
    network, variant = run(model), model.variant
    if choice.kind != "policy" and not model.has_value:
        raise InputError("this model has no value head, so it cannot search")

    def score(positions: Positions, _: Generator) -> np.ndarray:
        if choice.kind == "policy":
            return network(features(positions, variant))[0]
        if choice.kind == "puct":
            actions = client_puct(network, positions, variant, choice.effort).actions
            return np.eye(variant.pits)[actions]
        if choice.kind == "alphabeta":
            actions = client_alphabeta(network, positions, variant, choice.effort).actions
            return np.eye(variant.pits)[actions]
        parts = np.array_split(positions, -(-len(positions) // _ROOTS_AT_ONCE))
        return np.concatenate(
            [
                value_minimax(network, part, variant, choice.effort, model.margin_weight)
                for part in parts
            ]
        )

    return Opponent(variant, score)


def _store_after(positions: Positions, variant: Variant) -> np.ndarray:
    """The mover's store after each action."""
    pits = rules.pits_of(positions)
    rows, actions = np.nonzero(rules.legal(positions))
    after, stores = rules.play(positions[rows], actions, variant), np.zeros((len(positions), pits))
    stores[rows, actions] = np.where(
        after[:, -1] == positions[rows, -1], after[:, pits], after[:, -2]
    )
    return stores


def value_minimax(
    network: Network, positions: Positions, variant: Variant, depth: int, margin_weight: float = 0
) -> Floats:
    """(n, pits): each action's minimax value for the mover, `depth` moves deep; -inf if illegal."""
    rows, actions = np.nonzero(rules.legal(positions))
    after = rules.play(positions[rows], actions, variant)
    values = utilities(variant, margin_weight)[variant.total + rules.margins(after)]
    going = ~rules.finished(after)
    if depth > 1:
        replies = value_minimax(network, after[going], variant, depth - 1, margin_weight)
        values[going] = replies.max(axis=1)
    else:
        values[going] = network(features(after[going], variant))[1]
    scores = np.full((len(positions), variant.pits), -np.inf, np.float32)
    scores[rows, actions] = np.where(after[:, -1] == positions[rows, -1], values, -values)
    return scores
