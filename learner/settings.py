"""The config of the network and its training. It does not import torch."""

from typing import Literal

from pydantic import Field

from selfplay_common.settings import Settings


class NetworkSettings(Settings):
    width: int = Field(default=192, ge=8, le=4096)
    blocks: int = Field(default=4, ge=0, le=64)
    """The number of residual blocks, each of two layers."""
    head_width: Literal[16, 32, 64, 128, 256] = 128
    """The hidden units of each head. An export pads narrower heads to 256 by repeating units.

    That changes no output.
    """


class LearnerSettings(Settings):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    replicas: int | None = Field(default=None, ge=1, le=1024)
    """The number of data-parallel learners. If unset, it is one for each GPU, or one with none."""
    batch: int = Field(default=2048, ge=1, le=1_048_576)
    """The number of samples in a step, which the replicas divide between them."""
    optimiser: Literal["adamw", "soap"] = "soap"
    learning_rate: float = Field(default=0.008, gt=0, le=1)
    """The peak learning rate, which holds between the warm-up and the decay."""
    decay_share: float = Field(default=0.7, ge=0, le=1)
    """The last share of each invocation, over which the learning rate falls to zero."""
    weight_decay: float = Field(default=0.1, ge=0, le=1)
