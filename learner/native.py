"""Lays a network out for the forward pass in forward.c, and calls it."""

import ctypes

import numpy as np
from numpy.typing import NDArray

from common.arrays import Floats
from common.layers import Layer, Layers


class _Layer(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("weights", "step", "bias", "gain", "shift")),
        *((name, ctypes.c_int64) for name in ("inputs", "outputs")),
    )


class _Network(ctypes.Structure):
    _fields_ = (
        ("layers", ctypes.POINTER(_Layer)),
        *((name, ctypes.c_int64) for name in ("blocks", "heads", "outputs", "widest")),
    )


def instructions(library: ctypes.CDLL, precision: str) -> str:
    """The instruction set that `library` uses for float32 or int8; empty if it has none."""
    function = getattr(library, f"{precision}_instructions")
    function.restype = ctypes.c_char_p
    return str(function().decode())


class NativePass:
    """A forward pass over its own copy of the weights. Rows must be contiguous float32."""

    def __init__(self, library: ctypes.CDLL, layers: Layers, *, int8: bool) -> None:
        # The first layer's weights are large and cancel, which 8 bits cannot follow. A head's last
        # layer is too small to gain from them.
        plan = [(layers.projection, False)]
        plan += [(layer, int8) for block in layers.blocks for layer in block]
        for first, last in layers.heads:
            plan += [(first, int8), (last, False)]

        panel = library.panel_width()
        table = (_Layer * len(plan))()
        self._arrays: list[NDArray[np.generic]] = []  # Keeps alive what the table points to.
        for entry, (layer, quantised) in zip(table, plan, strict=True):
            entry.inputs, entry.outputs = layer.inputs, layer.outputs
            for name, array in _pack(layer, panel, quantised).items():
                self._arrays.append(array)
                setattr(entry, name, array.ctypes.data)

        widest = max(max(layer.matrix.shape) for layer, _ in plan)
        self._outputs = layers.outputs
        network = _Network(table, len(layers.blocks), len(layers.heads), self._outputs, widest)
        self._network = ctypes.pointer(network)
        self._forward = library.forward
        self._forward.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)

    def __call__(self, rows: Floats) -> Floats:
        outputs = np.empty((len(rows), self._outputs), np.float32)
        if self._forward(self._network, rows.ctypes.data, len(rows), outputs.ctypes.data):
            raise MemoryError("no memory for a forward pass")
        return outputs


def _pack(layer: Layer, panel: int, quantised: bool) -> dict[str, NDArray[np.generic]]:
    """The arrays of forward.c's `Layer`, by field name."""
    inputs, outputs = layer.matrix.shape
    depth = _round_up(inputs, 4) if quantised else inputs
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
    arrays: dict[str, NDArray[np.generic]] = {"bias": bias, "gain": gain, "shift": shift}

    cells: NDArray[np.generic] = matrix
    if quantised:
        step[:] = np.maximum(np.maximum(matrix.max(axis=0), -matrix.min(axis=0)), 1e-20) / 127
        matrix *= 1 / step
        np.rint(matrix, out=matrix)
        fours = np.empty((depth // 4, width, 4), np.int8)
        # A weight that is not a number still reaches the outputs, through its column's step.
        with np.errstate(invalid="ignore"):
            for i in range(4):
                fours[:, :, i] = matrix[i::4]
        cells, arrays["step"] = fours.view(np.int32), step
    arrays["weights"] = np.ascontiguousarray(cells.reshape(len(cells), -1, panel).swapaxes(0, 1))
    return arrays


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
