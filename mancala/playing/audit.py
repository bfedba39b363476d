"""The search for games that a model fails to win in the client, from positions that are won."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise

import numpy as np
from numpy.typing import NDArray

from actors.adversary import Adversary, Front, line_to
from mancala.client.checks import CLIENT
from mancala.client.forward import Network
from mancala.client.player import ClientPlayer
from mancala.engine import rules
from mancala.engine.rules import Positions
from mancala.engine.search import Search
from mancala.training.game import Kalah
from mancala.training.players import PLAY_TO_WIN, preference, utilities
from selfplay_common.arrays import Floats

LOSING_FIRST_MOVES = (0, 1, 3, 4)
"""In the client's variant the first player has a proven win, which these actions hand over."""
FIRST_WIDTH, WIDENING = 50, 3
JUDGE_SIMULATIONS, JUDGE_REACH = 32, 4
"""The adversary solves positions this many stones beyond the table, and searches the rest."""
MOVES_AT_ONCE = 128
"""The model's moves between looks at the clock."""


@dataclass(frozen=True)
class Line:
    """A whole game that the model did not win."""

    model_side: int
    moves: tuple[int, ...]
    """Both sides' actions from the start, counted from 0."""
    model_stones: int
    adversary_stones: int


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


class _OutOfTime(Exception):
    pass


class Auditor:
    """`network` is the adversary's own, and may be any fast one of the model's variant."""

    def __init__(self, client: ClientPlayer, game: Kalah, network: Network) -> None:
        self._client, self._game, self._variant = client, game, game.variant
        self._utility = utilities(game.variant, game.settings.labels.margin_weight)
        self._search = Search(network, game.variant, game.solver.table, self._utility, PLAY_TO_WIN)
        self._answers: dict[bytes, int] = {}
        # Loads the kernels, outside any seat's time.
        self._judged(self._answered(np.inf, game.variant.start()), np.zeros(1, np.int64))

    def audit(
        self,
        side: int,
        seconds: float,
        most_lines: int,
        say: Callable[[str], None] = lambda _: None,
    ) -> SeatAudit:
        """Search ever more widely, until the time is up or there are so many lines."""
        deadline, asked = time.monotonic() + seconds, len(self._answers)
        adversary = Adversary(self._game, partial(self._answered, deadline), self._judged, floor=-2)
        starts, lines = self._starts(side), dict[bytes, Line]()
        width, finished, exhaustive = FIRST_WIDTH, 0, False
        while time.monotonic() < deadline and len(lines) < most_lines and not exhaustive:
            fronts: list[Front] = []
            with suppress(_OutOfTime):
                for front in adversary.attack(starts, np.full(len(starts), side), width):
                    fronts.append(front)
                finished, exhaustive = width, all(len(one.values) < width for one in fronts)
            # Lines that differ for a while often end alike.
            for positions in self._beating(fronts, side, 10 * most_lines):
                if len(lines) < most_lines:
                    lines.setdefault(positions[-1].tobytes(), self._line(positions, side))
            say(f"Side {side}, {width:,} positions a move: {len(lines):,} found so far.")
            width *= WIDENING
        return SeatAudit(side, (*lines.values(),), finished, len(self._answers) - asked, exhaustive)

    def _starts(self, side: int) -> Positions:
        start = self._variant.start()
        if side == 0 or self._variant != CLIENT:
            return start
        return self._game.branches(start).positions[list(LOSING_FIRST_MOVES)]

    def _answered(self, deadline: float, positions: Positions) -> Positions:
        return rules.play(positions, self._actions(positions, deadline), self._variant)

    def _actions(self, positions: Positions, deadline: float) -> NDArray[np.int64]:
        keys = [position.tobytes() for position in positions]
        fresh = [row for row, key in enumerate(keys) if key not in self._answers]
        for first in range(0, len(fresh), MOVES_AT_ONCE):
            if time.monotonic() > deadline:
                raise _OutOfTime
            rows = fresh[first : first + MOVES_AT_ONCE]
            actions = self._client.actions(positions[rows]).tolist()
            self._answers.update(zip((keys[row] for row in rows), actions, strict=True))
        return np.array([self._answers[key] for key in keys], np.int64)

    def _judged(self, positions: Positions, seats: NDArray[np.int64]) -> Floats:
        """Minus infinity is a proof that the model cannot win against perfect play."""
        variant, solver, moving = self._variant, self._game.solver, positions[:, -1] == seats
        signs, values = np.where(moving, 1, -1), np.empty(len(positions), np.float32)
        proven = rules.stones_left(positions) <= solver.table.stones + JUDGE_REACH
        margins = signs[proven] * solver.margins(positions[proven]).max(axis=1)
        values[proven] = np.where(margins > 0, self._utility[variant.total + margins], -np.inf)
        if len(rows := np.flatnonzero(~proven)):
            found = self._search.run(positions[rows], np.full(len(rows), JUDGE_SIMULATIONS))
            best = preference(found.visits, found.values).argmax(axis=1)
            values[rows] = signs[rows] * found.values[np.arange(len(rows)), best]
        stores = np.where(moving, positions[:, variant.pits], positions[:, -2])
        values[stores > variant.total // 2] = np.inf
        return values

    def _beating(self, fronts: list[Front], side: int, most: int) -> list[Positions]:
        """The positions of so many games that beat the model, with the adversary's end perfect."""
        ends = (
            (number, row)
            for number, front in enumerate(fronts, start=1)
            for row in np.flatnonzero(front.beaten).tolist()
        )
        lines = [list(line_to(fronts[:number], row)) for number, row in islice(ends, most)]
        while going := [line for line in lines if not rules.finished(line[-1][None])[0]]:
            lasts = np.array([line[-1] for line in going])
            actions, theirs = self._game.solver.margins(lasts).argmax(axis=1), lasts[:, -1] == side
            actions[theirs] = self._actions(lasts[theirs], np.inf)
            for line, after in zip(going, rules.play(lasts, actions, self._variant), strict=True):
                line.append(after)
        before = [] if len(self._starts(side)) == 1 else [self._variant.start()[0]]
        return [np.array(before + line)[:, None] for line in lines]

    def _line(self, positions: Positions, side: int) -> Line:
        def action(before: Positions, after: Positions) -> int:
            _, actions, reached = self._game.branches(before)
            return int(actions[(reached == after).all(axis=1)][0])

        stores = rules.to_absolute(positions[-1])[0].reshape(2, -1)[:, -1].tolist()
        moves = tuple(action(*pair) for pair in pairwise(positions))
        return Line(side, moves, stores[side], stores[1 - side])
