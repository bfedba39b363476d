"""Examining this machine or a cluster, and putting the findings together."""

import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from cluster.display import building
from cluster.doctor.capacity import Rates, advise
from cluster.doctor.examination import Examination, attempt, examine
from cluster.games import for_variant, make_game, read_run_files
from cluster.run.config import Config, load_config
from cluster.runtime.placement import Node, check_available, local_node, plan
from cluster.runtime.session import joined_ray
from cluster.warm_start import warm_start
from selfplay_common.machine import cores


@dataclass(frozen=True)
class Diagnosis:
    """The findings for one kind of node. The `bottleneck` and `advice` are the whole cluster's."""

    nodes: Sequence[Node]
    findings: Examination
    bottleneck: str | None = None
    advice: Sequence[str] = ()

    def fields(self) -> dict[str, Any]:
        return {
            "nodes": [node.address for node in self.nodes],
            "cpus": self.nodes[0].cpus,
            "gpus": self.nodes[0].gpus,
            **asdict(self.findings),
            "bottleneck": self.bottleneck,
            "advice": list(self.advice),
        }

    def rows(self) -> dict[str, str]:
        """Describe the diagnosis as short phrases, by their labels."""
        found, first = self.findings, self.nodes[0]
        addresses = ", ".join(node.address for node in self.nodes)
        rows = {"nodes": f"{addresses}: {first.cpus} CPUs and {first.gpus} GPUs"}
        if found.device:
            rows |= {
                "device": f"{found.training}, since {found.device_reason}",
                "inference": f"{found.inference}, since {found.inference_reason}",
                "a worker": f"{found.records_per_second:,.0f} records a second on one core",
                "the learner": f"{found.samples_per_second:,.0f} samples a second with "
                f"{found.threads} threads",
            }
        for check in found.checks:
            rows[f"check {check.name}"] = f"{'ok' if check.passed else 'FAILED'}: {check.detail}"
        labels = "bottleneck", *(f"advice {number}" for number in range(1, len(self.advice)))
        return rows | dict(zip(labels, self.advice, strict=False))


def diagnose(
    source: str | None = None,
    address: str | None = None,
    overrides: Sequence[str] = (),
    seconds: float = 10,
) -> list[Diagnosis]:
    """Diagnose this machine, or with an `address` each kind of node in that cluster."""
    config = load_config(source or "default", overrides)
    game = make_game(config)
    config = for_variant(warm_start(config, overrides, game)[0], game, _say)
    files = read_run_files(game, config)
    if address:
        with joined_ray(address, config, _say):
            from cluster.doctor.visits import examine_cluster  # Only after Ray's settings.

            kinds = examine_cluster(config, files, seconds)
        nodes = [node for kind in kinds for node in kind]
        fit = attempt("config", lambda: check_available(config, nodes), "the cluster can run it")
    else:
        with building("the endgame table") as report:
            game.prepare(report)
        node = Node(min(config.cluster.cpus or cores(), cores()), _local_gpus(), "", "this machine")
        kinds = {(node,): examine(config, files, node, seconds)}
        fit = attempt("config", lambda: local_node(config), "this machine can run it")
    bottleneck, advice = _advice(config, kinds)
    advice[1:1] = getattr(game, "advice", list)()
    return [
        Diagnosis(kind, replace(found, checks=[fit, *found.checks]), bottleneck, advice)
        for kind, found in kinds.items()
    ]


def _local_gpus() -> int:
    """Count the GPUs. A machine with NVIDIA's tools has at least one, even if torch sees none."""
    import torch

    return torch.cuda.device_count() or int(bool(shutil.which("nvidia-smi")))


def _advice(
    config: Config, kinds: Mapping[tuple[Node, ...], Examination]
) -> tuple[str | None, list[str]]:
    rates = {}
    for kind, found in kinds.items():
        if found.records_per_second and found.samples_per_second and found.threads:
            on_gpu = found.device == "cuda"
            samples = found.samples_per_second / (1 if on_gpu else found.threads)
            for node in kind:
                usable = node if on_gpu else replace(node, gpus=0)
                rates[usable] = Rates(found.records_per_second, samples)
    if not any(node.cpus for node in rates):
        return None, []
    # What was measured is what is projected, whatever devices the config insists on.
    measured = config.replaced(
        learner=config.learner.model_dump() | {"device": "auto"},
        cluster=config.cluster.model_dump()
        | ({} if any(node.gpus for node in rates) else {"worker_gpus": 0}),
    )
    if not any(plan(measured, list(rates)).workers.values()):
        return None, []
    found_capacity, advice = advise(measured, rates)
    return found_capacity.bottleneck, advice


def _say(text: str) -> None:
    print(text, file=sys.stderr)
