"""The run's actors: where each is placed, and what it starts from."""

import asyncio
import itertools
import os
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from actors.game import Game
from cluster.run.config import Config
from cluster.run.progress import Counters, Progress
from cluster.runtime.actors.buffer import BUFFER_SECONDS, BufferRole
from cluster.runtime.actors.gate import GateRole
from cluster.runtime.actors.learner import LearnerRole, Rank
from cluster.runtime.actors.storage import Part, Restored, State, StorageInDriver, StorageRole
from cluster.runtime.actors.worker import WorkerRole
from cluster.runtime.calls import remote
from cluster.runtime.handles import ObjectHandle
from cluster.runtime.nodes import Nodes, ask_head, pinned
from cluster.runtime.placement import Node, Plan
from cluster.runtime.reservations import Reservations
from cluster.runtime.sizes import check_memory, state_bytes
from cluster.runtime.supervision import (
    DELIVERY_SECONDS,
    Lost,
    SupervisedActor,
    SupervisedGroup,
    persist,
)
from cluster.runtime.tasks import within
from selfplay_common.arrays import Weights
from selfplay_common.errors import InputError

PATIENCE_SECONDS = 15.0
"""The shortest timeout, in seconds, of a call on the learner or the buffer."""
STORAGE_SECONDS = 60.0
"""The shortest timeout, in seconds, of a call on the storage. It may wait behind a long write."""
SLOWEST_LINK = 10e6
"""The slowest transfer, in bytes a second, that is waited for before a value is given up."""
LOCKSTEP_PATIENCE = 10
"""In lockstep no clock cuts a match short, so the gate gets this many timeouts."""
MOST_BLAMED = 2
"""The most nodes that are left out because the learner or the gate failed on them.

A failure on one more is taken to be the run's own fault, and ends it.
"""
_actor_class = cache(ray.remote)


class Slot(NamedTuple):
    node: Node | None
    """The node for the actor, or None while no suitable node is available."""
    gpu: int | None = None
    """Which of the run's GPUs there, if the actor needs one."""


class RunActors:
    def __init__(
        self,
        config: Config,
        game: Game,
        *,
        files: Mapping[str, bytes],
        invocation: int,
        local: bool,
        progress: Progress,
        on_loss: Callable[[str], None],
        on_problem: Callable[[str], None],
        reservations: Reservations | None = None,
    ) -> None:
        """`reservations` are those that the run already holds."""
        self._config, self._game, self._files = config, game, files
        self._progress, self._on_loss, self._on_problem = progress, on_loss, on_problem
        self._reservations = reservations or Reservations(config, growable=not local)
        self._timeout = config.cluster.timeout_seconds
        largest = state_bytes(config, game.layout.inputs)
        self._delivery_seconds = DELIVERY_SECONDS + largest / SLOWEST_LINK
        self._seeds = ([config.seed, invocation, 0, count] for count in itertools.count(1))
        self._names, self._cards = itertools.count(1), WeakKeyDictionary[SupervisedActor, int]()
        self._gpus_worked: set[Node] = set()
        self._blamed: set[Node] = set()
        self._learners_plan, self._plan_is_early = Plan(), False
        self.checkpoints: Path | None = None
        """The folder whose newest checkpoint a new buffer or learner takes up."""
        self.initial: Weights | None = None
        """What a learner begins from while there is no checkpoint."""
        self.stored: int | None = 0
        """How many of the records added are on disk. If it is None, a new buffer starts empty."""
        self.restored: dict[Part, Counters] = {}
        """The counters of the checkpoint that the learner, and the buffer, last began from."""
        self.nodes, self.plan = Nodes(config, local, self._lose_node, on_problem), Plan()
        # The run directory is on the driver's machine, the one that the run cannot outlive.
        self.storage: SupervisedActor | StorageInDriver = self._supervised(
            "the storage", StorageRole, self._own_place, self._start_storage, STORAGE_SECONDS
        )
        self.buffer = self._supervised(
            "the buffer", BufferRole, self._own_place, self._start_buffer
        )
        self.learner = self._supervised(
            "the learner", LearnerRole, self._learners_places, self._start_learner
        )
        # The gate gets the longest timeout: its matches vary, and training does not wait for them.
        longest = self._timeout * (LOCKSTEP_PATIENCE if config.lockstep else 1)
        self.gate = self._supervised(
            "the gate", GateRole, self._gates_place, self._start_gate, longest, longest
        )

    async def survey(self) -> None:
        """Reserve and plan again, for the nodes that there are now."""
        await (nodes := self.nodes).survey()
        update = partial(
            self._reservations.update,
            nodes.usable,
            self.plan.replicas,
            coming=nodes.coming,
            silent=nodes.silent,
            unfit=nodes.unfit,
            without_gpus=set(nodes.without_gpus),
        )
        growing = nodes.about_to_grow
        self.plan, self._plan_is_early = await ask_head(update), growing

    @property
    def learner_is_misplaced(self) -> bool:
        """Whether the plan moves the learner or its devices, or doubles or halves its threads."""
        now, wanted = self._learners_plan, self.plan
        if not (wanted.learner and self.learner.ready):
            return False
        return (
            Counter(wanted.replicas) != Counter(now.replicas)
            or wanted.learner_gpus != now.learner_gpus
            or not now.threads / 2 < wanted.threads < 2 * now.threads
        )

    def workers_wanted(self, borrowed: float) -> dict[Node, int]:
        """The plan's workers, with those on the `borrowed` cores if there is memory for them."""
        wanted = self.plan.workers_with(borrowed)
        try:
            check_memory(self._config, self._game, max(wanted.values(), default=0))
        except InputError:
            return self.plan.workers
        return wanted

    def new_worker(self, node: Node, beside: Collection[SupervisedActor] = ()) -> SupervisedActor:
        """Make a supervised worker for `node`. `beside` holds the workers already there."""
        card = self._emptiest_card(node, beside) if self._config.cluster.worker_gpus else None
        # Its job may wait for weights that do not come, and then for a buffer that has hung.
        least_timeout = 3 * max(BUFFER_SECONDS, self._delivery_seconds)
        name = f"worker {next(self._names)}"
        place = Slot(node, card)
        worker = self._supervised(
            name, WorkerRole, lambda: [place], self._start_worker, least_timeout
        )
        self._cards[worker] = card or 0
        return worker

    def _emptiest_card(self, node: Node, workers: Collection[SupervisedActor]) -> int:
        """Return the index of the node's least loaded GPU. The learner's replicas use the first."""
        plan, used = self.plan, Counter(self._cards[worker] for worker in workers)

        def load(card: int) -> float:
            learning = plan.learner_gpus * (card < plan.replicas.count(node))
            return learning + used[card] * self._config.cluster.worker_gpus

        return min(range(plan.gpus.get(node, 0)), key=load, default=0)

    def _supervised(
        self,
        name: str,
        role: type,
        places: Callable[[], Sequence[Slot]],
        start: Callable[[Any], Awaitable[None]],
        least_timeout: float | None = None,
        most_timeout: float | None = None,
    ) -> SupervisedGroup:
        async def launch() -> tuple[Any, Node]:
            while not (found := await self._options(places())):
                await asyncio.sleep(0.2)
            first, *others = ((_actor_class(role).options(**it).remote(), at) for it, at in found)
            supervised.set_others(others)
            return first

        def give_up(node: Node, error: Exception) -> None:
            if role is not WorkerRole:
                self._blamed.add(node)
                elsewhere = role in (LearnerRole, GateRole) and set(self.nodes.usable) - {node}
                if not elsewhere or len(self._blamed) > MOST_BLAMED:
                    raise error
            self.nodes.reject(node, error)

        least = least_timeout or PATIENCE_SECONDS + self._delivery_seconds - DELIVERY_SECONDS
        supervised = SupervisedGroup(
            name,
            launch=launch,
            start=start,
            timeouts=(least, most_timeout or self._timeout),
            on_loss=self._on_loss,
            on_give_up=give_up,
            delivery_seconds=self._delivery_seconds,
        )
        return supervised

    async def _options(self, places: Sequence[Slot]) -> list[tuple[dict[str, Any], Node]]:
        """Ray's options for an actor in each place, or nothing unless all can be had."""
        found = []
        for node, gpu in places:
            if not (node and await self.nodes.answers(node)):
                return []
            options = {"num_cpus": 0, "scheduling_strategy": pinned(node)}
            if gpu is not None:
                if not (groups := list(self._reservations.gpus.groups.get(node.id, ()))):
                    return []
                # The plan divides each GPU, so this only has Ray show the actor the right one.
                strategy = PlacementGroupSchedulingStrategy(groups[gpu % len(groups)])
                options |= {"num_gpus": 0.001, "scheduling_strategy": strategy}
            found.append((options, node))
        return found

    def _own_place(self) -> list[Slot]:
        return [Slot(node) for node in self.nodes.present[:1]]

    def _learners_places(self) -> list[Slot]:
        plan = self._learners_plan = self.plan
        if self._plan_is_early:  # The plan is about to change, and moving a learner is slow.
            return [Slot(None)]
        fit = set(self.nodes.usable) - (self.nodes.without_gpus if plan.learner_gpus else set())
        return [
            Slot(node if node in fit else None, card if plan.learner_gpus else None)
            for node, count in Counter(plan.replicas).items()
            for card in range(count)
        ]

    def _gates_place(self) -> list[Slot]:
        """Place the gate on a node where the run has cores, since it reserves none of its own."""
        return [Slot(node) for node in self.nodes.usable if node in self.plan.cpus][:1]

    def _lose_node(self, node: Node) -> None:
        if node in self.plan.cpus or node in [*self.learner.nodes, *self.gate.nodes]:
            self._on_loss(f"node {node.address} was lost")
        for supervised in (self.learner, self.gate):
            if node in supervised.nodes:
                supervised.dismiss()

    async def _restore(self, part: Part) -> tuple[Restored, ObjectHandle[State | None] | None]:
        if (folder := self.checkpoints) is None:
            return Restored([]), None
        restored, state = await persist(
            lambda: self.storage.hand_over(StorageRole.send_state, folder, part)
        )
        self.restored[part] = Counters(**restored.counters or {})
        for warning in restored.warnings:
            self._on_problem(warning)
        return restored, state

    async def _start_storage(self, actor: Any) -> None:
        await within(self._timeout, remote(actor, StorageRole.start, self._config))
        if self.checkpoints and isinstance(supervised := self.storage, SupervisedActor):
            asking = remote(actor, StorageRole.can_write_as, os.getuid(), self.checkpoints.parent)
            if not await within(self._timeout, asking):
                self.storage = StorageInDriver(self._config, self._delivery_seconds)
                supervised.dismiss()
                raise Lost(supervised.name)

    async def _start_buffer(self, actor: Any) -> None:
        state = None
        if self.stored is not None:
            restored, state = await self._restore("buffer")
            self.stored = restored.stored
        arguments = self._config, self._game.record, next(self._seeds), state
        await within(self._timeout, remote(actor, BufferRole.start, *arguments))

    async def _start_learner(self, first: Any) -> None:
        config, plan, each = self._config, self._learners_plan, self.learner.each
        count, on_gpu = len(plan.replicas), bool(plan.learner_gpus)
        preparing = each(lambda _, actor, node: remote(actor, LearnerRole.prepare, config, on_gpu))
        problems = dict(zip(plan.replicas, await within(self._timeout, preparing), strict=True))
        if unusable := {node: problem for node, problem in problems.items() if problem}:
            for node, problem in unusable.items():
                self._give_up_gpus(node, problem)
            self.learner.dismiss()
            raise Lost(self.learner.name)
        self._gpus_worked |= set(plan.replicas if on_gpu else ())
        _, state = await self._restore("learner")
        # A GPU that Ray did not give it may be visible, and another job's.
        device = {"device": "cuda" if on_gpu else "cpu"}
        config, meeting = config.replaced(learner=config.learner.model_dump() | device), ("", 0)
        if count > 1:
            address = plan.replica_address(plan.replicas[0])
            meeting = await within(self._timeout, remote(first, LearnerRole.listen, address))

        def start(number: int, actor: Any, node: Node) -> Any:
            rank = Rank(number, count, plan.replica_address(node), meeting) if count > 1 else None
            seed = next(self._seeds)
            return remote(
                actor, LearnerRole.start, config, plan.threads, seed, state, self.initial, rank
            )

        self._progress.learner, *_ = await within(self._timeout, each(start))

    def _give_up_gpus(self, node: Node, problem: str) -> None:
        """Stop using a node's GPUs after a failure, unless they have worked before.

        Those get one more try, because a dead replica may still have been holding one.
        """
        if node in self._gpus_worked:
            self._gpus_worked.remove(node)
            self._on_problem(f"a GPU of {node.address} failed, and is tried again: {problem}")
        else:
            self.nodes.without_gpus.add(node)
            self._on_problem(f"training does without the GPUs of {node.address}: {problem}")

    async def _start_worker(self, actor: Any) -> None:
        starting = remote(actor, WorkerRole.start, self._config, self._files)
        self._progress.inference = await within(self._timeout, starting) or ""

    async def _start_gate(self, actor: Any) -> None:
        await within(self._timeout, remote(actor, GateRole.start, self._config, self._files))
