"""Networks that only torch can run: the convolutional one, and a user's own module."""

import copy
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from learner.devices import refuse_tf32
from learner.networks.convolution import ConvolutionalNetwork
from learner.settings import NetworkSettings, settings_of
from learner.soap import LONGEST_SIDE
from selfplay_common.arrays import Floats, Weights
from selfplay_common.errors import InputError
from selfplay_common.formats import as_floats
from selfplay_common.seam import Layout
from selfplay_common.user_files import blamed_on, imported

_ROWS_AT_ONCE = {"cpu": 256, "cuda": 8192}


class ModuleNetwork(nn.Module):
    """Gives a torch module what the trainer asks of a `Network`."""

    def __init__(self, layout: Layout, settings: NetworkSettings) -> None:
        super().__init__()
        self.layout, self._file = layout, settings.module
        self._prefix = "module." if settings.module else "conv."
        self.body: nn.Module
        if settings.module:
            with self._blaming():
                if not (kind := getattr(imported(settings.module), "Network", None)):
                    raise InputError("it must define a torch module named Network")
                self.body = kind(layout.shape, layout.heads[0].size)
                if not (isinstance(self.body, nn.Module) and [*self.body.parameters()]):
                    raise InputError("Network must be a torch module with parameters")
                _close_gaps(self.body)
        else:
            sizes = settings.model_dump(include={"width", "blocks", "head_width"})
            self.body = ConvolutionalNetwork(layout, **sizes)

    def _blaming(self) -> AbstractContextManager[None]:
        return blamed_on(self._file) if self._file else nullcontext()

    def forward(self, features: Tensor, *, mixed: bool = False) -> dict[str, Tensor]:
        precision = torch.autocast(features.device.type, torch.bfloat16) if mixed else nullcontext()
        with self._blaming(), precision:
            outputs, heads = self.body(features.view(-1, *self.layout.shape)), self.layout.heads
            sizes = [len(features) * head.size for head in heads]
            if isinstance(outputs, Tensor) or [output.numel() for output in outputs] != sizes:
                wanted = " and ".join(f"{head.name} (n, {head.size})" for head in heads)
                raise InputError(f"forward must give the tensors {wanted}")
        return {
            head.name: output.reshape(-1, head.size).to(features.dtype)
            for head, output in zip(heads, outputs, strict=True)
        }

    def columns(self, features: Tensor, *, mixed: bool = False) -> Floats:
        return torch.cat([*self(features, mixed=mixed).values()], dim=1).float().cpu().numpy()

    def is_matrix(self, name: str) -> bool:
        shape = self.get_parameter(name).shape
        return len(shape) == 2 and min(shape) > 1 and max(shape) <= LONGEST_SIDE

    def fused_library(self) -> None:
        """The compiled passes are the dense network's."""

    def adapt_to(self, features: Tensor) -> None:
        """It takes its features as they are."""

    def decay(self, share: float) -> None:
        """All of its matrices decay towards zero."""

    def weights(self) -> Weights:
        state = self.body.state_dict(prefix=self._prefix)
        return {name: part.float().cpu().numpy().copy() for name, part in state.items()}

    def load(self, weights: Weights) -> None:
        state = {name.removeprefix(self._prefix): torch.tensor(weights[name]) for name in weights}
        try:
            self.body.load_state_dict(state)
        except RuntimeError as error:
            cause = str(error).splitlines()[1].strip()
            raise InputError(f"the weights do not fit the network: {cause:.200}") from error

    @torch.no_grad()
    def evaluate(self, features: Floats) -> Floats:
        """An `Evaluator` that works on the CPU, so that no setting of TF32 can blur it."""
        with self._blaming():
            twin = copy.deepcopy(self).cpu().eval()
        return twin.columns(torch.tensor(features))


def _close_gaps(module: nn.Module) -> None:
    """Pack each tensor that is a slice with gaps, or is expanded, so that it can change in place.

    Any other order in memory, such as `channels_last`, is kept.
    """
    for tensor in (*module.parameters(), *module.buffers()):
        if (packed := tensor.detach().clone()).stride() != tensor.stride():
            tensor.data = packed


class ModulePass:
    """An `Evaluator` of such a network's weights."""

    def __init__(self, weights: Weights, layout: Layout, device: str, *, bfloat16: bool) -> None:
        if device != "cpu":
            refuse_tf32()
        self._device, self._mixed = torch.device(device), bfloat16
        self._network = ModuleNetwork(layout, settings_of(weights, layout))
        self._network.load(weights)
        self._network.to(device).eval()

    @torch.inference_mode()
    def __call__(self, rows: Floats) -> Floats:
        parts = torch.tensor(rows, device=self._device).split(_ROWS_AT_ONCE[self._device.type])
        return np.concatenate([self._network.columns(part, mixed=self._mixed) for part in parts])


def check_module(layout: Layout) -> None:
    """Raise InputError, with the user's line, unless their module can be trained and exported."""
    network = ModuleNetwork(layout, NetworkSettings(module=layout.module))
    outputs = network(torch.zeros(2, layout.inputs))
    with network._blaming():
        torch.cat([*outputs.values()], dim=1).sum().backward()
        as_floats(network.weights())
    network.evaluate(np.zeros((1, layout.inputs), np.float32))
