"""The positions that a policy was trained on, so that a score can leave them out."""

import bz2
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations
from typing import Self

import numpy as np
from numpy.typing import NDArray

from backgammon.engine.rules import Boards, played
from backgammon.training.dataset import Dataset
from selfplay_common.errors import InputError

KEY = "training_boards"
"""The string of a weights file that holds them."""
_BITS = 26
_BYTES = 2**_BITS // 8
_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class SeenBoards:
    """A set of boards, as a Bloom filter with one hash. Its size is fixed, whatever it holds.

    It never misses a board that was added. With 200,000 plays added, it takes about 1% of other
    plays for seen. Those are a random sample, so a score without them stays unbiased.
    """

    bits: NDArray[np.uint8] = field(default_factory=lambda: np.zeros(_BYTES, np.uint8))

    @classmethod
    def recorded_in(cls, strings: Mapping[str, str]) -> Self:
        """Those that a weights file records, which may be none."""
        if KEY not in strings:
            return cls()
        try:
            data = bz2.BZ2Decompressor().decompress(b64decode(strings[KEY]), _BYTES + 1)
            return cls(np.frombuffer(data, np.uint8).reshape(_BYTES))
        except (ValueError, OSError) as error:
            raise InputError(f"the model's {KEY} is damaged ({error})") from error

    def as_strings(self) -> dict[str, str]:
        return {KEY: b64encode(bz2.compress(self.bits.tobytes())).decode()}

    def including(self, dataset: Dataset) -> Self:
        bits = self.bits.copy()
        for boards in (*_ends(dataset), *_halfway(dataset)):
            np.bitwise_or.at(bits, *_places(boards))
        return type(self)(bits)

    def unseen(self, dataset: Dataset) -> Dataset:
        """The plays that neither begin nor end on one of these boards, whatever their dice.

        The end counts because a table has a row for each step, and training on a play's second
        step gives away its first.
        """
        before, after = (self.bits[byte] & bit for byte, bit in map(_places, _ends(dataset)))
        return dataset[(before | after) == 0]


def _ends(dataset: Dataset) -> tuple[Boards, Boards]:
    return dataset.boards, played(dataset.boards, dataset.codes)


def _halfway(dataset: Dataset) -> Iterator[Boards]:
    """The boards after any two steps of a double. In any order, each step then touches a board."""
    doubles = dataset[dataset.codes >= 2**16]
    for first, second in combinations((0, 8, 16, 24), 2):
        codes = doubles.codes >> first & 255 | (doubles.codes >> second & 255) << 8
        yield played(doubles.boards, codes.astype(np.uint32))


def _places(boards: Boards) -> tuple[NDArray[np.integer], NDArray[np.uint8]]:
    """Each board's byte in the filter, and its bit in that byte."""
    hashes = np.zeros(len(boards), np.uint64)
    for word in np.ascontiguousarray(boards).view("<u4").T:
        hashes = (hashes ^ hashes >> 32 ^ word) * _ODD
    places = hashes >> 64 - _BITS
    return places >> 3, (1 << (places & 7)).astype(np.uint8)
