"""The training step, and all of the state that it needs to resume."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from common.seam import Head, Layout
from learner.devices import choose_device
from learner.network import Network
from learner.settings import LearnerSettings, NetworkSettings
from learner.soap import Map, Soap
from learner.torch_pass import has_bfloat16

WARM_UP_STEPS = 50
SMALLEST_SHARD = 96


class Tensors(NamedTuple):
    """A `Batch` in torch."""

    features: Tensor
    targets: dict[str, Tensor]
    weights: dict[str, Tensor]
    options: Tensor | None = None

    def rows(self, rows: slice, device: torch.device) -> "Tensors":
        def moved(tensor: Tensor) -> Tensor:
            return tensor[rows].to(device, non_blocking=True)

        return Tensors(
            moved(self.features),
            {name: moved(tensor) for name, tensor in self.targets.items()},
            {name: moved(tensor) for name, tensor in self.weights.items()},
            None if self.options is None else moved(self.options),
        )


def head_loss(head: Head, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    if head.loss == "any_of":
        offered, wanted = (outputs.masked_fill(targets < least, -1e4) for least in (0, 1))
        return ((offered.logsumexp(1, True) - wanted.logsumexp(1, True)) * weights).mean()
    if head.loss in ("cross_entropy", "options"):
        # The classes go first because torch vectorises a softmax along the other axis.
        logs = outputs.masked_fill(targets < 0, -1e4).T.contiguous().log_softmax(dim=0)
        return -(logs * (targets.clamp(min=0) * weights).T).sum() / len(outputs)
    if head.loss == "tanh":
        return ((outputs.tanh() - targets).square() * weights).mean()
    errors = functional.smooth_l1_loss(outputs, targets, reduction="none", beta=0.25)
    return (errors * weights).mean()


def option_scores(outputs: Tensor, options: Tensor) -> Tensor:
    """(n, options): the sums that `Batch.options` describes."""
    signed = torch.cat([-outputs.flip(1), torch.zeros_like(outputs[:, :1]), outputs], dim=1)
    terms = signed.gather(1, options.flatten(1).long() + outputs.shape[1])
    return terms.view(options.shape) @ terms.new_ones(options.shape[2])


class Trainer:
    """On the CPU, `threads` each take a shard of a batch, and then some of the optimiser's work.

    They are not torch's own threads, which spin while they wait and so cannot share their cores
    with the workers.
    """

    def __init__(
        self,
        layout: Layout,
        shape: NetworkSettings,
        settings: LearnerSettings,
        seed: int,
        threads: int = 1,
        average: Callable[[Tensor], None] | None = None,
    ) -> None:
        """`average` replaces a flat tensor by its mean over data-parallel replicas, in place."""
        self.warnings: list[str] = []
        self._average = average
        self.settings, self.device = settings, choose_device(settings.device)
        self._threads = threads if self.device.type == "cpu" else 1
        torch.set_num_threads(1)
        pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
        self._map: Map = pool.map if self._threads > 1 else map
        self._head_weights = torch.tensor(
            [float(head.weight) for head in layout.heads], device=self.device
        )
        torch.manual_seed(seed)
        self.network = Network(layout, shape).to(self.device)
        self.steps = 0
        self._has_bfloat16 = has_bfloat16(self.device)
        named = dict(self.network.named_parameters())
        self._parameters = list(named.values())
        matrices = [named.pop(name) for name in list(named) if name.endswith("linear.weight")]
        rate, decay = settings.learning_rate, settings.weight_decay
        self._optimisers: list[torch.optim.Optimizer] = [
            Soap(matrices, rate, decay, self._map)
            if settings.optimiser == "soap"
            else torch.optim.AdamW(matrices, rate, (0.9, 0.99), weight_decay=decay, fused=True),
            torch.optim.AdamW(named.values(), rate, (0.9, 0.99), weight_decay=0, fused=True),
        ]

    @property
    def mixed_precision(self) -> bool:
        return self._has_bfloat16 and self.network.fused_library() is None

    @property
    def path(self) -> str:
        """How steps run, as a short phrase."""
        engine = "fused " if self.network.fused_library() else ""
        return f"{self.device.type}, {engine}{'bfloat16' if self.mixed_precision else 'float32'}"

    def step(self, batch: Tensors, progress: float) -> Tensor:
        """Learn from one batch, `progress` of the way through the time. Gives each head's loss."""
        settings, rows = self.settings, len(batch.features)
        self.steps += 1
        falling = max(1 - progress, 0) / settings.decay_share if settings.decay_share else 1
        rate = settings.learning_rate * min(self.steps / WARM_UP_STEPS, falling, 1)
        size = -(-rows // min(self._threads, max(rows // SMALLEST_SHARD, 1)))
        shards = (batch.rows(slice(at, at + size), self.device) for at in range(0, rows, size))
        (losses, *gradients), *others = self._map(partial(self._derive, whole=rows), shards)
        for other in others:
            torch._foreach_add_([losses, *gradients], other)
        if self._average:
            parts = [losses, *gradients]
            flat = torch.cat([part.flatten() for part in parts])
            self._average(flat)
            for part, mean in zip(parts, flat.split([part.numel() for part in parts]), strict=True):
                part.copy_(mean.view_as(part))
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient
        for optimiser in self._optimisers:
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()
        self.network.undo_decay(rate * settings.weight_decay)
        return losses

    def _derive(self, shard: Tensors, whole: int) -> list[Tensor]:
        """A shard's part in the heads' losses over `whole` rows, then in each gradient."""
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed_precision):
            outputs = self.network(shard.features.flatten(end_dim=-2))
        parts = []
        for head in self.network.layout.heads:
            found = outputs[head.name].float().reshape(len(shard.features), -1)
            if head.loss == "options" and shard.options is not None:
                found = option_scores(found, shard.options)
            parts.append(head_loss(head, found, shard.targets[head.name], shard.weights[head.name]))
        losses = torch.stack(parts) * (len(shard.features) / whole)
        gradients = torch.autograd.grad(losses @ self._head_weights, self._parameters)
        return [losses.detach(), *(gradient.contiguous() for gradient in gradients)]

    def state(self) -> dict[str, np.ndarray]:
        """A copy of the network, the optimisers' moments and the step count."""
        tensors = {f"network/{name}": part for name, part in self.network.state_dict().items()}
        for number, optimiser in enumerate(self._optimisers):
            for index, moments in optimiser.state_dict()["state"].items():
                tensors |= {f"optimiser/{number}/{index}/{key}": moments[key] for key in moments}
        arrays = {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}
        return arrays | {"steps": np.array(self.steps)}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.steps = int(state["steps"])
        network = {
            name: torch.tensor(state[f"network/{name}"]) for name in self.network.state_dict()
        }
        self.network.load_state_dict(network)
        for number, optimiser in enumerate(self._optimisers):
            saved: dict[str, Any] = optimiser.state_dict() | {"state": {}}
            for name, array in state.items():
                if name.startswith(f"optimiser/{number}/"):
                    index, key = name.split("/")[2:]
                    saved["state"].setdefault(int(index), {})[key] = torch.tensor(array)
            optimiser.load_state_dict(saved)
