"""Names for the arrays that pass between packages."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

Weights = dict[str, Floats]
"""A network's arrays by name. Every matrix is (inputs, outputs)."""

Evaluator = Callable[[Floats], Floats]
"""Feature rows (n, inputs) to outputs (n, outputs): each head's last linear layer, side by side.

No softmax or tanh is applied. The result is the caller's to keep.
"""


def first_head(evaluator: Evaluator) -> Evaluator:
    """An evaluator whose columns begin with the first head's. It may save the others' cost."""
    return getattr(evaluator, "first_head", evaluator)
