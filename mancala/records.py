"""From finished games to records, and from records to training batches."""

from functools import cache

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from common.arrays import Floats
from common.jit import kernel
from common.seam import Batch, Trace
from mancala import rules
from mancala.features import features
from mancala.players import utilities
from mancala.positions import held_out
from mancala.rules import Positions, Variant
from mancala.settings import LabelSettings
from mancala.solver import Solver

MARGIN_UNIT = 8
"""Stones to one unit of the margin head."""
SURE_VISITS = 16
"""An action's searched value is trusted in proportion to its visits, up to this many."""
FINISHED_SHARE = 0.25


@cache
def record_type(pits: int) -> np.dtype:
    """Values are the mover's, on the network's scale."""
    return np.dtype(
        [
            ("position", np.uint8, 2 * pits + 3),
            ("proven", np.bool_),
            ("policy", np.float16, pits),  # The visit distribution, where not proven.
            ("margins", np.float16, pits),  # Each action's final margin, exact or as searched.
            ("trust", np.uint8, pits),  # In that margin, from 0 to SURE_VISITS.
            ("value", np.float16),  # The search's.
            ("outcome", np.float16),
        ]
    )


@kernel
def _look_back(
    games: NDArray[np.int64],
    signs: Floats,
    proven: NDArray[np.bool_],
    follow: Floats,
    values: Floats,
    outcomes: Floats,
) -> None:
    """Carry side 0's results back through each game, from its first proven position.

    `follow` is the share of a row's value to take from the next row. The outcome of a game with a
    proven position is that position's value: what was played afterwards does not matter.
    """
    for row in range(len(games) - 2, -1, -1):
        if games[row] == games[row + 1] and not proven[row]:
            turn = signs[row] * signs[row + 1]
            values[row] += follow[row] * (turn * values[row + 1] - values[row])
            outcomes[row] = turn * outcomes[row + 1]


class Labeller:
    def __init__(self, variant: Variant, settings: LabelSettings) -> None:
        self._variant, self._settings = variant, settings
        self._utility = utilities(variant, settings.margin_weight)

    def records(self, trace: Trace, solver: Solver, rng: Generator) -> np.ndarray:
        """The learning side's searched positions, anyone's proven ones, and some finished boards."""
        variant, settings, positions = self._variant, self._settings, trace.positions
        stones = rules.stones_left(positions)
        proven = stones <= settings.solve_stones
        searched = (trace.players == 0) & ~proven
        visits, values = trace.notes["visits"], trace.notes["values"]
        rows, best = np.arange(len(positions)), (visits + values / 4).argmax(axis=1)
        margins = np.interp(values, self._utility, np.arange(-variant.total, variant.total + 1))
        margins[proven] = exact = solver.margins(positions[proven])

        signs = 1 - 2 * positions[:, -1].astype(np.float32)
        value = values[rows, best]
        value[proven] = self._worth(exact.max(axis=1))
        finals = trace.finals[trace.games]
        last = np.where(finals[:, -1] == positions[:, -1], 1, -1) * rules.margins(finals)
        outcome = np.where(proven, value, self._worth(last))
        # A search's value says nothing of the position before unless the best move led to it.
        valued_next = np.roll(searched | proven, -1)
        follow = np.float32(settings.lookahead) * ((trace.notes["action"] == best) & valued_next)
        _look_back(trace.games, signs, proven, follow, value, outcome)

        records = np.zeros(len(positions), record_type(variant.pits))
        records["position"], records["proven"] = positions, proven
        records["policy"], records["margins"] = trace.notes["policy"], margins
        records["trust"] = np.where(
            proven[:, None],
            SURE_VISITS * rules.legal(positions),
            np.minimum(visits, SURE_VISITS) * settings.aux_search,
        )
        records["value"], records["outcome"] = value, outcome
        easy = (np.abs(rules.margins(positions)) > stones) | (stones <= settings.easy_stones)
        kept = (proven | (searched & trace.notes["policy"].any(axis=1))) & ~held_out(
            positions, variant
        )
        kept &= ~easy | (rng.random(len(kept)) < settings.easy_share)
        if settings.focus:

            def soft(z):
                z = np.exp(z - z.max(axis=1, keepdims=True))
                return z / z.sum(axis=1, keepdims=True)

            prior = soft(np.where(rules.legal(positions), trace.notes["logits"], -1e4))
            target = np.where(proven[:, None], soft(margins / settings.tau), trace.notes["policy"])
            surprise = np.abs(prior - target).sum(axis=1) + settings.focus_value * np.abs(
                trace.notes["value"] - value
            )
            surprise = np.where(
                proven, surprise / surprise[proven].mean(), surprise / surprise[~proven].mean()
            )
            kept &= rng.random(len(kept)) < 0.1 + surprise / settings.focus
        return np.concatenate([records[kept], self._finished(trace.finals, rng)])

    def _finished(self, finals: Positions, rng: Generator) -> np.ndarray:
        """Finished boards from either view: the client's alpha-beta asks the network about them."""
        finals = finals[rng.random(len(finals)) < FINISHED_SHARE * self._settings.easy_share]
        records = np.zeros(len(finals), record_type(self._variant.pits))
        records["position"] = rules.from_absolute(finals[:, :-1], rng.integers(2, size=len(finals)))
        records["value"] = records["outcome"] = np.sign(rules.margins(records["position"]))
        return records

    def batch(self, records: np.ndarray, rng: Generator) -> Batch:
        settings, positions, proven = self._settings, records["position"], records["proven"]
        legal, margins = rules.legal(positions), records["margins"].astype(np.float32)
        value = records["value"].astype(np.float32)
        value += settings.outcome_weight * (records["outcome"] - value)
        policy = records["policy"].astype(np.float32)
        if settings.resplit:
            positions = positions.copy()
            rows = np.flatnonzero(
                proven
                & (
                    np.abs(rules.margins(positions))
                    > rules.stones_left(positions) * settings.resplit
                )
            )
            banked = positions[rows, 6].astype(int) + positions[rows, 13]
            own = np.clip(np.rint(banked / 2 + rng.normal(0, 2.5, len(rows))), 0, banked).astype(
                int
            )
            margins[rows] += 2 * (own - positions[rows, 6])[:, None]
            positions[rows, 6], positions[rows, 13] = own, banked - own
            value[rows] = self._worth(margins[rows].max(axis=1).astype(int))
        exact = (margins[proven] + np.float32(settings.up) * np.sign(margins[proven])) / np.float32(
            settings.tau
        )
        exact = np.exp(exact - exact.max(axis=1, keepdims=True))
        policy[proven] = exact / exact.sum(axis=1, keepdims=True)
        targets = {
            "policy": np.where(legal, policy, np.float32(-1)),
            "value": value[:, None],
            "margins": np.where(
                legal, margins - rules.margins(positions)[:, None].astype(np.float32), 0
            )
            / MARGIN_UNIT,
        }
        weights = {
            "policy": legal.any(axis=1, keepdims=True).astype(np.float32),
            "value": np.ones((len(records), 1), np.float32),
            "margins": records["trust"] / np.float32(SURE_VISITS),
        }
        return Batch(features(positions, self._variant.total), targets, weights)

    def _worth(self, margins: NDArray[np.integer]) -> Floats:
        return self._utility[self._variant.total + margins]
