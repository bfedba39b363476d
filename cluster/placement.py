"""How the nodes' cores and GPUs are shared between the learner and the workers."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field

import psutil

from cluster.config import Config
from common.errors import InputError

MOST_LEARNER_THREADS = 8


@dataclass(frozen=True)
class Node:
    """A machine. One that leaves a cluster and joins again is a new node."""

    cpus: int
    gpus: int = 0
    id: str = ""
    address: str = ""


@dataclass(frozen=True)
class Plan:
    """The buffer and the gate reserve nothing: they borrow a little time from the rest."""

    learner: Node | None = None
    """None while no node can hold it."""
    threads: int = 0
    learner_cpus: int = 0
    """Reserved from Ray. Fewer than `threads` when the learner has to share with workers."""
    learner_gpus: float = 0
    workers: dict[Node, int] = field(default_factory=dict)


def local_node(config: Config) -> Node:
    """What a local run may use. Raises InputError if the config asks for more."""
    process = psutil.Process()
    cpus = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    if (asked := config.cluster.cpus or cpus) > cpus:
        raise InputError(f"cluster.cpus is {asked}, but this machine has {cpus}")
    gpus = 0
    if config.learner.device == "cuda" or config.cluster.worker_gpus or shutil.which("nvidia-smi"):
        import torch  # Seconds of start-up, so only where a GPU is likely.

        gpus = torch.cuda.device_count()
    node = Node(asked, gpus)
    check_available(config, [node])
    for key in ("workers", "learner_threads"):
        if (count := getattr(config.cluster, key) or 0) > asked:
            raise InputError(f"cluster.{key} is {count}, but there are {asked} CPUs")
    if sum(plan(config, [node]).workers.values()) < (config.cluster.workers or 1):
        raise InputError(_too_few_gpus(config, gpus))
    return node


def check_available(config: Config, nodes: Sequence[Node]) -> None:
    """Raise InputError unless these nodes can hold the learner and a worker."""
    gpus, share = sum(node.gpus for node in nodes), config.cluster.worker_gpus
    if not any(node.cpus for node in nodes):
        raise InputError("the cluster has no CPUs: start a worker node")
    if not gpus and config.learner.device == "cuda":
        raise InputError("learner.device is cuda, but there is no CUDA GPU")
    if not gpus and share:
        raise InputError(f"cluster.worker_gpus is {share:g}, but there is no CUDA GPU")
    if not any(plan(config, nodes).workers.values()):
        raise InputError(_too_few_gpus(config, gpus))


def _too_few_gpus(config: Config, gpus: int) -> str:
    return (
        f"cluster.worker_gpus is {config.cluster.worker_gpus:g}, but {gpus} GPUs leave too "
        "little for the workers beside the learner, which needs a quarter of one"
    )


def plan(config: Config, nodes: Sequence[Node], learner: Node | None = None) -> Plan:
    """The `learner` stays where it is unless another node is better. Earlier nodes win ties."""
    settings, device = config.cluster, config.learner.device

    def on_gpu(node: Node) -> bool:
        return node.gpus > 0 and device != "cpu"

    def threads(node: Node) -> int:
        usual = 1 if on_gpu(node) else MOST_LEARNER_THREADS
        return max(min(settings.learner_threads or usual, node.cpus), 1)

    hosts = [node for node in nodes if on_gpu(node) or (node.cpus and device != "cuda")]
    if not hosts:
        return Plan()
    host = max(hosts, key=lambda node: (on_gpu(node), threads(node), node == learner))
    gpus = (0.25 if settings.worker_gpus else 1.0) * on_gpu(host)
    # Beside a GPU another thread makes the batches. Threads that get no core of their own use
    # those of workers that are waiting for the learner.
    total = sum(node.cpus for node in nodes)
    wanted = min(threads(host) + on_gpu(host), host.cpus, total // 2)
    cpus = max(min(wanted, total - (settings.workers or 1)), 0)
    room = {node: _room(node, settings.worker_gpus, 0, 0) for node in nodes}
    room[host] = _room(host, settings.worker_gpus, cpus, gpus)
    return Plan(host, threads(host), cpus, gpus, _spread(room, settings.workers))


def _room(node: Node, share: float, taken_cpus: int, taken_gpus: float) -> int:
    """For workers, each of which needs a core and a `share` of one GPU."""
    if not share:
        return node.cpus - taken_cpus
    free = ([1 - taken_gpus] + [1.0] * node.gpus)[: node.gpus]
    return min(node.cpus - taken_cpus, sum(int(gpu / share + 1e-9) for gpu in free))


def _spread(room: dict[Node, int], most: int | None) -> dict[Node, int]:
    """Up to `most` workers, as evenly as the nodes' room allows."""
    left, workers = most or sum(room.values()), {}
    for index, node in enumerate(sorted(room, key=room.__getitem__)):
        workers[node] = min(room[node], -(-left // (len(room) - index)))
        left -= workers[node]
    return workers
