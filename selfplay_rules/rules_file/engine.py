"""The engine of a file of rules, which calls its functions by their addresses."""

import math
from functools import cache, cached_property
from types import ModuleType
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from selfplay_common.arrays import Floats
from selfplay_common.errors import InputError
from selfplay_common.splitmix import STRIDE, mixed
from selfplay_rules.compiling.faults import UNCOMPILED, explain
from selfplay_rules.engine.engine import Actions, Engine, Mask, Oracle, States, best_of
from selfplay_rules.engine.portable import Portable
from selfplay_rules.rules_file import entry_points
from selfplay_rules.rules_file.calls import Calls, call_each
from selfplay_rules.rules_file.entry_points import DESCRIBE, CompileError, Entries
from selfplay_rules.rules_file.portable import portable
from selfplay_rules.rules_file.rules import Rules, load_rules
from selfplay_rules.rules_file.states import MOVER, OVER, offset, state_type
from selfplay_rules.search.moves import OPTION, Sizes
from selfplay_rules.search.tree import Tuning
from selfplay_rules.search.values import ValueScale
from selfplay_rules.settings import RulesSettings, Source

_FEW_ACTIONS, _MOST_UNLISTED = 128, 1024
_CAUTION = 8.0
_DUEL = Tuning(
    exploration=1.0, fpu_reduction=0.25, exploration_growth=1 / 400, lcb=0.7, proofs=True
)
_MOST_SLOTS, _MOST_OUTCOMES = 512, 255


def usual_slots(rules: Rules) -> int:
    """Room for half as many legal actions again as random games meet, or 0 if that saves little."""
    if rules.is_duel and rules.actions <= _FEW_ACTIONS:
        return 0
    slots = min(3 * max(rules.survey.legal_counts, default=0) // 2 + 8, _MOST_SLOTS)
    if rules.is_duel and rules.actions <= min(2 * slots, _MOST_UNLISTED):
        return 0
    slots = rules.actions if rules.actions <= max(slots, _FEW_ACTIONS // 2) else slots
    return max(slots, min(rules.outcomes, _MOST_OUTCOMES)) + 1  # A spare one shows that all fit.


def usual_scale(rules: Rules) -> ValueScale:
    """The scores of random games, since `STAKES` may be far above any that is ever reached."""
    if rules.is_duel or rules.stakes == 1 or not rules.survey.results:
        return ValueScale()
    scores = np.concatenate([result.ravel() for result in rules.survey.results])
    scores = np.append(scores, -scores) if rules.seats > rules.values else scores
    centre, unit = (float(f"{x / rules.stakes:.2g}") for x in (scores.mean(), max(scores.std(), 1)))
    return ValueScale(centre, unit)


class FileEngine(Engine):
    """Any of its methods raises InputError if the rules fail on the way."""

    def __init__(self, rules: Rules, compiled: bool, slots: int, scale: ValueScale) -> None:
        if not (slots or (rules.is_duel and rules.actions <= _MOST_UNLISTED)):
            raise InputError(f"rules.slots cannot be 0 in {rules.name}")
        self.rules, self.state, self.value_scale = rules, state_type(rules, slots > 0), scale
        self.compiled = compiled and isinstance(rules.functions, ModuleType)
        board_bytes, inputs = offset(self.state, "dice"), math.prod(rules.feature_shape)
        kind = slots, rules.seats, rules.values, rules.outcomes
        self.sizes = Sizes(
            rules.actions, board_bytes, inputs, offset(self.state, "position"), *kind
        )
        self.name, self.stakes, self.action_names = rules.name, rules.stakes, rules.action_names
        self.symmetry_count, self.outcome_names = rules.symmetry_count, rules.outcome_names
        self.is_cooperative = rules.seats == 1 or (
            rules.values > 1 and rules.survey.seats_share_a_score
        )
        if self.sizes.is_duel:
            self.tuning = _DUEL
        elif self.is_cooperative and rules.survey.longer_is_better:
            self.tuning = self.tuning._replace(caution=_CAUTION)
        self._caught: list[BaseException] = []
        self._most_options = 8

    @cached_property
    def _entries(self) -> Entries:
        if not self.compiled:
            return entry_points.interpreted(self.rules, self.sizes.slots > 0, self._caught)
        try:
            return entry_points.compiled(self.rules, self.sizes.slots > 0)
        except CompileError as error:
            raise InputError(
                explain(self.rules.file, self.rules.functions, self.rules.exercise, error)
            ) from error

    @cached_property
    def calls(self) -> Calls:
        """For kernels, whose callers must then `raise_failure`."""
        play, encode, offer, _ = self._entries
        scores = offset(self.state, "scores") if self.sizes.values > 1 else 0
        failure = np.zeros(2, np.int64), np.zeros(self.state.itemsize, np.uint8)
        return Calls(play.address, encode.address, offer.address, scores, *failure)

    def moves(self, oracle: Oracle | None) -> Calls:
        return self.calls

    def portable(self) -> Portable:
        return portable(self.rules, self.sizes.slots > 0)

    def fields(self, states: States) -> np.ndarray:
        """(n,): a view of the states by the fields of `state_type`."""
        return np.ascontiguousarray(states).view(self.state)[:, 0]

    def states_of(self, positions: ArrayLike) -> States:
        bare = np.zeros((len(np.asarray(positions)), self.state.itemsize), np.uint8)
        self.fields(bare)["position"] = positions
        return self.play(bare, DESCRIBE)

    def start(self, count: int = 1) -> States:
        return self.states_of([self.rules.start]).repeat(count, axis=0)

    def play(self, states: States, actions: ArrayLike) -> States:
        after = np.zeros((len(states), self.state.itemsize), np.uint8)
        return self._each(self._entries.play, states, actions, after)

    def options(self, states: States) -> np.ndarray:
        """(n, most): each state's `OPTION`s, and then ones whose `action` is -1."""
        room = self._most_options
        blank = np.full((len(states), 8 * (room + 1)), 255, np.uint8)
        found: np.ndarray = self._each(self._entries.offer, states, room, blank).view(OPTION)
        if (most := found["action"][:, room].max(initial=1)) <= room:
            return found[:, :most]
        self._most_options = 2 * int(most)
        return self.options(states)

    def _spread(self, states: States, rows: Mask, columns: int) -> Floats:
        """(n, columns): the odds of the options in some of the rows."""
        options, found = self.options(states[rows]), np.zeros((len(states), columns), np.float32)
        row, place = np.nonzero(options["action"] >= 0)
        found[np.flatnonzero(rows)[row], options["action"][row, place]] = options["odds"][
            row, place
        ]
        return found

    def legal(self, states: States) -> Mask:
        if not self.sizes.slots:
            return self.fields(states)["legal"]
        return self._spread(states, ~self.at_chance(states), self.sizes.actions) > 0

    def allows(self, states: States, actions: Actions) -> Mask:
        return np.asarray((self.options(states)["action"] == actions[:, None]).any(axis=1))

    def edges(self, states: States) -> Mask:
        if not self.sizes.slots:
            return self.legal(states)
        counts = (self.options(states)["action"] >= 0).sum(axis=1, keepdims=True)
        return np.asarray(np.arange(self.sizes.edges) < counts)

    def best_actions(self, states: States, scores: ArrayLike, rng: Generator | None) -> Actions:
        """Where the dice are to be rolled, `rng` draws an outcome by its odds."""
        if not self.sizes.slots:
            return super().best_actions(states, scores, rng)
        actions = (options := self.options(states))["action"].astype(np.int64)
        if np.ndim(scores):
            scores = np.take_along_axis(np.asarray(scores), actions, axis=1)
        if rng and (dice := self.at_chance(states)[:, None]).any():
            scores = np.where(dice, options["odds"] / rng.exponential(size=actions.shape), scores)
        return actions[np.arange(len(states)), best_of(scores, actions >= 0, rng)]

    def movers(self, states: States) -> NDArray[np.int8]:
        return states[:, MOVER].view(np.int8)

    def finished(self, states: States) -> Mask:
        return states[:, OVER] > 0

    def results(self, states: States) -> Floats:
        return np.where(self.finished(states), self.scores(states)[:, 0], np.float32(np.nan))

    def scores(self, finals: States) -> Floats:
        if self.sizes.values > 1:
            return self.fields(finals)["scores"][:, : self.sizes.seats].copy()
        return self.by_seat(self.fields(finals)["value"], np.zeros(len(finals), np.int64))

    def banked(self, states: States) -> Floats:
        return np.where(self.finished(states), np.float32(0), self.fields(states)["value"])

    def features(self, states: States) -> Floats:
        found = np.zeros((len(states), 4 * self.sizes.inputs), np.uint8)
        return self._each(self._entries.encode, states, 0, found).view(np.float32)

    def images(
        self, states: States, numbers: ArrayLike, actions: Actions | None = None
    ) -> tuple[States, Actions]:
        """An image has only its position filled in, which is enough for `features`."""
        actions = np.arange(self.sizes.actions) if actions is None else actions
        words = self.state.itemsize // 8
        found = np.zeros((len(states), words + 1 + actions.shape[-1]), np.int64)
        found[:, words], found[:, words + 1 :] = actions.shape[-1], actions
        self._each(self._entries.reflect, states, numbers, found.view(np.uint8))
        return found.view(np.uint8)[:, : states.shape[1]].copy(), found[:, words + 1 :]

    def _keys(self, states: States) -> list[bytes]:
        """Positions that differ only in the number of moves that led to them are the same."""
        return [state[self.sizes.key_offset :].tobytes() for state in states]

    def _each(self, entry: Any, states: States, numbers: ArrayLike, out: States) -> States:
        each, address = np.full(len(states), numbers, np.int64), entry.address
        call_each(self.calls, address, np.require(states, np.uint8, ("C", "W", "A")), each, out)
        self.raise_failure()
        return out

    def raise_failure(self) -> None:
        """If a call has failed, make it again in plain Python to raise its cause."""
        address, number = self.calls.failed.tolist()
        if not address:
            return
        state, self.calls.failed[:] = self.calls.failed_state.copy(), 0
        if self._caught and not isinstance(caught := self._caught.pop(), Exception | SystemExit):
            raise caught
        which, rules = (
            [entry and entry.address for entry in self._entries].index(address),
            self.rules,
        )
        action = number if which == 0 and number != DESCRIBE else None
        room = np.zeros(len(state) + 8 * (self.sizes.inputs + abs(number) + 2), np.uint8)
        with rules.about(self.fields(state[None])["position"][0], action):
            plain = entry_points.entries(rules, self.sizes.slots > 0, rules.functions)[which]
            plain(state.ctypes.data, number, room.ctypes.data)
            hint = f" when compiled; {UNCOMPILED}" if self.compiled else ", and then did not"
            raise InputError(f"the rules failed{hint}")


class DiceEngine(FileEngine):
    """The players of such a game may be able to keep it going for ever, as in Pig.

    So a game that lasts `patience` moves is over, with a score of 0 for every seat.
    """

    @cached_property
    def patience(self) -> int:
        survey = self.rules.survey
        return min(max(2000, 10 * survey.longest), 60_000) if survey.repeats else 60_000

    def seeded(self, states: States, rng: Generator) -> States:
        self.fields(states := states.copy())["dice"] = rng.integers(2**63, size=len(states))
        return states

    def play(self, states: States, actions: ArrayLike) -> States:
        after = super().play(states, actions)
        self.fields(after)["dice"] = self.fields(states)["dice"] + self.at_chance(states)
        return after

    def odds(self, states: States) -> Floats:
        return self._spread(states, self.at_chance(states), self.sizes.outcomes)

    def thrown(self, states: States) -> Actions:
        options = self.options(states)
        ends = np.where(options["action"] >= 0, options["odds"], 0).cumsum(axis=1, dtype=float)
        points = (mixed(self.fields(states)["dice"] * STRIDE) >> 24) / 2**40 * ends[:, -1]
        places = (ends <= points[:, None]).sum(axis=1)
        return options["action"][np.arange(len(states)), places].astype(np.int64)

    def rolled(self, states: States) -> States:
        fields = self.fields(states := states.copy())
        while len(
            rows := np.flatnonzero(self.at_chance(states) & (fields["moves"] < self.patience))
        ):
            states[rows] = self.play(states[rows], self.thrown(states[rows]))
        states[fields["moves"] >= self.patience, MOVER : OVER + 1] = 0, 1
        return states


def engine_of(
    rules: Rules, compiled: bool, slots: int | None = None, scale: tuple[float, float] | None = None
) -> FileEngine:
    """The process's one engine of each kind for these rules."""
    slots = usual_slots(rules) if slots is None else slots
    return _engine(rules, compiled, slots, ValueScale(*scale) if scale else usual_scale(rules))


def engine_for(source: Source, compiled: bool = True) -> FileEngine:
    return engine_of(load_rules(source), compiled)


def configured_engine(settings: RulesSettings) -> FileEngine:
    return engine_of(
        load_rules(settings.source), settings.compile, settings.slots, settings.score_scale
    )


@cache
def _engine(rules: Rules, compiled: bool, slots: int, scale: ValueScale) -> FileEngine:
    return (DiceEngine if rules.outcomes else FileEngine)(rules, compiled, slots, scale)
