"""The built-in suites, whose boards are neither trained nor gated on."""

import gzip
import json
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mancala.engine.rules import Positions, pits_of, stones_left
from mancala.engine.variant import Variant

BUILT_IN = {"solved": Variant(6, 4), "openings": Variant(6, 4), "solved_6_6": Variant(6, 6)}
SMALL_ENDGAME = 10
"""A long run meets most boards with this few stones in play, so built-in suites leave them out."""


def suite_path(name: str) -> Path:
    return Path(__file__).parents[1] / "suites" / f"{name}.jsonl.gz"


def pit_keys(positions: Positions) -> NDArray[np.uint64]:
    """A hash of the pits alone, since a board's future does not depend on its stores."""
    pits = pits_of(positions)
    factors = np.uint64(0x9E3779B97F4A7C15) ** np.arange(1, 2 * pits + 2, dtype=np.uint64)
    factors[pits] = 0
    return np.asarray(positions[:, :-2] @ factors)


@cache
def _suite_keys(pits: int) -> NDArray[np.uint64]:
    """Sorted. Other variants' suites count, since one variant's weights can start another's run."""
    files = (suite_path(name).read_bytes() for name in BUILT_IN if BUILT_IN[name].pits == pits)
    lines = (line for file in files for line in gzip.decompress(file).splitlines())
    rows = [[*json.loads(line)["pockets"], 0] for line in lines]
    positions = np.array(rows, np.uint8).reshape(-1, 2 * pits + 3)
    return np.unique(pit_keys(positions[stones_left(positions) > SMALL_ENDGAME]))


def held_out(positions: Positions, variant: Variant) -> NDArray[np.bool_]:
    """Which have the pits of a scored row of a built-in suite."""
    known, keys = _suite_keys(variant.pits), pit_keys(positions)
    return np.asarray(np.searchsorted(known, keys, "right") > np.searchsorted(known, keys))
