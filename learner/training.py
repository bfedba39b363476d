"""The training step, and all of the state that it needs to resume."""

import copy
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from learner import capture
from learner.capture import Recorder, Work
from learner.devices import choose_device, first_line, refuse_tf32
from learner.networks.modules import ModuleNetwork
from learner.networks.residual import Network
from learner.networks.tables import RowGradient, RowRms
from learner.optimisers import AdamW, Optimiser
from learner.settings import LearnerSettings, NetworkSettings
from learner.soap import LONGEST_SIDE, Map, StackedSoap
from learner.torch_pass import has_bfloat16
from selfplay_common.seam import Head, Layout

WARM_UP_STEPS = 50
CENTRING_STEPS = SMOOTHING_STEPS = 16
SMALLEST_SHARD = 96
MANY_OUTPUTS = 256
"""A head of more outputs than this computes only those that a batch's options use."""


class Tensors(NamedTuple):
    """A `Batch` in torch."""

    features: Tensor
    targets: dict[str, Tensor]
    weights: dict[str, Tensor]
    options: Tensor | None = None

    def rows(self, rows: slice, device: torch.device) -> "Tensors":
        return self.mapped(lambda tensor: tensor[rows].to(device, non_blocking=True))

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Tensors":
        return Tensors(
            change(self.features),
            {name: change(tensor) for name, tensor in self.targets.items()},
            {name: change(tensor) for name, tensor in self.weights.items()},
            None if self.options is None else change(self.options),
        )

    def parts(self) -> list[Tensor]:
        """Every tensor, in an order that depends only on the heads' names."""
        named = (part[name] for part in (self.targets, self.weights) for name in sorted(part))
        return [self.features, *named, *([] if self.options is None else [self.options])]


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
    if head.loss == "sinh":
        # The divisor has no gradient, so the fit is to the targets' mean and not their logarithms'.
        errors = (outputs.sinh() - targets) / outputs.detach().cosh()
        return (errors.square() * weights).mean()
    errors = functional.smooth_l1_loss(outputs, targets, reduction="none", beta=0.25)
    return (errors * weights).mean()


def option_scores(outputs: Tensor, options: Tensor) -> Tensor:
    """(n, options): the sums that `Batch.options` describes."""
    signed = torch.cat([-outputs.flip(1), torch.zeros_like(outputs[:, :1]), outputs], dim=1)
    terms = signed.gather(1, options.flatten(1).long() + outputs.shape[1])
    return terms.view(options.shape) @ terms.new_ones(options.shape[2])


def _among_those_used(options: Tensor, outputs: int) -> tuple[Tensor, Tensor]:
    """The outputs that any option has a term for, and the options with just those counted."""
    terms = options.long()
    used = torch.bincount(terms.abs().flatten(), minlength=outputs + 1) > 0
    used[0] = False
    return used.nonzero()[:, 0] - 1, used.cumsum(0)[terms.abs()] * terms.sign()


class Trainer:
    """Takes training steps: it computes gradients, averages them over any replicas, and updates.

    On a GPU, the first step records the derivation and each update as CUDA graphs. Those replay on
    fixed addresses, so parameters, gradients and moments are only ever changed in place.

    On the CPU, `threads` each take a shard of a batch, and then some of the optimiser's work. They
    are not torch's own threads, which spin while they wait and so cannot share their cores with
    the workers.
    """

    def __init__(
        self,
        layout: Layout,
        shape: NetworkSettings,
        settings: LearnerSettings,
        seed: int,
        threads: int = 1,
        average: Callable[[Tensor], None] | None = None,
        shards: int | None = None,
    ) -> None:
        """`average` replaces a flat tensor by its mean over data-parallel replicas, in place.

        Given a number of `shards`, a step rounds the same way whatever the number of threads.
        """
        self.settings, self.device = settings, choose_device(settings.device)
        self.steps = self._cold_step = 0
        self.warnings: list[str] = []
        """Warnings about training, which the caller should show and then clear."""
        self.recorder: Recorder | None = None
        """The recorder that will capture the next step. Set it to None first for plain steps."""
        if self.device.type == "cuda":
            self.recorder = partial(capture.cuda_graph, self.device)
            refuse_tf32()
        on_cpu = self.device.type == "cpu"
        self._average, self._shards = average, (shards or threads) if on_cpu else 1
        torch.set_num_threads(1)
        pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
        self._map: Map = pool.map if on_cpu and threads > 1 else map
        # A user's module may draw random numbers or change its buffers, in an order that counts.
        self._map_shards: Map = map if shards and shape.module else self._map
        self._has_bfloat16 = has_bfloat16(self.device)
        self._head_weights = torch.tensor(
            [float(head.weight) for head in layout.heads], device=self.device
        )
        torch.manual_seed(seed)
        shape.check_suits(layout)
        kind = Network if shape.is_dense else ModuleNetwork
        self.network: Network | ModuleNetwork = kind(layout, shape).to(self.device)
        self._smoothed: Network | ModuleNetwork | None = None
        named = {name: one for name, one in self.network.named_parameters() if one.requires_grad}
        self._parameters = list(named.values())
        matrices = [named.pop(name) for name in list(named) if self.network.is_matrix(name)]
        rate, decay = settings.learning_rate, settings.weight_decay
        self._optimisers: list[Optimiser] = []
        if matrices and settings.optimiser == "soap":
            # A side as long as the network is wide costs no more than its hidden layers do. The
            # tables' channels are many, and a basis for them would cost a fifth of each step.
            most = max(
                0 if shape.kind == "patterns" else LONGEST_SIDE, shape.width, shape.head_width
            )
            self._optimisers.append(
                StackedSoap(matrices, rate, decay, self._map, batched=not on_cpu, most_columns=most)
            )
        elif matrices:
            self._optimisers.append(AdamW(matrices, rate, decay))
        if (table := named.pop("tables.table", None)) is not None:
            self._optimisers.append(RowRms(table, rate, decay))
        if named:
            self._optimisers.append(AdamW(named.values(), rate, 0))
        self._table = table
        self._flat, self._derived = _side_by_side([self._head_weights, *self._parameters])
        """The heads' losses and then each gradient, as one tensor and as views of it."""
        for parameter, gradient in zip(self._parameters, self._derived[1:], strict=True):
            parameter.grad = gradient
        self._updates: list[Work] = [optimiser.update for optimiser in self._optimisers]
        self._captured: tuple[Tensors, Work] | None = None
        """The tensors that the captured gradient computation reads a batch from, and its replay."""

    @property
    def smoothed(self) -> Network | ModuleNetwork:
        """The network to play with: a moving average of the one that learns (Polyak, 1992).

        It lacks the noise of single steps. It trails by less as the rate falls, and so it is that
        network itself at the end of a run.
        """
        return self._smoothed or self.network

    @property
    def mixed_precision(self) -> bool:
        """Whether the hidden layers compute in bfloat16."""
        return self._has_bfloat16 and self.network.fused_library() is None

    @property
    def path(self) -> str:
        """How steps run, as a short phrase. The first step may change it, with a warning."""
        precision = "bfloat16" if self.mixed_precision else "float32"
        if self.network.fused_library():
            return f"cpu, fused {precision}"
        manner = "captured" if self._captured or self.recorder else "plain"
        return f"{self.device.type}, {manner}, {precision}"

    def step(self, batch: Tensors, progress: float) -> Tensor:
        """Learn from one batch, `progress` of the way through the time. Gives each head's loss."""
        if recorder := self.recorder:
            self.recorder = None
            try:
                self._capture(recorder, batch)
            except Exception as error:  # After any failure to capture, try the plain step.
                self.warnings.append(
                    "training goes on with the slower, plain step, because the captured one "
                    f"failed its check: {first_line(error)}"
                )
        settings, network = self.settings, self.network
        if isinstance(network, Network) and network.tables and self.steps % CENTRING_STEPS == 0:
            network.centre(batch.features.to(self.device), self._average)
        self.steps += 1
        falling = max(1 - progress, 0) / settings.decay_share if settings.decay_share else 1
        rate = settings.learning_rate * min(
            (self.steps - self._cold_step) / WARM_UP_STEPS, falling, 1
        )
        if self._captured and _load(batch, into=self._captured[0]):
            self._captured[1]()
        else:
            self._derive(batch)
        if self._average:
            self._average(self._flat)
        for optimiser, update in zip(self._optimisers, self._updates, strict=True):
            optimiser.rate.fill_(rate)
            if optimiser.prepare():
                update()
        network.decay(rate * settings.weight_decay)
        if self.steps % SMOOTHING_STEPS == 0:
            self._smooth(settings.smoothing * self.steps * rate / settings.learning_rate)
        return self._derived[0].clone()

    def _smooth(self, steps: float) -> None:
        """Move the average on, so that it covers about so many `steps`."""
        if steps <= SMOOTHING_STEPS:
            self._smoothed = None
            return
        self._smoothed = self._smoothed or copy.deepcopy(self.network)
        newest = self.network.state_dict()
        for name, part in self._smoothed.state_dict().items():
            if part.is_floating_point():
                part.lerp_(newest[name], SMOOTHING_STEPS / steps)
            else:
                part.copy_(newest[name])

    def _derive(self, batch: Tensors) -> None:
        rows = len(batch.features)
        size = -(-rows // min(self._shards, max(rows // SMALLEST_SHARD, 1)))
        shards = (batch.rows(slice(at, at + size), self.device) for at in range(0, rows, size))
        first, *others = self._map_shards(partial(self._derive_shard, whole=rows), shards)
        for total, part, *parts in zip(self._derived, first, *others, strict=True):
            if isinstance(part, RowGradient):
                total.zero_()
                for one in (part, *parts):
                    one.add_to(total)
                continue
            total.copy_(part)
            for other in parts:
                total.add_(other)

    def _derive_shard(self, shard: Tensors, whole: int) -> list[Tensor | RowGradient]:
        """Return a shard's contribution to the losses over `whole` rows, then to each gradient."""
        features, options = shard.features.flatten(end_dim=-2), shard.options
        first, sparse = self.network.layout.heads[0], list[RowGradient]()
        asked: dict[str, Any] = {} if self._table is None else {"sparse": sparse}
        is_wide = first.loss == "options" and first.size > MANY_OUTPUTS
        # A step that is captured for a GPU cannot change its shapes.
        if is_wide and options is not None and options.is_cpu and isinstance(self.network, Network):
            used, options = _among_those_used(options, first.size)
            asked["wanted"] = {first.name: used}
        outputs = self.network(features, mixed=self.mixed_precision, **asked)
        parts = []
        for head in self.network.layout.heads:
            found = outputs[head.name].reshape(len(shard.features), -1)
            if head.loss == "options" and options is not None:
                found = option_scores(found, options)
            parts.append(head_loss(head, found, shard.targets[head.name], shard.weights[head.name]))
        losses = torch.stack(parts) * (len(shard.features) / whole)
        total = losses @ self._head_weights
        gradients = torch.autograd.grad(total, self._parameters, allow_unused=True)
        derived: list[Tensor | RowGradient] = [losses.detach()]
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            if sparse and parameter is self._table:
                derived.append(sparse[0])
            else:
                derived.append(torch.zeros_like(parameter) if gradient is None else gradient)
        return derived

    def _capture(self, recorder: Recorder, batch: Tensors) -> None:
        """Record the step, and use the recording if it matches. No training state is changed."""
        moments = [part for name, part in self._tensors().items() if name.startswith("optimiser/")]
        buffers = [*self.network.buffers()]
        changing = [*self._parameters, *buffers, *moments]
        # They are made with no batch and no rate, so one that has frozen either will fail.
        inputs = batch.mapped(partial(torch.zeros_like, device=self.device))
        with capture.preserved(changing), capture.buffers_kept(self.network):
            derive, updates = recorder(partial(self._derive, inputs)), []
            for optimiser in self._optimisers:
                optimiser.rate.zero_()
                updates.append(recorder(optimiser.update))
        with capture.preserved(changing):
            _load(batch, into=inputs)
            capture.check(partial(self._derive, batch), derive, [*self._derived, *buffers])
            for optimiser, update in zip(self._optimisers, updates, strict=True):
                optimiser.rate.fill_(self.settings.learning_rate)
                capture.check(optimiser.update, update, changing)
        self._captured, self._updates = (inputs, derive), updates

    def _tensors(self) -> dict[str, Tensor]:
        tensors = {f"network/{name}": part for name, part in self.network.state_dict().items()}
        if self._smoothed:
            tensors |= {f"smoothed/{key}": one for key, one in self._smoothed.state_dict().items()}
        for number, optimiser in enumerate(self._optimisers):
            for index, moments in enumerate(optimiser.moments()):
                tensors |= {f"optimiser/{number}/{index}/{key}": moments[key] for key in moments}
        return tensors

    def state(self) -> dict[str, np.ndarray]:
        """A copy of the networks, the step count and, after a step, the optimisers' moments."""
        arrays = {
            name: tensor.cpu().numpy().copy()
            for name, tensor in self._tensors().items()
            if self.steps or name.startswith("network/")
        }
        return arrays | {"steps": np.array(self.steps)}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        """A smaller network's state is grown to this one's size, and its optimisers begin anew."""

        def under(prefix: str) -> dict[str, Tensor]:
            names = (name for name in state if name.startswith(prefix))
            return {name.removeprefix(prefix): torch.tensor(state[name]) for name in names}

        self.steps, self._smoothed = int(state["steps"]), None
        if isinstance(self.network, Network) and self.network.grow_from(under("network/")):
            self._cold_step = self.steps
            return
        self.network.load_state_dict(under("network/"))
        if smoothed := under("smoothed/"):
            self._smoothed = copy.deepcopy(self.network)
            self._smoothed.load_state_dict(smoothed)
        for number, optimiser in enumerate(self._optimisers):
            indices = range(len(optimiser.parameters))
            optimiser.restore([under(f"optimiser/{number}/{index}/") for index in indices])


def _side_by_side(models: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """One flat tensor of zeros, and views of it with the shapes and the strides of `models`.

    The fused AdamW pairs a parameter's numbers with its gradient's by their places in memory.
    """
    # Each view starts on a multiple of 64 bytes, as the widest loads of every device prefer.
    rooms = [-(-model.numel() // 16) * 16 for model in models]
    flat = models[0].new_zeros(sum(rooms))
    pairs = zip(flat.split(rooms), models, strict=True)
    return flat, [room.as_strided(model.shape, model.stride()) for room, model in pairs]


def _load(batch: Tensors, into: Tensors) -> bool:
    """Copy a batch, unless its shapes are not those of `into`."""
    sources, places = batch.parts(), into.parts()
    if [part.shape for part in sources] != [part.shape for part in places]:
        return False
    for place, source in zip(places, sources, strict=True):
        place.copy_(source, non_blocking=True)
    return True
