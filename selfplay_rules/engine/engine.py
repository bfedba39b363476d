"""A game's rules, applied to many states at once. All else in the stack is built on this.

A *state* is a position as a row of bytes, in whatever form suits the game. A file of rules gets its
engine from `rules_file`. A game that needs more speed writes its own, as Kalah does.

A *duel* is a game of two players with opposite scores and no dice. In any game, *values* are
(n, `sizes.values`), the mover's first, and *scores* are (n, seats). Both are shares of the stakes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Protocol
from weakref import WeakSet

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from selfplay_common.arrays import Evaluator, Floats, Network
from selfplay_rules.engine.portable import Portable
from selfplay_rules.search.moves import CHANCE, Moves, Sizes
from selfplay_rules.search.search import TreeSearch
from selfplay_rules.search.tree import Tuning
from selfplay_rules.search.values import ValueScale

States = NDArray[np.uint8]
"""One state, or a row for each of several."""
Mask = NDArray[np.bool_]
Actions = NDArray[np.int64]
Margins = NDArray[np.int16]
ILLEGAL, UNKNOWN = -1000, -1001
"""Among `Margins`, an illegal action and one that was not proven in time."""
QUICK_REACH = 8
"""An oracle solves positions this much larger than its table's in about a millisecond."""
OPENING_MOVES = 4
"""A match's openings have two to this many random moves, or more where those are too few."""


class Oracle(Protocol):
    """An exact solver, which a game may have for its smaller positions."""

    table_size: int
    """Positions up to this size are looked up, and each step of size beyond costs more time."""
    largest: int
    """The largest size that it can solve."""

    def sizes(self, states: States) -> NDArray[np.int64]: ...

    def margins(
        self, states: States, seconds: float | None = None, action: int | None = None
    ) -> Margins:
        """(n, actions): the mover's exact final margin after each action, or only `action`."""

    def outcomes(
        self, states: States, seconds: float | None = None, action: int | None = None
    ) -> Margins:
        """The signs of `margins`, which are quicker to prove."""


class Listener(Protocol):
    def overhear(self, engine: "Engine", states: States, actions: Actions, after: States) -> None:
        """Take note of moves that were made in games, or on the way to their openings."""


class Engine(ABC):
    listeners: ClassVar[WeakSet[Listener]] = WeakSet()
    """Players that need a game's moves, and not only its position."""
    name: str
    """The game and variant. Models of one name can play each other."""
    action_names: Sequence[str]
    sizes: Sizes
    stakes = 1
    value_scale = ValueScale()
    is_cooperative = False
    """Whether all seats have one score, as the only seat of a solo game does."""
    symmetry_count = 0
    tuning = Tuning(exploration=1.5, proofs=True)
    """That of a search which plays to win."""

    @abstractmethod
    def moves(self, oracle: Oracle | None) -> Moves:
        """The rules in the form that the search compiles. They may use the oracle's table."""

    @abstractmethod
    def portable(self) -> Portable:
        """What an export compiles. Raises InputError if the game cannot be exported."""

    @abstractmethod
    def start(self, count: int = 1) -> States: ...

    @abstractmethod
    def play(self, states: States, actions: ArrayLike) -> States:
        """The states after one legal action each."""

    @abstractmethod
    def legal(self, states: States) -> Mask:
        """(n, actions). A finished game has no legal action, and nor has a roll of the dice."""

    @abstractmethod
    def movers(self, states: States) -> NDArray[np.integer]:
        """The seat to move in each state, or CHANCE."""

    @abstractmethod
    def results(self, states: States) -> Floats:
        """Seat 0's score as a share of the stakes, or NaN while that can still change."""

    @abstractmethod
    def features(self, states: States) -> Floats:
        """(n, inputs), as the mover sees each position."""

    def best_actions(self, states: States, scores: ArrayLike, rng: Generator | None) -> Actions:
        """The legal action with the highest score in each state. `rng` breaks ties."""
        return best_of(scores, self.legal(states), rng)

    def allows(self, states: States, actions: Actions) -> Mask:
        """Whether each state can have its action, or its outcome of the dice."""
        return np.asarray(self.legal(states)[np.arange(len(states)), actions])

    def edges(self, states: States) -> Mask:
        """(n, `sizes.edges`): the edges of a search's root that have a legal action."""
        return self.legal(states)

    def finished(self, states: States) -> Mask:
        return np.asarray(~self.legal(states).any(axis=1))

    def for_seats(self, values: Floats, seats: ArrayLike) -> Floats:
        """Turn seat 0's values into those of `seats`, or theirs into seat 0's."""
        return np.where(np.equal(seats, 0), values, -values)

    def scores(self, finals: States) -> Floats:
        """(n, seats): `worths`, for every seat."""
        return self.by_seat(self.worths(finals), np.zeros(len(finals), np.int64))

    def banked(self, states: States) -> Floats:
        """(n,): the mover's score so far, if the game shows it. A network's value is the rest.

        Moves differ by a small part of a long game's score, which a network could not resolve.
        """
        return np.zeros(len(states), np.float32)

    def images(
        self, states: States, numbers: ArrayLike, actions: Actions | None = None
    ) -> tuple[States, Actions]:
        """Each state's nth symmetric image, and what its `actions`, or all, become there."""
        raise NotImplementedError

    def raise_failure(self) -> None:
        """Raise what went wrong in the compiled `moves`, if they can fail."""
        return

    # A game with dice overrides these. Its states hold the seed of the dice that are to come.

    outcome_names: Sequence[str] = ()

    def seeded(self, states: States, rng: Generator) -> States:
        """The states with new dice to come."""
        return states

    def odds(self, states: States) -> Floats:
        """(n, outcomes): each outcome's probability, or zeros where the dice are not rolled."""
        return np.zeros((len(states), 0), np.float32)

    def thrown(self, states: States) -> Actions:
        """The outcome that each state's seed gives next. `play` applies it."""
        raise NotImplementedError

    def rolled(self, states: States) -> States:
        """The states once their dice have been rolled, until a seat is to move or the game ends."""
        return states

    # A game with margins of victory, or an exact solver, overrides these.

    table_bytes = 0
    oracle: Oracle | None = None
    """The solver that training uses. Its table may be built at its first use."""

    def prepare(self, progress: Callable[[int, int], None]) -> None:
        """Build the oracle's table, if this machine lacks it."""
        return

    def oracle_at_hand(self) -> Oracle | None:
        """A new solver, with as much of its table as this machine has."""
        return None

    def solves(self, states: States) -> Mask:
        """Which states self-play gives to the oracle."""
        return np.zeros(len(states), np.bool_)

    def utility(self, margins: ArrayLike) -> Floats:
        """What final margins are worth on the network's scale, from -1 to 1."""
        return np.asarray(np.divide(margins, self.stakes), np.float32)

    def worths(self, finals: States) -> Floats:
        """What finished games are worth to seat 0 on that scale."""
        return self.results(finals)

    @property
    def narrowest_win(self) -> float:
        return float(self.utility(1))

    # Random play finds varied positions in most games. One that knows better overrides these.

    def wander(self, lengths: NDArray[np.int64], rng: Generator) -> States:
        """Unfinished states after up to so many moves. None that ends a game is made."""
        states = self.rolled(self.seeded(self.start(len(lengths)), rng))
        while (over := self.finished(states)).any():  # The dice alone may end a game.
            states[over] = self.rolled(self.seeded(self.start(over.sum()), rng))
        for made in range(lengths.max(initial=0)):
            rows = np.flatnonzero(lengths > made)
            after = self.advance(states[rows], self.best_actions(states[rows], 0, rng))
            going = ~self.finished(after)
            states[rows[going]] = after[going]
        return states

    def detours(self, states: States, chosen: Mask, rng: Generator) -> Actions:
        """Exploring moves for the `chosen` states of self-play."""
        return self.best_actions(states, 0, rng)[chosen]

    def openings(self, count: int, rng: Generator) -> States:
        """Distinct early positions for matches: `count`, or fewer in a small game."""
        found: dict[bytes, States] = {}
        for longest in range(OPENING_MOVES, 3 * OPENING_MOVES):
            states = self.wander(rng.integers(2, longest + 1, size=2 * count), rng)
            found |= dict(zip(self._keys(states), states, strict=True))
            if len(found) >= count:
                break
        return np.array([*found.values()][:count])

    def _keys(self, states: States) -> list[bytes]:
        return [state.tobytes() for state in states]

    # The rest is the same in every game.

    def first_decision(self) -> States:
        """One state: the start, after any dice that begin a game."""
        return self.wander(np.zeros(1, np.int64), np.random.default_rng(0))

    def advance(self, states: States, actions: ArrayLike) -> States:
        """The states after one legal action each, and after any dice that follow it."""
        after = self.rolled(self.play(states, actions))
        for listener in self.listeners:
            listener.overhear(self, states, np.broadcast_to(actions, len(states)), after)
        return after

    def at_chance(self, states: States) -> Mask:
        return np.asarray(self.movers(states) == CHANCE)

    def by_seat(self, values: Floats, movers: NDArray[np.integer]) -> Floats:
        """Values as scores."""
        seats, values = self.sizes.seats, values.reshape(len(movers), self.sizes.values)
        values = values if self.sizes.values == seats else np.hstack([values, -values])
        return np.take_along_axis(values, (np.arange(seats) - movers[:, None]) % seats, axis=1)

    def by_turn(self, scores: Floats, movers: NDArray[np.integer]) -> Floats:
        """Scores as values."""
        later = np.arange(self.sizes.values)
        return np.take_along_axis(scores, (later + movers[:, None]) % self.sizes.seats, axis=1)

    def network(self, evaluator: Evaluator) -> Network:
        def network(features: Floats) -> tuple[Floats, Floats]:
            logits, values = np.hsplit(evaluator(features), [self.sizes.actions])
            return np.ascontiguousarray(logits), self.value_scale.values(values[:, 0])

        return network

    def estimates(self, evaluator: Evaluator, states: States) -> Floats:
        """The scores that a network expects, with a seat to move in each state."""
        outputs = evaluator(self.features(states))[:, self.sizes.actions :]
        values = self.value_scale.values(outputs) + self.banked(states)[:, None]
        return self.by_seat(values, self.movers(states))

    def search(
        self,
        evaluator: Evaluator,
        oracle: Oracle | None = None,
        cache_bits: int | None = None,
        **tuning: float,
    ) -> TreeSearch:
        """A search with this network. `tuning` changes fields of the engine's own."""
        return TreeSearch(
            self.moves(oracle),
            self.sizes,
            evaluator,
            scale=self.value_scale,
            tuning=self.tuning._replace(**tuning),  # type: ignore[arg-type]
            cache_bits=cache_bits,
            after_run=self.raise_failure,
        )


def best_of(scores: ArrayLike, allowed: Mask, rng: Generator | None) -> Actions:
    """The allowed column with the highest score in each row. `rng` breaks ties."""
    scores = np.where(allowed, np.nan_to_num(scores), -np.inf)
    if rng is None:
        return np.asarray(scores.argmax(axis=1))
    best = scores == scores.max(axis=1, keepdims=True)
    return np.where(best, rng.random(best.shape), -1).argmax(axis=1)
