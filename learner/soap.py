"""SOAP: Adam in the eigenbasis of Shampoo's preconditioner (Vyas et al., 2024, algorithms 3-4)."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor

Map = Callable[..., Iterable[Any]]

MOMENTUM, MEMORY = 0.95, 0.99
REFRESH_STEPS = 20
COVARIANCE_STEPS = 4
"""Only a refresh reads the covariances, so they soon sample one gradient in this many."""


class Soap(torch.optim.Optimizer):
    """For matrices. All of its state is float32: bfloat16 crawls on processors that lack it."""

    def __init__(
        self, matrices: Iterable[Tensor], lr: float, weight_decay: float, each: Map = map
    ) -> None:
        """`each` runs the matrices' updates, and may spread them over threads."""
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})
        self._each = each

    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            update = partial(_update, rate=group["lr"], decay=group["weight_decay"])
            list(self._each(update, group["params"], [self.state[one] for one in group["params"]]))


@torch.no_grad()
def _update(matrix: Tensor, state: dict[str, Tensor], rate: float, decay: float) -> None:
    gradient = matrix.grad
    assert gradient is not None
    if not state:
        state["step"] = torch.zeros(())
        state["mean"], state["square"] = torch.zeros_like(matrix), torch.zeros_like(matrix)
        for side, covariance in (("left", gradient @ gradient.T), ("right", gradient.T @ gradient)):
            state[f"{side}_covariance"] = (1 - MEMORY) * covariance
            state[side] = torch.linalg.eigh(covariance.double())[1].flip(1).float()
        return
    step = int(state["step"].add_(1))
    interval = 1 if step <= REFRESH_STEPS else COVARIANCE_STEPS
    if step % interval == 0:
        kept = MEMORY**interval
        state["left_covariance"].addmm_(gradient, gradient.T, beta=kept, alpha=1 - kept)
        state["right_covariance"].addmm_(gradient.T, gradient, beta=kept, alpha=1 - kept)
    if step < REFRESH_STEPS // 2 or step % REFRESH_STEPS == 0:
        _refresh(state)
    rotated = state["left"].T @ gradient @ state["right"]
    state["mean"].lerp_(rotated, 1 - MOMENTUM)
    state["square"].mul_(MEMORY).addcmul_(rotated, rotated, value=1 - MEMORY)
    # `rotated` is in the cache and has served its purpose.
    scaled = torch.add(state["square"], 1e-18, out=rotated).rsqrt_().mul_(state["mean"])
    direction = state["left"] @ scaled
    unbiased = rate * (1 - MEMORY**step) ** 0.5 / (1 - MOMENTUM**step)
    matrix.addmm_(direction, state["right"].T, beta=1 - rate * decay, alpha=-unbiased)


def _refresh(state: dict[str, Tensor]) -> None:
    """One power iteration on each eigenbasis, carrying Adam's moments over to the new one."""
    mean = state["left"] @ state["mean"] @ state["right"].T
    for axis, side in enumerate(("left", "right")):
        stretched = state[f"{side}_covariance"] @ state[side]
        order = (stretched * state[side]).sum(dim=0).argsort(descending=True)
        state[side] = torch.linalg.qr(stretched[:, order])[0]
        state["square"] = state["square"].index_select(axis, order)
    state["mean"] = state["left"].T @ mean @ state["right"]
