"""Projects a run's throughput from one worker's and one learner's, and what more hardware buys.

The figures are upper bounds. They take threads and replicas to scale perfectly, and leave out the
gate, checkpoints and Ray.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from cluster.run.config import Config
from cluster.runtime.placement import MOST_LEARNER_THREADS, MULTI_NODE, Node, plan, with_multi_node

WORTH_HAVING = 1.2
"""The smallest speed-up that the advice reports as a gain."""


class Rates(NamedTuple):
    """The throughput measured on one node."""

    records: float
    """The records that one worker makes in a second."""
    samples: float
    """The samples trained on in a second by one learner thread, or by one GPU if it uses GPUs."""


@dataclass(frozen=True)
class Capacity:
    bottleneck: Literal["learner", "self-play", "balanced"]
    records: float
    samples: float
    """The samples that the whole run trains on in a second. `records` is likewise per second."""


def capacity(config: Config, nodes: Mapping[Node, Rates]) -> Capacity:
    found, buffer = plan(config, list(nodes)), config.buffer
    records = sum(count * nodes[node].records for node, count in found.workers.items())
    # Replicas keep the pace of the slowest.
    unit = min(nodes[node].samples for node in found.replicas)
    threads = len(found.replicas) * (1 if found.learner_gpus else found.threads)
    own = threads if found.learner_gpus else min(found.learner_cpus, threads)
    if own * unit >= buffer.samples_per_record * records:
        return Capacity("self-play", records, buffer.samples_per_record * records)
    least = min(buffer.least_samples_per_record, buffer.samples_per_record)
    if own * unit >= least * records:
        return Capacity("balanced", records, own * unit)
    # The workers wait, and threads that have no core of their own take those cores meanwhile.
    workers = sum(found.workers.values())
    samples = min(threads * unit, (own + workers) / (1 / unit + workers / (least * records)))
    return Capacity("learner", samples / least, samples)


def advise(config: Config, nodes: Mapping[Node, Rates]) -> tuple[Capacity, list[str]]:
    """The capacity, and sentences on what limits it and what more cores or a GPU would buy."""
    now, found = capacity(config, nodes), plan(config, list(nodes))
    cores = sum(found.cpus.values())
    limit = {
        "learner": "The learner is the limit, and workers will wait for it",
        "self-play": "Self-play is the limit, and the learner will wait for records",
        "balanced": "Neither self-play nor the learner will wait for the other",
    }[now.bottleneck]
    advice = [
        f"{limit}. On {cores} cores, expect at most {now.records:,.0f} records and "
        f"{now.samples:,.0f} samples a second."
    ]
    advice.append(f"Twice the cores would give {_gain(_doubled('cpus', config, nodes), now)}.")
    if found.learner_gpus:
        gain = _gain(_doubled("gpus", config, nodes), now)
        return now, [*advice, f"Twice the GPUs would give {gain}.", *_spreading(config, nodes, now)]
    if (count := math.ceil(cores / 2 / MOST_LEARNER_THREADS)) > len(found.replicas):
        several = config.replaced(learner=config.learner.model_dump() | {"replicas": count})
        gain = _gain(capacity(several, nodes), now)
        advice.append(f"learner.replicas = {count} would give {gain}, less the cost of exchange.")
        advice += _spreading(several, nodes, now)
    # No GPU is here to be timed, so this is the most that the workers could feed one.
    each = sum(count * nodes[node].records for node, count in found.cpus.items()) / cores
    records = each * min(max(cores - 2, 1), config.cluster.workers or cores)
    fed = Capacity("self-play", records, config.buffer.samples_per_record * records)
    return now, [*advice, f"A GPU that kept up with the workers would give {_gain(fed, now)}."]


def _spreading(config: Config, nodes: Mapping[Node, Rates], now: Capacity) -> list[str]:
    """A sentence on what replicas on several machines would give, if that is more than on one."""
    spread = capacity(with_multi_node(config), nodes)
    if spread.samples < WORTH_HAVING * capacity(config, nodes).samples:
        return []
    return [f"Replicas on several machines would give {_gain(spread, now)}, with {MULTI_NODE}."]


def _doubled(kind: str, config: Config, nodes: Mapping[Node, Rates]) -> Capacity:
    """Project the capacity with twice the `cpus` or `gpus` on every node and in the config."""
    cluster, learner = config.cluster.model_dump(), config.learner.model_dump()
    users = (cluster, "workers") if kind == "cpus" else (learner, "replicas")
    for section, key in ((cluster["share"], kind), users):
        section[key] = section[key] and 2 * section[key]
    larger = {replace(node, **{kind: 2 * getattr(node, kind)}): nodes[node] for node in nodes}
    return capacity(config.replaced(cluster=cluster, learner=learner), larger)


def _gain(later: Capacity, now: Capacity) -> str:
    samples, records = later.samples / now.samples, later.records / now.records
    if max(samples, records) < WORTH_HAVING:
        return "little or nothing"
    return f"up to {samples:.1f} times the samples and {records:.1f} times the records"
