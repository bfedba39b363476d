"""Random games in plain Python, which show what kind of game some rules describe.

A fault of the rules only ends the survey. The check before training finds it again, and says more.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from selfplay_common.errors import InputError
from selfplay_rules.search.moves import CHANCE

LONGEST_GAME = 10_000
NO_CHANCES = "mover gave -1, which means that chance moves, but the rules have no function chances"


@dataclass
class Survey:
    decision: np.ndarray | None = None
    """The first position with a seat to move."""
    outcomes: int = 0
    """The length of what `chances` gives."""
    results: list[np.ndarray] = field(default_factory=list)
    finals: list[np.ndarray] = field(default_factory=list)
    """The position that each of `results` is of."""
    legal_counts: list[int] = field(default_factory=list)
    """The number of legal actions in each decision."""
    lengths: list[int] = field(default_factory=list)
    """The moves in each game, with those of chance."""
    repeats: bool = False
    """Whether a game came twice to one position."""

    @property
    def longest(self) -> int:
        return max(self.lengths, default=0)

    @property
    def decisions(self) -> float:
        """The mean number in a game."""
        return max(len(self.legal_counts), 1) / max(len(self.lengths), 1)

    @property
    def seats_share_a_score(self) -> bool:
        return bool(self.results) and not any(np.ptp(result) for result in self.results)

    @property
    def longer_is_better(self) -> bool:
        """Whether seat 0's score goes closely with the length of the game."""
        scores = [result.flat[0] for result in self.results]
        varied = 4 < len(scores) == len(self.lengths) and np.ptp(scores) and np.ptp(self.lengths)
        return bool(varied and np.corrcoef(scores, self.lengths)[0, 1] > 0.9)

    @property
    def score_entry(self) -> int | None:
        """Where a flattened position holds seat 0's score, if one entry was always the result."""
        scores = np.array([result.flat[0] for result in self.results])
        if len(set(scores)) < 5:  # Fewer could agree by luck.
            return None
        agrees = (np.reshape(self.finals, (len(scores), -1)) == scores[:, None]).all(axis=0)
        return int(agrees.argmax()) if agrees.any() else None

    def play(self, functions: Any, games: int, moves: int) -> "Survey":
        """Add so many games, or fewer once they have had so many `moves`."""
        rng = np.random.default_rng(0)
        try:
            for _ in range(games):
                if (moves := moves - self._game(functions, rng)) <= 0:
                    break
        except (Exception, SystemExit):
            if self.decision is None:
                raise
        return self

    def _game(self, functions: Any, rng: np.random.Generator) -> int:
        position, seen, made = functions.start().copy(), set[bytes](), 0
        while made < LONGEST_GAME:
            if (result := functions.result(position.copy())) is not None:
                self.results.append(np.array(result, np.float64))
                self.finals.append(position)
                break
            self.repeats |= position.tobytes() in seen
            seen.add(position.tobytes())
            if np.array_equal(functions.mover(position.copy()), CHANCE):
                if not hasattr(functions, "chances"):
                    raise InputError(NO_CHANCES)
                odds = checked_odds(functions.chances(position.copy()))
                self.outcomes = self.outcomes or len(odds)
                action = rng.choice(len(odds), p=odds / odds.sum())
            else:
                self.decision = position if self.decision is None else self.decision
                legal = np.flatnonzero(functions.legal(position.copy()))
                self.legal_counts.append(len(legal))
                action = rng.choice(legal)
            position, made = functions.move(position.copy(), int(action)).copy(), made + 1
        self.lengths.append(made)
        return made


def checked_odds(given: Any) -> np.ndarray:
    odds = np.asarray(given)
    if not (odds.ndim == 1 and odds.dtype.kind in "biuf"):
        raise InputError(f"chances must give a probability for each outcome, not {given!r:.60}")
    if not (odds >= 0).all():
        raise InputError("chances gave a probability that is negative, or not a number")
    if not abs(odds.sum() - 1) < 1e-3:
        raise InputError(
            f"chances gave probabilities that add up to {odds.sum():.4g}, and not to 1"
        )
    return odds.astype(np.float64)
