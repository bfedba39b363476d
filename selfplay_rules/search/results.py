"""What a search found at its roots."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from selfplay_common.arrays import Floats


@dataclass(frozen=True)
class Searched:
    """Arrays are (n, edges), unless they say otherwise."""

    actions: NDArray[np.int64]
    """The action of each edge, or -1 if it has no legal one."""
    priors: Floats
    visits: Floats
    worths: Floats
    """(n, edges, values): each edge's values as a network has them, or a guess if it is untried."""
    exact: NDArray[np.bool_]
    """Whether each edge's values are proven, in a search that keeps proofs."""
    scaled_values: Floats
    """`values`, stretched so that they differ about as much as a duel's do."""
    preference: Floats
    """The edge to play has the highest."""
    proven: NDArray[np.bool_]
    """(n,): whether each root's value is exact."""

    @property
    def legal(self) -> NDArray[np.bool_]:
        return self.actions >= 0

    @property
    def values(self) -> Floats:
        """Each edge's value for the mover."""
        return self.worths[:, :, 0]

    @property
    def best_values(self) -> Floats:
        """(n,): the value of each root's preferred action."""
        return self.values[np.arange(len(self.values)), self.preference.argmax(axis=1)]

    def foreseen(self, edges: NDArray[np.int64]) -> tuple[Floats, Floats]:
        """Two (n, values) arrays, from which TD(lambda) finds what was expected of these edges.

        That is the first, plus the second of the position that the game then reaches.
        """
        worths = self.worths[np.arange(len(edges)), edges]
        return worths, np.zeros_like(worths)

    def spread(self, by_edge: np.ndarray, actions: int, missing: float) -> np.ndarray:
        """An array with a column for each of the game's `actions`, in place of each edge."""
        rows, edges = np.nonzero(self.legal)
        found = np.full((len(by_edge), actions, *by_edge.shape[2:]), missing, by_edge.dtype)
        found[rows, self.actions[rows, edges]] = by_edge[rows, edges]
        return found

    def by_action(self, actions: int) -> Self:
        """The same, with an edge for each of the game's `actions`."""
        missing = {name: 0.0 for name, array in vars(self).items() if array.ndim > 1}
        missing |= {"actions": -1, "worths": -1, "preference": -np.inf}
        arrays = {name: self.spread(vars(self)[name], actions, missing[name]) for name in missing}
        return replace(self, **arrays)


@dataclass(frozen=True)
class Expectations(Searched):
    """What expectimax found."""

    firsts: Floats
    """As `worths`, by the network alone: its mean over the dice that follow each move."""
    estimates: Floats
    """(n * values,): the network's own values of the roots."""

    def foreseen(self, edges: NDArray[np.int64]) -> tuple[Floats, Floats]:
        """The network's value after the dice, less its mean before them, is luck. It cancels."""
        played = np.arange(len(edges)), edges
        ahead = self.worths[played] - self.firsts[played]
        return ahead, self.estimates.reshape(ahead.shape)
