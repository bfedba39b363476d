"""SOAP: Adam in the eigenbasis of Shampoo's preconditioner (Vyas et al., 2024, algorithms 3-4)."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from learner.optimisers import Optimiser, gradient_of

Map = Callable[..., Iterable[Any]]

MOMENTUM, MEMORY = 0.95, 0.99
REFRESH_STEPS = 20
COVARIANCE_STEPS = 4
"""After the first steps, the covariances are updated from only one gradient in this many.

That is enough, because only a refresh of the eigenbases reads them.
"""
LONGEST_SIDE = 1024
"""An eigenbasis costs the cube of its side. Beyond this it soon costs more than the gradients."""
FLOOR = 1e-6
"""Each of Adam's squares counts as larger by this share of their mean.

An input that is always 0 has only rounding for a gradient. Scaled up like any other, that would
drive its weights to ten times the size of the rest, and leave those few of int8's levels.
"""
RIDGE = 1e-6
"""A batched refresh adds this share of the trace to a covariance's diagonal: just over rounding."""


class StackedSoap(Optimiser):
    """SOAP for weight matrices. Its state is float32, as bfloat16 is slow where it is emulated."""

    def __init__(
        self,
        matrices: Iterable[Tensor],
        lr: float,
        weight_decay: float,
        each: Map = map,
        *,
        batched: bool = False,
        most_columns: float = math.inf,
    ) -> None:
        """`each` runs the matrices' updates, and may spread them over threads.

        If `batched`, matrices of one shape share each operation. That suits a GPU, where starting
        an operation is the cost. A processor does better with one matrix at a time in its cache.

        A matrix with more than `most_columns` is rotated only on its left, as in the paper's
        one-sided SOAP. Its cost then grows in proportion to its columns.
        """
        super().__init__(matrices, lr, weight_decay)
        groups: dict[Hashable, list[Tensor]] = defaultdict(list)
        for index, matrix in enumerate(self.parameters):
            groups[matrix.shape if batched else index].append(matrix)
        self._stacks = [_Stack(group, batched, most_columns) for group in groups.values()]
        self._each = each
        self._coming = 0
        """The number of the coming update. Step 0 has none: it only finds the first bases."""

    def prepare(self) -> bool:
        step, self._coming = self._coming, self._coming + 1
        list(self._each(lambda stack: stack.prepare(step), self._stacks))
        return step > 0

    def update(self) -> None:
        self.updates += 1
        mean, square = (-(self.updates * math.log(beta)).expm1() for beta in (MOMENTUM, MEMORY))
        stride, kept = -self.rate * square.sqrt() / mean, 1 - self.rate * self.weight_decay
        list(self._each(lambda stack: stack.update(stride, kept), self._stacks))

    def moments(self) -> list[dict[str, Tensor]]:
        found = {
            matrix: {name: tensor[row] for name, tensor in stack.moments.items()}
            for stack in self._stacks
            for row, matrix in enumerate(stack.matrices)
        }
        return [{"step": self.updates} | found[matrix] for matrix in self.parameters]

    def restore(self, saved: Sequence[Mapping[str, Tensor]]) -> None:
        super().restore([*map(_fitted, saved, self.moments())])
        self._coming = int(saved[0]["step"]) + 1 if saved[0] else 0


def _fitted(saved: Mapping[str, Tensor], like: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """Turn moments out of a right basis that an earlier release kept, and that `like` lacks."""
    if "right" in like or "right" not in saved:
        return saved
    back = saved["right"].T
    return {**saved, "mean": saved["mean"] @ back, "square": saved["square"] @ back.square()}


class _Stack:
    """Matrices of one shape, which become views of one (count, rows, columns) tensor."""

    @torch.no_grad()
    def __init__(self, matrices: list[Tensor], batched: bool, most_columns: float) -> None:
        self.matrices, self._weights, self._batched = matrices, torch.stack(matrices), batched
        for matrix, view in zip(matrices, self._weights, strict=True):
            matrix.data = view
        count, rows, columns = self._weights.shape
        self.moments = {name: torch.zeros_like(self._weights) for name in ("mean", "square")}
        self._sides = ("left", "right") if columns <= most_columns else ("left",)
        for side, size in zip(self._sides, (rows, columns), strict=False):
            self.moments[f"{side}_covariance"] = self._weights.new_zeros(count, size, size)
            self.moments[side] = torch.eye(size, device=self._weights.device).repeat(count, 1, 1)

    def _gradients(self) -> Tensor:
        first, *others = map(gradient_of, self.matrices)
        return torch.stack([first, *others]) if others else first[None]

    def prepare(self, step: int) -> None:
        state, interval = self.moments, 1 if step <= REFRESH_STEPS else COVARIANCE_STEPS
        if step % interval == 0:
            gradients, kept = self._gradients(), MEMORY**interval
            for side, factor in zip(self._sides, (gradients, gradients.mT), strict=False):
                state[f"{side}_covariance"].baddbmm_(factor, factor.mT, beta=kept, alpha=1 - kept)
        if step == 0:
            for side in self._sides:
                vectors = torch.linalg.eigh(state[f"{side}_covariance"].double()).eigenvectors
                state[side].copy_(vectors.flip(2))
        elif step < REFRESH_STEPS // 2 or step % REFRESH_STEPS == 0:
            self._refresh()

    def update(self, stride: Tensor, kept: Tensor) -> None:
        left, mean, square = (self.moments[name] for name in ("left", "mean", "square"))
        rotated = self._rotated(self._gradients())
        mean.lerp_(rotated, 1 - MOMENTUM)
        square.mul_(MEMORY).addcmul_(rotated, rotated, value=1 - MEMORY)
        floor = square.mean(dim=(1, 2), keepdim=True).mul_(FLOOR).add_(1e-18)
        # `rotated` is no longer needed, and its memory is in the processor's cache.
        scaled = torch.add(square, floor, out=rotated).rsqrt_().mul_(mean).mul_(stride)
        right = self.moments.get("right")
        factors = (left, scaled) if right is None else (left.bmm(scaled), right.mT)
        self._weights.mul_(kept).baddbmm_(*factors)

    def _rotated(self, matrices: Tensor, back: bool = False) -> Tensor:
        """The matrices in the eigenbases, or turned `back` out of them."""
        left, right = self.moments["left"], self.moments.get("right")
        half = (left if back else left.mT).bmm(matrices)
        return half if right is None else half.bmm(right.mT if back else right)

    def _refresh(self) -> None:
        """One power iteration on each eigenbasis, carrying Adam's moments over to the new one."""
        state = self.moments
        mean = self._rotated(state["mean"], back=True)
        for side, square in zip(self._sides, (state["square"].mT, state["square"]), strict=False):
            basis, order = power_iteration(state[f"{side}_covariance"], state[side], self._batched)
            state[side].copy_(basis)
            square.copy_(square.gather(2, order.expand_as(square)))
        state["mean"].copy_(self._rotated(mean))


def power_iteration(covariances: Tensor, bases: Tensor, batched: bool) -> tuple[Tensor, Tensor]:
    """Improve the eigenvectors in `bases` by one step of power iteration.

    Returns them as (count, n, n) columns, strongest first, and the old column of each.
    """
    if not batched:
        stretched = covariances.bmm(bases)
        order = _strongest_first(stretched, bases)
        return torch.linalg.qr(stretched.gather(2, order.expand_as(bases))).Q, order
    covariances, bases = covariances.double(), bases.double()
    # Covariances are often singular. A ridge bounds their condition and turns no eigenvector.
    ridge = RIDGE * covariances.diagonal(dim1=1, dim2=2).sum(dim=1)[:, None, None] + 1e-30
    stretched = covariances.bmm(bases).addcmul_(bases, ridge)
    order = _strongest_first(stretched, bases)
    columns = order.expand_as(bases)
    found, failed = _cholesky_qr(stretched.gather(2, columns))
    # Should rounding ever cancel the ridge, the old basis serves until the next refresh.
    return torch.where(failed[:, None, None], bases.gather(2, columns), found), order


def _strongest_first(stretched: Tensor, bases: Tensor) -> Tensor:
    """(count, 1, n): the columns of each basis, by falling estimate of their eigenvalue."""
    return (stretched * bases).sum(dim=1, keepdim=True).argsort(descending=True, stable=True)


def _cholesky_qr(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Each matrix's Q, and whether it failed. Condition numbers may reach 1e7 in float64.

    This is CholeskyQR2 (Fukaya et al., 2014), whose second round mends the first's rounding. A GPU
    does it for a whole stack at once, and Householder's QR only for a matrix at a time. On a
    processor, Householder's in float32 is the faster.
    """
    failures = []
    for _ in range(2):
        lower, failure = torch.linalg.cholesky_ex(matrices.mT.bmm(matrices))
        matrices = torch.linalg.solve_triangular(lower.mT, matrices, upper=True, left=False)
        failures.append(failure)
    return matrices, torch.logical_or(*failures)
