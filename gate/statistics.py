"""Whether a match shows that the candidate is the stronger player."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_BETS = np.array([0.05, 0.1, 0.2, 0.4, 0.8, 1.6])
"""The shares of its wealth that the bettor of `evidence` stakes on a pair's score minus a half.

Any stake below 2 leaves the bettor solvent.
"""


@dataclass(frozen=True)
class SequentialResult:
    """The result of a match. Scores are the candidate's share of the points, from 0 to 1."""

    pairs: int
    score: float
    margin_of_error: float
    """Half the width of the score's 95% interval, not corrected for stopping early."""
    passed: bool


def evidence(scores: NDArray[np.floating]) -> float:
    """How many times a bettor on the candidate has multiplied their stake over these pairs.

    If the candidate is no stronger, this ever reaches 1 / alpha with probability at most alpha,
    however the scores are distributed and however often one looks (Ville's inequality; see
    Waudby-Smith and Ramdas, "Estimating means of bounded random variables by betting").
    """
    logs = np.log1p(np.outer(_BETS, scores - 0.5)).sum(axis=1)
    return float(np.exp(np.minimum(logs, 500)).mean())


def verdict(scores: NDArray[np.floating], low: float, high: float, risk: float) -> bool | None:
    """True once the mean score is shown to be above `low`, or else False once below `high`.

    Until then it is None. One of the two holds of any mean, so enough pairs always decide. Each
    answer is wrong with probability at most `risk`, however often it is asked for.
    """
    if evidence(scores + (0.5 - low)) >= 1 / risk:
        return True
    return False if evidence(0.5 + high - scores) >= 1 / risk else None


def summarise(scores: NDArray[np.floating]) -> tuple[float, float]:
    """The mean of pairs' scores, and half the width of its 95% interval."""
    if len(scores) < 2:
        return float(scores[0]) if len(scores) else 0.5, 0.5
    return float(scores.mean()), 1.96 * float(scores.std(ddof=1)) / math.sqrt(len(scores))


def points_per_game(score: float, margin_of_error: float, stakes: int) -> tuple[float, float]:
    """Convert a share of the points and its margin of error to the mean points won in a game."""
    return stakes * (2 * score - 1), 2 * stakes * margin_of_error


def describe(score: float, margin_of_error: float, stakes: int) -> str:
    if stakes == 1:
        return f"{score:.1%} +- {margin_of_error:.1%}"
    return "{:+.3f} +- {:.3f} points per game".format(
        *points_per_game(score, margin_of_error, stakes)
    )


class SequentialTest:
    """Takes the scores of whole rounds of pairs until the candidate passes or is clearly weaker."""

    def __init__(self, false_promotions: float) -> None:
        self._needed = 1 / false_promotions
        self._scores = np.empty(0)

    def add(self, scores: NDArray[np.floating]) -> None:
        self._scores = np.concatenate([self._scores, scores])

    @property
    def decided(self) -> bool:
        result = self.result
        return result.passed or result.score + result.margin_of_error < 0.5

    @property
    def result(self) -> SequentialResult:
        passed = evidence(self._scores) >= self._needed
        return SequentialResult(len(self._scores), *summarise(self._scores), passed)
