"""The players of every game, and the notes that they leave."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from selfplay_common.arrays import Evaluator, Floats
from selfplay_common.seam import Decisions
from selfplay_rules.engine.engine import Actions, Engine, Margins, Mask, States, best_of
from selfplay_rules.search.moves import Sizes
from selfplay_rules.search.results import Searched
from selfplay_rules.search.tree import Tuning
from selfplay_rules.settings import Recipe

OUTCOME_BONUS, MARGIN_TEMPERATURE = 3, 1.5
"""An exact policy's logit is (margin + OUTCOME_BONUS * outcome) / MARGIN_TEMPERATURE."""


@cache
def note_type(sizes: Sizes, with_edges: bool) -> np.dtype:
    """What the learning side found, for the mover. Other players leave only their `action`.

    `policy` is the target for each edge, and -1 if it is illegal. In a game that lists its legal
    actions, `actions` says which those are. `value` is the best move's, and `proven` says that it
    is exact. `expected` and `estimate` are `Searched.foreseen`, or NaN for a move never tried. A
    recipe that has further heads also gets every edge's `visits` and `values`.
    """
    rows: list[Any] = [
        (name, "f4", (sizes.edges,)) for name in ("policy", *("visits", "values") * with_edges)
    ]
    rows += [("actions", "i2", (sizes.edges,))] * bool(sizes.slots)
    each = (sizes.values,) if sizes.values > 1 else ()
    rows += [(name, "f4", each) for name in ("value", "expected", "estimate")]
    return np.dtype([*rows, ("proven", "?"), ("action", "i4")])


def exact_logits(margins: Margins) -> Floats:
    return np.asarray((margins + OUTCOME_BONUS * np.sign(margins)) / MARGIN_TEMPERATURE, np.float32)


def policy_target(logits: Floats, legal: Mask) -> Floats:
    """A softmax over the legal actions, and -1 for the others."""
    logits = np.where(legal, logits, -np.inf)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.where(legal, odds / odds.sum(axis=1, keepdims=True), -1)


class SteadyPlayer(Protocol):
    """A player that can also move with no luck, so that a position always gets the same answer."""

    @property
    def manner(self) -> str: ...

    def actions(self, positions: States) -> Actions: ...

    def decide(self, positions: States, rng: Generator) -> Decisions: ...


@dataclass(frozen=True)
class ScoringPlayer:
    """Plays the legal action that `score` rates highest."""

    engine: Engine
    recipe: Recipe
    score: Callable[[States, Generator], ArrayLike]
    manner: str

    def actions(self, positions: States) -> Actions:
        scores = self.score(positions, np.random.default_rng(0))
        return self.engine.best_actions(positions, scores, None)

    def decide(self, positions: States, rng: Generator) -> Decisions:
        engine = self.engine
        actions = engine.best_actions(positions, self.score(positions, rng), rng)
        notes = np.zeros(len(positions), note_type(engine.sizes, self.recipe.notes_edges))
        notes["action"] = actions
        return Decisions(engine.advance(positions, actions), notes)


def searching(
    engine: Engine, recipe: Recipe, evaluator: Evaluator, simulations: int
) -> ScoringPlayer:
    """A network that plays to win. It has no solver or table, so it must know the endings."""
    search, manner = engine.search(evaluator), f"by our search, {simulations:,} simulations"
    return ScoringPlayer(
        engine, recipe, lambda states, _: search.preference(states, simulations), manner
    )


class Explorer:
    """The learning side of self-play. It solves what it can, and searches the rest."""

    def __init__(self, engine: Engine, recipe: Recipe, evaluator: Evaluator) -> None:
        self._engine, self._recipe = engine, recipe
        # The narrower search that plays best would teach the policy only its own favourites, and
        # an ending that surprises the network is just what it must learn.
        tuning = Tuning(
            recipe.exploration,
            noise_weight=recipe.noise_weight,
            adjusts_priors=recipe.adjusts_priors,
            proofs=engine.tuning.proofs,
        )
        self.search = engine.search(evaluator, engine.oracle, recipe.cache_bits, **tuning._asdict())

    def decide(self, positions: States, rng: Generator) -> Decisions:
        engine, recipe = self._engine, self._recipe
        notes = np.zeros(len(positions), note_type(engine.sizes, recipe.notes_edges))
        legal, solved = engine.edges(positions), engine.solves(positions) & recipe.exact_policy
        # The largest of logits plus Gumbel noise is a draw from their softmax.
        draws = recipe.temperature or solved.any()
        luck = rng.gumbel(size=legal.shape) if draws else np.zeros(legal.shape)
        if engine.oracle and solved.any():
            logits = exact_logits(margins := engine.oracle.margins(positions[solved]))
            notes["action"][solved] = (logits + luck[solved]).argmax(axis=1)
            notes["policy"][solved] = policy_target(logits, legal[solved])
            notes["value"][solved] = engine.utility(margins.max(axis=1))

        roots, legal, rows = positions[~solved], legal[~solved], np.flatnonzero(~solved)
        found = self.search.by_edge(roots, self._simulations(roots), self._noise(legal, rng))
        each, shape = np.arange(len(rows)), (len(rows), *notes["value"].shape[1:])
        if recipe.temperature:
            best = found.preference.argmax(axis=1)
            with np.errstate(divide="ignore"):
                chosen = (np.log(found.visits) + recipe.temperature * luck[rows]).argmax(axis=1)
        else:
            best = chosen = best_of(found.preference, legal, rng)
        notes["action"][rows] = found.actions[each, chosen]
        notes["value"][rows] = found.worths[each, best].reshape(shape)
        # Strong play keeps to a narrow kind of position, and a model's opponents do not.
        astray = rng.random(len(positions)) < recipe.random_moves
        notes["action"][astray] = engine.detours(positions, astray, rng)

        tried = (found.actions == notes["action"][rows, None]) & (found.visits > 0)
        expected, estimates = found.foreseen(tried.argmax(axis=1))
        notes["expected"][rows] = np.where(tried.any(1, keepdims=True), expected, np.nan).reshape(
            shape
        )
        notes["estimate"][rows] = estimates.reshape(shape)
        notes["policy"][rows], notes["proven"][rows] = self._policy(found), found.proven
        if engine.sizes.slots:
            notes["actions"][rows] = found.actions
        if recipe.notes_edges:
            notes["visits"][rows], notes["values"][rows] = found.visits, found.values
        # Games that begin from one position of a file must not share their dice.
        return Decisions(engine.advance(engine.seeded(positions, rng), notes["action"]), notes)

    def _simulations(self, roots: States) -> ArrayLike:
        factors = np.ones(len(roots), np.int64)
        if oracle := self._engine.oracle:
            for size, factor in sorted(self._recipe.boosts.items(), reverse=True):
                factors[oracle.sizes(roots) <= size] = factor
        return factors * self._recipe.simulations

    def _noise(self, legal: Mask, rng: Generator) -> Floats | None:
        """A Dirichlet draw over each root's legal actions."""
        if not self._recipe.noise_weight:
            return None
        draws = (rng.gamma(self._recipe.noise_alpha, size=legal.shape) + 1e-300) * legal
        return np.asarray(draws / draws.sum(axis=1, keepdims=True), np.float32)

    def _policy(self, found: Searched) -> Floats:
        """AlphaZero's shares of the visits, or the prior improved by the moves' values.

        With few simulations the values say more than the visits do (Danihelka et al., 2022).
        """
        recipe, legal = self._recipe, found.legal
        if recipe.policy_target == "visits":
            return np.where(legal, found.visits / found.visits.sum(axis=1, keepdims=True), -1)
        priors = np.log(np.maximum(found.priors, 1e-12))
        return policy_target(
            recipe.prior_weight * priors + recipe.value_weight * found.scaled_values, legal
        )
