"""The fixed opponents, and the names that choose them."""

import re
from collections.abc import Callable, Mapping

import numpy as np
from numpy.random import Generator

from backgammon import keras
from backgammon.engine.features import INPUTS, trait
from backgammon.engine.lines import black_turns
from backgammon.engine.plays import Codes
from backgammon.engine.rules import Boards, Dice, legal_plays
from backgammon.engine.search import Expectimax
from backgammon.loading import decode_model, load_model
from backgammon.policies import Policy, policy_from, policy_of
from backgammon.settings import BackgammonSettings
from backgammon.training import gnubg
from backgammon.training.players import ChoosingPlayer, contender
from backgammon.weights import SHIPPED, BackgammonWeights
from selfplay_common import formats
from selfplay_common.arrays import Evaluator, Weights
from selfplay_common.errors import InputError
from selfplay_common.reading import naming

NAMES = f"random, heuristic, pubeval, gnubg, gnubg:PLIES, {', '.join(SHIPPED)} or a weights file"
_GNUBG = re.compile(r"gnubg(?::([0-2]))?")
_HEURISTIC = {
    ("pips", False): 4,
    ("pips_hit", False): -0.6,
    ("off", True): 2,
    ("pips_outside", True): -0.6,
    ("home_points", True): 0.8,
    ("prime", True): 0.4,
    ("far_back", True): -0.2,
    ("blots", True): -0.15,
}
"""The heuristic player's weights, from the side that has just played.

A key is a trait and whether it is that side's own.
"""


def opponent_files(name: str) -> list[str]:
    if name in ("random", "heuristic", "pubeval", *SHIPPED) or _GNUBG.fullmatch(name):
        return []
    if not name.lower().endswith(formats.SUFFIXES + keras.SUFFIXES):
        raise InputError(f"unknown opponent {name!r}: use {NAMES}")
    return [name]


def make_opponent(
    name: str,
    files: Mapping[str, bytes],
    compiler: Callable[[Weights], Evaluator],
    settings: BackgammonSettings,
) -> ChoosingPlayer:
    """`files` holds the contents of weights files by path. `compiler` suits a value model."""
    if name == "random":
        return ChoosingPlayer(_at_random, "at random")
    if name == "heuristic":
        worths = np.zeros((INPUTS, 1), np.float32)
        worths[[trait(*key) for key in _HEURISTIC], 0] = list(_HEURISTIC.values())
        return follower(policy_from("plays", lambda rows: rows @ worths))
    with naming(name):
        if name == "pubeval":
            return ChoosingPlayer(gnubg.pubeval(), "by pubeval, 0-ply")
        if match := _GNUBG.fullmatch(name):
            return ChoosingPlayer(
                gnubg.gnubg(plies := int(match[1] or 0)), f"by GNU Backgammon, {plies}-ply"
            )
        model = load_model(SHIPPED[name]) if name in SHIPPED else decode_model(files[name], name)
    return player_of(model, compiler, settings)


def player_of(
    model: BackgammonWeights | keras.KerasModel,
    compiler: Callable[[Weights], Evaluator],
    settings: BackgammonSettings,
) -> ChoosingPlayer:
    if isinstance(model, BackgammonWeights) and model.kind == "value":
        return contender(Expectimax(compiler(dict(model.arrays))), settings.plies, settings.keep)
    return follower(policy_of(model))


def follower(policy: Policy) -> ChoosingPlayer:
    """Makes the policy's likeliest play."""

    def choose(boards: Boards, dice: Dice, _: Generator) -> Codes:
        plays, turns = legal_plays(boards, dice), black_turns(boards, dice)
        return plays.codes[plays.best(policy.plays(turns, plays))]

    return ChoosingPlayer(choose, "its policy's favourite play, with no search")


def _at_random(boards: Boards, dice: Dice, rng: Generator) -> Codes:
    plays = legal_plays(boards, dice)
    return plays.codes[plays.starts[:-1] + rng.integers(plays.counts)]
