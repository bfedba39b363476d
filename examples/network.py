"""A network of one's own, for `--set network.module=examples/network.py`."""

import math

from torch import Tensor, nn


class Network(nn.Module):
    def __init__(self, shape: tuple[int, ...], actions: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Flatten(), nn.Linear(math.prod(shape), 128), nn.GELU(), nn.Linear(128, 64), nn.GELU()
        )
        self.policy, self.value = nn.Linear(64, actions), nn.Linear(64, 1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """From (n, *shape) to the logits (n, actions), and the values (n, 1) before their tanh."""
        hidden = self.body(features)
        return self.policy(hidden), self.value(hidden)
