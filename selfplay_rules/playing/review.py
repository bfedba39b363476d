"""Finds the moves of a log that threw away a win or a draw.

A position is worth what its best move leads to, so a mistake shows as a fall in worth from one
position of a game to the next. The game's solver, or the search's own proofs, settle that near the
end. Elsewhere a short search of every position picks out suspects, and a longer one judges them. A
position is looked at once, however many games reach it.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from selfplay_rules.engine.engine import QUICK_REACH, Mask, States
from selfplay_rules.playing.logs import DRAW, Log, LoggedGame
from selfplay_rules.training.export import Trained

SIMULATIONS = {True: (32, 192), False: (256, 4096)}
"""Of the short search and of the long one, by whether the game has a solver to help them."""
LEVEL, LEVEL_SHARE = 0.2, 0.45
"""A searched value counts as a draw within the first of 0, or this share of the narrowest win."""
CLEAR_FALL = 0.2
"""A smaller fall in searched value is as likely to be the search's error as the player's."""
SUSPECT_SLACK = 0.15
"""A move is still studied if the short search falls this far short of either threshold."""
FEWEST_SOLVED = 20
"""Positions up to this size are solved by default, since that is quick with no table."""
GAMES_AT_ONCE = 128
Rows = NDArray[np.int64]


class Mistake(NamedTuple):
    game: int
    """An index into the log's games."""
    move: int
    """The move's number in its game, from 1, counting both sides' moves."""
    by_model: bool
    """False if the mover was a person, or the log does not say."""
    position: tuple[int, ...]
    """The state before the move."""
    action: int
    better: int
    """An action that would have kept the outcome `before`."""
    before: float
    after: float
    """What the mover could get before and after the move: 1 a win, 0 a draw, -1 a loss.

    In a game that is not a duel, they are its expected scores.
    """
    proven: bool
    """Whether it is proven. If not, `better` and the outcomes are the search's estimate."""


class Record(NamedTuple):
    """The model's results from one seat."""

    won: int
    drawn: int
    lost: int


@dataclass(frozen=True)
class GameReview:
    seats: list[Record]
    mistakes: list[Mistake]
    """Every mistake of either side, in the log's order."""
    losses: list[tuple[Mistake, int]]
    """The model's mistakes in games that it lost: one for each position, commonest first.

    Each comes with the number of lost games in which the model erred there.
    """
    unexplained: int
    """Games that the model lost with no mistake found."""
    solve_stones: int | None
    """Every move in a position up to this size was judged exactly, if the game has a solver."""
    blameless: tuple[int, ...] = ()
    """The games whose loser made no mistake that was found."""
    lost_from_start: tuple[int, ...] = ()
    """Those among them in which the loser's seat loses with best play."""
    start_proven: bool = False
    """Whether that is known, and not only the search's estimate."""


class _Appraisals:
    """The worth and best action of a log's distinct positions, each worked out on first demand."""

    def __init__(self, count: int) -> None:
        self.values = np.full(count, np.nan, np.float32)
        """Each position's value for its mover: an outcome if exact, else on the network's scale."""
        self.actions, self.proven = np.zeros(count, np.int64), np.zeros(count, np.bool_)

    def lacking(self, ids: Rows) -> Rows:
        """Return the `ids` that have no value yet, once each, from the last to appear backwards.

        Endgames thus come first, which helps the solver most.
        """
        ids = ids[np.isnan(self.values[ids])][::-1]
        return ids[np.sort(np.unique(ids, return_index=True)[1])]


class Reviewer:
    def __init__(
        self, model: Trained, solve_size: int | None = None, first_wins: bool = False
    ) -> None:
        """By default the game's solver is given what takes it about a millisecond.

        `first_wins` says that the first mover is known to have a win.
        """
        self._first_wins = first_wins
        self._engine, self._oracle = model.engine, model.engine.oracle_at_hand()
        self._solve_size, self._block = None, GAMES_AT_ONCE
        if oracle := self._oracle:
            quick = max(oracle.table_size + QUICK_REACH, FEWEST_SOLVED)
            most = min(oracle.largest, int(oracle.sizes(self._engine.start())[0]))
            self._solve_size = min(quick if solve_size is None else solve_size, most)
            # A step of size doubles the solver's time, and progress is reported between blocks.
            self._block = max(GAMES_AT_ONCE >> max(self._solve_size - quick, 0), 1)
        self._glance, self._study = SIMULATIONS[bool(oracle)]
        self._level = max(LEVEL, LEVEL_SHARE * self._engine.narrowest_win)
        self._search = self._engine.search(model.evaluator, oracle)

    def review(self, log: Log, progress: Callable[[int], None] = lambda games: None) -> GameReview:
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
        self._appraise(distinct, ids[:1], studies, self._study)
        start = 1 if self._first_wins else int(self._outcomes(studies.values[ids[0]]))
        first, blameless = self._engine.movers(log.positions[:1])[0], self._blameless(log, mistakes)
        doomed = {1: 1 - first, -1: first}.get(start)
        return replace(
            summed_up(log.games, mistakes, self._solve_size),
            blameless=tuple(blameless),
            lost_from_start=tuple(game for game, loser in blameless.items() if loser == doomed),
            start_proven=self._first_wins or bool(studies.proven[ids[0]]),
        )

    def _blameless(self, log: Log, mistakes: list[Mistake]) -> dict[int, int]:
        """The loser of each game that was lost with no mistake of theirs."""
        engine = self._engine
        blamed = {
            (one.game, int(engine.movers(np.array([one.position], np.uint8))[0]))
            for one in mistakes
        }
        results = enumerate(engine.results(log.positions[log.bounds[1:] - 1]).tolist())
        losers = {game: int(result > 0) for game, result in results if abs(result) > 0}
        return {game: seat for game, seat in losers.items() if (game, seat) not in blamed}

    def _mistakes(
        self,
        log: Log,
        games: range,
        distinct: States,
        ids: Rows,
        glances: _Appraisals,
        studies: _Appraisals,
    ) -> list[Mistake]:
        rows = np.arange(log.bounds[games.start], log.bounds[games.stop])
        self._appraise(distinct, ids[rows], glances, self._glance)
        rows, engine = np.setdiff1d(rows, log.bounds - 1), self._engine
        actions = np.concatenate([log.games[game].moves for game in games])

        def worth(known: _Appraisals, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
            """Return the values before and after the move at each row, both for its mover."""
            again = engine.movers(log.positions[rows]) == engine.movers(log.positions[rows + 1])
            return known.values[ids[rows]], np.where(again, 1, -1) * known.values[ids[rows + 1]]

        before, after = worth(glances, rows)
        suspect = self._fell(before + SUSPECT_SLACK, after) | self._fell(
            before, after - SUSPECT_SLACK
        )
        suspect &= engine.legal(log.positions[rows]).sum(axis=1) > 1
        rows, actions = rows[suspect], actions[suspect]
        self._appraise(distinct, ids[np.concatenate([rows, rows + 1])], studies, self._study)
        (before, after), better = worth(studies, rows), studies.actions[ids[rows]]
        numbers = np.searchsorted(log.bounds, rows, "right") - 1
        proven = studies.proven[ids[rows]] & studies.proven[ids[rows + 1]]
        waiting = (1 - engine.movers(log.positions[rows])).tolist()
        return [
            Mistake(
                game=int(numbers[at]),
                move=int(rows[at] - log.bounds[numbers[at]]) + 1,
                by_model=waiting[at] == log.games[numbers[at]].human,
                position=tuple(log.positions[rows[at]].tolist()),
                action=int(actions[at]),
                better=int(better[at]),
                before=int(self._outcomes(before[at])),
                after=int(self._outcomes(after[at])),
                proven=bool(proven[at]),
            )
            for at in np.flatnonzero(self._fell(before, after) & (better != actions))
        ]

    def _appraise(self, distinct: States, ids: Rows, known: _Appraisals, simulations: int) -> None:
        engine, oracle, ids = self._engine, self._oracle, known.lacking(ids)
        states = distinct[ids]
        known.values[ids] = np.sign(engine.for_seats(engine.results(states), engine.movers(states)))
        known.proven[ids], ids = True, ids[np.isnan(known.values[ids])]
        if oracle:
            solvable = oracle.sizes(distinct[ids]) <= (self._solve_size or 0)
            solved, ids = ids[solvable], ids[~solvable]
            outcomes = oracle.outcomes(distinct[solved])
            known.values[solved], known.actions[solved] = outcomes.max(1), outcomes.argmax(1)
        found = self._search.run(distinct[ids], simulations)
        known.actions[ids], values = found.preference.argmax(axis=1), found.best_values
        known.proven[ids] = proven = found.proven
        known.values[ids] = np.where(proven, np.sign(values), values)

    def _outcomes(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(np.sign(values) * (np.abs(values) > self._level))

    def _fell(self, before: np.ndarray, after: np.ndarray) -> Mask:
        fell = self._outcomes(before) > self._outcomes(after)
        return np.asarray(fell & (before - after >= CLEAR_FALL))


def summed_up(
    games: list[LoggedGame], mistakes: list[Mistake], solve_size: int | None
) -> GameReview:
    results = Counter((1 - game.human, game.winner) for game in games if game.human is not None)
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
    return GameReview(seats, mistakes, losses, unexplained, solve_size)
