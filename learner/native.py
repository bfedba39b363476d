"""Lays a network out for the forward pass in forward.c, and calls it."""

import ctypes

import numpy as np
from numpy.typing import NDArray

from selfplay_common.arrays import Floats, Routine
from selfplay_common.layers import Layer, Layers

_PRECISIONS = ("float32", "bfloat16", "int8", "int7")
"""The precisions, in the order in which forward.c numbers them."""


class _Layer(ctypes.Structure):
    _fields_ = (
        *(
            (name, ctypes.c_void_p)
            for name in ("weights", "step", "extra", "bias", "gain", "shift")
        ),
        *((name, ctypes.c_int64) for name in ("inputs", "outputs", "precision")),
    )


class _Network(ctypes.Structure):
    _fields_ = (
        ("layers", ctypes.POINTER(_Layer)),
        *((name, ctypes.c_int64) for name in ("blocks", "heads", "outputs", "widest")),
    )


def instructions(library: ctypes.CDLL, precision: str) -> str:
    """The instruction set that `library` uses for a precision; empty if it has none."""
    function = getattr(library, f"{precision}_instructions")
    function.restype = ctypes.c_char_p
    return str(function().decode())


class NativePass:
    """A forward pass over its own copy of the weights. Rows must be contiguous float32."""

    def __init__(
        self,
        library: ctypes.CDLL,
        layers: Layers,
        *,
        int8: bool = False,
        precision: str = "float32",
    ) -> None:
        """`precision` is that of the hidden layers. `int8` is short for `precision="int8"`."""
        # The first layer's weights are large and cancel, which 8 bits cannot follow. A head's last
        # layer is too small to gain from them.
        hidden = "int8" if int8 else precision
        plan = [(layers.projection, "float32")]
        plan += [(layer, hidden) for block in layers.blocks for layer in block]
        for first, last in layers.heads:
            plan += [(first, hidden), (last, "float32")]

        panel, paired = library.panel_width(), library.paired_columns()
        table = (_Layer * len(plan))()
        self._arrays: list[NDArray[np.generic]] = []  # Keeps alive what the table points to.
        for entry, (layer, own) in zip(table, plan, strict=True):
            entry.inputs, entry.outputs = layer.inputs, layer.outputs
            entry.precision = _PRECISIONS.index(own)
            for name, array in _pack(layer, own, panel, paired).items():
                self._arrays.append(array)
                setattr(entry, name, array.ctypes.data)

        widest = max(max(layer.matrix.shape) for layer, _ in plan)
        self._outputs = layers.outputs
        network = _Network(table, len(layers.blocks), len(layers.heads), self._outputs, widest)
        self._network = ctypes.pointer(network)
        self._forward = library.forward
        self._forward.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
        self.routine = Routine(
            function=ctypes.cast(self._forward, ctypes.c_void_p).value or 0,
            network=ctypes.addressof(network),
            inputs=layers.projection.inputs,
            outputs=layers.outputs,
            rows=library.group_rows(),
            lanes=library.strip_rows(),
        )

    def __call__(self, rows: Floats) -> Floats:
        outputs = np.empty((len(rows), self._outputs), np.float32)
        if self._forward(self._network, rows.ctypes.data, len(rows), outputs.ctypes.data):
            raise MemoryError("no memory for a forward pass")
        return outputs


def _pack(layer: Layer, precision: str, panel: int, paired: int) -> dict[str, NDArray[np.generic]]:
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
    extra = np.zeros(width, np.int32)
    if precision == "bfloat16":
        # Rounding could carry some of the patterns that are not a number into the sign bit.
        matrix[np.isnan(matrix)] = np.nan
        halves = (matrix.view(np.uint32) + 0x8000) >> 16
        words = halves[::2] | halves[1::2] << 16
    elif precision != "float32":
        is_paired = (np.arange(width) % panel < paired) & (precision == "int7")
        step[:] = np.maximum(np.maximum(matrix.max(axis=0), -matrix.min(axis=0)), 1e-20)
        step /= np.where(is_paired, 63, 127)
        matrix *= 1 / step
        np.rint(matrix, out=matrix)
        fours = np.empty((depth // 4, width, 4), np.int8)
        # A weight that is not a number still reaches the outputs, through its column's step.
        with np.errstate(invalid="ignore"):
            if precision == "int7":
                extra[:] = _offset_pairs(matrix, is_paired)
            for i in range(4):
                fours[:, :, i] = matrix[i::4]
        words = fours.view(np.int32)
    weights = np.ascontiguousarray(words.reshape(len(words), -1, panel).swapaxes(0, 1))
    norm = {} if layer.norm is None else {"gain": gain, "shift": shift}
    return {"weights": weights, "step": step, "extra": extra, "bias": bias, **norm}


def _offset_pairs(matrix: Floats, columns: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Offset `columns` in place for Winograd's product, and give what that adds to each."""
    lowered, raised = matrix.reshape(-1, 2, 4, len(columns)).swapaxes(0, 1)
    lowered -= np.float32(64) * columns
    raised += np.float32(64) * columns
    # A row's own extra has the product of the two offsets already.
    return np.asarray((lowered * raised + 64 * 64).sum(axis=(0, 1), dtype=np.float64))


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
