"""Names for the arrays that pass between packages."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

Weights = dict[str, Floats]
"""A network's arrays by name. Every matrix is (inputs, outputs)."""

Evaluator = Callable[[Floats], Floats]
"""A function from feature rows (n, inputs) to each head's raw outputs side by side (n, outputs).

No softmax or tanh is applied. The result is the caller's to keep.
"""

Network = Callable[[Floats], tuple[Floats, Floats]]
"""A function from feature rows to unmasked logits (n, actions), and values (n,) from -1 to 1."""


class Routine(NamedTuple):
    """A compiled evaluator's `routine`: how compiled code may call it, while the evaluator lives.

    `function` and `network` are addresses, for the C call
    `int function(void *network, float *features, int64_t rows, float *outputs)`. It gives 0 unless
    it had no memory.
    """

    function: int
    network: int
    inputs: int
    outputs: int
    rows: int
    """The function runs at full speed on any multiple of this many rows."""
    lanes: int
    """A call costs as much as one on the next multiple of this many rows."""


def first_head(evaluator: Evaluator) -> Evaluator:
    """An evaluator whose columns begin with the first head's. It may save the others' cost."""
    return getattr(evaluator, "first_head", evaluator)


def network_from(evaluator: Evaluator) -> Network:
    """Wrap an evaluator whose columns are the logits, and then the value before its tanh."""

    def network(features: Floats) -> tuple[Floats, Floats]:
        outputs = evaluator(features)
        return np.ascontiguousarray(outputs[:, :-1]), np.tanh(outputs[:, -1])

    return network
