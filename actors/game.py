"""What a game must provide. Nothing outside a game's own package looks inside its arrays.

A *position* is one row of an array, and holds all that the future depends on: whose turn it is, and
the seed of any dice. A *seat* is a player's number, from 0. A *record* is one fixed-size item of
training data.
"""

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from selfplay_common.arrays import Evaluator, Floats, Weights
from selfplay_common.seam import Batch, Decisions, Layout, Trace

Compiler = Callable[[Weights], Evaluator]
"""A function that turns weights into an evaluator, so a game needs no torch for fast inference."""


class Player(Protocol):
    def decide(self, positions: np.ndarray, rng: Generator) -> Decisions:
        """Make one move in each of some unfinished positions."""


def manner_of(player: Player) -> str:
    """How a player chooses its moves, if it has a phrase for that as its `manner`."""
    return getattr(player, "manner", "") or "as its game defines"


class Probes(Protocol):
    @property
    def representative(self) -> bool:
        """Whether the probes cover enough of the game to say which of two networks is better."""

    def measure(self, evaluator: Evaluator) -> dict[str, float]:
        """Score a network. The scores are named `tactics/...` and `agreement/...`.

        Each is a share from 0 to 1, and higher is better.

        Breakdowns named `by_QUANTITY/NAME/FIRST-LAST` are plotted, and not scored.
        """


class Game(Protocol):
    @property
    def name(self) -> str:
        """The game and variant, such as `chess-960`. Models of one name can play each other."""

    @property
    def layout(self) -> Layout: ...

    @property
    def record(self) -> np.dtype: ...

    @property
    def stakes(self) -> int:
        """The most that one game can win or lose, where a plain win is 1."""

    @property
    def weights_file(self) -> str:
        """The name, among the exported files, of the one that `load` and `reference` read."""

    @property
    def serving_module(self) -> str:
        """The module whose `_load_pyfunc` opens a `weights_file` for MLflow."""

    @property
    def bytes_a_game(self) -> int:
        """Roughly the bytes of memory that each concurrent game of self-play needs."""

    @property
    def table_bytes(self) -> int:
        """The bytes of memory that the game's tables need on each machine."""

    def prepare(self, progress: Callable[[int, int], None]) -> None:
        """Build the tables that this machine lacks, calling `progress(done, total)` meanwhile."""

    def warm_up(self) -> None:
        """Compile what self-play and the gate will run."""

    def starts(self, count: int, rng: Generator) -> np.ndarray:
        """Varied unfinished positions to begin self-play from."""

    def read_starts(self, data: bytes) -> np.ndarray:
        """The unfinished positions, at least one, in a user's file. Raises InputError."""

    def openings(self, count: int, rng: Generator) -> np.ndarray:
        """Distinct, near-balanced positions for matches: `count`, or fewer in a small game."""

    def movers(self, positions: np.ndarray) -> NDArray[np.integer]:
        """Return the seat that is to move in each position."""

    def finished(self, positions: np.ndarray) -> NDArray[np.bool_]: ...

    def points(self, finals: np.ndarray, seats: NDArray[np.integer]) -> Floats:
        """Score each finished game for its seat, from 0 (lost `stakes`) to 1 (won `stakes`)."""

    def features(self, positions: np.ndarray) -> Floats:
        """Return the network's input features for each position."""

    def explorer(self, evaluator: Evaluator) -> Player:
        """Make the player that explores and learns in self-play."""

    def contender(self, evaluator: Evaluator) -> Player:
        """Make a player that uses the network to win, without exploring, as in the gate."""

    def opponent(self, name: str, files: Mapping[str, bytes], compiler: Compiler) -> Player:
        """A fixed opponent. `files` holds the contents of its `opponent_files`."""

    def opponent_files(self, name: str) -> list[str]:
        """The user's files that an opponent needs. Raises InputError for an unknown name."""

    def suits(self, name: str) -> bool:
        """Whether an opponent can play this variant: False if it ships for another one."""

    def records(self, trace: Trace, rng: Generator) -> np.ndarray:
        """Make training records from finished games in which player 0 was an `explorer`."""

    def batch(self, records: np.ndarray, rng: Generator) -> Batch: ...

    def probes(self, count: int, rng: Generator) -> Probes:
        """Make tests with known answers, on about `count` positions that the game generates."""

    def export(self, weights: Weights, provenance: Mapping[str, str]) -> dict[str, bytes]:
        """The files to publish, by name."""

    def load(self, data: bytes) -> Weights:
        """The weights in an exported `weights_file`."""

    def adopt(self, data: bytes) -> Weights:
        """Read weights to begin training from, out of a compatible variant's `weights_file`.

        They have the names that a network gives its own. Raises InputError.
        """

    def reference(self, data: bytes) -> Evaluator:
        """Evaluate an exported `weights_file` by a forward pass independent of the learner's."""


def seats_of(game: Game) -> int:
    """A game has two seats, unless it has a number of `seats`."""
    return getattr(game, "seats", 2)


def is_cooperative(game: Game) -> bool:
    """Whether all seats have one score, as in a solo game. Such a game has `scores` too."""
    return getattr(game, "is_cooperative", False)


def scores_of(game: Game, finals: np.ndarray, seats: NDArray[np.integer]) -> Floats:
    """Each seat's final score in the game's own terms: its `scores`, or what `points` stand for."""
    own = getattr(game, "scores", None)
    return own(finals, seats) if own else game.stakes * (2 * game.points(finals, seats) - 1)
