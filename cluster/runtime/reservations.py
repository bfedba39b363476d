"""A run's hold on a cluster: a Ray placement group for each of its cores and GPUs.

Actors come and go, and a core that only an actor held could be taken by another job while that
actor was being replaced. So the groups hold the cores, and the actors reserve nothing. What the
run wants and cannot find is left as groups that wait, which is what Ray's autoscaler answers. Ray
removes all of them when the driver ends, however it ends.

Every method waits for Ray's head.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

import ray
from ray._private.state import available_resources_per_node
from ray.util import placement_group, placement_group_table, remove_placement_group
from ray.util.placement_group import PlacementGroup

from cluster.run.config import Config
from cluster.runtime.nodes import as_node
from cluster.runtime.placement import (
    MOST_LEARNER_THREADS,
    MULTI_NODE,
    Amounts,
    Node,
    Plan,
    check_available,
    divide,
    with_multi_node,
)
from cluster.runtime.placement import plan as whole_plan
from selfplay_common.errors import InputError

GRANT_SECONDS = 5.0
"""The seconds to wait for a free core or GPU to be granted. After that, another job has it."""
_NODE_LABEL = "ray.io/node-id"


class Holding:
    """The run's groups of one kind of resource, `CPU` or `GPU`."""

    def __init__(self, kind: str, share: int | None, least: int) -> None:
        """Hold `share` units if that is set. Otherwise ask for `least`, and perhaps take more."""
        self._kind, self.share = kind, share
        self.wanted = least if share is None else share
        self.groups: dict[str, list[PlacementGroup]] = defaultdict(list)
        """The placement groups that have been granted, by the id of their node."""
        self.waiting: list[PlacementGroup] = []
        self._avoided: Collection[str] = ()

    def held(self, nodes: Sequence[Node]) -> dict[Node, int]:
        return {node: len(self.groups[node.id]) for node in nodes}

    def total(self, unreachable: Collection[str] = ()) -> int:
        return sum(len(self.groups[node]) for node in self.groups.keys() - unreachable)

    def collect(self, kept: Collection[str]) -> None:
        """Take in the groups that have stopped waiting, and let go of all but the `kept` nodes."""
        for group in list(self.waiting):
            if node := _node_of(group):
                self.waiting.remove(group)
                self.groups[node].append(group)
        for node in self.groups.keys() - kept:
            _shorten(self.groups.pop(node), 0)

    def within_reach(
        self, nodes: Sequence[Node], unreachable: Collection[str], favoured: Collection[Node] = ()
    ) -> dict[Node, int]:
        """Count the units on each node that the run holds or that are free.

        Once the run holds its whole share, free units count only on the `favoured` nodes.
        """
        whole = self.share is not None and self.total(unreachable) >= self.share
        found, free = self.held(nodes), available_resources_per_node()
        for node in found.keys() & favoured if whole else nodes:
            found[node] += int(free.get(node.id, {}).get(self._kind, 0))
        return found

    def take(self, amounts: Amounts, nodes: Sequence[Node], unreachable: Collection[str]) -> None:
        """Hold these `amounts` on the `nodes`, and beyond them no more than is wanted."""
        asked = [
            (node.id, self._ask(node.id))
            for node, held in self.held(nodes).items()
            for _ in range(amounts.get(node, 0) - held)
        ]
        deadline = time.monotonic() + GRANT_SECONDS
        for place, group in asked:
            if (seconds := deadline - time.monotonic()) > 0:
                group.wait(seconds)
            if _node_of(group):
                self.groups[place].append(group)
            else:
                remove_placement_group(group)
        for node, held in self.held(nodes).items():
            surplus = max(self.total(unreachable) - self.wanted, 0)
            _shorten(self.groups[node.id], max(amounts.get(node, 0), held - surplus))

    def wait_for_the_rest(self, avoided: Collection[str]) -> None:
        """Keep one placement group pending for each missing unit, on any node not `avoided`."""
        lacking = max(self.wanted - self.total(avoided), 0)
        _shorten(self.waiting, lacking if avoided == self._avoided else 0)
        self._avoided, nodes = avoided, f"!in({','.join(avoided)})" if avoided else None
        self.waiting += [self._ask(nodes) for _ in range(lacking - len(self.waiting))]

    def _ask(self, nodes: str | None) -> PlacementGroup:
        selector: Any = [{_NODE_LABEL: nodes}] if nodes else None
        return placement_group([{self._kind: 1}], bundle_label_selector=selector)


def _node_of(group: PlacementGroup) -> str | None:
    """Return the id of the group's node, or None if the group has not been granted."""
    facts = placement_group_table(group)
    return facts["bundles_to_node_id"][0] if facts["state"] == "CREATED" else None


def _shorten(groups: list[PlacementGroup], length: int) -> None:
    while len(groups) > length:
        remove_placement_group(groups.pop())


class Reservations:
    def __init__(self, config: Config, growable: bool = True) -> None:
        """A local Ray is not `growable`, so nothing is asked of it that it lacks."""
        self._config, self._growable = config, growable
        settings, replicas = config.cluster, config.learner.replicas or 1
        workers = settings.workers or 1
        threads = min(settings.learner_threads or workers, MOST_LEARNER_THREADS)
        gpus = replicas if config.learner.device == "cuda" else int(settings.worker_gpus > 0)
        self.cpus = Holding("CPU", settings.share.cpus, workers + replicas * threads)
        self.gpus = Holding("GPU", settings.share.gpus, gpus)
        self._gpus_wanted, self._gpu_nodes = self.gpus.wanted, set[Node]()

    def wait_for_a_start(self, say: Callable[[str], None]) -> None:
        """Return once the run holds enough for a learner and a worker, or raise InputError."""
        seconds, told = self._config.cluster.wait_seconds, False
        deadline = time.monotonic() + seconds
        while True:
            nodes = [as_node(facts) for facts in ray.nodes() if facts["Alive"]]
            if any((plan := self.update(nodes)).workers.values()):
                break
            try:
                check_available(self._config, nodes)
                cause = "other jobs hold the cluster's CPUs or GPUs"
            except InputError as error:
                cause = str(error)
            if time.monotonic() >= deadline:
                raise InputError(f"{cause} (cluster.wait_seconds is {seconds:g})")
            if not told:
                say(f"Waiting up to {seconds:g} seconds for more nodes: {cause}.")
            told = True
            time.sleep(1)
        for kind, holding in (("CPUs", self.cpus), ("GPUs", self.gpus)):
            if holding.share and holding.total() < holding.share:
                say(f"Beginning with {holding.total()} of the {holding.share} {kind} of its share.")
        if len(plan.replicas) < (replicas := self._config.learner.replicas or 1):
            say(f"Beginning with {len(plan.replicas)} of the learner's {replicas} replicas.")
        spread = whole_plan(with_multi_node(self._config), nodes).replicas
        if len(spread) > len(whole_plan(self._config, nodes).replicas):
            say(f"The learner stays on one machine. {len(spread)} replicas need {MULTI_NODE}.")

    def update(
        self,
        usable: Sequence[Node],
        replicas: Sequence[Node] = (),
        *,
        coming: Collection[Node] = (),
        silent: Collection[Node] = (),
        unfit: Collection[Node] = (),
        without_gpus: Collection[Node] = (),
    ) -> Plan:
        """Reserve what the run can use of the `usable` nodes, and plan for what it then holds.

        It keeps what it has on nodes that are `coming`. It also keeps what it has on `silent`
        ones, which could not be told to let go, but looks for as much elsewhere.
        """
        kept, unreachable = _ids([*usable, *coming, *silent]), _ids(silent)
        with_gpus = [node for node in usable if node not in without_gpus]
        self._gpu_nodes |= {node for node in usable if node.gpus}
        # If none has ever worked, an autoscaler would only bring more with the same fault.
        hopeless = without_gpus and self._gpu_nodes <= set(without_gpus)
        self.gpus.wanted = 0 if hopeless else self._gpus_wanted
        self.cpus.collect(kept)
        self.gpus.collect(kept - _ids(without_gpus))
        # A share that was granted on several nodes is gathered where the learner can use it.
        gathered = () if self._config.cluster.worker_gpus else replicas[:1]
        gpus = self.gpus.within_reach(with_gpus, unreachable, gathered)
        cpus = self.cpus.within_reach(
            usable, unreachable, [one for one in replicas if gpus.get(one)]
        )
        wanted = divide(self._config, cpus, gpus, replicas)
        self.cpus.take(wanted.cpus, usable, unreachable)
        self.gpus.take(wanted.gpus, with_gpus, unreachable)
        for holding in (self.cpus, self.gpus) if self._growable else ():
            holding.wait_for_the_rest(unreachable | _ids(unfit))
        held = self.cpus.held(usable), self.gpus.held(with_gpus)
        return divide(self._config, *held, wanted.replicas)


def _ids(nodes: Collection[Node]) -> set[str]:
    return {node.id for node in nodes}
