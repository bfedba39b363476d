"""Lays a network out for the forward pass in forward.c, and calls it."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from selfplay_common.arrays import Floats, Routine
from selfplay_common.layers import Layer, Layers
from selfplay_common.patterns import Patterns

_PRECISIONS = ("float32", "bfloat16", "int8")
"""The precisions, in the order in which forward.c numbers them."""


class _Layer(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("weights", "step", "bias", "gain", "shift")),
        *((name, ctypes.c_int64) for name in ("inputs", "outputs", "precision")),
    )


class NativePatterns(ctypes.Structure):
    """As patterns.h takes them. Unless it is `rounded`, it shares the table, as training must."""

    _ARRAYS = "marks", "planes", "policy", "reads", "firsts", "strides", "table"
    _SIZES = "mark_count", "plane_count", "cells", "patterns", "length", "channels", "switch_plane"
    _fields_ = (
        *((name, ctypes.c_void_p) for name in _ARRAYS),
        *((name, ctypes.c_int64) for name in _SIZES),
        ("step", ctypes.c_float),
    )

    def __init__(self, given: Patterns, rounded: bool = False) -> None:
        table: NDArray[np.generic] = given.table
        step = 0.0
        if rounded:  # A number that is not finite still reaches the outputs, through the step.
            largest = np.maximum(np.maximum(given.table.max(), -given.table.min()), 1e-20)
            step = float(largest / (32767 // given.firsts.shape[1]))
            with np.errstate(invalid="ignore"):
                table = np.rint(scaled := given.table / step, out=scaled).astype(np.int16)
        numbers = (array.astype(np.int32) for array in (given.reads, given.firsts, given.strides))
        arrays = given.marks, given.planes, given.policy, *numbers, table
        self.arrays = [np.ascontiguousarray(array) for array in arrays]
        sizes = len(given.marks), len(given.planes) - 1, *given.reads.shape, given.table.shape[1]
        addresses = (array.ctypes.data if array.size else None for array in self.arrays)
        super().__init__(*addresses, *sizes, int(given.switch.max(initial=-1)), step)


class _Network(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("layers", "patterns")),
        *((name, ctypes.c_int64) for name in ("inputs", "blocks", "heads", "outputs", "widest")),
    )


def instructions(library: ctypes.CDLL, precision: str) -> str:
    """The instruction set that `library` uses for a precision; empty if it has none."""
    function = getattr(library, f"{precision}_instructions")
    function.restype = ctypes.c_char_p
    return str(function().decode())


class NativeNetwork:
    """A copy of the weights as forward.c takes them, in panels of so many columns."""

    def __init__(self, layers: Layers, precision: str, panel: int) -> None:
        """`precision` is that of the hidden layers."""
        # The weights of raw features are large and cancel, which 8 bits cannot follow. A head's
        # last layer is too small to gain from them.
        is_hidden = layers.patterns and precision == "int8"
        plan = [(layers.projection, precision if is_hidden else "float32")]
        plan += [(layer, precision) for block in layers.blocks for layer in block]
        for first, last in layers.heads:
            plan += [(first, precision), (last, "float32")]

        table = (_Layer * len(plan))()
        self.arrays: list[NDArray[np.generic]] = []
        """What the structs point to."""
        for entry, (layer, own) in zip(table, plan, strict=True):
            entry.inputs, entry.outputs = layer.inputs, layer.outputs
            entry.precision = _PRECISIONS.index(own)
            for name, array in _pack(layer, own, panel).items():
                self.arrays.append(array)
                setattr(entry, name, array.ctypes.data)

        widest = max(layers.inputs, *(max(layer.matrix.shape) for layer, _ in plan))
        patterns = NativePatterns(layers.patterns, rounded=True) if layers.patterns else None
        sizes = layers.inputs, len(layers.blocks), len(layers.heads), layers.outputs, widest
        addresses = ctypes.addressof(table), patterns and ctypes.addressof(patterns)
        self.structs: list[Any] = [table, *filter(None, [patterns]), _Network(*addresses, *sizes)]
        """Each points only to earlier ones. The first is an array of them."""
        self.arrays += patterns.arrays if patterns else []


class NativePass:
    """A forward pass over its own copy of the weights. Rows must be contiguous float32."""

    def __init__(self, library: ctypes.CDLL, layers: Layers, precision: str) -> None:
        self._network = NativeNetwork(layers, precision, library.panel_width())
        self._forward = library.forward
        self._forward.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
        self.routine = Routine(
            function=ctypes.cast(self._forward, ctypes.c_void_p).value or 0,
            network=ctypes.addressof(self._network.structs[-1]),
            inputs=layers.inputs,
            outputs=layers.outputs,
            rows=library.group_rows(),
            lanes=library.strip_rows(),
        )

    def __call__(self, rows: Floats) -> Floats:
        outputs = np.empty((len(rows), self.routine.outputs), np.float32)
        if self._forward(self.routine.network, rows.ctypes.data, len(rows), outputs.ctypes.data):
            raise MemoryError("no memory for a forward pass")
        return outputs


def _pack(layer: Layer, precision: str, panel: int) -> dict[str, NDArray[np.generic]]:
    """The arrays of forward.c's `Layer`, by field name."""
    inputs, outputs = layer.matrix.shape
    depth = inputs if precision == "float32" else _round_up(inputs, panel)
    width = _round_up(outputs, panel)
    matrix = np.zeros((depth, width), np.float32)
    step, bias, gain, shift = np.zeros((4, width), np.float32)
    if layer.norm is None:
        matrix[:inputs, :outputs], bias[:outputs] = layer.matrix, layer.bias
    else:
        # LayerNorm subtracts the mean output, which is linear in the weights: do it once, here.
        mean = layer.matrix.mean(axis=1, keepdims=True)
        np.subtract(layer.matrix, mean, out=matrix[:inputs, :outputs])
        bias[:outputs] = layer.bias - layer.bias.mean()
        gain[:outputs], shift[:outputs] = layer.norm

    words: NDArray[np.generic] = matrix
    if precision == "bfloat16":
        # Rounding could carry some of the patterns that are not a number into the sign bit.
        matrix[np.isnan(matrix)] = np.nan
        halves = (matrix.view(np.uint32) + 0x8000) >> 16
        words = halves[::2] | halves[1::2] << 16
    elif precision == "int8":
        step[:] = np.maximum(np.maximum(matrix.max(axis=0), -matrix.min(axis=0)), 1e-20)
        step /= 127
        matrix *= 1 / step
        np.rint(matrix, out=matrix)
        fours = np.empty((depth // 4, width, 4), np.int8)
        # A weight that is not a number still reaches the outputs, through its column's step.
        with np.errstate(invalid="ignore"):
            for i in range(4):
                fours[:, :, i] = matrix[i::4]
        words = fours.view(np.int32)
    weights = np.ascontiguousarray(words.reshape(len(words), -1, panel).swapaxes(0, 1))
    norm = {} if layer.norm is None else {"gain": gain, "shift": shift}
    return {"weights": weights, "step": step, "bias": bias, **norm}


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
