"""Optimisers whose updates a CUDA graph can replay.

They are not `torch.optim`'s, which replace their tensors on loading a checkpoint, and import
torch's compiler, at a cost of seconds to every restart of the learner.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class Optimiser(ABC):
    """An optimiser whose state is all in tensors that are made once and then changed in place."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        self.parameters, self.weight_decay = list(parameters), weight_decay
        self.rate = self.parameters[0].new_full((), lr)
        self.updates = self.parameters[0].new_zeros(())

    def step(self) -> None:
        """Move each parameter against its `grad`."""
        if self.prepare():
            self.update()

    def prepare(self) -> bool:
        """Do the work that only some steps have. Returns whether an `update` should follow."""
        return True

    @abstractmethod
    def update(self) -> None:
        """Update the parameters, by the same operations on the same tensors every time.

        No value may be read back from the device.
        """

    @abstractmethod
    def moments(self) -> list[dict[str, Tensor]]:
        """Each parameter's state by name, as views."""

    def restore(self, saved: Sequence[Mapping[str, Tensor]]) -> None:
        """Restore a saved copy of `moments`. Empty ones mean that the optimiser had not stepped."""
        for moments, values in zip(self.moments(), saved, strict=True):
            for name, tensor in moments.items():
                tensor.copy_(values[name]) if values else tensor.zero_()


class AdamW(Optimiser):
    """AdamW by torch's fused kernel, with betas of 0.9 and 0.99."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, lr, weight_decay)
        self._means = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._steps = self.updates.new_zeros(len(self.parameters))

    @torch.no_grad()
    def update(self) -> None:
        self._steps.copy_(self.updates)
        self.updates += 1
        adamw(
            self.parameters,
            [gradient_of(parameter) for parameter in self.parameters],
            self._means,
            self._squares,
            [],
            list(self._steps),  # It adds 1 to each.
            fused=True,
            lr=self.rate,
            beta1=0.9,
            beta2=0.99,
            weight_decay=self.weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    def moments(self) -> list[dict[str, Tensor]]:
        return [
            {"step": self.updates, "exp_avg": mean, "exp_avg_sq": square}
            for mean, square in zip(self._means, self._squares, strict=True)
        ]


def gradient_of(parameter: Tensor) -> Tensor:
    assert parameter.grad is not None
    return parameter.grad
