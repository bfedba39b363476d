"""How compiled code calls a file of rules: by the addresses of its entry points."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from selfplay_common.arrays import Floats
from selfplay_common.jit import helper, int64, kernel
from selfplay_rules.engine.engine import States
from selfplay_rules.rules_file.states import LEGAL, MOVER, OVER
from selfplay_rules.search.intrinsics import call_address
from selfplay_rules.search.moves import NOBODY
from selfplay_rules.search.tree import copy_into


class Calls(NamedTuple):
    """The search's `ListedMoves`. Once a call has failed, every game seems to be over."""

    play: int
    encode: int
    offer: int
    scores: int
    """Where a state has a score for each seat, or 0 if its result is one number."""
    failed: NDArray[np.int64]
    """The address and the number of a call that failed, or zeros. After it, no call is made."""
    failed_state: States

    def play_into(self, board: States, action: int, after: States) -> tuple[int, bool, float]:
        if not call(self, self.play, board, action, after):
            return 1, True, 0.0
        sign = 1 if after[MOVER] == board[MOVER] else -1
        return sign, after[OVER] != 0, self.score_of(after, int64(board[MOVER]))

    def allows(self, board: States, action: int) -> bool:
        return board[LEGAL + action] != 0

    def encode_into(self, boards: States, features: Floats) -> None:
        for row in range(len(boards)):
            call(self, self.encode, boards[row], int64(0), features[row])

    def adjust_priors(self, priors: Floats, features: Floats, board: States) -> None:
        """The network's priors stand as they are."""

    def list_into(self, board: States, options: np.ndarray) -> int:
        room = int64(len(options) - 1)
        return int64(options[room].action if call(self, self.offer, board, room, options) else 0)

    def seat_of(self, board: States) -> int:
        return int64(NOBODY if board[OVER] or self.failed[0] else np.int8(board[MOVER]))

    def score_of(self, board: States, seat: int) -> float:
        at = self.scores + 4 * seat if self.scores else 0
        score = float(board[at : at + 4].view(np.float32)[0])
        return -score if seat and not self.scores else score


@helper
def call(calls: Calls, entry: int, state: States, number: int, target: np.ndarray) -> bool:
    """Call an entry point, and say whether it succeeded."""
    if calls.failed[0]:
        return False
    if call_address(entry, (int64(state.ctypes.data), number, int64(target.ctypes.data))) == 0:
        return True
    calls.failed[0], calls.failed[1] = entry, number
    copy_into(state, calls.failed_state)
    return False


@kernel
def call_each(calls: Calls, entry: int, states: States, numbers: np.ndarray, out: States) -> None:
    for row in range(len(states)):
        call(calls, entry, states[row], numbers[row], out[row])
