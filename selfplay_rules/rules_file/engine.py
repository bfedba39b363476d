"""The engine of a file of rules, which calls its functions by their addresses."""

import math
from functools import cache, cached_property
from types import ModuleType
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from selfplay_common.arrays import Floats
from selfplay_common.errors import InputError
from selfplay_common.jit import helper, int64, kernel
from selfplay_rules.engine.engine import Engine, Mask, Oracle, States
from selfplay_rules.rules_file import entry_points
from selfplay_rules.rules_file.entry_points import DESCRIBE, UNCOMPILED, Entries
from selfplay_rules.rules_file.rules import Rules, load_rules
from selfplay_rules.rules_file.states import LEGAL, MOVER, OVER, state_type, value_for
from selfplay_rules.search.intrinsics import call_address
from selfplay_rules.search.search import Sizes
from selfplay_rules.search.tree import copy_bytes
from selfplay_rules.settings import Source


class Calls(NamedTuple):
    """The addresses of a game's entry points, which are also the search's `Moves`."""

    play: int
    encode: int
    failed: NDArray[np.int64]
    """The address and the number of a call that failed, or zeros. After it, no call is made."""
    failed_state: States

    def play_into(self, board: States, action: int, after: States) -> tuple[int, bool, float]:
        if not call(self, self.play, board, action, after):
            return 1, True, 0.0
        sign = 1 if after[MOVER] == board[MOVER] else -1
        return sign, after[OVER] != 0, value_for(board[MOVER], after)

    def allows(self, board: States, action: int) -> bool:
        return board[LEGAL + action] != 0

    def encode_into(self, boards: States, features: Floats) -> None:
        for row in range(len(boards)):
            call(self, self.encode, boards[row], int64(0), features[row])

    def adjust_priors(self, priors: Floats, features: Floats, board: States) -> None:
        """The network's priors stand as they are."""


@helper
def call(calls: Calls, entry: int, state: States, number: int, target: np.ndarray) -> bool:
    """Call an entry point, and say whether it succeeded."""
    if calls.failed[0]:
        return False
    if call_address(entry, (int64(state.ctypes.data), number, int64(target.ctypes.data))) == 0:
        return True
    calls.failed[0], calls.failed[1] = entry, number
    copy_bytes(state, calls.failed_state)
    return False


@kernel
def _call_each(calls: Calls, entry: int, states: States, numbers: np.ndarray, out: States) -> None:
    for row in range(len(states)):
        call(calls, entry, states[row], numbers[row], out[row])


class FileEngine(Engine):
    """Any of its methods raises InputError if the rules fail on the way."""

    def __init__(self, rules: Rules, *, compiled: bool) -> None:
        self.rules, self.state = rules, state_type(rules.start, rules.actions)
        self.compiled = compiled and isinstance(rules.functions, ModuleType)
        self.sizes = Sizes(rules.actions, self.state.itemsize, math.prod(rules.feature_shape))
        self.name, self.stakes, self.action_names = rules.name, rules.stakes, rules.action_names
        self.symmetry_count = rules.symmetry_count
        self._caught: list[BaseException] = []

    @cached_property
    def _entries(self) -> Entries:
        if self.compiled:
            return entry_points.compiled(self.rules)
        return entry_points.interpreted(self.rules, self._caught)

    @cached_property
    def calls(self) -> Calls:
        """For kernels, whose callers must then `raise_failure`."""
        play, encode, _ = self._entries
        failed_state = np.zeros(self.state.itemsize, np.uint8)
        return Calls(play.address, encode.address, np.zeros(2, np.int64), failed_state)

    def moves(self, oracle: Oracle | None) -> Calls:
        return self.calls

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
        return self._each(self._entries.play.address, states, actions, self.state.itemsize)

    def legal(self, states: States) -> Mask:
        return self.fields(states)["legal"]

    def movers(self, states: States) -> NDArray[np.uint8]:
        return states[:, MOVER]

    def finished(self, states: States) -> Mask:
        return states[:, OVER] > 0

    def results(self, states: States) -> Floats:
        return np.where(self.finished(states), self.fields(states)["value"], np.float32(np.nan))

    def features(self, states: States) -> Floats:
        size = 4 * self.sizes.inputs
        return self._each(self._entries.encode.address, states, 0, size).view(np.float32)

    def images(self, states: States, numbers: ArrayLike) -> tuple[States, NDArray[np.int64]]:
        """An image has only its position filled in, which is enough for `features`."""
        size, address = self.state.itemsize, self._entries.reflect.address
        found = self._each(address, states, numbers, size + 8 * self.rules.actions)
        return found[:, :size].copy(), found[:, size:].view(np.int64)

    def _keys(self, states: States) -> list[bytes]:
        """Positions that differ only in the number of moves that led to them are the same."""
        return [position.tobytes() for position in self.fields(states)["position"]]

    def _each(self, entry: int, states: States, numbers: ArrayLike, size: int) -> States:
        out = np.zeros((len(states), size), np.uint8)
        each = np.full(len(states), numbers, np.int64)
        _call_each(self.calls, entry, np.require(states, np.uint8, ("C", "W", "A")), each, out)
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
        which = [entry and entry.address for entry in self._entries].index(address)
        action = number if which == 0 and number != DESCRIBE else None
        room = np.zeros(len(state) + 8 * (self.sizes.inputs + self.sizes.actions), np.uint8)
        with self.rules.about(self.fields(state[None])["position"][0], action):
            plain = entry_points.entries(self.rules, self.rules.functions)[which]
            plain(state.ctypes.data, number, room.ctypes.data)
            hint = f" when compiled; {UNCOMPILED}" if self.compiled else ", and then did not"
            raise InputError(f"the rules failed{hint}")


def engine_for(source: Source, compiled: bool = True) -> FileEngine:
    """The process's one engine of each kind for these rules."""
    return _engine(load_rules(source), compiled)


@cache
def _engine(rules: Rules, compiled: bool) -> FileEngine:
    return FileEngine(rules, compiled=compiled)
