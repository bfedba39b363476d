"""The search for games in which a model lets an adversary off with a draw, or loses to it."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from selfplay_common.arrays import Floats
from selfplay_rules.engine.engine import Actions, States
from selfplay_rules.playing.adversary import Adversary, Front, line_to
from selfplay_rules.playing.logs import Log, LoggedGame, Place, replay
from selfplay_rules.playing.review import Reviewer
from selfplay_rules.training.export import Trained
from selfplay_rules.training.game import RulesGame
from selfplay_rules.training.players import SteadyPlayer

FIRST_WIDTH, WIDENING = 50, 3
JUDGE_SIMULATIONS, JUDGE_REACH = 32, 4
"""The adversary solves positions this much larger than the oracle's table, and searches others."""
FINISHING_SIMULATIONS = 2048
"""With no oracle, the search by which the adversary plays out a line that it has proven."""
MOVES_AT_ONCE = 128
"""The model's moves between looks at the clock."""


@dataclass(frozen=True)
class Line:
    """A whole game that the model did not win."""

    model_side: int
    moves: tuple[int, ...]
    """Both sides' actions from the start, counted from 0."""
    result: float
    """The model's score."""
    mistake: int | None
    """The first move, counted from 1, at which a deeper search finds that the model went wrong."""
    mistake_proven: bool

    @property
    def verdict(self) -> str:
        return "Lost" if self.result else "Drawn"


@dataclass(frozen=True)
class SeatAudit:
    model_side: int
    lines: tuple[Line, ...]
    """Each has an ending of its own."""
    width: int
    """The most positions a move that were followed to the end of the game."""
    positions: int
    """The distinct positions in which the model was asked for its move."""
    exhaustive: bool
    """Whether every line was followed."""


class Auditor:
    def __init__(self, game: RulesGame, victim: SteadyPlayer, model: Trained) -> None:
        """The adversary judges with `model`, which may be the victim's network at any precision."""
        self._game, self._victim, self._engine = game, victim, model.engine
        self._oracle = game.engine.oracle
        self._search = model.engine.search(model.evaluator, self._oracle)
        self._reviewer, self._answers = Reviewer(model), dict[bytes, int]()
        # Loads the kernels, outside any seat's time.
        self._judged(False, self._answered(np.inf, self._engine.start()), np.zeros(1, np.int64))

    def audit(
        self,
        side: int,
        won_after: Sequence[list[int]],
        seconds: float,
        most_lines: int,
        say: Callable[[str], None] = lambda _: None,
    ) -> SeatAudit:
        """Search ever more widely, until the time is up or there are so many lines.

        `won_after` has the first moves after which `side` is known to win. With none, the audit
        begins at the start, and keeps only the games in which it finds a mistake.
        """
        deadline, asked, won = time.monotonic() + seconds, len(self._answers), bool(won_after)
        answer, judge = partial(self._answered, deadline), partial(self._judged, won)
        adversary, lines = Adversary(self._engine, answer, judge), dict[bytes, Line]()
        starts = np.concatenate([self._game.notation.after(one) for one in won_after or [[]]])
        openings = dict(zip(map(bytes, starts), won_after or [[]], strict=True))
        width, finished, exhaustive = FIRST_WIDTH, 0, False
        while time.monotonic() < deadline and len(lines) < most_lines and not exhaustive:
            fronts: list[Front] = []
            with suppress(TimeoutError):
                for front in adversary.attack(starts, np.full(len(starts), side), width):
                    fronts.append(front)
                finished, exhaustive = width, all(len(one.values) < width for one in fronts)
            # Lines that differ for a while often end alike, or hold no mistake.
            games = self._played_out(fronts, side, 10 * most_lines)
            moves = [openings[bytes(one[0])] + self._actions_along(one) for one in games]
            for states, line in zip(games, self._lines(moves, side), strict=True):
                if len(lines) < most_lines and line.result <= 0 and (won or line.mistake):
                    lines.setdefault(bytes(states[-1]), line)
            say(f"Side {side}, {width:,} positions a move: {len(lines):,} found so far.")
            width *= WIDENING
        return SeatAudit(side, (*lines.values(),), finished, len(self._answers) - asked, exhaustive)

    def _answered(self, deadline: float, states: States) -> States:
        return self._engine.play(states, self._actions(states, deadline))

    def _actions(self, states: States, deadline: float) -> Actions:
        keys = list(map(bytes, states))
        fresh = [row for row, key in enumerate(keys) if key not in self._answers]
        for first in range(0, len(fresh), MOVES_AT_ONCE):
            if time.monotonic() > deadline:
                raise TimeoutError
            rows = fresh[first : first + MOVES_AT_ONCE]
            actions = self._victim.actions(states[rows]).tolist()
            self._answers.update(zip((keys[row] for row in rows), actions, strict=True))
        return np.array([self._answers[key] for key in keys], np.int64)

    def _judged(self, won: bool, states: States, seats: NDArray[np.int64]) -> Floats:
        """Minus infinity is a proof that the model loses, or only draws a game that was `won`."""
        engine, oracle = self._engine, self._oracle
        values, proven = np.empty(len(states), np.float32), np.zeros(len(states), np.bool_)
        if oracle:
            proven = oracle.sizes(states) <= oracle.table_size + JUDGE_REACH
            values[proven] = engine.utility(oracle.margins(states[proven]).max(axis=1))
        found = self._search.run(states[rest := ~proven], JUDGE_SIMULATIONS)
        values[rest], proven[rest] = found.best_values, found.proven
        values *= np.where(engine.movers(states) == seats, 1, -1)
        values[proven & ((values <= 0) if won else (values < 0))] = -np.inf
        values[engine.for_seats(engine.results(states), seats) > 0] = np.inf
        return values

    def _played_out(self, fronts: list[Front], side: int, most: int) -> list[States]:
        """The states of so many games that beat the model, losses before draws."""
        engine = self._engine
        ends = sorted(
            (front.values[row] == 0, number, row)
            for number, front in enumerate(fronts, start=1)
            for row in np.flatnonzero(front.beaten).tolist()
        )
        lines = [list(line_to(fronts[:number], row)) for _, number, row in ends[:most]]
        while going := [line for line in lines if not engine.finished(line[-1][None])[0]]:
            lasts = np.array([line[-1] for line in going])
            theirs, actions = engine.movers(lasts) == side, np.empty(len(lasts), np.int64)
            actions[theirs], ours = self._actions(lasts[theirs], np.inf), lasts[~theirs]
            if self._oracle:
                actions[~theirs] = self._oracle.margins(ours).argmax(axis=1)
            else:
                found = self._search.run(ours, FINISHING_SIMULATIONS)
                actions[~theirs] = found.preference.argmax(axis=1)
            for line, after in zip(going, engine.play(lasts, actions), strict=True):
                line.append(after)
        return [np.array(line) for line in lines]

    def _actions_along(self, states: States) -> list[int]:
        rows, actions = np.nonzero(self._engine.legal(states[:-1]))
        leads_on = (self._engine.play(states[rows], actions) == states[rows + 1]).all(axis=1)
        firsts = np.unique(rows[leads_on], return_index=True)[1]
        return [*map(int, actions[leads_on][firsts])]

    def _lines(self, moves: list[list[int]], side: int) -> list[Line]:
        engine, games = self._engine, [LoggedGame(Place(1, 1), one, 1 - side) for one in moves]
        positions, lengths, _ = replay(engine, games)
        log = Log(games, [], positions, np.cumsum([0, *lengths]))
        mistakes = (one for one in reversed(self._reviewer.review(log).mistakes) if one.by_model)
        firsts = {one.game: (one.move, one.proven) for one in mistakes}
        scores = engine.stakes * engine.for_seats(
            engine.results(positions[log.bounds[1:] - 1]), side
        )
        return [
            Line(side, tuple(one), round(float(score), 4) + 0.0, *firsts.get(number, (None, False)))
            for number, (one, score) in enumerate(zip(moves, scores, strict=True))
        ]
