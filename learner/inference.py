"""Turns a network's weights into an evaluator, by the fastest path that this machine has."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from learner import compiler, native
from learner.networks.planes import read_planes
from learner.settings import COMPILED_KINDS, kind_of
from selfplay_common.arrays import Evaluator, Floats, Routine, Weights
from selfplay_common.errors import InputError
from selfplay_common.layers import Layers, read_layers
from selfplay_common.seam import Layout

PRECISIONS = ("auto", "float32", "bfloat16", "int8")


@dataclass(frozen=True)
class InferencePath:
    """How an evaluator computes.

    engine: "native" (the compiled pass) or "torch".
    precision: of the hidden layers. The first layer and each head's last are always float32.
    hardware: the native engine's instruction set, or torch's device.
    """

    engine: str
    precision: str
    hardware: str

    def __str__(self) -> str:
        return f"{self.engine} {self.precision} ({self.hardware})"


def choose_path(
    *, precision: str = "auto", device: str = "cpu", dense: bool = True
) -> InferencePath:
    """The path that `evaluator` takes with these options, for a `dense` network or another.

    The choice follows from the instructions at hand, not from a timing, so it is repeatable.
    """
    if precision not in PRECISIONS:
        raise InputError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]*))?", device):
        raise InputError(f"device must be cpu, cuda or cuda:N, not {device!r}")

    if precision == "int8" and not dense:
        raise InputError("int8 inference needs a dense network")
    if dense and device == "cpu" and (library := compiler.library()):
        for candidate in ("int8", "float32") if precision == "auto" else (precision,):
            if hardware := native.instructions(library, candidate):
                return InferencePath("native", candidate, hardware)
        if precision == "int8":
            raise InputError("int8 inference needs a processor with AVX2 or NEON")

    # Importing torch costs a worker seconds and hundreds of megabytes.
    from learner import torch_pass

    found = torch_pass.find_device(device)
    if precision == "int8":
        raise InputError("int8 inference needs device cpu and a working C compiler")
    if precision == "auto":
        precision = "bfloat16" if torch_pass.has_bfloat16(found) else "float32"
    return InferencePath("torch", precision, device)


def evaluator(
    weights: Weights,
    heads: Sequence[str],
    *,
    precision: str = "auto",
    device: str = "cpu",
    layout: Layout | None = None,
) -> Evaluator:
    """An evaluator of a copy of `weights`, giving the raw outputs of `heads` side by side.

    A network that is not dense needs its game's `layout`.
    """
    if layout is None or kind_of(weights) in COMPILED_KINDS:
        path = choose_path(precision=precision, device=device)
        return _Compiled(copy.deepcopy(read_layers(weights, heads)), path)
    from learner.networks.modules import ModulePass

    path = choose_path(precision=precision, device=device, dense=False)
    return ModulePass(weights, layout, device, bfloat16=path.precision == "bfloat16")


def plain_evaluator(weights: Weights, layout: Layout) -> Evaluator:
    """An evaluator in float32, by NumPy where that can run the network."""
    if (kind := kind_of(weights)) == "module":
        return evaluator(weights, layout.head_names, precision="float32", layout=layout)
    return (
        read_planes(weights, layout) if kind == "conv" else read_layers(weights, layout.head_names)
    )


class _Compiled:
    def __init__(self, layers: Layers, path: InferencePath) -> None:
        self._layers, self._path = layers, path

    @cached_property
    def _forward(self) -> Evaluator:
        layers, path = self._layers, self._path
        if path.engine == "native" and (library := compiler.library()):
            return native.NativePass(library, layers, path.precision)
        from learner.torch_pass import TorchPass, find_device

        return TorchPass(layers, find_device(path.hardware), bfloat16=path.precision == "bfloat16")

    @property
    def routine(self) -> Routine | None:
        return getattr(self._forward, "routine", None)

    @cached_property
    def first_head(self) -> Evaluator:
        return _Compiled(replace(self._layers, heads=self._layers.heads[:1]), self._path)

    @cached_property
    def factored(self) -> tuple[Evaluator, Floats, Floats] | None:
        """As `Layers.factored`."""
        found = self._layers.factored()
        return found and (_Compiled(found[0], self._path), found[1], found[2])

    def __call__(self, features: Floats) -> Floats:
        rows = np.ascontiguousarray(features, dtype=np.float32)
        inputs = self._layers.inputs
        if rows.ndim != 2 or rows.shape[1] != inputs:
            raise InputError(f"the network takes rows of {inputs} features, not shape {rows.shape}")
        return self._forward(rows)
