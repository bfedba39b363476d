"""Players that search with a network, and the notes that every player leaves."""

from functools import cache

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from common.arrays import Floats
from common.seam import Decisions
from mancala import rules
from mancala.endgames import open_table
from mancala.features import features
from mancala.forward import Network
from mancala.positions import best_actions
from mancala.rules import Positions, Variant
from mancala.search import Search, Tuning
from mancala.settings import KalahSettings
from mancala.solver import Solver

MARGIN_SCALE = 10


@cache
def note_type(pits: int) -> np.dtype:
    """What the learning side's search found: see `Searched`. Other players leave zeros."""
    arrays = [(name, np.float32, pits) for name in ("policy", "visits", "values")]
    return np.dtype(
        [*arrays, ("action", np.int32), ("logits", np.float32, pits), ("value", np.float32)]
    )


def decisions(positions: Positions, actions: NDArray[np.integer]) -> Decisions:
    notes = np.zeros(len(positions), note_type(rules.pits_of(positions)))
    notes["action"] = actions
    return Decisions(rules.play(positions, actions), notes)


def utilities(variant: Variant, margin_weight: float) -> Floats:
    """[total + margin]: what a final margin is worth, from -1 to 1."""
    margins = np.arange(-variant.total, variant.total + 1, dtype=np.float32)
    return (1 - margin_weight) * np.sign(margins) + margin_weight * np.tanh(margins / MARGIN_SCALE)


class Explorer:
    """The learning side of self-play. It solves what it can, and searches the rest with noise."""

    def __init__(self, network: Network, settings: KalahSettings, solver: Solver) -> None:
        self._settings, self._solver = settings.search, solver
        self._network, self._focus = network, settings.labels.focus
        self._solve_stones = settings.labels.solve_stones
        variant, search = Variant(settings.pits, settings.stones), settings.search
        self.search = Search(
            network,
            variant,
            solver.table,
            utilities(variant, settings.labels.margin_weight),
            Tuning(
                search.exploration,
                search.first_play,
                search.noise_weight,
                search.tactical_priors,
                search.gumbel,
            ),
            search.cache_bits,
        )

    def decide(self, positions: Positions, rng: Generator) -> Decisions:
        proven = rules.stones_left(positions) <= self._solve_stones
        notes = np.zeros(len(positions), note_type(rules.pits_of(positions)))
        if self._focus:
            notes["logits"], notes["value"] = self._network(features(positions, 48))
        if proven.any():
            # Labels here come from the solver whatever is played, so slips only add variety.
            margins = self._solver.margins(positions[proven])
            notes["action"][proven] = (margins + 1.5 * rng.gumbel(size=margins.shape)).argmax(
                axis=1
            )
        if len(rows := np.flatnonzero(~proven)):
            s = self._settings
            sims, noise = self.simulations(positions[rows]), self._noise(positions[rows], rng)
            fast = rng.random(len(rows)) >= s.cap_share
            sims[fast] //= 4
            if s.gumbel:
                noise = rng.gumbel(size=noise.shape).astype(np.float32)
            found = self.search.run(positions[rows], sims, noise)
            notes["visits"][rows], notes["values"][rows] = found.visits, found.values
            policy = found.visits / found.visits.sum(axis=1, keepdims=True)
            if s.gumbel or s.q_target:
                scale = (
                    (50 + found.visits.max(axis=1, keepdims=True)) * 0.3
                    if s.gumbel
                    else 1 / s.q_target
                )
                z = np.log(found.priors + 1e-9) * (1 if s.gumbel else 0.3) + scale * found.values
                z = np.where(rules.legal(positions[rows]), z, -1e9)
                policy = np.exp(z - z.max(axis=1, keepdims=True))
                policy /= policy.sum(axis=1, keepdims=True)
            notes["policy"][rows] = policy * ~fast[:, None]
            with np.errstate(divide="ignore"):
                luck = self._settings.temperature * rng.gumbel(size=found.visits.shape)
                notes["action"][rows] = (np.log(found.visits) + luck).argmax(axis=1)
            if s.gumbel:
                notes["action"][rows] = np.where(
                    found.visits == found.visits.max(axis=1, keepdims=True), z + noise, -np.inf
                ).argmax(axis=1)
        return Decisions(rules.play(positions, notes["action"]), notes)

    def simulations(self, positions: Positions) -> NDArray[np.int64]:
        stones, factors = rules.stones_left(positions), np.ones(len(positions), np.int64)
        for limit, factor in sorted(self._settings.endgame_boost.items(), reverse=True):
            factors[stones <= limit] = factor
        return factors * self._settings.simulations

    def _noise(self, positions: Positions, rng: Generator) -> Floats:
        """A Dirichlet draw over each position's legal actions."""
        legal = rules.legal(positions)
        draws = (rng.gamma(self._settings.noise_alpha, size=legal.shape) + 1e-300) * legal
        return np.asarray(draws / draws.sum(axis=1, keepdims=True), np.float32)


class Contender:
    """A network under our search, with no noise and no table: the network must know endgames."""

    def __init__(self, network: Network, settings: KalahSettings) -> None:
        variant, self._simulations = (
            Variant(settings.pits, settings.stones),
            settings.search.gate_simulations,
        )
        utility = utilities(variant, settings.labels.margin_weight)
        self._search = Search(
            network, variant, open_table(variant.pits, 0), utility, Tuning(1.0, 0.1)
        )

    def decide(self, positions: Positions, rng: Generator) -> Decisions:
        found = self._search.run(positions, np.full(len(positions), self._simulations))
        return decisions(positions, best_actions(found.visits + found.values / 4, positions, rng))
