"""The forward pass in torch: for a GPU, and for whatever the compiled pass cannot do here."""

import numpy as np
import torch
from torch.nn.functional import layer_norm

from learner.devices import refuse_tf32
from learner.networks.tables import Tables
from selfplay_common.arrays import Floats
from selfplay_common.errors import InputError
from selfplay_common.layers import Layer, Layers

_ELEMENTS_AT_ONCE = {"cpu": 1 << 18, "cuda": 1 << 24}
"""The most activations of one layer at a time, to fit a processor's cache or a GPU's memory."""


def find_device(name: str) -> torch.device:
    """Return the device `name`, which is cpu, cuda or cuda:N. A missing GPU is an InputError."""
    if name != "cpu" and int(name.partition(":")[2] or 0) >= torch.cuda.device_count():
        raise InputError(f"device {name} was asked for, but torch finds no such GPU")
    return torch.device(name)


def has_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 has instructions of its own. Emulated, it is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


class _TorchLayer:
    def __init__(self, layer: Layer, device: torch.device, dtype: torch.dtype) -> None:
        def copy(array: Floats) -> torch.Tensor:
            return torch.from_numpy(np.array(array, order="C")).to(device, dtype)

        self._matrix, self._bias = copy(layer.matrix), copy(layer.bias)
        self._norm = layer.norm and (copy(layer.norm[0]), copy(layer.norm[1]))

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        y = torch.addmm(self._bias, x.to(self._matrix.dtype), self._matrix)
        return layer_norm(y, y.shape[1:], *self._norm) if self._norm else y


class TorchPass:
    """A forward pass over its own copy of the weights. The first and last layers stay float32."""

    def __init__(self, layers: Layers, device: torch.device, *, bfloat16: bool) -> None:
        if device.type == "cuda":
            refuse_tf32()
        self._device = device
        self._dtype = dtype = torch.bfloat16 if bfloat16 else torch.float32
        self._tables = Tables(layers.patterns).to(device) if layers.patterns else None
        self._projection = _TorchLayer(layers.projection, device, torch.float32)
        self._blocks = [
            (_TorchLayer(first, device, dtype), _TorchLayer(second, device, dtype))
            for first, second in layers.blocks
        ]
        self._heads = [
            (_TorchLayer(first, device, dtype), _TorchLayer(last, device, torch.float32))
            for first, last in layers.heads
        ]
        self._outputs = layers.outputs
        self._rows_at_once = max(256, _ELEMENTS_AT_ONCE[device.type] // layers.projection.outputs)

    @torch.inference_mode()
    def __call__(self, rows: Floats) -> Floats:
        outputs = np.empty((len(rows), self._outputs), np.float32)
        for start in range(0, len(rows), self._rows_at_once):
            part = slice(start, start + self._rows_at_once)
            x = torch.tensor(rows[part], device=self._device)
            x, logits = self._tables(x) if self._tables else (x, x[:, :0])
            x = self._projection(x).relu_().to(self._dtype)
            for first, second in self._blocks:
                x = second(first(x).relu_()).add_(x).relu_()
            heads = [last(first(x).relu_()) for first, last in self._heads]
            heads[0][:, : logits.shape[1]] += logits
            outputs[part] = torch.cat(heads, dim=1).cpu().numpy()
        return outputs
