"""The layer of pattern tables in torch, and its training by the sparse passes of tables.c."""

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from learner import compiler
from learner.native import NativePatterns
from learner.networks.lookups import lookups
from learner.optimisers import Optimiser, gradient_of
from learner.settings import NO_BOARD
from selfplay_common.errors import InputError
from selfplay_common.patterns import MOST_ROWS, PREFIX, Patterns
from selfplay_common.seam import Layout

RATE, MEMORY = 1.5, 0.99
"""The tables' learning rate as a multiple of the others', and how long a row's gradients count."""
_LEARNT = "table", "planes", "policy"


class Tables(nn.Module):
    """`Patterns`, as a module. It gives the cells' channels, and their logits if they have any."""

    marks: Tensor
    switch: Tensor
    reads: Tensor
    firsts: Tensor
    strides: Tensor
    table: Tensor
    planes: Tensor
    policy: Tensor
    scales: Tensor
    """What each plane's weights are divided by, so that one of large numbers swamps no other."""

    def __init__(self, patterns: Patterns, peaks: Sequence[float] = ()) -> None:
        super().__init__()
        self.outputs, scales = patterns.outputs, torch.ones(len(patterns.planes), 1)
        scales[: len(peaks), 0] = torch.tensor(peaks).clamp(min=1)
        self.register_buffer("scales", scales)
        for name, array in vars(patterns).items():
            if name in _LEARNT and array.size:
                self.register_parameter(name, nn.Parameter(torch.tensor(array)))
            else:
                self.register_buffer(name, torch.tensor(array))

    @classmethod
    def untrained(cls, layout: Layout, channels: int) -> Self:
        """It has the arrays of any `layout.patterns`, for `load` or a checkpoint to fill."""
        board = layout.board()
        if layout.patterns:
            return cls(layout.patterns, board.peaks if board else ())
        if not board:
            raise InputError(NO_BOARD)
        places, actions = lookups(board), layout.heads[0].size
        planes = np.vstack([torch.randn(board.shape[0], channels) / 2, np.full(channels, 0.5)])
        # Actions are taken to be the cells in order, perhaps with a pass or a swap after them.
        policy = np.resize([0.5, -0.5], channels * (0 <= actions - len(places[0]) <= 2))
        arrays = board.marks, board.switch, *places, np.zeros(0), planes, policy
        empty = Patterns(*(np.array(array, np.float32) for array in arrays))
        table = np.zeros((empty.rows_needed, channels), np.float32)
        return cls(replace(empty, table=table), board.peaks)

    @torch.no_grad()
    def parts(self) -> dict[str, Tensor]:
        """The arrays of `Patterns`."""
        parts = {field.name: getattr(self, field.name).detach() for field in fields(Patterns)}
        return parts | {"planes": self.planes / self.scales}

    @torch.no_grad()
    def load(self, patterns: Patterns) -> None:
        for name, array in vars(patterns).items():
            getattr(self, name).copy_(torch.tensor(array))
        self.planes.mul_(self.scales)

    def forward(
        self, features: Tensor, sparse: list["RowGradient"] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Given `sparse`, the C passes run, and leave the table's gradient there for its caller."""
        weights = self.planes / self.scales
        if sparse is not None:
            return _Sparse.apply(self, features.contiguous(), sparse, weights, self.policy)
        planes = features.view(len(features), len(self.planes) - 1, len(self.reads))
        rows = self._rows(planes)
        found = self.table.index_select(0, rows.flatten()).view(*rows.shape, self.table.shape[1])
        cells = (found.sum(dim=2) + planes.mT @ weights[:-1] + weights[-1]).relu()
        return cells.flatten(1), cells @ self.policy if len(self.policy) else cells[:, :0, 0]

    def _rows(self, planes: Tensor) -> Tensor:
        has = planes.index_select(1, self.marks[:, 0].long()) == self.marks[:, 1:]
        numbers = torch.arange(1, len(self.marks) + 1, device=planes.device)[:, None]
        states, rows = nn.functional.pad((has * numbers).amax(dim=1), (0, 1)), numbers[0, 0] * 0
        for cells in self.reads.long().unbind(2):
            rows = (rows * (len(self.marks) + 1) + states[:, cells]) % MOST_ROWS
        rows = rows * self.strides.long() + self.firsts.long()
        if len(self.switch):
            rows = 2 * rows + (planes[:, :, :1].index_select(1, self.switch.long()) != 0)
        return rows % MOST_ROWS


def with_patterns_of(arrays: Mapping[str, np.ndarray] | None, layout: Layout) -> Layout:
    """The layout for a network that is to take these weights, or this state of a trainer."""
    own = {name.replace("network/tables.", PREFIX): array for name, array in (arrays or {}).items()}
    return replace(layout, patterns=Patterns.read(own)) if PREFIX + "table" in own else layout


def _call(name: str, *arguments: Any) -> int:
    def converted(one: Any) -> Any:
        if isinstance(one, Tensor):
            return ctypes.c_void_p(one.data_ptr())
        if isinstance(one, NativePatterns):
            return ctypes.byref(one)
        return ctypes.c_int64(one) if isinstance(one, int) else ctypes.c_float(one)

    return int(getattr(compiler.library("tables"), name)(*map(converted, arguments)))


class RowGradient(NamedTuple):
    """A table's gradient, as that of each cell's sum and the rows that went into it."""

    patterns: NativePatterns
    rows: Tensor
    sums: Tensor

    def add_to(self, total: Tensor) -> None:
        _call("scatter", self.patterns, self.rows, len(self.sums), self.sums, total)


class _Sparse(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, tables: Tables, features: Tensor, sparse: list[RowGradient], *learnt: Tensor
    ) -> tuple[Tensor, Tensor]:
        arrays = {name: part.numpy() for name, part in tables.parts().items()}
        ctx.patterns, ctx.sparse = NativePatterns(Patterns(**arrays)), sparse
        count, cells = len(features), features.new_empty(len(features), tables.outputs)
        logits = features.new_empty(count, len(tables.reads) * bool(len(tables.policy)))
        lanes = _call("strip_rows")
        ctx.rows = torch.empty(count + lanes, *tables.firsts.shape, dtype=torch.int32)
        spare = features.new_empty(features.shape[1], lanes)
        _call("find_all_rows", ctx.patterns, features, count, spare, ctx.rows)
        _call("look_up", ctx.patterns, features, count, ctx.rows, cells, logits)
        ctx.save_for_backward(features, cells, *learnt)
        return cells, logits

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *arriving: Tensor) -> tuple[Tensor | None, ...]:
        features, cells, *learnt = ctx.saved_tensors
        given, sums = [one.contiguous() for one in arriving], torch.empty_like(cells)
        gradients = [torch.zeros_like(part) for part in learnt]
        _call("look_back", ctx.patterns, features, len(cells), cells, *given, sums, *gradients)
        ctx.sparse.append(RowGradient(ctx.patterns, ctx.rows, sums))
        return None, None, None, *gradients


class RowRms(Optimiser):
    """RMSProp for each row of a table, whose clock runs only in the steps that read it.

    Its squares start at zero and are not corrected for that, so a rare row takes large steps.
    """

    def __init__(self, table: Tensor, lr: float, weight_decay: float) -> None:
        super().__init__([table], lr, weight_decay)
        self._squares = table.new_zeros(len(table), 1)

    @torch.no_grad()
    def update(self) -> None:
        self.updates += 1
        table, rate, squares = self.parameters[0], RATE * self.rate, self._squares
        gradient, lost = gradient_of(table), self.rate * self.weight_decay
        if table.is_cpu and compiler.library("tables"):
            numbers = float(rate), float(1 - lost), MEMORY
            _call("update_rows", table, gradient, squares, *table.shape, *numbers)
            return
        new = gradient.square().mean(dim=1, keepdim=True)
        touched = new != 0
        squares.lerp_(new, touched * (1 - MEMORY))
        table.mul_(1 - touched * lost).addcmul_(gradient, (squares + 1e-18).rsqrt_() * -rate)

    def moments(self) -> list[dict[str, Tensor]]:
        return [{"step": self.updates, "squares": self._squares}]
