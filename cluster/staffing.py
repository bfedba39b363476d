"""Keeping the workers busy: as many as there are cores for, each with a bounded queue of jobs."""

import asyncio
import itertools
import random
from contextlib import suppress
from typing import Any

from actors.worker import Job
from cluster.config import Config
from cluster.progress import Progress
from cluster.roles import Delivery, Lesson
from cluster.supervision import Lost, Member, persist
from cluster.team import Team

JOBS_IN_FLIGHT = 2
"""For each worker, so that it has the next job in hand when it finishes one."""
SURVEY_SECONDS = 2.0
SLACK_JOBS = 2


class Staffing:
    def __init__(
        self, config: Config, invocation: int, team: Team, progress: Progress, past: list[Any]
    ) -> None:
        """`past` holds references to past champions' weights, and grows as the run goes on."""
        self._team, self._progress, self._past = team, progress, past
        self._ids = ((invocation, number) for number in itertools.count(1))
        self._random = random.Random(config.seed)
        self._capacity, self._ration = (
            config.buffer.capacity,
            config.buffer.least_samples_per_record,
        )
        self._unseen = 0.0
        """Records delivered that the learner has not yet drawn its share of samples for."""
        self._pace, self._job_records = 0.0, 0
        self._weights: tuple[int, Any] | None = None
        self.first_worker = asyncio.Event()

    def publish(self, version: int, weights: Any, lesson: Lesson) -> None:
        """Later jobs play with `weights`, which `lesson` led to."""
        self._weights = version, weights
        self._pace = lesson.samples / (self._ration or 1)
        self._unseen = max(self._unseen - self._pace, 0)
        if lesson.waited > lesson.seconds / 2:  # It is short of records, whatever the count says.
            self._unseen = 0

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
                self._unseen, self._job_records = self._unseen + delivery.records, delivery.records

    def _held_back(self) -> bool:
        """Whether the learner is so far behind that more records would only wait for it."""
        # What it has drawn is heard of a stretch late, and records come a job at a time.
        slack = self._pace + SLACK_JOBS * self._job_records * self._team.plan.workers
        return self._unseen > (min(slack, self._capacity) if self._ration else self._capacity)
