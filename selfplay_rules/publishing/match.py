"""The match that a model must pass against the one that is installed."""

from typing import NamedTuple

import numpy as np

from actors.game import Game, Player
from gate.match import play_pairs
from gate.statistics import summarise, verdict

MOST_PAIRS, ROUND_PAIRS = 4096, 32
TOLERANCE = 0.02
"""How far below an even score a model may be and still replace the installed one."""
RISK = 0.025
"""The probability, at most, that the match passes a model which is not above its bar."""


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


def compare(game: Game, player: Player, installed: Player, if_better: bool = False) -> Comparison:
    """Play until `player` is shown to be within `TOLERANCE` of `installed`, or to be weaker.

    With `if_better` it must be shown to be stronger, and fails if it leads by under `TOLERANCE`.
    """
    rng, scores = np.random.default_rng(0), np.empty(0)
    bar = 0.5 if if_better else 0.5 - TOLERANCE
    openings, passed = game.openings(MOST_PAIRS, rng), None
    while passed is None and (done := len(scores)) < len(openings):
        # Rounds grow with the match, since large batches are faster for each game.
        some = openings[done : done + max(ROUND_PAIRS, done // 4)]
        points = play_pairs(game, player, installed, some, rng).points.mean(axis=1)
        if game.stakes > 1:  # A share of large stakes would leave every model within the tolerance.
            points = (1 + np.sign(points.round(6) - 0.5)) / 2
        passed = verdict(scores := np.append(scores, points), bar, bar + TOLERANCE, RISK)
    return Comparison(len(scores), *summarise(scores), passed)
