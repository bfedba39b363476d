"""The run's actors: where each is placed, and what it starts from."""

import asyncio
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from actors.game import Game
from cluster.checkpoints import Checkpoint
from cluster.config import Config
from cluster.placement import Plan, Resources, plan
from cluster.progress import Progress
from cluster.roles import BufferRole, GateRole, LearnerRole, WorkerRole
from cluster.supervision import Member

BUILD_SECONDS = 3600


def cluster_resources() -> tuple[Resources, int]:
    """What the living nodes have, and how many there are."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cpus, gpus = (int(sum(node.get(kind, 0) for node in nodes)) for kind in ("CPU", "GPU"))
    hosts = [node for node in nodes if node.get("GPU")] or nodes
    return Resources(cpus, gpus, int(max(node.get("CPU", 0) for node in hosts))), len(nodes)


class Team:
    def __init__(
        self,
        config: Config,
        game: Game,
        files: Mapping[str, bytes],
        invocation: int,
        progress: Progress,
        saved: Callable[[], Checkpoint | None],
        on_loss: Callable[[str], None],
    ) -> None:
        """`saved` reads the checkpoint that a new buffer or learner takes up."""
        self._config, self._game, self._files = config, game, files
        self._progress, self._saved, self._on_loss = progress, saved, on_loss
        self._timeout = config.cluster.timeout_seconds
        self._seeds = ([config.seed, invocation, 0, count] for count in itertools.count(1))
        self._names = itertools.count(1)
        self.plan: Plan
        self.survey()
        self.buffer = self._member("the buffer", self._launch_buffer, self._start_buffer)
        self.learner = self._member("the learner", self._launch_learner, self._start_learner)
        self.gate = self._member(
            "the gate", ray.remote(num_cpus=0)(GateRole).remote, self._start_player
        )
        self.building = 0
        """How many actors are now waiting for their machine's tables."""

    def survey(self) -> None:
        """Plan again for the nodes that there are now."""
        resources, self._progress.nodes = cluster_resources()
        self.plan = plan(self._config, resources)

    def new_worker(self) -> Member:
        role = ray.remote(num_cpus=1, num_gpus=self._config.cluster.worker_gpus)(WorkerRole)
        return self._member(f"worker {next(self._names)}", role.remote, self._start_player)

    def _member(self, name: str, launch: Callable[[], Any], start: Any) -> Member:
        return Member(name, launch, start, self._timeout, self._on_loss)

    def _launch_buffer(self) -> Any:
        # Checkpoints go to the driver, whose machine is also the one least likely to vanish.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
        return ray.remote(BufferRole).options(num_cpus=0, scheduling_strategy=here).remote()

    def _launch_learner(self) -> Any:
        self._threads, cpus, gpus = (
            self.plan.threads,
            self.plan.learner_cpus,
            self.plan.learner_gpus,
        )
        return ray.remote(num_cpus=cpus, num_gpus=gpus)(LearnerRole).remote()

    async def _start_buffer(self, actor: Any) -> None:
        saved = await asyncio.to_thread(self._saved)
        arguments = self._config, self._game.record, next(self._seeds), saved and saved.buffer
        await asyncio.wait_for(actor.start.remote(*arguments), self._timeout)

    async def _start_learner(self, actor: Any) -> None:
        saved = await asyncio.to_thread(self._saved)
        arguments = self._config, self._threads, next(self._seeds), saved and saved.learner
        self._progress.learner = await asyncio.wait_for(
            actor.start.remote(*arguments), self._timeout
        )

    async def _start_player(self, actor: Any) -> None:
        await asyncio.wait_for(actor.__ray_ready__.remote(), self._timeout)
        self.building += 1
        try:
            await asyncio.wait_for(actor.build.remote(self._config), BUILD_SECONDS)
        finally:
            self.building -= 1
        inference = await asyncio.wait_for(
            actor.start.remote(self._config, self._files), self._timeout
        )
        self._progress.inference = inference or self._progress.inference
