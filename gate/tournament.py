"""Round robins, and what they say about players and about groups of players."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from actors.game import Game, Player
from gate.match import mirrored_pairs
from gate.ratings import Numbers, fit_elos
from gate.statistics import summarise


class Meeting(NamedTuple):
    """The first player's share of the points against the second."""

    score: float
    margin_of_error: float
    pairs: int
    mean_scores: tuple[float, ...] = ()
    """Each player's own, in a solo or a cooperative game."""


class Standing(NamedTuple):
    """Elo above the mean of the field, and half the width of its 95% interval."""

    elo: float
    margin_of_error: float


def meet(game: Game, first: Player, second: Player, pairs: int, seed: int) -> Meeting:
    """Play about so many pairs."""
    points, own = mirrored_pairs(game, first, second, pairs, np.random.default_rng(seed))
    scores, plain_win = points.mean(axis=1, dtype=float), 0.5 / game.stakes
    # A pair won and a pair lost keep the interval of a clean sweep from being a point.
    _, error = summarise(np.append(scores, [0.5 - plain_win, 0.5 + plain_win]))
    means = () if own is None else tuple(own.mean(axis=0).tolist())
    return Meeting(float(scores.mean()), error, len(scores), means)


@dataclass(frozen=True)
class RoundRobin:
    meetings: dict[tuple[int, int], Meeting]
    """By the players' numbers, the lower first."""
    elos: Numbers
    covariance: Numbers

    @classmethod
    def play(cls, game: Game, players: Sequence[Player], pairs: int, seed: int) -> "RoundRobin":
        """Each meeting has openings of its own, so that their luck is independent."""
        couples = enumerate(combinations(range(len(players)), 2), start=seed)
        return cls.of(
            {(a, b): meet(game, players[a], players[b], pairs, own) for own, (a, b) in couples}
        )

    @classmethod
    def of(cls, meetings: dict[tuple[int, int], Meeting]) -> "RoundRobin":
        scores, errors, pairs = np.reshape([one[:3] for one in meetings.values()], (-1, 3)).T
        # So many decisive games would give a score that is as uncertain.
        shares = (pairs * scores + 1) / (pairs + 2)
        games = shares * (1 - shares) / (errors / 1.96) ** 2
        count = max(map(max, meetings), default=0) + 1
        return cls(meetings, *fit_elos(count, list(meetings), games, scores))

    def standings(self, groups: Sequence[Sequence[int]] | None = None) -> list[Standing]:
        """Rate each group of players by its mean. By default each player is a group.

        The members of a group are taken for samples, such as runs with different seeds, so their
        spread widens its interval. Two or three say little about that, so it is pooled.
        """
        groups = groups or [[number] for number in range(len(self.elos))]
        means, luck = self._means(groups), self._luck(groups)
        return [self._contrast(own - means.mean(axis=0), luck) for own in means]

    def leads(self, best: int, groups: Sequence[Sequence[int]] | None = None) -> list[Standing]:
        """How far the group numbered `best` is above each group."""
        groups = groups or [[number] for number in range(len(self.elos))]
        means, luck = self._means(groups), self._luck(groups)
        return [self._contrast(means[best] - other, luck) for other in means]

    def _means(self, groups: Sequence[Sequence[int]]) -> Numbers:
        """(groups, players): the weights that give each group's mean."""
        return np.array([np.bincount(one, minlength=len(self.elos)) / len(one) for one in groups])

    def _luck(self, groups: Sequence[Sequence[int]]) -> float:
        """Half the width of the 95% interval that the spread within groups gives one player."""
        if not (freedom := sum(len(group) - 1 for group in groups)):
            return 0
        from scipy.special import stdtrit

        squares = sum(len(group) * self.elos[list(group)].var() for group in groups)
        return float(stdtrit(freedom, 0.975)) * math.sqrt(squares / freedom)

    def _contrast(self, weights: Numbers, luck: float) -> Standing:
        of_games = 1.96 * math.sqrt(abs(float(weights @ self.covariance @ weights)))
        error = math.hypot(of_games, luck * np.linalg.norm(weights))
        return Standing(float(weights @ self.elos), error)
