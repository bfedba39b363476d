"""A board for a person to study: every move's value, how sure it is, and the main line."""

import time
from dataclasses import dataclass

import numpy as np

from mancala.engine import rules
from mancala.engine.rules import Positions
from mancala.engine.solver import ILLEGAL, UNKNOWN
from mancala.playing.analysis import Analysis, Analyst, choose_action, ranked

GLANCE_SHARE = 0.1
"""The share of the time that the solver gets first. If that is enough, little search is needed."""
BRIEF_SECONDS = 0.01
ROOT_SHARE = 0.6
"""The share of the search's time spent at the root. The rest is for the moves that it neglected."""


@dataclass(frozen=True)
class Study(Analysis):
    """A full analysis: `values` has a number for each legal action, and agrees with all proofs."""

    margins: list[int | None]
    """The mover's exact final margin, where the solver proved it in time."""
    proven: list[bool | None]
    """Whether the action's outcome is proven, or only estimated. None if it is illegal."""
    line: list[int]
    """Both sides' best actions, beginning with `action`."""
    line_sides: list[int]
    """The side, 0 or 1, that plays each action of `line`."""
    line_proven: bool
    """Whether `line` is perfect play to the end of the game."""


class FullAnalyst(Analyst):
    def study(self, position: Positions, seconds: float) -> Study:
        """Value every legal action of `position`, which has one row, in about `seconds`."""
        deadline, pits = time.monotonic() + seconds, self._variant.pits
        if rules.finished(position)[0]:
            blank: list[None] = [None] * pits
            return Study(
                action=None,
                visits=[0] * pits,
                values=[*blank],
                outcomes=[*blank],
                margins=[*blank],
                proven=[*blank],
                line=[],
                line_sides=[],
                line_proven=True,
            )
        exact = self._solver.margins(position, GLANCE_SHARE * seconds)[0]
        for action in map(int, np.flatnonzero(exact == UNKNOWN)):
            if rules.finished(after := self._after(position, action))[0]:
                exact[action] = rules.margins(after)[0]
        left = deadline - time.monotonic()
        budget = left * self._search_share(position)
        budget = budget if UNKNOWN in exact else min(budget, BRIEF_SECONDS)
        search_ends = time.monotonic() + budget
        visits, means = self._deepen(position, time.monotonic() + ROOT_SHARE * budget)
        order = ranked(position, visits, means)
        lines = {action: self._search.line(action) for action in order}
        unsure = [action for action in order[1:] if exact[action] == UNKNOWN]
        for done, action in enumerate(unsure):
            share = (search_ends - time.monotonic()) / (len(unsure) - done)
            if found := self._look_after(position, action, share, visits[action]):
                means[action], lines[action] = found

        outcomes = self._prove(position, [one for one in order if exact[one] == UNKNOWN], deadline)
        for action in order:
            if exact[action] == UNKNOWN and outcomes[action] is not None:
                left = deadline - time.monotonic()
                exact[action] = self._solver.margins(position, left, action)[0, action]
        margins = [None if one in (ILLEGAL, UNKNOWN) else one for one in exact.tolist()]
        for action in order:
            if (margin := margins[action]) is not None:
                outcomes[action] = int(np.sign(margin))
            means[action] = self._value(float(means[action]), outcomes[action], margin)
        values = [float(mean) if action in order else None for action, mean in enumerate(means)]

        solved = UNKNOWN not in exact
        # Large margins are worth the same in float32.
        order.sort(key=(exact if solved else means).__getitem__, reverse=True)
        best = choose_action(order, means, outcomes)
        perfect = self._perfect_line(position, best, deadline) if solved else None
        line = perfect or lines[best]
        proven = [
            None if value is None else outcomes[a] is not None for a, value in enumerate(values)
        ]
        counts, sides = visits.astype(int).tolist(), self._sides(position, line)
        return Study(
            action=best,
            visits=counts,
            values=values,
            outcomes=outcomes,
            margins=margins,
            proven=proven,
            line=line,
            line_sides=sides,
            line_proven=bool(perfect),
        )

    def search(self, position: Positions, simulations: int) -> Study:
        """One search with no solver, which leaves an action that it never tried with no value."""
        if rules.finished(position)[0]:
            return self.study(position, 0)
        found = self._search.run(position, np.array([simulations]))
        visits, means = found.visits[0], found.values[0]
        best = ranked(position, visits, means)[0]
        line = self._search.line(best)
        return Study(
            action=best,
            visits=visits.astype(int).tolist(),
            values=[float(mean) if n else None for mean, n in zip(means, visits, strict=True)],
            outcomes=[None] * len(visits),
            margins=[None] * len(visits),
            proven=[False if legal else None for legal in rules.legal(position)[0]],
            line=line,
            line_sides=self._sides(position, line),
            line_proven=False,
        )

    def _look_after(
        self, position: Positions, action: int, seconds: float, visits_so_far: float
    ) -> tuple[float, list[int]] | None:
        """An action's value and line from a search of its own, if that goes further."""
        after = self._after(position, action)
        visits, means = self._deepen(after, time.monotonic() + seconds)
        if visits.sum() < visits_so_far:
            return None
        reply = ranked(after, visits, means)[0]
        sign = 1 if after[0, -1] == position[0, -1] else -1
        return sign * float(means[reply]), [action, *self._search.line(reply)]

    def _value(self, estimate: float, outcome: int | None, margin: int | None) -> float:
        if margin is not None:
            return self._worth(margin)
        if outcome is None:
            return estimate
        # The stones are even in number, so the narrowest win is by two.
        return outcome * max(outcome * estimate, self._worth(2))

    def _worth(self, margin: int) -> float:
        return float(self._utility[self._variant.total + margin])

    def _perfect_line(self, position: Positions, action: int, deadline: float) -> list[int] | None:
        line = [action]
        while not rules.finished(position := self._after(position, line[-1]))[0]:
            margins = self._solver.margins(position, deadline - time.monotonic())[0]
            if UNKNOWN in margins:
                return None
            line.append(int(margins.argmax()))
        return line

    def _sides(self, position: Positions, line: list[int]) -> list[int]:
        sides = []
        for action in line:
            sides.append(int(position[0, -1]))
            position = self._after(position, action)
        return sides

    def _after(self, position: Positions, action: int) -> Positions:
        return rules.play(position, np.array([action]), self._variant)
