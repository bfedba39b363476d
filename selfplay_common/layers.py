"""A network's named arrays, checked and put in the order that a forward pass meets them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count, takewhile
from typing import Self

import numpy as np

from selfplay_common.arrays import Floats, Weights
from selfplay_common.errors import InputError
from selfplay_common.patterns import PREFIX, Patterns

EPSILON = np.float32(1e-5)


@dataclass(frozen=True)
class Layer:
    """`matrix` is (inputs, outputs). `norm` is the scale and bias of a LayerNorm that follows."""

    matrix: Floats
    bias: Floats
    norm: tuple[Floats, Floats] | None

    @property
    def inputs(self) -> int:
        return int(self.matrix.shape[0])

    @property
    def outputs(self) -> int:
        return int(self.matrix.shape[1])

    def __call__(self, x: Floats) -> Floats:
        y = x @ self.matrix + self.bias
        if self.norm is None:
            return y
        centred = y - y.mean(axis=1, keepdims=True)
        deviation = np.sqrt(np.square(centred).mean(axis=1, keepdims=True) + EPSILON)
        return centred / deviation * self.norm[0] + self.norm[1]


@dataclass(frozen=True)
class Layers:
    """The input layer, the two layers of each residual block, and the two of each head."""

    projection: Layer
    blocks: list[tuple[Layer, Layer]]
    heads: list[tuple[Layer, Layer]]
    patterns: Patterns | None = None
    """Tables that come before the projection, and may add to the first head."""

    @property
    def inputs(self) -> int:
        return (self.patterns or self.projection).inputs

    @property
    def outputs(self) -> int:
        return sum(last.outputs for _, last in self.heads)

    def factored(self) -> tuple[Self, Floats, Floats] | None:
        """A network that stops short of the first head's last layer, and that layer.

        Its matrix is (outputs, inputs), so that a few outputs can be computed cheaply.
        """
        if self.patterns and len(self.patterns.policy):
            return None
        (first, last), *others = self.heads
        same = np.eye(last.inputs, dtype=np.float32), np.zeros(last.inputs, np.float32)
        short = replace(self, heads=[(first, Layer(*same, None)), *others])
        return short, np.ascontiguousarray(last.matrix.T), last.bias

    def __call__(self, features: Floats) -> Floats:
        """An `Evaluator` in plain float32 NumPy, against which the fast ones are checked."""
        x, logits = self.patterns(features) if self.patterns else (features, features[:, :0])
        x = relu(self.projection(x))
        for first, second in self.blocks:
            x = relu(second(relu(first(x))) + x)
        outputs = np.hstack([last(relu(first(x))) for first, last in self.heads])
        outputs[:, : logits.shape[1]] += logits
        return outputs


def relu(x: Floats) -> Floats:
    return np.maximum(x, np.float32(0))


def read_layers(weights: Weights, heads: Sequence[str]) -> Layers:
    """Arrange named weights as layers, checking every shape, as the compiled pass trusts them."""
    if not heads:
        raise InputError("a network needs at least one head")

    def array(name: str, *shape: int | None) -> Floats:
        if name not in weights:
            raise InputError(f"the weights have no array {name}")
        found = np.asarray(weights[name], dtype=np.float32)
        if found.ndim != len(shape) or not all(
            size > 0 and wanted in (None, size)
            for size, wanted in zip(found.shape, shape, strict=True)
        ):
            sizes = ", ".join("any" if size is None else str(size) for size in shape)
            raise InputError(f"{name} has shape {found.shape}, expected ({sizes})")
        return found

    def layer(
        prefix: str, suffix: str, norm: str | None, inputs: int | None, outputs: int | None = None
    ) -> Layer:
        matrix = array(f"{prefix}_w{suffix}", inputs, outputs)
        size = matrix.shape[1]
        bias = array(f"{prefix}_b{suffix}", size)
        if norm is None:
            return Layer(matrix, bias, None)
        name = f"{prefix}_{norm}"
        return Layer(matrix, bias, (array(f"{name}_scale", size), array(f"{name}_bias", size)))

    def head(name: str) -> tuple[Layer, Layer]:
        first = layer(name, "1", "ln", width)
        return first, layer(name, "2", None, first.outputs)

    patterns = Patterns.read(weights) if has_patterns(weights) else None
    projection = layer("proj", "", "ln", patterns.outputs if patterns else None)
    width = projection.outputs
    blocks = [
        (layer(name, "1", "ln1", width, width), layer(name, "2", "ln2", width, width))
        for name in takewhile(lambda name: f"{name}_w1" in weights, (f"res{i}" for i in count()))
    ]
    layers = Layers(projection, blocks, [head(name) for name in heads], patterns)
    if patterns and len(patterns.policy) and layers.heads[0][1].outputs < len(patterns.reads):
        raise InputError(f"the head {heads[0]} has no output for each cell")
    return layers


def has_patterns(weights: Weights) -> bool:
    return any(name.startswith(PREFIX) for name in weights)
