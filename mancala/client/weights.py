"""A network in the client's terms, known to be well formed."""

import itertools
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from mancala.client import layout
from mancala.engine.variant import MARGIN_WEIGHT, Variant
from selfplay_common import formats
from selfplay_common.arrays import Floats, Weights
from selfplay_common.errors import InputError
from selfplay_common.weights_file import WeightsFile

FORMAT_VERSION = 1
"""The format version of the weights files that this project writes. The client's carry none."""


@dataclass(frozen=True, eq=False, repr=False)
class KalahWeights(WeightsFile):
    """Named `arrays` and `strings`, in order. Construction raises InputError on a bad network.

    The arrays are read-only float32 copies in C order. A matrix is (inputs, outputs) and a scalar
    has shape (). Names that the network does not use are kept.
    """

    stem = "mancala_weights"
    arrays: Mapping[str, Floats]
    strings: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check_format(self.strings)
        arrays = formats.as_floats(self.arrays)
        _margin_weight_of(self.strings)
        for name in self.strings:
            if name in arrays:
                raise InputError(f"{name!r} names both an array and a string")
        for name, shape in layout.shapes(arrays, self.variant.pits):
            arrays[name] = _with_shape(layout.required(arrays, name), name, shape)
        for array in arrays.values():
            array.flags.writeable = False
        object.__setattr__(self, "arrays", arrays)
        object.__setattr__(self, "strings", dict(self.strings))

    def __repr__(self) -> str:
        numbers = sum(array.size for array in self.arrays.values())
        return f"<Model v{self.version} for {self.variant.name}, {numbers} numbers>"

    @property
    def variant(self) -> Variant:
        return _variant_of(self.strings)

    @property
    def version(self) -> int:
        """2 for the residual network, 1 for the older plain one."""
        return layout.network_version(self.arrays)

    @property
    def has_value(self) -> bool:
        """Whether it has a value head. If not, the client just plays the top legal logit."""
        return self.version == 2 or "value_w" in self.arrays

    @property
    def margin_weight(self) -> float:
        """The scale of its values, as in `LabelSettings`. A search must score endings on it too."""
        return _margin_weight_of(self.strings) if self.has_value else MARGIN_WEIGHT

    def on_scale(self, margin_weight: float) -> Self:
        """The same network, recording that it was trained with this `margin_weight`."""
        return replace(self, strings={**self.strings, "margin_weight": repr(float(margin_weight))})

    @classmethod
    def from_bytes(cls, data: bytes, suffix: str) -> Self:
        arrays, strings = formats.decode(data, suffix)
        if formats.suffix_of(suffix) in formats.SHAPELESS:
            _check_format(strings)
            for name, shape in layout.shapes(arrays, _variant_of(strings).pits):
                size = layout.required(arrays, name).size
                if size != math.prod(shape):
                    raise InputError(f"{name!r} holds {size} numbers, expected shape {shape}")
                arrays[name] = arrays[name].reshape(shape)
        return cls(arrays, strings)

    @classmethod
    def from_weights(
        cls, weights: Mapping[str, Floats], variant: Variant, strings: Mapping[str, str] = {}
    ) -> Self:
        """The v2 model that computes a learner's policy and value. Other heads are dropped."""
        width = layout.required(weights, "proj_b").size
        blocks = next(block for block in itertools.count() if f"res{block}_w1" not in weights)
        scalars = {"version": 2, "hidden_dim": width, "num_blocks": blocks}
        arrays = {name: np.array(number, np.float32) for name, number in scalars.items()}
        for name, _ in layout.v2_shapes(variant.pits, width, blocks):
            arrays[name] = layout.required(weights, name)
        arrays |= _widened(arrays, "policy") | _widened(arrays, "value")
        own = {"variant": variant.name, "format_version": str(FORMAT_VERSION)}
        return cls(arrays, {**strings, **own})


def _check_format(strings: Mapping[str, str]) -> None:
    if strings.get("game") == "backgammon":
        raise InputError("this is a backgammon model: see `selfplay backgammon --help`")
    formats.check_version(strings, FORMAT_VERSION)


def _variant_of(strings: Mapping[str, str]) -> Variant:
    return Variant.named(strings.get("variant", Variant().name))


def _margin_weight_of(strings: Mapping[str, str]) -> float:
    if (text := strings.get("margin_weight")) is None:
        # The client's own networks, which carry no version, value plain wins, draws and losses.
        return MARGIN_WEIGHT if "format_version" in strings else 0.0
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise InputError(f"margin_weight is {text!r:.40}, expected a number from 0 to 1")


def _with_shape(array: Floats, name: str, shape: tuple[int, ...]) -> Floats:
    if array.size == math.prod(shape) == 1:
        return array.reshape(shape)
    if array.shape != shape:
        hint = ": it is transposed, a matrix is (inputs, outputs)" * (array.shape == shape[::-1])
        raise InputError(f"{name!r} has shape {array.shape}, expected {shape}{hint}")
    return array


def _widened(arrays: Weights, head: str) -> Weights:
    """Widen a head to the client's head width, without changing its outputs.

    Repeating every unit equally often changes neither the mean nor the variance that LayerNorm
    sees, and the number of copies is a power of two, so dividing by it is exact.
    """
    width = arrays[f"{head}_b1"].size
    if width == 0 or layout.HEAD_WIDTH % width:
        raise InputError(f"the {head} head's width, {width}, does not divide {layout.HEAD_WIDTH}")
    copies = layout.HEAD_WIDTH // width
    names = (f"{head}_{part}" for part in ("w1", "b1", "ln_scale", "ln_bias"))
    wide = {name: np.tile(arrays[name], copies) for name in names}
    wide[f"{head}_w2"] = np.tile(arrays[f"{head}_w2"], (copies, 1)) / np.float32(copies)
    return wide
