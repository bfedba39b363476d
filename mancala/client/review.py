"""Finds the moves of a log that threw away a win or a draw.

A position is worth what its best move leads to, so a mistake shows as a fall in worth from one
position of a game to the next. The solver proves that where few stones are in play. Elsewhere a
short search of every position picks out suspects, and a longer one judges them. A position is
looked at once, however many games reach it.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mancala.client.forward import Network
from mancala.client.logs import DRAW, Log, LoggedGame
from mancala.engine import rules
from mancala.engine.endgames import Table
from mancala.engine.rules import Positions
from mancala.engine.search import Search
from mancala.engine.solver import Solver
from mancala.engine.variant import Variant
from mancala.settings import MARGIN_WEIGHT
from mancala.training.players import PLAY_TO_WIN, SOLVER_REACH, preference, utilities
from mancala.training.positions import undecided

GLANCE, STUDY = 32, 192
"""The simulations of the short search of every position, and of the long one around a suspect."""
LEVEL = 0.2
"""A searched value within this of 0 counts as a draw. The narrowest win is worth 0.44."""
CLEAR_FALL = 0.2
"""A smaller fall in searched value is as likely to be the search's error as the player's."""
SUSPECT_SLACK = 0.15
"""A move is still studied if the short search falls this far short of either threshold."""
FEWEST_SOLVED = 20
"""Boards with up to this many stones in play are solved by default: it is quick with no table."""
GAMES_AT_ONCE = 128
Rows = NDArray[np.int64]


class Mistake(NamedTuple):
    game: int
    """An index into the log's games."""
    move: int
    """The move's number in its game, from 1, counting both sides' moves."""
    by_model: bool
    position: tuple[int, ...]
    """The position before the move."""
    action: int
    better: int
    """An action that would have kept the outcome `before`."""
    before: int
    after: int
    """What the mover could get before and after the move: 1 a win, 0 a draw, -1 a loss."""
    proven: bool
    """Whether the solver proved it. If not, `better` and the outcomes are the search's estimate."""


class Record(NamedTuple):
    """The model's results from one seat."""

    won: int
    drawn: int
    lost: int


@dataclass(frozen=True)
class Review:
    seats: list[Record]
    mistakes: list[Mistake]
    """Every mistake of either side, in the log's order."""
    losses: list[tuple[Mistake, int]]
    """The model's mistakes in games that it lost: one for each position, commonest first.

    Each comes with the number of lost games in which the model erred there.
    """
    unexplained: int
    """Games that the model lost with no mistake found."""
    solve_stones: int
    """Every move with at most this many stones in play was judged exactly."""


class _Appraisals:
    """The worth and best action of a log's distinct positions, each worked out on first demand."""

    def __init__(self, count: int) -> None:
        self.values = np.full(count, np.nan, np.float32)
        """Each position's value for its mover: an outcome if exact, else on the network's scale."""
        self.actions = np.zeros(count, np.int64)

    def lacking(self, ids: Rows) -> Rows:
        """Return the `ids` that have no value yet, once each, from the last to appear backwards.

        Endgames thus come first, which helps the solver most.
        """
        ids = ids[np.isnan(self.values[ids])][::-1]
        return ids[np.sort(np.unique(ids, return_index=True)[1])]


class Reviewer:
    def __init__(
        self,
        network: Network,
        variant: Variant,
        table: Table,
        solve_stones: int | None = None,
        margin_weight: float = MARGIN_WEIGHT,
    ) -> None:
        """Without `solve_stones`, it proves what takes about a millisecond with this `table`."""
        self._variant, self._solver = variant, Solver(table, bits=22)
        quick = max(table.stones + SOLVER_REACH, FEWEST_SOLVED)
        wanted = quick if solve_stones is None else solve_stones
        self._solve_stones = min(wanted, self._solver.most_stones, variant.total)
        # A stone more doubles the solver's time, and progress is only reported between blocks.
        self._block = max(GAMES_AT_ONCE >> max(self._solve_stones - quick, 0), 1)
        utility = utilities(variant, margin_weight)
        self._search = Search(network, variant, table, utility, PLAY_TO_WIN, cache_bits=19)

    def review(self, log: Log, progress: Callable[[int], None] = lambda games: None) -> Review:
        """`progress` is told how many games are done."""
        rows = log.positions.view(f"V{log.positions.shape[1]}")[:, 0]
        _, firsts, ids = np.unique(rows, return_index=True, return_inverse=True)
        distinct = log.positions[firsts]
        glances, studies = _Appraisals(len(distinct)), _Appraisals(len(distinct))
        mistakes = []
        for first in range(0, len(log.games), self._block):
            games = range(first, min(first + self._block, len(log.games)))
            mistakes += self._mistakes(log, games, distinct, ids, glances, studies)
            progress(games.stop)
        return _summed_up(log.games, mistakes, self._solve_stones)

    def _mistakes(
        self,
        log: Log,
        games: range,
        distinct: Positions,
        ids: Rows,
        glances: _Appraisals,
        studies: _Appraisals,
    ) -> list[Mistake]:
        rows = np.arange(log.bounds[games.start], log.bounds[games.stop])
        self._appraise(distinct, ids[rows], glances, GLANCE)
        rows = rows[~rules.finished(log.positions[rows])]
        actions = np.concatenate([log.games[game].moves for game in games])

        def worth(known: _Appraisals, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
            """Return the values before and after the move at each row, both for its mover."""
            again = log.positions[rows, -1] == log.positions[rows + 1, -1]
            return known.values[ids[rows]], np.where(again, 1, -1) * known.values[ids[rows + 1]]

        before, after = worth(glances, rows)
        suspect = _fell(before + SUSPECT_SLACK, after) | _fell(before, after - SUSPECT_SLACK)
        suspect &= rules.legal(log.positions[rows]).sum(axis=1) > 1
        rows, actions = rows[suspect], actions[suspect]
        self._appraise(distinct, ids[np.concatenate([rows, rows + 1])], studies, STUDY)
        (before, after), better = worth(studies, rows), studies.actions[ids[rows]]
        numbers = np.searchsorted(log.bounds, rows, "right") - 1
        proven = self._solvable(log.positions[rows])
        return [
            Mistake(
                game=int(numbers[at]),
                move=int(rows[at] - log.bounds[numbers[at]]) + 1,
                by_model=int(log.positions[rows[at], -1]) != log.games[numbers[at]].human,
                position=tuple(log.positions[rows[at]].tolist()),
                action=int(actions[at]),
                better=int(better[at]),
                before=int(_outcomes(before[at])),
                after=int(_outcomes(after[at])),
                proven=bool(proven[at]),
            )
            for at in np.flatnonzero(_fell(before, after) & (better != actions))
        ]

    def _solvable(self, positions: Positions) -> NDArray[np.bool_]:
        return rules.stones_left(positions) <= self._solve_stones

    def _appraise(
        self, distinct: Positions, ids: Rows, known: _Appraisals, simulations: int
    ) -> None:
        ids = known.lacking(ids)
        positions = distinct[ids]
        known.values[ids] = np.sign(rules.margins(positions))
        open_, solvable = undecided(positions, self._variant), self._solvable(positions)
        if len(solved := ids[open_ & solvable]):
            outcomes = self._solver.outcomes(distinct[solved])
            known.values[solved], known.actions[solved] = outcomes.max(1), outcomes.argmax(1)
        if len(searched := ids[open_ & ~solvable]):
            found = self._search.run(distinct[searched], np.full(len(searched), simulations))
            known.actions[searched] = best = preference(found.visits, found.values).argmax(axis=1)
            known.values[searched] = found.values[np.arange(len(best)), best]


def _outcomes(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.sign(values) * (np.abs(values) > LEVEL))


def _fell(before: np.ndarray, after: np.ndarray) -> NDArray[np.bool_]:
    return np.asarray((_outcomes(before) > _outcomes(after)) & (before - after >= CLEAR_FALL))


def _summed_up(games: list[LoggedGame], mistakes: list[Mistake], solve_stones: int) -> Review:
    results = Counter((1 - game.human, game.winner) for game in games)
    seats = [
        Record(*(results[seat, winner] for winner in (seat, DRAW, 1 - seat))) for seat in (0, 1)
    ]
    costly = [
        mistake
        for mistake in mistakes
        if mistake.by_model and games[mistake.game].winner == games[mistake.game].human
    ]
    first = {mistake.position: mistake for mistake in reversed(costly)}
    counts = Counter(mistake.position for mistake in costly)
    losses = [(first[position], count) for position, count in counts.most_common()]
    unexplained = sum(seat.lost for seat in seats) - len({mistake.game for mistake in costly})
    return Review(seats, mistakes, losses, unexplained, solve_stones)
