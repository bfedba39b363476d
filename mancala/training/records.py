"""From finished games to records, and from records to training batches."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mancala.engine import rules
from mancala.engine.features import Encoder, encode, encoder, feature_count
from mancala.engine.intrinsics import fixed_length
from mancala.engine.rules import Positions
from mancala.engine.solver import ILLEGAL, Solver
from mancala.settings import KalahSettings
from mancala.training.players import (
    LOGIT_STONES,
    OUTCOME_STONES,
    preference,
    solved_stones,
    utilities,
)
from mancala.training.positions import held_out, undecided
from selfplay_common.arrays import Floats
from selfplay_common.jit import helper, int64, kernel
from selfplay_common.seam import Batch, Trace
from selfplay_rules.search.hindsight import add_surprises

MARGIN_UNIT = 8
"""The number of stones in one unit of the margin head's output."""
SURE_VISITS = 16
"""An action's searched value is trusted in proportion to its visits, up to this many."""
EASY_SHARE = 0.25
"""The share kept of positions with little to teach: finished, decided or small endgames."""
HINDSIGHT, SOLVABLE_HINDSIGHT = 0.9, 0.7
"""The default lambda of TD(lambda) in a variant that is too large to solve, and in the others.

Search alone carries an ending's value back only a few moves for each turnover of the buffer.
"""
_HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
_ODDS = np.exp(-np.arange(256) / LOGIT_STONES).astype(np.float32)
"""[stones]: the odds of a move that is so much worse than the best. The last ones are zero."""


def with_hindsight(trace: Trace, value: Floats, proven: NDArray[np.bool_], share: float) -> Floats:
    """`add_surprises` to each move's `value`, up to a proof or a move that was not searched."""
    notes, sides = trace.notes[:-1], trace.positions[:, -1]
    played = np.arange(len(notes)), notes["action"]
    linked = (notes["visits"][played] > 0) & ~proven[:-1] & (np.diff(trace.games) == 0)
    linked &= (proven | trace.notes["visits"].any(axis=1))[1:]
    expected = notes["values"][played]
    return add_surprises(value, expected=expected, movers=sides, linked=linked, share=share)


@cache
def record_type(pits: int) -> np.dtype:
    """Return the type of a training record. Its values are the mover's, on the network's scale."""
    return np.dtype(
        [
            ("position", np.uint8, 2 * pits + 3),
            ("proven", np.bool_),
            ("policy", np.float16, pits),  # The visit distribution; zeros if not searched.
            ("margins", np.float16, pits),  # Each action's final margin, exact or as searched.
            ("trust", np.uint8, pits),  # Confidence in each margin, from 0 to SURE_VISITS.
            ("value", np.float16),  # The search's value, or the solver's if proven.
            ("outcome", np.float16),
        ]
    )


@cache
def _stored_bits(pits: int) -> np.dtype:
    """`record_type` with each float16, which Numba cannot read, as an index into `_HALVES`."""
    fields = record_type(pits).descr
    return np.dtype([(name, kind.replace("f2", "u2"), *shape) for name, kind, *shape in fields])


class _Recipe(NamedTuple):
    outcome_weight: np.float32
    exact_policy: bool
    halves: Floats = _HALVES
    odds: Floats = _ODDS


class _Heads(NamedTuple):
    policy: Floats
    value: Floats
    margins: Floats


@helper
def _exact_policy(margins: np.ndarray, pits: int, recipe: _Recipe, policy: Floats) -> None:
    """The softmax of the `proven_logits` of one record's margins, which are whole numbers."""
    top, total = np.float32(-np.inf), np.float32(0)
    for action in range(pits):
        margin = int64(recipe.halves[margins[action]])
        policy[action] = margin + OUTCOME_STONES * min(max(margin, -1), 1)
        top = max(top, policy[action])
    for action in range(pits):
        behind = int64(np.uint32(top - policy[action]))
        policy[action] = recipe.odds[min(behind, len(recipe.odds) - 1)]
        total += policy[action]
    for action in range(pits):
        policy[action] /= total


@kernel
def _label(
    records: np.ndarray,
    coder: Encoder,
    recipe: _Recipe,
    positions: Positions,
    inputs: Floats,
    targets: _Heads,
    weights: _Heads,
) -> None:
    pits, halves = fixed_length(coder.actions), recipe.halves
    for row in range(len(records)):
        record, policy = records[row], targets.policy[row]
        rules.copy_board(record.position, positions[row], pits)
        value, outcome = halves[record.value], halves[record.outcome]
        targets.value[row, 0] = value + recipe.outcome_weight * (outcome - value)
        if record.proven and recipe.exact_policy:
            _exact_policy(record.margins, pits, recipe, policy)
        else:
            for action in range(pits):
                policy[action] = halves[record.policy[action]]
        taught, lead = False, np.float32(rules.store_margin(record.position, pits))
        for action in range(pits):
            legal = np.float32(record.position[action] > 0)
            taught |= policy[action] != 0
            policy[action] = legal * policy[action] + (legal - np.float32(1))  # -1 if illegal.
            # What a move adds to the margin does not depend on the stores, so is easier to learn.
            gain = halves[record.margins[action]] - lead
            targets.margins[row, action] = legal * gain / np.float32(MARGIN_UNIT)
            weights.margins[row, action] = record.trust[action] / np.float32(SURE_VISITS)
        weights.policy[row, 0], weights.value[row, 0] = taught, 1
    encode(positions, coder, inputs)


class Labeller:
    def __init__(self, settings: KalahSettings) -> None:
        self._settings, self._variant = settings, settings.variant
        self._utility = utilities(self._variant, settings.labels.margin_weight)

    def records(self, trace: Trace, solver: Solver, rng: Generator) -> np.ndarray:
        """Make records of the learning side's moves, proven positions and some finished boards."""
        positions, total = trace.positions, self._variant.total
        stones = rules.stones_left(positions)
        proven = stones <= solved_stones(self._settings, solver)
        visits, values = trace.notes["visits"], trace.notes["values"]
        exact = solver.margins(positions[proven])
        value = values[np.arange(len(values)), preference(visits, values).argmax(axis=1)]
        value[proven] = self._utility[total + exact.max(axis=1)]
        hindsight = self._settings.labels.hindsight
        if hindsight is None:
            hindsight = HINDSIGHT if total > solver.most_stones else SOLVABLE_HINDSIGHT
        value = with_hindsight(trace, value, proven, hindsight) if hindsight else value

        records = np.zeros(len(positions), record_type(self._variant.pits))
        records["position"], records["proven"] = positions, proven
        records["value"], records["outcome"] = value, self._outcomes(trace, proven, value)
        records["policy"] = visits / np.maximum(visits.sum(axis=1, keepdims=True), 1)
        records["margins"] = np.interp(values, self._utility, np.arange(-total, total + 1))
        records["trust"] = np.minimum(visits, SURE_VISITS)
        records["margins"][proven] = exact
        records["trust"][proven] = SURE_VISITS * (exact > ILLEGAL)
        kept = (proven | (trace.players == 0)) & ~held_out(positions, self._variant)
        labels = self._settings.labels
        hard = undecided(positions, self._variant) & (stones > labels.easy_stones)
        hard &= np.abs(value) <= labels.easy_value
        kept &= hard | (rng.random(len(kept)) < EASY_SHARE)
        return np.concatenate([records[kept], self._finished(trace.finals, rng)])

    def _outcomes(self, trace: Trace, proven: NDArray[np.bool_], value: Floats) -> Floats:
        """For each mover, the game's result, or the value of its first proven position."""
        sides, finals = trace.positions[:, -1], trace.finals
        results = self._utility[self._variant.total + rules.margins(finals)]
        viewers = finals[:, -1].copy()
        games, firsts = np.unique(trace.games[proven], return_index=True)
        results[games], viewers[games] = value[proven][firsts], sides[proven][firsts]
        outcomes = np.where(viewers[trace.games] == sides, 1, -1) * results[trace.games]
        return np.where(proven, value, outcomes).astype(np.float32)

    def _finished(self, finals: Positions, rng: Generator) -> np.ndarray:
        """Finished boards from either view: the client's alpha-beta asks the network about them."""
        finals = finals[rng.random(len(finals)) < EASY_SHARE]
        records = np.zeros(len(finals), record_type(self._variant.pits))
        records["position"] = rules.from_absolute(finals[:, :-1], rng.integers(2, size=len(finals)))
        records["value"] = records["outcome"] = np.sign(rules.margins(records["position"]))
        return records

    def batch(self, records: np.ndarray) -> Batch:
        """Turn records into a batch, nearly all without the GIL. Threads may share a labeller."""
        count, pits, labels = len(records), self._variant.pits, self._settings.labels
        shapes = {"policy": (count, pits), "value": (count, 1), "margins": (count, pits)}
        targets = {head: np.empty(shape, np.float32) for head, shape in shapes.items()}
        shapes["policy"] = count, 1
        weights = {head: np.empty(shape, np.float32) for head, shape in shapes.items()}
        inputs = np.empty((count, feature_count(pits)), np.float32)
        _label(
            np.ascontiguousarray(records, record_type(pits)).view(_stored_bits(pits)),
            encoder(self._variant, pits),
            _Recipe(np.float32(labels.outcome_weight), labels.exact_policy),
            np.empty((count, 2 * pits + 3), np.uint8),
            inputs,
            _Heads(**targets),
            _Heads(**weights),
        )
        return Batch(inputs, targets, weights)
