"""Keeping the workers busy: as many as there are cores for, each with a bounded queue of jobs."""

import asyncio
import itertools
import random
from contextlib import suppress
from typing import Any

from actors.worker import Job
from cluster.config import Config
from cluster.progress import Progress
from cluster.roles import Delivery
from cluster.supervision import Lost, Member, persist
from cluster.team import Team

JOBS_IN_FLIGHT = 2
"""For each worker, so that it has the next job in hand when it finishes one."""
SURVEY_SECONDS = 2.0


class Staffing:
    def __init__(
        self, config: Config, invocation: int, team: Team, progress: Progress, past: list[Any]
    ) -> None:
        """`past` holds references to past champions' weights, and grows as the run goes on."""
        self._team, self._progress, self._past = team, progress, past
        self._ids = ((invocation, number) for number in itertools.count(1))
        self._random = random.Random(config.seed)
        self._most_unseen = config.buffer.capacity
        self._unseen = 0
        self._weights: tuple[int, Any] | None = None
        self._learner_idle = False
        self.first_worker = asyncio.Event()

    def publish(self, version: int, weights: Any, samples: int) -> None:
        """Later jobs play with `weights`, which the learner drew `samples` more to reach."""
        self._weights, self._unseen = (version, weights), max(self._unseen - samples, 0)
        self._learner_idle = samples == 0

    async def run(self) -> None:
        """Hire and dismiss as nodes come and go, until cancelled."""
        team, staff = self._team, dict[Member, asyncio.Task[None]]()
        try:
            while True:
                while len(staff) < team.plan.workers:
                    worker = team.new_worker()
                    staff[worker] = asyncio.create_task(self._employ(worker))
                for worker in sorted(staff, key=lambda one: one.ready is None)[team.plan.workers :]:
                    staff.pop(worker).cancel()
                    worker.dismiss()
                for task in staff.values():
                    if task.done():
                        task.result()
                self._progress.workers = sum(worker.ready is not None for worker in staff)
                await asyncio.sleep(SURVEY_SECONDS)
                await asyncio.to_thread(team.survey)
        finally:
            for worker, task in staff.items():
                task.cancel()
                worker.dismiss()

    async def _employ(self, worker: Member) -> None:
        await persist(worker.wake)
        self.first_worker.set()
        await asyncio.gather(*(self._feed(worker) for _ in range(JOBS_IN_FLIGHT)))

    async def _feed(self, worker: Member) -> None:
        counters = self._progress.counters
        while True:
            await persist(worker.wake)
            buffer = self._team.buffer.ready
            if buffer is None or self._weights is None or self._held_back():
                await asyncio.sleep(0.05)
                continue
            job = Job(next(self._ids), self._weights[0])
            champion = self._random.choice(self._past) if self._past else None
            with suppress(Lost):
                delivery: Delivery = await worker.call(
                    "play", job, self._weights[1], champion, buffer
                )
                counters.add_games(delivery.games, delivery.records)
                counters.add_cpu("selfplay", delivery.cpu_seconds)
                self._unseen += delivery.records

    def _held_back(self) -> bool:
        """More records would only overwrite ones that the learner has not had time for."""
        if self._unseen <= self._most_unseen:
            return False
        if self._learner_idle:  # It answers, but its ration needs more than the buffer holds.
            self._unseen, self._learner_idle = 0, False
        return True
