"""The policy that prunes the search: one pass of the network ranks every play of every roll.

Its outputs are what a first, second, third or further checker is worth on each point, and what a
hit there is worth. A play's score adds those that it gains and subtracts those that it gives up.
"""

import numpy as np
from numpy.typing import NDArray

from backgammon.engine.rules import BAR, OFF, Boards, Codes, Indices, Plays, held
from selfplay_common.arrays import Floats
from selfplay_common.jit import helper, int64, kernel

_LEVELS = 4
_HITS = _LEVELS * (BAR + 1) - 1
OUTPUTS = _HITS + BAR
TERMS = 12


def scores(boards: Boards, worths: Floats, plays: Plays) -> Floats:
    """Each play's logit, from its board's row of the policy's outputs."""
    found = np.empty(len(plays.codes), np.float32)
    boards, starts = np.ascontiguousarray(boards), np.ascontiguousarray(plays.starts)
    _scores(boards, np.ascontiguousarray(worths), starts, plays.codes, found)
    return found


def terms(boards: Boards, codes: Codes) -> NDArray[np.int16]:
    """Express the `scores` of (n, options) plays as the terms that `Batch.options` takes."""
    found = np.zeros((*codes.shape, TERMS), np.int16)
    _terms(np.ascontiguousarray(boards), np.ascontiguousarray(codes), found)
    return found


@helper
def _step(board: Boards, code: int, step: int) -> tuple[int, int, int]:
    """The outputs for the place that a step leaves, the place that it takes, and its hit or -1."""
    before, source = code & (1 << 8 * step) - 1, code >> 8 * step + 3 & 31
    target = max(source - (code >> 8 * step & 7), OFF)
    left, joined = held(board, before, source), held(board, before, target)
    hits = board[target] == -1
    while before:
        hits &= (before >> 3 & 31) - (before & 7) != target
        before >>= 8
    return (
        _LEVELS * source + min(left, _LEVELS) - 1,
        _LEVELS * target + min(joined, _LEVELS - 1),
        _HITS + target if hits else -1,
    )


@kernel
def _scores(boards: Boards, worths: Floats, starts: Indices, codes: Codes, found: Floats) -> None:
    for row in range(len(boards)):
        board, worth = boards[row], worths[row]
        for play in range(starts[row], starts[row + 1]):
            code, score = int64(codes[play]), np.float32(0)
            for step in range(4):
                if code >> 8 * step:
                    left, taken, hit = _step(board, code, step)
                    score += worth[taken] - worth[left] + (worth[hit] if hit >= 0 else 0)
            found[play] = score


@kernel
def _terms(boards: Boards, codes: Codes, found: NDArray[np.int16]) -> None:
    for row in range(len(boards)):
        for option in range(codes.shape[1]):
            code, sums = int64(codes[row, option]), found[row, option]
            for step in range(4):
                if code >> 8 * step:
                    left, taken, hit = _step(boards[row], code, step)
                    sums[3 * step], sums[3 * step + 1] = -left - 1, taken + 1
                    sums[3 * step + 2] = hit + 1
