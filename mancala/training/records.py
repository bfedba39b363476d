"""Kalah's records and batches, which add a head for every move's margin."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mancala.engine import rules
from mancala.engine.engine import KalahEngine
from mancala.engine.features import Encoder, encode, encoder, feature_count
from mancala.engine.held_out import held_out
from mancala.engine.intrinsics import fixed_length
from mancala.engine.notation import KalahNotation
from mancala.engine.rules import Positions
from mancala.settings import LabelSettings
from selfplay_common.arrays import Floats
from selfplay_common.jit import helper, int64, kernel
from selfplay_common.seam import Batch, Head, Trace
from selfplay_rules.engine.engine import ILLEGAL, Mask
from selfplay_rules.settings import Recipe
from selfplay_rules.training.players import MARGIN_TEMPERATURE, OUTCOME_BONUS
from selfplay_rules.training.records import Labeller

MARGIN_UNIT = 8
"""The number of stones in one unit of the margin head's output."""
SURE_VISITS = 16
"""An action's searched value is trusted in proportion to its visits, up to this many."""
EASY_SHARE = 0.25
"""The share kept of positions with little to teach: finished, decided or small endgames."""
_HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
_ODDS = np.exp(-np.arange(256) / MARGIN_TEMPERATURE).astype(np.float32)
"""[stones]: the odds of a move that is so much worse than the best. The last ones are zero."""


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


class _Blend(NamedTuple):
    outcome_weight: np.float32
    exact_policy: bool
    halves: Floats = _HALVES
    odds: Floats = _ODDS


class _Heads(NamedTuple):
    policy: Floats
    value: Floats
    margins: Floats


@helper
def _exact_policy(margins: np.ndarray, pits: int, recipe: _Blend, policy: Floats) -> None:
    """The softmax of the `exact_logits` of one record's margins, which are whole numbers."""
    top, total = np.float32(-np.inf), np.float32(0)
    for action in range(pits):
        margin = int64(recipe.halves[margins[action]])
        policy[action] = margin + OUTCOME_BONUS * min(max(margin, -1), 1)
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
    recipe: _Blend,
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


class KalahLabeller(Labeller):
    engine: KalahEngine

    def __init__(self, notation: KalahNotation, recipe: Recipe, settings: LabelSettings) -> None:
        super().__init__(notation, recipe)
        self._settings, self._variant = settings, notation.variant
        self.record = record_type(pits := self._variant.pits)
        self.heads.append(Head("margins", pits, "huber", settings.margin_loss, helps="policy"))

    def held_out(self, states: Positions) -> Mask:
        return held_out(states, self._variant)

    def states_of(self, records: np.ndarray) -> Positions:
        return records["position"]

    def columns(self, records: np.ndarray) -> dict[str, np.ndarray]:
        """The policy is the target that the learner is given."""
        policy = self.batch(records, np.random.default_rng(0)).targets["policy"].clip(min=0)
        return {name: records[name] for name in (self.record.names or ())[1:]} | {"policy": policy}

    def records(self, trace: Trace, rng: Generator) -> np.ndarray:
        """Those that the stack keeps, thinned where they are easy, and some finished boards."""
        (value, solved, exact, kept), notes = self.labels(trace), trace.notes
        positions, margins = (
            trace.positions,
            np.arange(-self._variant.total, self._variant.total + 1),
        )
        records = np.zeros(len(positions), self.record)
        records["position"], records["proven"] = positions, solved
        records["value"], records["outcome"] = value, self._outcomes(trace, solved, value)
        records["policy"] = notes["policy"].clip(min=0)
        records["margins"] = np.interp(notes["values"], self.engine.utility(margins), margins)
        records["trust"] = np.minimum(notes["visits"], SURE_VISITS)
        records["margins"][solved] = exact
        records["trust"][solved] = SURE_VISITS * (exact > ILLEGAL)
        hard = rules.undecided(positions, self._variant)
        hard &= rules.stones_left(positions) > self._settings.easy_stones
        hard &= np.abs(value) <= self._settings.easy_value
        kept &= hard | (rng.random(len(kept)) < EASY_SHARE)
        return np.concatenate([records[kept], self._finished(trace.finals, rng)])

    def _outcomes(self, trace: Trace, solved: Mask, value: Floats) -> Floats:
        """For each mover, the game's result, or the value of its first solved position."""
        engine, sides = self.engine, trace.positions[:, -1]
        results = engine.worths(trace.finals)
        games, firsts = np.unique(trace.games[solved], return_index=True)
        results[games] = engine.for_seats(value, sides)[solved][firsts]
        return np.where(solved, value, engine.for_seats(results[trace.games], sides))

    def _finished(self, finals: Positions, rng: Generator) -> np.ndarray:
        """Finished boards from either view: the client's alpha-beta asks the network about them."""
        finals = finals[rng.random(len(finals)) < EASY_SHARE]
        records = np.zeros(len(finals), record_type(self._variant.pits))
        records["position"] = rules.from_absolute(finals[:, :-1], rng.integers(2, size=len(finals)))
        records["value"] = records["outcome"] = np.sign(rules.margins(records["position"]))
        return records

    def batch(self, records: np.ndarray, rng: Generator) -> Batch:
        """Turn records into a batch, nearly all without the GIL. Threads may share a labeller."""
        count, pits, labels = len(records), self._variant.pits, self._settings
        shapes = {"policy": (count, pits), "value": (count, 1), "margins": (count, pits)}
        targets = {head: np.empty(shape, np.float32) for head, shape in shapes.items()}
        shapes["policy"] = count, 1
        weights = {head: np.empty(shape, np.float32) for head, shape in shapes.items()}
        inputs = np.empty((count, feature_count(pits)), np.float32)
        _label(
            np.ascontiguousarray(records, record_type(pits)).view(_stored_bits(pits)),
            encoder(self._variant, pits),
            _Blend(np.float32(labels.outcome_weight), labels.exact_policy),
            np.empty((count, 2 * pits + 3), np.uint8),
            inputs,
            _Heads(**targets),
            _Heads(**weights),
        )
        return Batch(inputs, targets, weights)
