"""Keeping the workers busy: as many as there are cores for, each with a bounded queue of jobs."""

import asyncio
import itertools
import math
import random
import time
from collections import Counter
from contextlib import suppress
from typing import Any

import ray

from actors.worker import PAST_CHAMPION, Job
from cluster.config import Config
from cluster.placement import Node
from cluster.progress import Progress
from cluster.roles import Delivery, Lesson
from cluster.supervision import Lost, Member, persist
from cluster.tasks import race
from cluster.team import Team

JOBS_IN_FLIGHT = 2
"""For each worker, so that it has the next job in hand when it finishes one."""
SLACK_JOBS = 2


class Staffing:
    def __init__(
        self, config: Config, invocation: int, team: Team, progress: Progress, past: list[Any]
    ) -> None:
        """`past` holds references to past champions' weights, and grows as the run goes on."""
        self._team, self._progress = team, progress
        self._past = past if config.selfplay.opponents.get(PAST_CHAMPION) else []
        self._ids = ((invocation, number) for number in itertools.count(1))
        self._random = random.Random(config.seed)
        self._capacity = config.buffer.capacity
        self._ration = config.buffer.least_samples_per_record
        self._unseen = 0.0
        """Records delivered that the learner has not yet drawn its share of samples for."""
        self._pace, self._job_records = 0.0, 0
        self._weights: Any = None
        self._version, self._published = 0, -math.inf
        self._weights_seconds = config.cluster.weights_seconds
        self._news = asyncio.Event()
        self._staff: dict[Node, dict[Member, asyncio.Task[None]]] = {}
        self.first_worker = asyncio.Event()

    def hear(self, lesson: Lesson) -> None:
        """Let workers go on as far as the learner has, and with its weights if those are due."""
        if time.monotonic() - self._published >= self._weights_seconds:
            # The driver owns the weights: an object dies with the actor that put it. Ray copies
            # an object to a node once, and that node's workers share the copy.
            self._weights, self._published = ray.put(lesson.weights), time.monotonic()
            self._version += 1
        self._pace = lesson.samples / (self._ration or 1)
        self._unseen = max(self._unseen - self._pace, 0)
        if lesson.waited > lesson.seconds / 2:  # It is short of records, whatever the count says.
            self._unseen = 0
        self._news.set()
        self._news.clear()

    def withdraw_weights(self) -> None:
        """Start no job until the learner has been heard from again."""
        self._weights, self._published = None, -math.inf

    def arrange(self, wanted: dict[Node, int]) -> Counter[Node]:
        """Hire and dismiss to have these many workers on each node. Counts those at work."""
        working = Counter[Node]()
        for node in wanted.keys() | self._staff.keys():
            staff, count = self._staff.pop(node, {}), wanted.get(node, 0)
            for worker in sorted(staff, key=lambda one: one.ready is None)[count:]:
                staff.pop(worker).cancel()
                worker.dismiss()
            while len(staff) < count:
                worker = self._team.new_worker(node)
                staff[worker] = asyncio.create_task(self._employ(worker))
            if staff:
                self._staff[node] = staff
            for worker, task in staff.items():
                working[node] += worker.ready is not None
                if task.done():
                    task.result()
        return working

    async def _employ(self, worker: Member) -> None:
        await persist(worker.wake)
        self.first_worker.set()
        await race(*(self._feed(worker) for _ in range(JOBS_IN_FLIGHT)))

    async def _feed(self, worker: Member) -> None:
        counters = self._progress.counters
        while True:
            await persist(worker.wake)
            buffer = self._team.buffer.ready
            if buffer is None or self._weights is None or self._held_back():
                await self._news.wait()
                continue
            job = Job(next(self._ids), self._version)
            champion = self._random.choice(self._past) if self._past else None
            with suppress(Lost):  # A lost job is not run again: another id does as well.
                delivery: Delivery = await worker.call("play", job, self._weights, champion, buffer)
                counters.add_games(delivery.games, delivery.records)
                counters.add_cpu("selfplay", delivery.cpu_seconds)
                self._unseen += delivery.records
                self._job_records = delivery.records or self._job_records

    def _held_back(self) -> bool:
        """Whether the learner is so far behind that more records would only wait for it."""
        # What it has drawn is heard of a stretch late, and records come a job at a time.
        workers = sum(map(len, self._staff.values()))
        slack = self._pace + SLACK_JOBS * self._job_records * workers
        return self._unseen > (min(slack, self._capacity) if self._ration else self._capacity)
