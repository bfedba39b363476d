"""Elo ratings with intervals, fitted to all of a ladder's results at once."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

ELO = 400 / math.log(10)
"""The number of Elo points in one unit of log-odds."""
NEWTON_STEPS = 100
Numbers = NDArray[np.float64]


class Pairing(NamedTuple):
    player: str
    opponent: str
    pairs: int
    score: float
    """The player's share of the points."""


class Rating(NamedTuple):
    elo: float
    margin_of_error: float
    """Half the width, in Elo, of the 95% interval of the rating relative to the anchor."""
    lead: float | None
    """The lead in Elo over the next player below, or None for the weakest."""
    lead_margin_of_error: float | None
    """The margin of error of `lead`. It leaves out the large error that neighbours share."""


def fit_elos(
    count: int, meetings: Sequence[tuple[int, int]], games: Numbers, scores: Numbers
) -> tuple[Numbers, Numbers]:
    """The likeliest Bradley-Terry ratings of `count` players, the first at 0, and their covariance.

    `scores` are those of the first player of each meeting. Every meeting gets one extra drawn game,
    so that a clean sweep has a finite rating. Games are taken to be independent and decisive.
    """
    design = np.zeros((len(meetings), count))
    for row, players in enumerate(meetings):
        design[row, list(players)] = 1, -1
    design, games, points = design[:, 1:], games + 1, games * scores + 0.5
    strengths = np.zeros(count - 1)
    for _ in range(NEWTON_STEPS):
        expected = 1 / (1 + np.exp(-design @ strengths))
        information = (design.T * (games * expected * (1 - expected))) @ design
        # The ridge gives a player with no path to the anchor a huge interval, not an error.
        covariance = np.linalg.inv(information + 1e-6 * np.eye(len(strengths)))
        change = covariance @ design.T @ (points - games * expected)
        largest = np.abs(change).max(initial=0)
        strengths += change / max(largest, 1)
        if largest < 1e-6:
            break
    return ELO * np.pad(strengths, (1, 0)), ELO**2 * np.pad(covariance, (1, 0))


def fit_ratings(pairings: Sequence[Pairing], anchor: str) -> dict[str, Rating]:
    """Ratings, strongest first, with `anchor` at 0. Draws make the intervals a little wide."""
    names = list(dict.fromkeys([anchor, *(name for one in pairings for name in one[:2])]))
    column = {name: index for index, name in enumerate(names)}
    elos, variances = fit_elos(
        len(names),
        [(column[one.player], column[one.opponent]) for one in pairings],
        games=np.array([2 * one.pairs for one in pairings], float),
        scores=np.array([one.score for one in pairings]),
    )

    def error(one: int, other: int) -> float:
        variance = variances[one, one] + variances[other, other] - 2 * variances[one, other]
        return 1.96 * math.sqrt(max(variance, 0))

    order, ratings = np.argsort(-elos, kind="stable").tolist(), {}
    for one, below in zip_longest(order, order[1:]):
        lead = (
            (None, None) if below is None else (float(elos[one] - elos[below]), error(one, below))
        )
        ratings[names[one]] = Rating(float(elos[one]), error(one, 0), *lead)
    return ratings
