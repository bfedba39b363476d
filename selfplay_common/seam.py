"""The plain data that passes between a game and the code that trains it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from selfplay_common.arrays import Floats, Weights

if TYPE_CHECKING:
    from selfplay_common.patterns import Patterns
    from selfplay_common.user_files import UserFile


@dataclass(frozen=True)
class Head:
    """One output of a network, and how it is trained.

    `cross_entropy` fits logits to a distribution, leaving out entries whose target is negative.
    `any_of` makes it likely that one of the entries marked 1 is chosen, leaving out the same.
    `options` is `cross_entropy` over the batch's `options`, each a signed sum of outputs.
    `tanh` fits tanh of each output to a target in [-1, 1] by squared error.
    `sinh` fits sinh of each output to a target of any size, by its error relative to that size.
    `huber` fits the outputs themselves.
    """

    name: str
    size: int
    loss: Literal["cross_entropy", "any_of", "options", "tanh", "sinh", "huber"]
    weight: float = 1.0
    helps: str | None = None
    """If set, this head shares the hidden layer of the head named, and exists only in training."""


class Board(NamedTuple):
    """What a game's features show of a board whose cells each hold one of a few things."""

    shape: tuple[int, int, int]
    """Planes, rows and columns."""
    marks: list[tuple[int, float]]
    """For each thing that a cell can hold, a plane and the number that is then on it."""
    switch: list[int]
    """The first plane, if any, that is all 0 in some positions and all 1 in the others."""
    symmetries: list[NDArray[np.int64]]
    """Grids of cells' numbers, turned or mirrored in each way that leaves the game the same."""
    peaks: list[float]
    """The largest size of a number on each plane."""


def _no_board() -> None:
    return None


@dataclass(frozen=True)
class Layout:
    """What a game asks of a network. An evaluator's columns follow the order of `heads`."""

    inputs: int
    heads: tuple[Head, ...]
    thresholds: tuple[tuple[int, float], ...] = ()
    """The (input, level) thresholds that first-layer units start out detecting, best first."""
    least_deviation: float = 0.01
    """Inputs are divided by their deviation in the first batch, or by this if it is larger."""
    shape: tuple[int, ...] = ()
    """The shape of one position's features, in a game that can have other networks than dense."""
    module: "UserFile | None" = None
    """The user's own network, for weights that were trained in it."""
    board: Callable[[], Board | None] = field(default=_no_board, compare=False)
    """Finds the board in the features, which may take a few random games."""
    patterns: "Patterns | None" = field(default=None, compare=False)
    """Those of the network that training goes on from, since an edit may change what is found."""

    @property
    def head_names(self) -> list[str]:
        """The heads that an evaluator computes."""
        return [head.name for head in self.heads if head.helps is None]


class Batch(NamedTuple):
    features: Floats
    """The inputs, as (n, inputs) or (n, choices, inputs).

    With choices, a head's outputs for all the choices of a row stand side by side.
    """
    targets: dict[str, Floats]
    """Each head's targets, as (n, size), by the head's name."""
    weights: dict[str, Floats]
    """Each row's weight in each head's loss, as (n, 1). For `huber` it may be (n, size)."""
    options: NDArray[np.int16] | None = None
    """The options that an `options` head chooses among, as (n, options, terms).

    An option's score is a sum: term k adds output k, counted from 1; -k subtracts it; 0 is padding.
    """


class Candidate(NamedTuple):
    """The learner's weights at some step, with sample features and outputs to check an export."""

    weights: Weights
    steps: int
    features: Floats
    outputs: Floats


class Decisions(NamedTuple):
    """A player's answer to n positions."""

    positions: np.ndarray
    """The n positions after the player's moves."""
    notes: np.ndarray
    """What the player learned about each position that it was given: (n,), of the game's type."""


class Trace(NamedTuple):
    """The moves of finished games. Every field but `finals` has one row for each move.

    The rows of one game are together and in order.
    """

    games: NDArray[np.int64]
    """Which game the move was in: an index into `finals`."""
    positions: np.ndarray
    """The position before the move."""
    notes: np.ndarray
    players: NDArray[np.int64]
    """Who moved: an index into the list of players. In self-play the learning side is 0."""
    finals: np.ndarray
    """Each game's last position."""
