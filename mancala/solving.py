"""The exact result of every move of a Kalah position."""

from functools import cached_property

from cluster.display import building
from cluster.run.config import Config, load_config
from mancala.engine import rules
from mancala.engine.notation import KalahNotation
from mancala.engine.solver import Solver
from mancala.model import Board
from mancala.training.game import kalah_game
from selfplay_common.errors import InputError, RunError
from selfplay_rules.arguments import Overrides, as_settings, check_positive
from selfplay_rules.engine.engine import ILLEGAL, UNKNOWN


class ExactSolver:
    """Solves positions of the config's variant, and remembers its work from one to the next."""

    def __init__(self, config: Config | None = None) -> None:
        notation = kalah_game((config or load_config()).kalah).notation
        assert isinstance(notation, KalahNotation)
        self._notation, self._engine = notation, notation.engine

    @cached_property
    def _solver(self) -> Solver:
        with building("the endgame table") as report:
            self._engine.prepare(report)
        return Solver(self._engine.oracle.table, bits=24)

    def margins(self, board: Board, *, side: int = 0, seconds: float = 1800) -> list[int | None]:
        """The mover's exact final margin after each action, or None if it is illegal.

        The first call builds the endgame table if need be. Raises RunError after `seconds`.
        """
        check_positive("seconds", seconds, 1e6)
        position = self._notation.read_one(board, side=side)
        if rules.stones_left(position)[0] > (most := self._solver.largest):
            raise InputError(f"the solver takes at most {most} stones in play")
        margins = self._solver.margins(position, seconds)[0].tolist()
        if UNKNOWN in margins:
            raise RunError(f"not solved in {seconds:g} seconds: --seconds allows more")
        return [None if margin == ILLEGAL else margin for margin in margins]


def solve(
    board: Board, *, side: int = 0, seconds: float = 1800, overrides: Overrides | None = None
) -> list[int | None]:
    """`ExactSolver.margins` of one position. `overrides` choose the variant and its table."""
    solver = ExactSolver(load_config("default", as_settings(overrides)))
    return solver.margins(board, side=side, seconds=seconds)
