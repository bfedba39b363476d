"""The run's actors: where each is placed, and what it starts from."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Mapping
from functools import cache
from typing import Any

import ray

from actors.game import Game
from cluster.checkpoints import Checkpoint
from cluster.config import Config
from cluster.nodes import Nodes, pinned
from cluster.placement import Node, Plan, plan
from cluster.progress import Progress
from cluster.roles import BUFFER_SECONDS, BufferRole, GateRole, LearnerRole, WorkerRole
from cluster.supervision import Member
from cluster.tasks import within
from common.arrays import Weights

PATIENCE_SECONDS = 15.0
"""The least that the learner or the buffer is given for a call."""
Place = tuple[Node | None, float, float]
"""A node, if there is one yet, and the CPUs and GPUs to reserve on it."""
MOST_BLAMED = 2
"""Nodes left out because the learner or the gate failed there. After that the run is at fault."""
_actor_class = cache(ray.remote)


class Team:
    def __init__(
        self,
        config: Config,
        game: Game,
        files: Mapping[str, bytes],
        invocation: int,
        local: bool,
        progress: Progress,
        on_loss: Callable[[str], None],
        on_problem: Callable[[str], None],
    ) -> None:
        self._config, self._game, self._files = config, game, files
        self._progress, self._on_loss, self._on_problem = progress, on_loss, on_problem
        self._timeout = config.cluster.timeout_seconds
        self._seeds = ([config.seed, invocation, 0, count] for count in itertools.count(1))
        self._names = itertools.count(1)
        self._blamed: set[Node] = set()
        self._reserved = 0
        self.saved: Checkpoint | None = None
        """What a new buffer or learner takes up."""
        self.initial: Weights | None = None
        """What a learner begins from while there is no checkpoint."""
        self.nodes, self.plan = Nodes(config, local, self._lose_node, on_problem), Plan()
        # Checkpoints go to the driver, whose machine is also the one that the run cannot outlive.
        self.buffer = self._member(
            "the buffer", BufferRole, lambda: (self._own_node(), 0, 0), self._start_buffer
        )
        self.learner = self._member(
            "the learner", LearnerRole, self._learners_place, self._start_learner
        )
        # Its matches take any length of time, and training does not wait for them.
        self.gate = self._member(
            "the gate", GateRole, self._gates_place, self._start_player, self._timeout
        )

    async def survey(self) -> None:
        """Plan again for the nodes that there are now."""
        await self.nodes.survey()
        self.plan = plan(self._config, self.nodes.usable, self.plan.learner)

    @property
    def learner_is_misplaced(self) -> bool:
        """The plan has a better node for it, or gives workers some of the cores that it holds."""
        wanted = self.plan
        moved = wanted.learner != self.learner.node or wanted.learner_cpus < self._reserved
        return bool(wanted.learner and self.learner.ready and moved)

    def new_worker(self, node: Node) -> Member:
        async def start(actor: Any) -> None:
            await actor.__ray_ready__.remote()  # For as long as another job holds its core.
            await self._start_player(actor)

        name, place = f"worker {next(self._names)}", (node, 1, self._config.cluster.worker_gpus)
        # Its two jobs may each wait for a buffer that has hung.
        return self._member(name, WorkerRole, lambda: place, start, 3 * BUFFER_SECONDS)

    def _member(
        self,
        name: str,
        role: type,
        place: Callable[[], Place],
        start: Callable[[Any], Awaitable[None]],
        patience: float = PATIENCE_SECONDS,
    ) -> Member:
        async def launch() -> tuple[Any, Node]:
            while True:
                node, cpus, gpus = place()
                if node and await self.nodes.answers(node):
                    needs = {
                        "num_cpus": cpus,
                        "num_gpus": gpus,
                        "scheduling_strategy": pinned(node),
                    }
                    return _actor_class(role).options(**needs).remote(), node
                await asyncio.sleep(0.2)

        def despair(node: Node, error: Exception) -> None:
            if role is not WorkerRole:
                self._blamed.add(node)
                elsewhere = role is not BufferRole and set(self.nodes.usable) - {node}
                if not elsewhere or len(self._blamed) > MOST_BLAMED:
                    raise error
            self.nodes.reject(node, error)

        return Member(name, launch, start, (patience, self._timeout), self._on_loss, despair)

    def _own_node(self) -> Node | None:
        return next(iter(self.nodes.present), None)

    def _learners_place(self) -> Place:
        node, self._reserved = self.plan.learner, self.plan.learner_cpus
        return node if node in self.nodes.usable else None, self._reserved, self.plan.learner_gpus

    def _gates_place(self) -> Place:
        return next(iter(self.nodes.usable), None), 0, 0

    def _lose_node(self, node: Node) -> None:
        self._on_loss(f"node {node.address} was lost")
        for member in (self.learner, self.gate):
            if member.node == node:
                member.dismiss()

    async def _start_buffer(self, actor: Any) -> None:
        state = self.saved and self.saved.buffer
        arguments = self._config, self._game.record, next(self._seeds), state
        await within(self._timeout, actor.start.remote(*arguments))

    async def _start_learner(self, actor: Any) -> None:
        state, planned = self.saved and self.saved.learner, self.plan
        arguments = self._config, planned.threads, next(self._seeds), state, self.initial
        device = await within(self._timeout, actor.start.remote(*arguments))
        if planned.learner and planned.learner_gpus and device == "cpu":
            address = planned.learner.address
            self._on_problem(f"torch finds no GPU on {address}, so the learner uses one core")
        self._progress.learner = device

    async def _start_player(self, actor: Any) -> None:
        inference = await within(self._timeout, actor.start.remote(self._config, self._files))
        self._progress.inference = inference or self._progress.inference
