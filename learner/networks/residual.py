"""The residual network in torch, and its weights as named arrays."""

import copy
import ctypes
from collections.abc import Callable, Mapping
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from learner import compiler
from learner.networks import fused
from learner.networks.fused import LayerKind, Stage
from learner.networks.growth import grown
from learner.networks.tables import RowGradient, Tables
from learner.settings import NetworkSettings
from selfplay_common.arrays import Floats, Weights
from selfplay_common.patterns import PREFIX, Patterns
from selfplay_common.seam import Layout

THRESHOLD_SHARE = 0.75
"""The most of the first layer that starts as threshold detectors."""
BIAS_DECAY = 3
"""As a multiple of the matrices' decay."""
Lasts = dict[str, tuple[Tensor, ...]]
"""The weight and the bias of each head's last layer."""


class Dense(nn.Module):
    """A linear layer and its LayerNorm."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(inputs, outputs), nn.LayerNorm(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.linear(x))


class Network(nn.Module):
    """The network, from features to the raw outputs of each head. It standardises its inputs.

    Or it has `tables` in front, whose channels are then the inputs, and are only centred.
    """

    mean: Tensor
    deviation: Tensor
    anchor: Tensor

    def __init__(self, layout: Layout, settings: NetworkSettings) -> None:
        super().__init__()
        width, hidden = settings.width, settings.head_width
        self.layout, self._settings = layout, settings
        self._fusable = width % fused.WIDTH_MULTIPLE == hidden % fused.WIDTH_MULTIPLE == 0
        has_tables = settings.kind == "patterns"
        self.tables = Tables.untrained(layout, settings.channels) if has_tables else None
        inputs = self.tables.outputs if self.tables else layout.inputs
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("deviation", torch.ones(inputs))
        self.register_buffer("anchor", torch.zeros(width, inputs))
        self.projection = Dense(inputs, width)
        self.firsts = nn.ModuleList(Dense(width, width) for _ in range(settings.blocks))
        self.seconds = nn.ModuleList(Dense(width, width) for _ in range(settings.blocks))
        for second in self.seconds:
            # Each block starts close to passing its input on, so that depth costs no early speed.
            nn.init.constant_(second.get_parameter("norm.weight"), 0.3)
        self.towers = nn.ModuleDict({name: Dense(width, hidden) for name in layout.head_names})
        self.heads = nn.ModuleDict(
            {head.name: nn.Linear(hidden, head.size) for head in layout.heads}
        )
        layers = [one for one in self.modules() if has_tables and isinstance(one, Dense)]
        self._decaying = [part.bias for layer in layers for part in (layer.linear, layer.norm)]

    def fused_library(self) -> ctypes.CDLL | None:
        """Return the compiled passes, which use only one thread, if training would use them now."""
        suits = self._fusable and _is_plain(self.mean) and torch.get_num_threads() == 1
        if not suits or (self.tables and not compiler.library("tables")):
            return None
        return compiler.library("training")

    def is_matrix(self, name: str) -> bool:
        """Whether a parameter is one that decays, and that SOAP may take."""
        return name.endswith("linear.weight")

    def forward(
        self,
        features: Tensor,
        *,
        mixed: bool = False,
        wanted: Mapping[str, Tensor] | None = None,
        sparse: list[RowGradient] | None = None,
    ) -> dict[str, Tensor]:
        """If `mixed`, torch computes all but the first and last layers in bfloat16.

        A head that is in `wanted` gives only the outputs listed there. `sparse` is for `Tables`.
        """
        fusable = (
            torch.is_grad_enabled()
            and not features.requires_grad
            and _is_plain(features)
            and features.shape[1:] == (self.layout.inputs,)
        )
        library, wanted = self.fused_library() if fusable else None, wanted or {}
        if not self.tables:
            return self._dense(features, library, mixed, wanted)
        cells, logits = self.tables(features, sparse if library else None)
        outputs, first = self._dense(cells, library, mixed, wanted), self.layout.heads[0]
        if logits.shape[1]:
            logits = nn.functional.pad(logits, (0, first.size - logits.shape[1]))
            outputs[first.name] = (
                outputs[first.name] + logits[:, wanted.get(first.name, slice(None))]
            )
        return outputs

    def _dense(
        self, x: Tensor, library: ctypes.CDLL | None, mixed: bool, wanted: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        lasts = {name: _parameters(layer) for name, layer in self.heads.items()}
        for name, rows in wanted.items():
            lasts[name] = tuple(part.index_select(0, rows) for part in lasts[name])
        if not library:
            return self._eager(x, lasts, mixed)
        stages, names = self._stages(lasts)
        outputs = fused.run(library, stages, x, self.mean, self.deviation)
        return {head.name: outputs[names.index(head.name)] for head in self.layout.heads}

    def _stages(self, lasts: Lasts) -> tuple[list[Stage], list[str]]:
        """The layers in the order that fused.c takes them, and the heads in that order."""
        stages, names = [Stage(LayerKind.PROJECTION, 0, _parameters(self.projection))], []
        for first, second in zip(self.firsts, self.seconds, strict=True):
            stages.append(Stage(LayerKind.HIDDEN, len(stages) - 1, _parameters(first)))
            stages.append(Stage(LayerKind.RESIDUAL, len(stages) - 1, _parameters(second)))
        trunk = len(stages) - 1
        for name, tower in self.towers.items():
            hidden = len(stages)
            stages.append(Stage(LayerKind.HIDDEN, trunk, _parameters(tower)))
            for head in self.layout.heads:
                if (head.helps or head.name) == name:
                    stages.append(Stage(LayerKind.LAST, hidden, lasts[head.name]))
                    names.append(head.name)
        return stages, names

    def _eager(self, features: Tensor, lasts: Lasts, mixed: bool) -> dict[str, Tensor]:
        x = self.projection((features - self.mean) / self.deviation).relu_()
        with torch.autocast(x.device.type, torch.bfloat16) if mixed else nullcontext():
            for first, second in zip(self.firsts, self.seconds, strict=True):
                x = second(first(x).relu_()).add_(x).relu_()
            hidden = {
                name: tower(x).relu_().to(features.dtype) for name, tower in self.towers.items()
            }
        return {
            head.name: nn.functional.linear(hidden[head.helps or head.name], *lasts[head.name])
            for head in self.layout.heads
        }

    @torch.no_grad()
    def adapt_to(self, features: Tensor) -> None:
        """Before training, fit the standardisation to `features` and start units as thresholds.

        A board game turns on exact counts, and gradient descent is slow to carve them out of a
        random first layer. A first layer that was loaded keeps its function.
        """
        if self.tables:
            return
        linear, features = self.projection.linear, features.flatten(end_dim=-2)
        deviation = features.std(dim=0, correction=0).clamp(min=self.layout.least_deviation)
        if self.anchor.any():
            self._standardise(features.mean(dim=0), deviation)
            return
        self.mean.copy_(features.mean(dim=0))
        self.deviation.copy_(deviation)
        levels = self.layout.thresholds[: int(THRESHOLD_SHARE * linear.out_features)]
        signs: dict[int, int] = {}
        for unit, (feature, level) in enumerate(levels):
            # Alternate directions cancel in LayerNorm's mean, which would move every threshold.
            sign = signs[feature] = -signs.get(feature, 1)
            linear.weight[unit] *= 0.1
            linear.weight[unit, feature] = sign
            linear.bias[unit] = sign * (self.mean[feature] - level) / self.deviation[feature]
        # LayerNorm undoes the scale, so its only effect is that this layer changes more slowly.
        linear.weight.mul_(2)
        linear.bias.mul_(2)
        self.anchor.copy_(linear.weight)

    @torch.no_grad()
    def centre(self, features: Tensor, average: Callable[[Tensor], None] | None) -> None:
        """Follow the mean of the tables' channels, with no change to the outputs.

        No channel is negative. Left so, they would all push a unit the same way in each step, and
        most units would end up never firing. `average` is over the replicas.
        """
        assert self.tables
        cells, _ = self.tables(features.flatten(end_dim=-2), [] if self.fused_library() else None)
        change, linear = cells.mean(dim=0) - self.mean, self.projection.linear
        if average:
            average(change)
        self.mean.add_(change)
        linear.bias.add_((linear.weight * change).sum(dim=1))

    def _standardise(self, mean: Tensor, deviation: Tensor) -> None:
        """Change the standardisation, and the first layer so that it computes the same."""
        linear, weight, bias = self.projection.linear, *self._folded()
        self.mean.copy_(mean)
        self.deviation.copy_(deviation)
        self.anchor.copy_(linear.weight.copy_(weight * deviation))
        linear.bias.copy_(bias + (weight * mean).sum(dim=1))

    @torch.no_grad()
    def grow_from(self, state: Mapping[str, Tensor]) -> bool:
        """If `state` is that of a smaller network, compute what that does, and say so."""
        sizes = {
            "width": len(state["anchor"]),
            "blocks": sum(name.startswith("firsts.") and "norm.bias" in name for name in state),
            "head_width": len(state[f"towers.{self.layout.head_names[0]}.norm.bias"]),
        }
        if (shape := self._settings.model_copy(update=sizes)) == self._settings:
            return False
        (small := Network(self.layout, shape)).load_state_dict(state)
        self.load(grown(small.weights(), shape, self._settings))
        if not self.tables:
            self._standardise(*(state[name].to(self.mean) for name in ("mean", "deviation")))
        return True

    @torch.no_grad()
    def decay(self, share: float) -> None:
        """What follows the optimisers' decay of each matrix by `share`.

        The first layer decays towards its start, or it would lose its thresholds. After tables the
        biases decay too. They would otherwise outgrow the weights, and keep many units from firing.
        """
        self.projection.linear.weight.add_(self.anchor, alpha=share)
        for bias in self._decaying:
            bias.mul_(1 - BIAS_DECAY * share)

    def parts(self) -> dict[str, Tensor]:
        """The tensors that an evaluator needs, by their exported names. Matrices are (out, in)."""
        parts = _named(self.projection, "proj", "", "proj_ln")
        for block, (first, second) in enumerate(zip(self.firsts, self.seconds, strict=True)):
            parts |= _named(first, f"res{block}", "1", f"res{block}_ln1")
            parts |= _named(second, f"res{block}", "2", f"res{block}_ln2")
        for name, tower in self.towers.items():
            parts |= _named(tower, name, "1", f"{name}_ln")
            last = self.heads[name]
            parts |= {
                f"{name}_w2": last.get_parameter("weight"),
                f"{name}_b2": last.get_parameter("bias"),
            }
        return parts

    @torch.no_grad()
    def weights(self) -> Weights:
        """A copy as named arrays, with the standardisation folded into the first layer."""
        parts = self.parts()
        parts["proj_w"], parts["proj_b"] = self._folded()
        parts = {name: part.t() for name, part in parts.items()}
        if self.tables:
            parts |= {PREFIX + name: part for name, part in self.tables.parts().items()}
        return {name: part.cpu().numpy().copy() for name, part in parts.items()}

    def _folded(self) -> tuple[Tensor, Tensor]:
        """The first layer's weight and bias, for inputs that are not standardised."""
        weight = self.projection.linear.weight / self.deviation
        # A matrix product would be at the mercy of TF32, and these terms are large and cancel.
        return weight, self.projection.linear.bias - (weight * self.mean).sum(dim=1)

    @torch.no_grad()
    def load(self, weights: Weights) -> None:
        """Make a new network compute what `weights` do."""
        # A head that no export holds starts silent, so that its first errors reach no other layer.
        for parameter in self.heads.parameters():
            parameter.zero_()
        for name, part in self.parts().items():
            part.copy_(torch.tensor(weights[name].T))
        if self.tables:
            self.tables.load(Patterns.read(weights))
        else:
            self.anchor.copy_(self.projection.linear.weight)

    @torch.no_grad()
    def evaluate(self, features: Floats) -> Floats:
        """An `Evaluator` that works in float64, so that no setting of TF32 can blur it."""
        exact = copy.deepcopy(self).double()
        outputs = exact(torch.tensor(features, dtype=torch.float64, device=self.mean.device))
        columns = torch.cat([outputs[name] for name in self.layout.head_names], dim=1)
        return columns.float().cpu().numpy()


def _is_plain(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32


def _parameters(layer: nn.Module) -> tuple[Tensor, ...]:
    return tuple(part.contiguous() for part in layer.parameters())


def _named(dense: nn.Module, prefix: str, number: str, norm: str) -> dict[str, Tensor]:
    names = f"{prefix}_w{number}", f"{prefix}_b{number}", f"{norm}_scale", f"{norm}_bias"
    return dict(zip(names, dense.parameters(), strict=True))
