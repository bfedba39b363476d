"""SplitMix64 (Steele et al., 2014). NumPy's generators cannot step a thousand streams at once.

A stream's state grows by STRIDE for each number that is drawn.
"""

from typing import Any

import numpy as np

STRIDE = np.uint64(0x9E3779B97F4A7C15)


def mixed(states: Any) -> Any:
    """The random uint64 of one state or of each in an array. Numba can compile it."""
    words = (states ^ states >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ words >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return words ^ words >> np.uint64(31)
