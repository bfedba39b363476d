"""What a search found at its roots."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from selfplay_common.arrays import Floats

_VALUE_WEIGHT = 4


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
    whole: NDArray[np.bool_]
    """(n,): whether every legal action has an edge."""

    @property
    def legal(self) -> NDArray[np.bool_]:
        return self.actions >= 0

    @property
    def values(self) -> Floats:
        """Each edge's value for the mover."""
        return self.worths[:, :, 0]

    @property
    def scaled_values(self) -> Floats:
        """`values`, stretched so that they differ about as much as a duel's do."""
        return self.values

    @property
    def preference(self) -> Floats:
        """Ranks edges by their visits and then their values, unless a proof says otherwise."""
        visits, values = self.visits, self.values
        usual = np.where(self.legal, visits + values / 4, -np.inf)
        if not self.exact.any():
            return usual
        best = np.where(visits > 0, values, -1).max(axis=1, keepdims=True)
        won = self.exact & (values >= 1)
        outdone = self.exact & ((values < best) | (values <= -1))
        decisive = visits.sum(axis=1, keepdims=True) + 1
        return np.asarray(usual + decisive * won - decisive * outdone)

    @property
    def best_values(self) -> Floats:
        """(n,): the value of each root's preferred action."""
        return self.values[np.arange(len(self.values)), self.preference.argmax(axis=1)]

    @property
    def proven(self) -> NDArray[np.bool_]:
        """(n,): whether each root's value is exact."""
        won = (self.exact & (self.values >= 1)).any(axis=1)
        return np.asarray(won | self.whole & (self.exact | ~self.legal).all(axis=1))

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
        missing = {name: 0 for name, array in vars(self).items() if array.ndim > 1}
        missing |= {"actions": -1, "worths": -1}
        arrays = {name: self.spread(vars(self)[name], actions, missing[name]) for name in missing}
        return replace(self, **arrays)


@dataclass(frozen=True)
class Expectations(Searched):
    """What expectimax found."""

    ratings: Floats
    """`values`, less what `Tuning.caution` takes off."""
    firsts: Floats
    """As `worths`, by the network alone: its mean over the dice that follow each move."""
    scales: Floats
    """(n,): how large the differences between values are in each tree, where a duel's are 1."""
    estimates: Floats
    """(n * values,): the network's own values of the roots."""

    @property
    def scaled_values(self) -> Floats:
        values = np.where(self.proven[:, None], self.values, self.ratings)
        best = np.where(self.visits > 0, values, -np.inf).max(axis=1, keepdims=True)
        return np.minimum(values - best, 0) / self.scales[:, None]

    @property
    def preference(self) -> Floats:
        """Ranks the edges that were tried by their priors and, with more visits, by their values.

        The policy has seen many positions, and so evens out the errors of single values.
        """
        trust = np.where(self.proven, 1e9, _VALUE_WEIGHT * np.sqrt(self.visits.sum(axis=1) + 1))
        scores = np.log(self.priors + 1e-3, dtype=float) + trust[:, None] * self.scaled_values
        return np.where(self.legal, np.where(self.visits > 0, scores, -1e30), -np.inf)

    def foreseen(self, edges: NDArray[np.int64]) -> tuple[Floats, Floats]:
        """The network's value after the dice, less its mean before them, is luck. It cancels."""
        played = np.arange(len(edges)), edges
        ahead = self.worths[played] - self.firsts[played]
        return ahead, self.estimates.reshape(ahead.shape)
