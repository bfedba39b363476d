"""The evaluation cache: the network's latest answers, by a 64-bit key of the board.

A key belongs to one set of four, in which a new answer replaces the oldest. A search's work thus
nearly always lasts until the next move's, which repeats much of it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from selfplay_common.arrays import Floats
from selfplay_common.jit import helper, int64, kernel
from selfplay_rules.search.intrinsics import prefetch

_WAYS = 4
_WAY = np.uint64(_WAYS - 1)


class Cache(NamedTuple):
    keys: NDArray[np.uint64]
    """[set, age], newest first. A key's lowest bits say which of its set's rows has the answer."""
    answers: Floats
    """The cached answers, one to a row."""


def new_cache(bits: int, columns: int) -> Cache:
    """Room for 2 ** `bits` answers, or for none if that is less than a set."""
    sets = 2**bits // _WAYS
    keys = np.zeros((sets, _WAYS), np.uint64)
    forget(cache := Cache(keys, np.zeros((sets * _WAYS, columns), np.float32)))
    return cache


@kernel
def forget(cache: Cache) -> None:
    for home in range(len(cache.keys)):
        for way in range(_WAYS):
            cache.keys[home, way] = way


@helper
def key_of(words: NDArray[np.uint64]) -> np.uint64:
    key = np.uint64(0xCBF29CE484222325)
    for word in words:
        key ^= word
        for _ in range(2):  # After one round, the next word could undo a change in the top byte.
            key *= np.uint64(0x9E3779B97F4A7C15)
            key ^= key >> np.uint64(32)
    return key & ~_WAY


@helper
def _set_of(cache: Cache, key: np.uint64) -> np.uint64:
    return (key >> np.uint64(32)) & np.uint64(len(cache.keys) - 1)


@helper
def prefetch_entry(cache: Cache, key: np.uint64) -> None:
    """Say that `key` is about to be looked up or remembered, which then waits less for memory."""
    prefetch(cache.keys, _set_of(cache, key))


@helper
def find(cache: Cache, key: np.uint64) -> int:
    """The row of the answer, or -1."""
    if len(cache.keys) == 0:
        return -1
    home, way = _set_of(cache, key), np.uint64(_WAYS)
    for age in range(_WAYS):
        way = min(way, cache.keys[home, age] ^ key)
    row = int64(home) * _WAYS + int64(way) if way <= _WAY else -1
    prefetch(cache.answers, row)
    return row


@helper
def remember(cache: Cache, key: np.uint64, answer: Floats) -> None:
    if len(cache.keys) == 0:
        return
    home = _set_of(cache, key)
    way = cache.keys[home, _WAYS - 1] & _WAY
    for age in range(_WAYS - 1, 0, -1):
        cache.keys[home, age] = cache.keys[home, age - 1]
    cache.keys[home, 0] = key | way
    for column in range(len(answer)):
        cache.answers[home * np.uint64(_WAYS) + way, column] = answer[column]
