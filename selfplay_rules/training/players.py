"""Players that search with a network, and the notes that every player leaves."""

from functools import cache

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from selfplay_common.arrays import Evaluator, Floats
from selfplay_common.errors import InputError
from selfplay_common.seam import Decisions
from selfplay_rules.engine.engine import Engine
from selfplay_rules.engine.states import States
from selfplay_rules.search.search import Searched, TreeSearch
from selfplay_rules.search.tree import Tuning
from selfplay_rules.settings import RulesSettings

FIRST_PLAY = 0.1
PLAY_TO_WIN = Tuning(exploration=1.5, first_play=FIRST_PLAY, proofs=True)
_CACHED_NUMBERS = 2**21
"""The size of an evaluation cache, which holds a number for each action and a value for a board."""


@cache
def note_type(actions: int) -> np.dtype:
    """What the learning side's search found, for the mover. Others leave only their `action`.

    `policy` is the target for the policy. `value` is the best move's, and `expected` that of the
    move played, or NaN if that was never tried. `proven` says that `value` is exact.
    """
    found = ("policy", "f4", (actions,)), ("value", "f4"), ("expected", "f4"), ("proven", "?")
    return np.dtype([*found, ("action", "i4")])


def decisions(engine: Engine, states: States, actions: NDArray[np.int64]) -> Decisions:
    notes = np.zeros(len(states), note_type(engine.rules.actions))
    notes["action"] = actions
    return Decisions(engine.play(states, actions), notes)


class Search(TreeSearch):
    """The shared search, for a game given by its rules."""

    def __init__(self, engine: Engine, evaluator: Evaluator, tuning: Tuning = PLAY_TO_WIN) -> None:
        self._engine, sizes = engine, engine.sizes
        routine = getattr(evaluator, "routine", None)
        if routine and (routine.inputs, routine.outputs) != (sizes.inputs, sizes.actions + 1):
            raise InputError(f"the network does not fit the rules of {engine.rules.name}")

        def network(features: Floats) -> tuple[Floats, Floats]:
            outputs = evaluator(features)
            return outputs[:, :-1], np.tanh(outputs[:, -1])

        bits = (_CACHED_NUMBERS // (sizes.actions + 1)).bit_length() - 1
        super().__init__(
            engine.calls, sizes, network, routine=routine, tuning=tuning, cache_bits=bits
        )

    def search(self, states: States, simulations: int) -> Searched:
        found = self.run(states, np.full(len(states), simulations))
        self._engine.raise_failure()
        return found


def preference(found: Searched) -> Floats:
    """Ranks actions by their visits and then their values, unless a proof says otherwise."""
    tried = found.visits > 0
    best = np.where(tried, found.values, -1).max(axis=1, keepdims=True)
    won = found.exact & (found.values >= 1)
    outdone = found.exact & ((found.values < best) | (found.values <= -1))
    decisive = found.visits.sum(axis=1, keepdims=True) + 1
    return np.asarray(found.visits + found.values / 4 + decisive * won - decisive * outdone)


class Explorer:
    """The learning side of self-play."""

    def __init__(self, engine: Engine, evaluator: Evaluator, settings: RulesSettings) -> None:
        self._engine, self._settings = engine, settings
        tuning = PLAY_TO_WIN._replace(exploration=settings.exploration)
        self.search = Search(engine, evaluator, tuning)

    def decide(self, positions: States, rng: Generator) -> Decisions:
        engine, settings, rows = self._engine, self._settings, np.arange(len(positions))
        found = self.search.search(positions, settings.simulations)
        legal = engine.fields(positions)["legal"]
        best = engine.best_actions(positions, preference(found), rng)
        astray = rng.random(len(positions)) < settings.random_moves
        actions = np.where(astray, engine.best_actions(positions, 0, rng), best)
        after, notes = decisions(engine, positions, actions)
        notes["policy"], notes["value"] = self._policy(found, legal), found.values[rows, best]
        notes["expected"] = np.where(found.visits > 0, found.values, np.nan)[rows, actions]
        notes["proven"] = (found.exact | ~legal).all(axis=1)
        notes["proven"] |= (found.exact & (found.values >= 1)).any(axis=1)
        return Decisions(after, notes)

    def _policy(self, found: Searched, legal: NDArray[np.bool_]) -> Floats:
        """The prior improved by the moves' values (Danihelka et al., 2022), and -1 if illegal.

        With few simulations that says more than their visits do.
        """
        settings, priors = self._settings, np.maximum(found.priors, 1e-12)
        logits = settings.prior_weight * np.log(priors) + settings.value_weight * found.values
        logits = np.where(legal, logits, -np.inf)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.where(legal, odds / odds.sum(axis=1, keepdims=True), -1)


class Contender:
    """A network under the search, playing to win."""

    def __init__(self, engine: Engine, evaluator: Evaluator, simulations: int) -> None:
        self._engine, self._simulations = engine, simulations
        self._search = Search(engine, evaluator)
        self.manner = f"by our search, {simulations:,} simulations"

    def actions(self, positions: States, rng: Generator) -> NDArray[np.int64]:
        found = self._search.search(positions, self._simulations)
        return self._engine.best_actions(positions, preference(found), rng)

    def decide(self, positions: States, rng: Generator) -> Decisions:
        return decisions(self._engine, positions, self.actions(positions, rng))
