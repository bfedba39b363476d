"""Matches between a model and another model or a fixed opponent."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from actors.game import Game, Player
from cluster.games import make_compiler, read_opponents
from cluster.models import shipped_models
from cluster.run.config import Config
from gate.match import score_pairs
from selfplay._arguments import Overrides, PathLike, as_settings, check_whole
from selfplay.models import MOST_PAIRS, Model, load_model
from selfplay_common.errors import InputError


@dataclass(frozen=True)
class MatchResult:
    score: float
    """The first player's share of the points, from 0 to 1."""
    low: float
    high: float
    """With `low`, the score's 95% interval."""
    games: int


def match(
    model: Model | PathLike,
    opponent: Model | PathLike,
    *,
    pairs: int = 200,
    overrides: Overrides | None = None,
) -> MatchResult:
    """Play each of `pairs` balanced openings from both seats.

    The `opponent` is another model of the same game, or a fixed opponent such as `minimax:4`. Every
    model searches as it does in the gate, which `overrides` can change. A small game may have
    fewer openings than `pairs`.
    """
    check_whole("pairs", pairs, 1, MOST_PAIRS)
    first = load_model(model)
    config, game = first._setting(as_settings(overrides))
    players = first._player(config, game), _opponent(opponent, first, config, game)
    found = score_pairs(game, *players, pairs, np.random.default_rng(config.seed))
    score, error = found["score"], found["margin_of_error"]
    return MatchResult(
        score, max(score - error, 0.0), min(score + error, 1.0), 2 * int(found["pairs"])
    )


def _opponent(opponent: Model | PathLike, first: Model, config: Config, game: Game) -> Player:
    if isinstance(opponent, str):
        opponent = config.registration.shipped_models.get(opponent, opponent)
    if isinstance(opponent, str) and not _names_a_model(opponent):
        compiler = make_compiler(game, config.cluster.precision)
        return game.opponent(opponent, read_opponents(game, [opponent]), compiler)
    if (second := load_model(opponent)).game != first.game:
        raise InputError(f"{second.source} plays {second.game}, not {first.game}")
    return second._player(config, game)


def _names_a_model(name: str) -> bool:
    """A folder that holds no model, such as one called `random`, does not hide an opponent."""
    if name.startswith("models:") or name in shipped_models() or os.path.isfile(name):
        return True
    return any(any(Path(name).glob(pattern)) for pattern in ("run.json", "*_weights.bin"))
