"""A convolutional residual network, for features in the shape (planes, rows, columns)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from learner.networks.planes import HEAD_PLANES, planes_of
from selfplay_common.seam import Layout


class Convolution(nn.Module):
    """A convolution that keeps the board's size, and then a norm over all of a board's numbers."""

    def __init__(self, inputs: int, outputs: int, size: int, gain: float = 1) -> None:
        super().__init__()
        self._kernel = outputs, inputs, size, size
        # SOAP takes matrices, so the kernel is kept as one.
        self.matrix = nn.Parameter(nn.Linear(inputs * size * size, outputs).weight.detach())
        self.scale = nn.Parameter(torch.full((outputs,), float(gain)))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        x = functional.conv2d(x, self.matrix.view(self._kernel), padding=self._kernel[-1] // 2)
        return functional.group_norm(x, 1, self.scale, self.bias)


class ConvolutionalNetwork(nn.Module):
    def __init__(self, layout: Layout, *, width: int, blocks: int, head_width: int) -> None:
        super().__init__()
        self._shape = planes, rows, columns = planes_of(layout.shape)
        self.stem = Convolution(planes, width, 3)
        self.firsts = nn.ModuleList(Convolution(width, width, 3) for _ in range(blocks))
        # Each block starts close to passing its input on, so that depth costs no early speed.
        self.seconds = nn.ModuleList(Convolution(width, width, 3, gain=0.3) for _ in range(blocks))
        self.neck = Convolution(width, HEAD_PLANES, 1)
        self.hidden = nn.Linear(HEAD_PLANES * rows * columns, head_width)
        self.heads = nn.ModuleDict(
            {one.name: nn.Linear(head_width, one.size) for one in layout.heads}
        )

    def forward(self, features: Tensor) -> list[Tensor]:
        x = features.view(-1, *self._shape).contiguous(memory_format=torch.channels_last)
        x = self.stem(x).relu()
        for first, second in zip(self.firsts, self.seconds, strict=True):
            x = (second(first(x).relu()) + x).relu()
        x = self.hidden(self.neck(x).relu().flatten(1)).relu()
        with torch.autocast(x.device.type, enabled=False):
            return [head(x.to(features.dtype)) for head in self.heads.values()]
