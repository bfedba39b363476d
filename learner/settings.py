"""The config of the network and its training. It does not import torch."""

from typing import Literal

from pydantic import Field

from learner.networks.planes import planes_of, read_planes
from selfplay_common.arrays import Weights
from selfplay_common.errors import InputError
from selfplay_common.layers import has_patterns, read_layers
from selfplay_common.patterns import CHANNEL_MULTIPLE
from selfplay_common.seam import Layout
from selfplay_common.settings import Settings
from selfplay_common.user_files import OptionalFile

LOOPBACK = "127.0.0.1"
"""The address at which replicas listen when they are all on one machine."""
COMPILED_KINDS = "dense", "patterns"
NO_BOARD = (
    "a network of patterns needs features of (planes, rows, columns) that show pieces on a board: "
    "set network.kind=dense"
)


class NetworkSettings(Settings):
    kind: Literal["dense", "patterns", "conv"] = "dense"
    """Fully connected layers, the same after tables of a board's patterns, or convolutions."""
    module: OptionalFile = None
    """A Python file with a torch module named `Network`, to use in place of the other keys."""
    width: int = Field(default=192, ge=8, le=4096)
    """The units of each dense layer, or the planes of each convolution."""
    blocks: int = Field(default=4, ge=0, le=64)
    """The number of residual blocks, each of two layers."""
    head_width: Literal[16, 32, 64, 128, 256] = 128
    """The hidden units of each head. An export pads narrower heads to 256 by repeating units.

    That changes no output.
    """
    channels: int = Field(default=8, ge=8, le=64, multiple_of=CHANNEL_MULTIPLE)
    """The numbers that each cell gets from the tables, in a network of `patterns`."""

    @property
    def is_dense(self) -> bool:
        """Whether it has dense layers and no others but tables, so that the C passes run it."""
        return self.kind in COMPILED_KINDS and self.module is None

    @property
    def described(self) -> str:
        kind = {"dense": "", "patterns": " pattern", "conv": " convolutional"}[self.kind]
        return (
            "the user's network" if self.module else f"a {self.width}x{self.blocks}{kind} network"
        )

    def check_suits(self, layout: Layout) -> None:
        if (self.kind != "dense" or self.module) and not layout.shape:
            raise InputError("network.kind and network.module are for games given by their rules")
        if self.kind == "conv" and not self.module:
            planes_of(layout.shape)


def kind_of(weights: Weights) -> str:
    """`conv` or `module`, which then begins each array's name, or else one of COMPILED_KINDS."""
    if (prefix := next(iter(weights), "").partition(".")[0]) in ("conv", "module"):
        return prefix
    return "patterns" if has_patterns(weights) else "dense"


def settings_of(weights: Weights, layout: Layout) -> NetworkSettings:
    """The settings of the network that holds these weights."""
    if kind_of(weights) == "module":
        if not layout.module:
            raise InputError("these weights need the network.module that they were trained in")
        return NetworkSettings(module=layout.module)
    if kind_of(weights) == "conv":
        return NetworkSettings.model_construct(kind="conv", **read_planes(weights, layout).sizes)
    layers = read_layers(weights, layout.head_names)
    shape = NetworkSettings.model_construct(
        width=layers.projection.outputs,
        blocks=len(layers.blocks),
        head_width=layers.heads[0][0].outputs,
    )
    if not layers.patterns:
        return shape
    return shape.model_copy(update={"kind": "patterns", "channels": layers.patterns.table.shape[1]})


class LearnerSettings(Settings):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    replicas: int | None = Field(default=None, ge=1, le=1024)
    """The number of data-parallel learners. If unset, it is one for each GPU, or one with none."""
    multi_node: bool = False
    """Whether replicas may be on different machines. Ray's token does not guard their ports."""
    batch: int = Field(default=2048, ge=1, le=1_048_576)
    """The number of samples in a step, which the replicas divide between them."""
    optimiser: Literal["adamw", "soap"] = "soap"
    learning_rate: float = Field(default=0.008, gt=0, le=1)
    """The peak learning rate, which holds between the warm-up and the decay."""
    decay_share: float = Field(default=0.7, ge=0, le=1)
    """The last share of the run's time, over which the learning rate falls to zero."""
    weight_decay: float = Field(default=0.1, ge=0, le=1)
    smoothing: float = Field(default=0, ge=0, le=1)
    """Self-play and the gate get the weights' average over about this last share of the steps."""
