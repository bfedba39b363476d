"""What an export compiles of a game, beside the `Moves` of its search.

A *position* here is the bytes of the array that a client holds, as `Notation.arrays` gives it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from selfplay_common.jit import compiled_methods
from selfplay_rules.search.moves import Boards, Moves

if TYPE_CHECKING:
    from selfplay_rules.engine.engine import Oracle

Bounds = NDArray[np.int32]
"""(actions, 2): the least and the most that the mover's final margin can be after each action."""
UNBOUNDED = 2**30
WHOLE_BOARD = -1
"""In place of an action, it asks `draw_into` for the board."""


@dataclass(frozen=True)
class EntryPoint:
    """Stands for the address of the C function that `compile` gives, in the export's process."""

    compile: Callable[[], Any]


@compiled_methods
class PortableRules(Protocol):
    """A NamedTuple whose methods are compiled into an export. They take whole states."""

    def read_into(self, position: Boards, state: Boards) -> bool:
        """Says whether the position could be one of the game's."""

    def write_into(self, state: Boards, position: Boards) -> None: ...

    def step_into(self, state: Boards, action: int, after: Boards) -> None: ...

    def options_into(self, state: Boards, options: np.ndarray) -> int:
        """Write each `OPTION`, in order, and count them."""

    def mover_of(self, state: Boards) -> int:
        """The seat to move, or CHANCE, or NOBODY."""

    def result_of(self, state: Boards, seat: int) -> float:
        """A seat's score in a finished game, as a share of the stakes."""

    def draw_into(self, state: Boards, action: int, cells: NDArray[np.int32]) -> None:
        """For the page: the board, or the cells to click for an action."""

    def have_failed(self) -> bool:
        """Whether the rules, or the search's `Moves`, have failed since this was last asked."""


@compiled_methods
class Prover(Protocol):
    """An exact solver, which a search by time gives a part of its time."""

    def prove(self, state: Boards, bounds: Bounds) -> bool:
        """Narrow the bounds for about a millisecond, and say whether to go on."""

    def worth_of(self, margin: int) -> float:
        """What a final margin is worth on the network's scale."""


class NoProver(NamedTuple):
    unused: int = 0

    def prove(self, state: Boards, bounds: Bounds) -> bool:
        return False

    def worth_of(self, margin: int) -> float:
        return 0.0


@dataclass(frozen=True)
class Portable:
    rules: PortableRules
    moves: Moves
    """As `Engine.moves` gives them, with an `EntryPoint` in place of any address."""
    prover: Prover = field(default_factory=NoProver)
    oracle: "Oracle | None" = None
    """The solver whose table the moves use."""
    stamp: str = ""
    """Tells apart the code that each `EntryPoint` stands for."""
    cached: bool = True
    """Whether the stamp covers all of that code."""
    page: Mapping[str, Any] = field(default_factory=dict)
    """What the page's scripts are told of the game."""
    drawn: Callable[[Boards, int], np.ndarray] | None = None
    """What `draw_into` must write, if the game has a board for the page."""
