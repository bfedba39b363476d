"""What the search asks of a game: its sizes, and its moves in a form that compiles."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from selfplay_common.arrays import Floats
from selfplay_common.jit import compiled_methods

Boards = NDArray[np.uint8]
"""A position as bytes, or a row for each of several. It says nothing of the dice to come."""
CHANCE, NOBODY = -1, -2
"""In place of a seat: who moves when the dice are rolled, and when the game is over."""
OPTION = np.dtype([("action", "i4"), ("odds", "f4")])
"""A legal action, or an outcome of chance and its probability."""


class Sizes(NamedTuple):
    actions: int
    board_bytes: int
    inputs: int
    key_offset: int = 0
    """Boards that are the same from this byte on get the same answer from a network."""
    slots: int = 0
    """A node's edges, in a game that lists its legal actions. With 0, each action has an edge."""
    seats: int = 2
    values: int = 1
    """A network's values: the mover's, and then the next seats' unless they follow from it."""
    outcomes: int = 0
    """The outcomes that chance has."""

    @property
    def is_duel(self) -> bool:
        """Whether two players have opposite scores and no dice."""
        return (self.seats, self.values, self.outcomes) == (2, 1, 0)

    @property
    def edges(self) -> int:
        """The most actions of one position that a search looks at."""
        return min(self.slots or self.actions, self.actions)


@compiled_methods
class Moves(Protocol):
    """A NamedTuple whose methods are compiled into the search."""

    def play_into(self, board: Boards, action: int, after: Boards) -> tuple[int, bool, float]:
        """Write the board that `action` leads to.

        Returns 1 if the same side moves next and otherwise -1, whether the move's value is known
        exactly, and if so that value for the side that made it. Only a duel's search reads those.
        """

    def allows(self, board: Boards, action: int) -> bool:
        """It is asked only in a game with no `slots`."""

    def encode_into(self, boards: Boards, features: Floats) -> None:
        """Write each board's row of the network's inputs."""

    def adjust_priors(self, priors: Floats, features: Floats, board: Boards) -> None:
        """Change one board's priors in place. It is called only under `Tuning.adjusts_priors`."""


@compiled_methods
class ListedMoves(Moves, Protocol):
    """What a game with `slots` adds. Every game that is not a duel has them."""

    def list_into(self, board: Boards, options: np.ndarray) -> int:
        """Write each `OPTION` of an unfinished board, in order, and count them."""

    def seat_of(self, board: Boards) -> int:
        """The seat to move, or CHANCE, or NOBODY."""

    def score_of(self, board: Boards, seat: int) -> float:
        """What a finished game is worth to `seat`, from -1 to 1, or else `Engine.banked`."""
