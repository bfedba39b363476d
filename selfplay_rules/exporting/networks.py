"""The built-in kinds of network, in the forms that an export compiles."""

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numba
import numpy as np

from learner.native import NativeNetwork
from learner.networks.planes import HEAD_PLANES, planes_of, read_planes
from learner.settings import kind_of
from selfplay_common.arrays import Floats, Weights
from selfplay_common.errors import InputError
from selfplay_common.jit import compiled_methods, helper, int64, summing
from selfplay_common.layers import EPSILON, Layers, read_layers
from selfplay_common.seam import Layout
from selfplay_rules.exporting.image import Piece
from selfplay_rules.search.moves import Sizes
from selfplay_rules.search.search import FEWEST_FACTORED

PANEL, LANES, ROWS = 4, 4, 48
"""What `learner/c/vectors.h` and `forward.c` have on every platform of an export."""
_forward = numba.types.ExternalFunction("numba_forward", numba.int32(*[numba.int64] * 4))


@compiled_methods
class PortableNetwork(Protocol):
    def evaluate_into(self, features: Floats, outputs: Floats) -> bool:
        """Write the raw outputs of each row of features. Says whether there was the memory."""


@dataclass(frozen=True)
class Carried:
    """A network as an export carries it."""

    network: PortableNetwork
    described: str
    precision: str = "float32"
    last_layer: tuple[Floats, Floats] | None = None
    """The policy's, as `Layers.factored` gives it, if the network leaves it to the search."""

    def outputs(self, sizes: Sizes) -> int:
        return (self.last_layer[0].shape[1] if self.last_layer else sizes.actions) + sizes.values


def carried(weights: Weights, layout: Layout) -> Iterator[Carried]:
    """The forms that these weights can take, fastest first. All have one Numba type."""
    if (kind := kind_of(weights)) == "module":
        raise InputError(
            "its network is a user's torch module, which cannot be exported: train one of the "
            "built-in kinds, by leaving out network.module"
        )
    if kind == "conv":
        sizes = read_planes(weights, layout).sizes
        described = "{width}x{blocks} convolutional".format(**sizes)
        yield Carried(_convolutional(weights, layout, sizes["blocks"]), described)
        return
    layers, last = read_layers(weights, layout.head_names), None
    described = f"{layers.projection.outputs}x{len(layers.blocks)}{' pattern' * (kind != 'dense')}"
    if layers.heads[0][1].outputs > FEWEST_FACTORED and (factored := layers.factored()):
        layers, last = factored[0], factored[1:]
    for precision in ("int8", "float32"):
        yield Carried(Packed(_laid_out(layers, precision)), described, precision, last)


class Packed(NamedTuple):
    """A network that `forward.c` runs."""

    network: Piece

    def evaluate_into(self, features: Floats, outputs: Floats) -> bool:
        source, target = int64(features.ctypes.data), int64(outputs.ctypes.data)
        return not _forward(self.network, source, len(features), target)


def _laid_out(layers: Layers, precision: str) -> Piece:
    native = NativeNetwork(layers, precision, PANEL)
    pieces = {array.ctypes.data: Piece(array) for array in native.arrays}
    for whole in native.structs:
        first, links = ctypes.addressof(whole), {}
        for struct in whole if isinstance(whole, ctypes.Array) else [whole]:
            for name, kind in struct._fields_:
                if kind is ctypes.c_void_p and (address := getattr(struct, name)):
                    at = ctypes.addressof(struct) + getattr(type(struct), name).offset
                    links[at - first] = pieces[address]
        pieces[first] = Piece(np.frombuffer(bytes(whole), np.uint8), links)
    return pieces[first]


class Linear(NamedTuple):
    matrix: Floats
    """(outputs, inputs), with rows of zeros up to a multiple of four."""
    bias: Floats


def linear(matrix: Floats, bias: Any = 0) -> Linear:
    """From a matrix of (outputs, inputs)."""
    rows = -(-len(matrix) // 4) * 4
    padded = Linear(np.zeros((rows, matrix.shape[1]), np.float32), np.zeros(rows, np.float32))
    padded.matrix[: len(matrix)], padded.bias[: len(matrix)] = matrix, bias
    return padded


@summing
def apply(layer: Linear, inputs: Floats, outputs: Floats) -> None:
    """Four outputs at a time share each load of the inputs."""
    matrix, bias = layer
    for row in range(0, len(matrix), 4):
        rows, a, b, c, d = matrix[row:], bias[row], bias[row + 1], bias[row + 2], bias[row + 3]
        for at in range(matrix.shape[1]):
            x = inputs[at]
            a, b, c, d = (
                a + rows[0, at] * x,
                b + rows[1, at] * x,
                c + rows[2, at] * x,
                d + rows[3, at] * x,
            )
        outputs[row], outputs[row + 1], outputs[row + 2], outputs[row + 3] = a, b, c, d


class _Convolution(NamedTuple):
    kernel: Linear
    """Its inputs go by row, then column, then plane."""
    scale: Floats
    shift: Floats
    size: int
    planes: int
    """Those that it reads."""


class Convolutional(NamedTuple):
    """The network of `learner/networks/planes.py`."""

    convolutions: tuple[_Convolution, ...]
    """The stem, two for each block, and the neck."""
    hidden: Linear
    heads: Linear
    boards: Floats
    """Room for three boards, as (3, rows, columns, planes)."""
    lines: Floats
    """Room for the inputs and the outputs of one linear layer."""

    def evaluate_into(self, features: Floats, outputs: Floats) -> bool:
        layers, (first, second) = self.convolutions, (self.lines[0], self.lines[1])
        trunk, inner, spare = self.boards[0], self.boards[1], self.boards[2]
        rows, columns, _ = trunk.shape
        for row in range(len(features)):
            for at in range(features.shape[1]):
                inner[at // columns % rows, at % columns, at // (rows * columns)] = features[
                    row, at
                ]
            for number in range(len(layers)):
                is_inner, adds = number % 2 == 1, number % 2 == 0 and number > 0
                source, target = (trunk, inner) if is_inner else (inner, trunk)
                _convolve(layers[number], source, first, spare)
                _normalise(layers[number], spare, target, adds)
            for at in range(self.hidden.matrix.shape[1]):
                first[at] = inner[at // columns % rows, at % columns, at // (rows * columns)]
            apply(self.hidden, first, second)
            for at in range(len(self.hidden.bias)):
                second[at] = max(second[at], 0)
            apply(self.heads, second, first)
            for at in range(outputs.shape[1]):
                outputs[row, at] = first[at]
        return True


@helper
def _convolve(layer: _Convolution, source: Floats, window: Floats, target: Floats) -> None:
    (rows, columns, _), size = source.shape, layer.size
    for row in range(rows):
        for column in range(columns):
            for tap in range(size * size):
                y, x = row + tap // size - size // 2, column + tap % size - size // 2
                part = window[tap * layer.planes : (tap + 1) * layer.planes]
                part[:] = 0
                if 0 <= y < rows and 0 <= x < columns:
                    for plane in range(len(part)):
                        part[plane] = source[y, x, plane]
            apply(layer.kernel, window, target[row, column])


@summing
def _normalise(layer: _Convolution, source: Floats, target: Floats, adds: bool) -> None:
    """The norm over a whole board, then any residual, then a ReLU."""
    (rows, columns, _), planes, total, squares = source.shape, len(layer.scale), 0.0, 0.0
    for row in range(rows):
        for column in range(columns):
            for plane in range(planes):
                x = source[row, column, plane]
                total, squares = total + x, squares + x * x
    count = rows * columns * planes
    mean = total / count
    factor = np.float32(1 / np.sqrt(max(squares / count - mean * mean, 0) + EPSILON))
    for row in range(rows):
        for column in range(columns):
            for plane in range(planes):
                x = (source[row, column, plane] - np.float32(mean)) * factor * layer.scale[plane]
                x += layer.shift[plane] + (target[row, column, plane] if adds else np.float32(0))
                target[row, column, plane] = max(x, np.float32(0))


def _convolutional(weights: Weights, layout: Layout, blocks: int) -> Convolutional:
    def convolution(name: str, size: int = 3) -> _Convolution:
        matrix, scale, shift = (weights[f"conv.{name}.{x}"] for x in ("matrix", "scale", "bias"))
        kernel = matrix.reshape(len(matrix), -1, size * size).swapaxes(1, 2)
        flat = linear(kernel.reshape(len(matrix), -1))
        return _Convolution(flat, scale.copy(), shift.copy(), size, kernel.shape[2])

    def joined(*names: str) -> Linear:
        parts = ([weights[f"conv.{name}.{part}"] for name in names] for part in ("weight", "bias"))
        return linear(*map(np.concatenate, parts))

    names = [f"{which}.{block}" for block in range(blocks) for which in ("firsts", "seconds")]
    layers = (*map(convolution, ["stem", *names]), convolution("neck", 1))
    hidden, heads = joined("hidden"), joined(*(f"heads.{name}" for name in layout.head_names))
    planes, rows, columns = planes_of(layout.shape)
    deepest = max(planes, HEAD_PLANES, len(layers[0].kernel.matrix))
    longest = max(9 * deepest, *hidden.matrix.shape, *heads.matrix.shape)
    boards, lines = (3, rows, columns, deepest), (2, longest)
    return Convolutional(layers, hidden, heads, *(np.zeros(x, np.float32) for x in (boards, lines)))
