"""From a network's outputs to values, which are expected scores as shares of the stakes."""

from typing import Literal, NamedTuple

import numpy as np

from selfplay_common.arrays import Floats
from selfplay_common.jit import helper

_STEEPEST = 30
"""No game's scores span more orders of magnitude than the sinh of this."""


class ValueScale(NamedTuple):
    """An output x means `centre + unit * sinh(x)`, or `tanh(x)` if `unit` is 0.

    A sinh is linear near the centre and exponential far from it, so it suits scores of any size.
    """

    centre: float = 0.0
    unit: float = 0.0

    @property
    def loss(self) -> Literal["sinh", "tanh"]:
        return "sinh" if self.unit else "tanh"

    def values(self, outputs: Floats) -> Floats:
        if not self.unit:
            return np.tanh(outputs)
        values = self.centre + self.unit * np.sinh(outputs.clip(-_STEEPEST, _STEEPEST))
        return np.asarray(values.clip(-1, 1))

    def targets(self, values: Floats) -> Floats:
        """What the tanh or the sinh of an output should be."""
        return (values - self.centre) / self.unit if self.unit else values

    def slopes(self, values: Floats) -> Floats:
        """How much of a value one unit of output is there. A network's errors go with that."""
        return np.hypot(self.unit, values - self.centre) if self.unit else np.ones_like(values)


@helper
def quick_tanh(output: np.float32) -> np.float32:
    """The C library's tanh takes several times as long as its exp."""
    return np.float32(np.float32(1) - np.float32(2) / (np.exp(output + output) + np.float32(1)))


@helper
def value_of(scale: ValueScale, output: np.float32) -> float:
    """`ValueScale.values` for one output, before it is clipped."""
    if not scale.unit:
        return float(quick_tanh(output))
    return float(scale.centre + scale.unit * np.sinh(np.float64(output)))
