"""The training passes of fused.c, as one node of torch's autograd."""

import ctypes
import weakref
from collections import deque
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from selfplay_common.arrays import Floats

WIDTH_MULTIPLE = 16
"""The fused passes need the width of every layer with a LayerNorm to be a multiple of this."""


class LayerKind(IntEnum):
    """The kinds of layer, numbered as in fused.c."""

    PROJECTION = 0
    HIDDEN = 1
    RESIDUAL = 2
    LAST = 3


class Stage(NamedTuple):
    """One layer of a fused pass. Stages that read a hidden layer must come straight after it."""

    kind: LayerKind
    source: int
    """The index of the stage that it reads; the projection ignores it."""
    parameters: tuple[Tensor, ...]
    """Weight and bias, then LayerNorm's if it has one. All contiguous float32."""


class _FusedLayer(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("kind", "source", "inputs", "outputs")),
        *((name, ctypes.c_void_p * 4) for name in ("parameters", "gradients")),
        ("rows", ctypes.c_void_p),
        ("offsets", ctypes.c_int64 * 5),
    )


class _Pass(ctypes.Structure):
    _fields_ = (
        ("layers", ctypes.POINTER(_FusedLayer)),
        *((name, ctypes.c_int64) for name in ("count", "rows")),
        ("workspace", ctypes.c_void_p),
        ("offsets", ctypes.c_int64 * 4),
    )


# A fresh workspace would cost a page fault every 4 KB, so a finished graph leaves its own here.
# Several threads may each be running one.
_spare: deque[Floats] = deque(maxlen=16)


def run(
    library: ctypes.CDLL, stages: Sequence[Stage], features: Tensor, mean: Tensor, deviation: Tensor
) -> tuple[Tensor, ...]:
    """Give the `LAST` stages' outputs. `mean` and `deviation` get no gradients."""
    parameters = (part for stage in stages for part in stage.parameters)
    inputs = [part.contiguous() for part in (features, mean, deviation)]
    return _Fused.apply(library, stages, inputs, inputs[0], *parameters)


def _workspace(size: int) -> Floats:
    try:
        if len(spare := _spare.pop()) >= size:
            return spare
    except IndexError:
        pass
    # Unlike torch, NumPy asks for huge pages. The widest vectors need a 64-byte boundary.
    memory = np.empty(size + 16, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][:size]


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        library: ctypes.CDLL,
        stages: Sequence[Stage],
        inputs: list[Tensor],
        features: Tensor,
        *_parameters: Tensor,
    ) -> tuple[Tensor, ...]:
        rows, outputs = len(features), []
        layers = (_FusedLayer * len(stages))()
        for layer, (kind, source, parts) in zip(layers, stages, strict=True):
            layer.kind, layer.source = kind, source
            layer.outputs, layer.inputs = parts[0].shape
            layer.parameters[: len(parts)] = [part.data_ptr() for part in parts]
            if kind == LayerKind.LAST:
                outputs.append(parts[0].new_empty(rows, layer.outputs))
                layer.rows = outputs[-1].data_ptr()
        ctx.deviation, ctx.features = inputs[2], None
        if features.requires_grad:
            ctx.features = torch.empty_like(features)
            layers[0].rows = ctx.features.data_ptr()
        plan = _Pass(layers, len(layers), rows)
        library.arrange.restype = ctypes.c_int64
        workspace = _workspace(library.arrange(ctypes.byref(plan)))
        plan.workspace = workspace.ctypes.data
        weakref.finalize(plan, _spare.append, workspace)
        library.forward(ctypes.byref(plan), *(ctypes.c_void_p(part.data_ptr()) for part in inputs))
        ctx.library, ctx.stages, ctx.layers, ctx.plan = library, stages, layers, plan
        return tuple(outputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *arriving: Tensor) -> tuple[Tensor | None, ...]:
        rows = [gradient.contiguous() for gradient in arriving]
        unread, gradients = iter(rows), []
        for layer, stage in zip(ctx.layers, ctx.stages, strict=True):
            parts = [torch.empty_like(part) for part in stage.parameters]
            layer.gradients[: len(parts)] = [part.data_ptr() for part in parts]
            gradients += parts
            if stage.kind == LayerKind.LAST:
                layer.rows = next(unread).data_ptr()
        ctx.library.backward(ctypes.byref(ctx.plan), ctypes.c_void_p(ctx.deviation.data_ptr()))
        return None, None, None, ctx.features, *gradients
