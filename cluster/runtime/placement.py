"""How the nodes' cores and GPUs are divided between the learner's replicas and the workers."""

import math
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cluster.run.config import Config
from learner.settings import LOOPBACK
from selfplay_common.errors import InputError
from selfplay_common.machine import cores

MOST_LEARNER_THREADS = 8
MULTI_NODE = "learner.multi_node = true, which opens ports that Ray's token does not guard"


@dataclass(frozen=True)
class Node:
    """A machine. One that leaves a cluster and joins again is a new node."""

    cpus: int
    gpus: int = 0
    id: str = ""
    address: str = ""


Amounts = Mapping[Node, int]
"""A number of cores, or of GPUs, on each node."""


@dataclass(frozen=True)
class Plan:
    """The cores and GPUs that the learner's replicas and the workers get, and on which nodes.

    The buffer, the storage and the gate get none: they borrow a little time from the rest.
    """

    learner: Node | None = None
    """The first replica's node, or None while no node can hold it."""
    threads: int = 0
    """The number of threads in each replica of the learner."""
    learner_cpus: int = 0
    """The cores of all the replicas together: fewer than their threads if workers share them."""
    learner_gpus: float = 0
    """The share of a GPU that each replica gets, or 0 on the CPU."""
    workers: dict[Node, int] = field(default_factory=dict)
    replicas: tuple[Node, ...] = ()
    """Each replica's node."""
    cpus: Amounts = field(default_factory=dict)
    gpus: Amounts = field(default_factory=dict)
    """The GPUs that the whole plan uses on each node, as `cpus` is the cores."""
    lendable: Amounts = field(default_factory=dict)
    """The learner's cores on each node that further workers may use while it lacks records."""

    def workers_with(self, borrowed: float) -> dict[Node, int]:
        """The workers on each node once they have `borrowed` this share of the lendable cores."""
        return {
            node: count + math.ceil(borrowed * self.lendable.get(node, 0))
            for node, count in self.workers.items()
        }

    def replica_address(self, node: Node) -> str:
        """Where a replica on `node` listens: on loopback, unless others are on another node."""
        return node.address if len(set(self.replicas)) > 1 else LOOPBACK


def local_node(config: Config) -> Node:
    """What a local run may use. Raises InputError if the config asks for more."""
    settings, cpus = config.cluster, cores()
    if (asked := settings.cpus or cpus) > cpus:
        raise InputError(f"cluster.cpus is {asked}, but this machine has {cpus}")
    gpus = 0
    if config.learner.device == "cuda" or settings.worker_gpus or shutil.which("nvidia-smi"):
        import torch  # Seconds of start-up, so only where a GPU is likely.

        gpus = torch.cuda.device_count()
    node = Node(asked, gpus)
    check_available(config, [node])
    for key in ("workers", "learner_threads"):
        if (count := getattr(settings, key) or 0) > asked:
            raise InputError(f"cluster.{key} is {count}, but there are {asked} CPUs")
    found = plan(config, [node])
    if len(found.replicas) < (replicas := config.learner.replicas or 1):
        there = f"{len(found.replicas)} {'GPUs' if found.learner_gpus else 'CPUs'}"
        raise InputError(f"learner.replicas is {replicas}, but there are {there}")
    if settings.worker_gpus and sum(found.workers.values()) < (settings.workers or 1):
        raise InputError(_too_few_gpus(config, gpus))
    return node


def check_available(config: Config, nodes: Sequence[Node]) -> None:
    """Raise InputError unless these nodes can hold the learner and a worker."""
    gpus, share = sum(node.gpus for node in nodes), config.cluster.worker_gpus
    lack = "there is no CUDA GPU"
    if config.cluster.share.gpus == 0:
        gpus, lack = 0, "cluster.share.gpus is 0"
    if not any(node.cpus for node in nodes):
        raise InputError("the cluster has no CPUs: start a worker node")
    if not gpus and config.learner.device == "cuda":
        raise InputError(f"learner.device is cuda, but {lack}")
    if not gpus and share:
        raise InputError(f"cluster.worker_gpus is {share:g}, but {lack}")
    if not any(plan(config, nodes).workers.values()):
        raise InputError(_too_few_gpus(config, gpus))


def _too_few_gpus(config: Config, gpus: int) -> str:
    return (
        f"cluster.worker_gpus is {config.cluster.worker_gpus:g}, but {gpus} GPUs leave too "
        "little for the workers beside the learner, which needs a quarter of one"
    )


def plan(config: Config, nodes: Sequence[Node], learner: Node | None = None) -> Plan:
    """The plan for nodes that are wholly the run's own, with the `learner` where it is now."""
    cpus, gpus = {node: node.cpus for node in nodes}, {node: node.gpus for node in nodes}
    return divide(config, cpus, gpus, [learner] if learner else [])


def divide(config: Config, cpus: Amounts, gpus: Amounts, replicas: Sequence[Node] = ()) -> Plan:
    """The plan for the run's share of these cores and GPUs.

    The `replicas` stay where they are unless other nodes are better. Earlier nodes win ties. They
    are all on one node, unless `learner.multi_node` is set.
    """
    settings, learner = config.cluster, config.learner
    total = min(sum(cpus.values()), settings.share.cpus or sum(cpus.values()))
    all_gpus, alone = sum(gpus.values()), settings.worker_gpus or config.lockstep
    count = min(learner.replicas or (1 if alone else all_gpus), settings.share.gpus or all_gpus)
    by_preference = _roomiest_first(gpus, count, replicas)
    cards = [node for node in by_preference for _ in range(gpus[node])][: settings.share.gpus]
    on_gpu = bool(cards) and learner.device != "cpu"
    most_threads = learner_threads(config, on_gpu)
    if on_gpu:
        hosts = Counter(node for node in cards[:count] if learner.multi_node or node == cards[0])
    else:
        count = 0 if learner.device == "cuda" else min(learner.replicas or 1, total)
        if learner.multi_node:
            hosts = _cpu_hosts(cpus, count, most_threads, Counter(replicas))
        else:
            best = _roomiest_first(cpus, count * most_threads, replicas)[:1]
            hosts = +Counter({node: min(count, cpus[node]) for node in best})
    if not hosts:
        return Plan()
    fitting = (min(cpus[node], total) // count for node, count in hosts.items())
    threads = max(min(most_threads, *fitting), 1)
    # Beside a GPU one more thread launches the steps. Threads that get no core of their own use
    # those of workers that are waiting for the learner.
    wanted = {node: min(count * (threads + on_gpu), cpus[node]) for node, count in hosts.items()}
    left = max(total - settings.workers, 0) if settings.workers else total // 2
    taken = Counter(_spread(wanted, left))
    share = (0.25 if settings.worker_gpus else 1.0) * on_gpu
    room = {node: cpus[node] - taken[node] for node in cpus}
    for node in room if settings.worker_gpus else ():
        spare = [1 - share * (card < hosts[node]) for card in range(cards.count(node))]
        room[node] = min(
            room[node], sum(math.floor(one / settings.worker_gpus + 1e-9) for one in spare)
        )
    workers = _spread(room, min(settings.workers or total, total - taken.total()))
    placed = tuple(hosts.elements())
    return Plan(
        learner=placed[0],
        threads=threads,
        learner_cpus=taken.total(),
        learner_gpus=share,
        workers=workers,
        replicas=placed,
        cpus=taken + Counter(workers),
        gpus=Counter(cards if settings.worker_gpus else placed if on_gpu else ()),
        lendable={} if on_gpu or settings.workers or settings.worker_gpus else taken,
    )


def with_multi_node(config: Config) -> Config:
    return config.replaced(learner=config.learner.model_dump() | {"multi_node": True})


def learner_threads(config: Config, on_gpu: bool) -> int:
    """Return the most threads that one replica of the learner may use."""
    return config.cluster.learner_threads or (1 if on_gpu else MOST_LEARNER_THREADS)


def _roomiest_first(room: Amounts, wanted: int, replicas: Sequence[Node]) -> list[Node]:
    """The nodes, by how much of what is `wanted` each has. The `replicas`' nodes win ties."""
    return sorted(room, key=lambda node: (-min(room[node], wanted), node not in replicas))


def _cpu_hosts(cpus: Amounts, count: int, threads: int, now: Counter[Node]) -> Counter[Node]:
    """Each of `count` replicas goes to the node where it would have most of its `threads`."""
    hosts = Counter[Node]()

    def merit(node: Node) -> tuple[int, bool]:
        return min(cpus[node] // (hosts[node] + 1), threads), hosts[node] < now[node]

    for _ in range(count):
        hosts[max(cpus, key=merit)] += 1
    return hosts


def _spread(room: Amounts, most: int) -> dict[Node, int]:
    """Divide up to `most` items among the nodes, as evenly as each node's `room` allows."""
    left, spread = most, {}
    for index, node in enumerate(sorted(room, key=room.__getitem__)):
        spread[node] = min(room[node], -(-left // (len(room) - index)))
        left -= spread[node]
    return spread
