"""What a model must pass before it is installed in the client."""

from typing import NamedTuple

import numpy as np

from gate.match import play_pairs
from gate.statistics import summarise, verdict
from mancala.client import layout
from mancala.client.alphabeta import DEEPEST, client_alphabeta
from mancala.client.clock import DEFAULT_MILLISECONDS, timed_moves
from mancala.client.forward import runnable
from mancala.client.player import ClientPlayer
from mancala.client.weights import KalahWeights
from mancala.engine import rules
from mancala.engine.variant import Variant
from mancala.publishing.checkout import PLACES, Files
from mancala.settings import ClientSearch, KalahSettings
from mancala.training.game import kalah_game
from selfplay_common.errors import InputError

CLIENT = Variant(6, 4)

REGRESSION = rules.from_absolute(
    np.array([[0, 1, 0, 0, 1, 0, 19, 0, 0, 1, 11, 0, 8, 7]]), np.array([1])
)
REGRESSION_ACTIONS, REGRESSION_DEPTH, REGRESSION_MILLISECONDS = (3, 5), 6, 2000
"""The client's own tests search this position twice: to a depth, and for a time."""

MATCH_DEPTH, MOST_PAIRS, ROUND_PAIRS = 2, 4096, 32
USUAL_SEARCH = ClientSearch(milliseconds=DEFAULT_MILLISECONDS, depth=MATCH_DEPTH)
TOLERANCE = 0.02
"""How far below an even score a model may be and still replace the installed one."""
RISK = 0.025
"""The probability, at most, that the match passes a model which is not above its bar."""
ROUNDING = 1e-4
"""The most that a weight changes when a run takes up a model and exports it with no training."""


class Comparison(NamedTuple):
    pairs: int
    score: float
    """The new model's share of the points."""
    margin_of_error: float
    passed: bool | None
    """What the sequential test decided, or None if the openings ran out first."""

    def __str__(self) -> str:
        error = 100 * self.margin_of_error
        return f"it scored {self.score:.1%} ± {error:.1f} in {self.pairs} pairs of games"


def client_files(model: KalahWeights) -> Files:
    """The model's three files, once each has been read back as the same network."""
    if model.variant != CLIENT:
        raise InputError(f"the model plays {model.variant.name}; the client plays {CLIENT.name}")
    files = {suffix: model.to_bytes(suffix) for suffix in PLACES}
    for suffix, data in files.items():
        if KalahWeights.from_bytes(data, suffix).to_bytes(".bin") != files[".bin"]:
            raise InputError(f"the model changes when it is stored as {suffix}")
    return files


def check_regression(model: KalahWeights) -> None:
    """Raise InputError if the client's own tests would fail with this model."""
    network = runnable(model, "float32")
    timed = timed_moves(model, network, REGRESSION, REGRESSION_MILLISECONDS, DEEPEST)
    _check_choice(timed.actions[0], timed.depths[0])
    if model.has_value and timed.depths[0] != REGRESSION_DEPTH:
        found = client_alphabeta(network, REGRESSION, CLIENT, REGRESSION_DEPTH)
        _check_choice(found.actions[0], REGRESSION_DEPTH)


def _check_choice(action: int, depth: int) -> None:
    if action not in REGRESSION_ACTIONS:
        how = f"at depth {depth}" if depth else "having no value head"
        raise InputError(
            f"the model fails the client's regression position: {how} it plays action {action}, "
            "and the client's tests expect 3 or 5"
        )


def same_weights(model: KalahWeights, other: KalahWeights) -> bool:
    """Whether two models are one network, whatever their files say of where they came from."""
    ours, theirs = (layout.shapes(one.arrays, CLIENT.pits) for one in (model, other))
    return (
        (shapes := list(ours)) == list(theirs)
        and model.strings.get("activation") == other.strings.get("activation")
        and all(np.allclose(model.arrays[n], other.arrays[n], 0, ROUNDING) for n, _ in shapes)
    )


def compare(
    model: KalahWeights,
    installed: KalahWeights,
    search: ClientSearch = USUAL_SEARCH,
    if_better: bool = False,
) -> Comparison:
    """Play until `model` is shown to be within `TOLERANCE` of `installed`, or to be weaker.

    With `if_better` it must be shown to be stronger, and fails if it leads by under `TOLERANCE`.
    Each model searches as far as its size lets it in the client.
    """
    game, rng = kalah_game(KalahSettings()), np.random.default_rng(0)
    players, scores = (match_player(model, search), match_player(installed, search)), np.empty(0)
    bar = 0.5 if if_better else 0.5 - TOLERANCE
    openings, passed = game.openings(MOST_PAIRS, rng), None
    while passed is None and (done := len(scores)) < len(openings):
        # Rounds grow with the match, since large batches are faster for each game.
        some = openings[done : done + max(ROUND_PAIRS, done // 4)]
        scores = np.append(scores, play_pairs(game, *players, some, rng).points.mean(axis=1))
        passed = verdict(scores, bar, bar + TOLERANCE, RISK)
    return Comparison(len(scores), *summarise(scores), passed)


def match_player(model: KalahWeights, search: ClientSearch) -> ClientPlayer:
    # The gate's arithmetic, int8 where it can be: in float32 the largest networks take minutes.
    return ClientPlayer(model, runnable(model, "auto"), search)
