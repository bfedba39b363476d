"""Players that search with a network, and the notes that every player leaves."""

from functools import cache

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mancala.client.forward import Network
from mancala.engine import rules
from mancala.engine.endgames import open_table
from mancala.engine.rules import Positions
from mancala.engine.search import Search, Tuning
from mancala.engine.solver import Solver
from mancala.engine.variant import Variant
from mancala.settings import KalahSettings
from mancala.training.positions import ShallowPlayer, best_actions
from selfplay_common.arrays import Floats
from selfplay_common.seam import Decisions

MARGIN_SCALE = 10
OUTCOME_STONES, LOGIT_STONES = 3, 1.5
"""An exact policy's logit is (margin + OUTCOME_STONES * outcome) / LOGIT_STONES."""
FIRST_PLAY = 0.1
DETOUR_SLIPS = 0.15
PLAY_TO_WIN = Tuning(exploration=1.0, first_play=FIRST_PLAY)
SOLVER_REACH = 8
"""How many stones beyond the endgame table the solver goes. More take many milliseconds a board."""
WIDE_REACH = 2
"""The solver's reach in self-play with over six pits: the table is smaller and stones cost more."""


@cache
def note_type(pits: int) -> np.dtype:
    """What the learning side's search found: see `Searched`. Other players leave zeros."""
    return np.dtype([("visits", "f4", pits), ("values", "f4", pits), ("action", "i4")])


def decisions(positions: Positions, actions: NDArray[np.integer], variant: Variant) -> Decisions:
    notes = np.zeros(len(positions), note_type(rules.pits_of(positions)))
    notes["action"] = actions
    return Decisions(rules.play(positions, actions, variant), notes)


def utilities(variant: Variant, margin_weight: float) -> Floats:
    """[total + margin]: what a final margin is worth, from -1 to 1."""
    margins = np.arange(-variant.total, variant.total + 1, dtype=np.float32)
    worth = (1 - margin_weight) * np.sign(margins) + margin_weight * np.tanh(margins / MARGIN_SCALE)
    return worth.astype(np.float32)


def solved_stones(settings: KalahSettings, solver: Solver) -> int:
    """The most stones in play at which self-play solves a position rather than search it."""
    reach = SOLVER_REACH if settings.pits <= 6 else WIDE_REACH
    return min(settings.labels.solve_stones, solver.table.stones + reach)


def proven_logits(margins: np.ndarray) -> Floats:
    """Convert each action's exact margin to a policy logit."""
    return np.asarray((margins + OUTCOME_STONES * np.sign(margins)) / LOGIT_STONES, np.float32)


class Explorer:
    """The learning side of self-play. It solves what it can, and searches the rest with noise."""

    def __init__(self, network: Network, settings: KalahSettings, solver: Solver) -> None:
        self._settings, self._solver = settings.search, solver
        self._solve_stones = solved_stones(settings, solver) if settings.labels.exact_policy else 0
        self._variant = variant = settings.variant
        search = settings.search
        utility = utilities(variant, settings.labels.margin_weight)
        tuning = Tuning(search.exploration, FIRST_PLAY, search.noise_weight, search.tactical_priors)
        self._shallow = ShallowPlayer(variant, search.detour_depth)
        self.search = Search(network, variant, solver.table, utility, tuning, search.cache_bits)

    def decide(self, positions: Positions, rng: Generator) -> Decisions:
        proven = rules.stones_left(positions) <= self._solve_stones
        notes = np.zeros(len(positions), note_type(rules.pits_of(positions)))
        # The largest of logits plus Gumbel noise is a draw from their softmax.
        luck = rng.gumbel(size=notes["visits"].shape)
        if proven.any():
            logits = proven_logits(self._solver.margins(positions[proven]))
            notes["action"][proven] = (logits + luck[proven]).argmax(axis=1)
        if len(rows := np.flatnonzero(~proven)):
            roots = positions[rows]
            found = self.search.run(roots, self._simulations(roots), self._noise(roots, rng))
            notes["visits"][rows], notes["values"][rows] = found.visits, found.values
            with np.errstate(divide="ignore"):
                scores = np.log(found.visits) + self._settings.temperature * luck[rows]
            notes["action"][rows] = scores.argmax(axis=1)
        # Strong play keeps to a narrow kind of position, and a model's opponents do not.
        if (astray := rng.random(len(positions)) < self._settings.detours).any():
            notes["action"][astray] = self._shallow.actions(positions[astray], DETOUR_SLIPS, rng)
        return Decisions(rules.play(positions, notes["action"], self._variant), notes)

    def _simulations(self, positions: Positions) -> NDArray[np.int64]:
        stones, factors = rules.stones_left(positions), np.ones(len(positions), np.int64)
        for limit, factor in sorted(self._settings.endgame_boost.items(), reverse=True):
            factors[stones <= limit] = factor
        return factors * self._settings.simulations

    def _noise(self, positions: Positions, rng: Generator) -> Floats:
        """A Dirichlet draw over each position's legal actions."""
        legal = rules.legal(positions)
        draws = (rng.gamma(self._settings.noise_alpha, size=legal.shape) + 1e-300) * legal
        return np.asarray(draws / draws.sum(axis=1, keepdims=True), np.float32)


def preference(visits: Floats, values: Floats) -> Floats:
    """Ranks a search's actions by their visits, and equally visited ones by their values."""
    return np.asarray(visits + values / 4, np.float32)


class Contender:
    """A network under our search, with no noise and no table: the network must know endgames."""

    def __init__(self, network: Network, settings: KalahSettings) -> None:
        self._variant = variant = settings.variant
        self._simulations = settings.search.gate_simulations
        self.manner = f"by our search, {self._simulations:,} simulations"
        utility = utilities(variant, settings.labels.margin_weight)
        self._search = Search(network, variant, open_table(variant, 0), utility, PLAY_TO_WIN)

    def decide(self, positions: Positions, rng: Generator) -> Decisions:
        found = self._search.run(positions, np.full(len(positions), self._simulations))
        actions = best_actions(preference(found.visits, found.values), positions, rng)
        return decisions(positions, actions, self._variant)
