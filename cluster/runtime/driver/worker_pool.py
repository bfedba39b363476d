"""Keeping a worker busy on each core that the learner can spare, with one job at a time.

A job that waited in a queue would be played with stale weights, which slows a young run far more
than the pause between jobs does.
"""

import asyncio
import itertools
import math
import random
import time
from collections import Counter

from actors.worker import Job
from cluster.run.config import Config
from cluster.run.progress import Progress
from cluster.runtime.actors.learner import LearnerReport
from cluster.runtime.actors.worker import Delivery, WorkerRole
from cluster.runtime.driver.run_actors import RunActors
from cluster.runtime.handles import ObjectHandle
from cluster.runtime.placement import Node
from cluster.runtime.supervision import Lost, SupervisedActor, persist
from selfplay_common.arrays import Weights

SLACK_JOBS = 2
HUNGRY_SHARE, HUNGRY_SECONDS = 0.25, 45
"""Workers borrow cores from a learner that lacks records for this share of so many seconds."""


class WorkerPool:
    def __init__(
        self,
        config: Config,
        *,
        invocation: int,
        actors: RunActors,
        progress: Progress,
        past: list[ObjectHandle[Weights]],
    ) -> None:
        """`past` holds the past champions that workers play, and changes as the run goes on."""
        self._actors, self._progress, self._past = actors, progress, past
        self._ids = ((invocation, number) for number in itertools.count(1))
        self._random = random.Random(config.seed)
        self._capacity, self._budget = config.buffer.capacity, config.records or math.inf
        self._least_samples = config.buffer.least_samples_per_record
        self._backlog = 0.0
        """Records delivered that the learner has not yet drawn its share of samples for."""
        self._new_records = 0
        """Records delivered since the learner's last report."""
        self._used_lately, self._job_records = 0.0, 0
        self._weights: ObjectHandle[Weights] | None = None
        self._version, self._published = 0, -math.inf
        self._weights_seconds = config.cluster.weights_seconds
        self._reported = asyncio.Event()
        self._running: dict[Node, dict[SupervisedActor, asyncio.Task[None]]] = {}
        self._playing = set[SupervisedActor]()
        self._heard = self._hungry = 0.0
        """The seconds of the learner's latest reports, and those in which it lacked records."""
        self.borrowed = 0.0
        """The share of the learner's cores that also have workers. Like the others, those wait
        whenever it falls behind."""
        self.first_worker = asyncio.Event()

    @property
    def weights_are_due(self) -> bool:
        return time.monotonic() - self._published >= self._weights_seconds

    @property
    def records_learnt(self) -> int:
        """The run's records, less those for which the learner has yet to draw its samples."""
        return self._progress.counters.records - round(self._backlog)

    @property
    def idle_share(self) -> float:
        """Of the workers that could play, the share that have no job."""
        ready = [worker for running in self._running.values() for worker in running if worker.ready]
        return sum(worker not in self._playing for worker in ready) / max(len(ready), 1)

    def hear(self, report: LearnerReport, weights: ObjectHandle[Weights] | None) -> None:
        """Take a learner's report and any new `weights`, and let workers replace used records."""
        if weights:
            self._weights, self._published = weights, time.monotonic()
            self._version += 1
        self._used_lately = report.samples / (self._least_samples or 1)
        self._backlog = max(self._backlog - self._used_lately, 0)
        if report.rationed and report.waited > report.seconds / 2:
            # The learner lacks records, so only those that came during its wait are still ahead.
            self._backlog = min(self._backlog, self._new_records)
        self._new_records = 0
        self._borrow_if_idle(report)
        self._reported.set()
        self._reported.clear()

    def _borrow_if_idle(self, report: LearnerReport) -> None:
        self._heard += report.seconds
        # While a worker is away, the lack of records says nothing about how many are needed.
        if report.rationed and all(one.ready for some in self._running.values() for one in some):
            self._hungry += report.waited
        if self._heard >= HUNGRY_SECONDS:
            if (share := self._hungry / self._heard) > HUNGRY_SHARE:
                self.borrowed += (1 - self.borrowed) * share
            self._heard = self._hungry = 0.0

    def withdraw_weights(self) -> None:
        """Start no job until the learner has been heard from again."""
        self._weights, self._published = None, -math.inf

    def arrange(self, wanted: dict[Node, int]) -> Counter[Node]:
        """Start and stop workers to have the `wanted` number on each node. Counts those ready."""
        working = Counter[Node]()
        for node in wanted.keys() | self._running.keys():
            running, count = self._running.pop(node, {}), wanted.get(node, 0)
            for worker in sorted(running, key=lambda one: one.ready is None)[count:]:
                running.pop(worker).cancel()
                worker.dismiss()
            while len(running) < count:
                worker = self._actors.new_worker(node, beside=running)
                running[worker] = asyncio.create_task(self._keep_busy(worker))
            if running:
                self._running[node] = running
            for worker, task in running.items():
                working[node] += worker.ready is not None
                if task.done():
                    task.result()
        return working

    async def _keep_busy(self, worker: SupervisedActor) -> None:
        counters = self._progress.counters
        while True:
            await persist(worker.wake)
            self.first_worker.set()
            buffer = self._actors.buffer.ready
            if buffer is None or self._weights is None or self._held_back():
                await self._reported.wait()
                continue
            job = Job(next(self._ids), self._version)
            champion = self._random.choice(self._past) if self._past else None
            self._playing.add(worker)
            try:
                delivery: Delivery = await worker.call(
                    WorkerRole.play, job, self._weights, champion, buffer
                )
            except Lost:  # A lost job is not run again: another id does as well.
                # A worker that hung may be why the learner lacked records.
                self.borrowed = self._heard = self._hungry = 0.0
                await self._reported.wait()  # The failure may be that of the weights' node.
                continue
            finally:
                self._playing.remove(worker)
            counters.add_games(delivery.games, delivery.records)
            counters.add_cpu("selfplay", delivery.cpu_seconds)
            self._backlog += delivery.records
            self._new_records += delivery.records
            self._job_records = delivery.records or self._job_records

    def _held_back(self) -> bool:
        """Whether the learner is so far behind that more records would only wait for it."""
        if self._progress.counters.records >= self._budget:
            return True
        # Allow slack: the learner's samples are reported late, and records come a job at a time.
        workers = sum(map(len, self._running.values()))
        slack = self._used_lately + SLACK_JOBS * self._job_records * workers
        return self._backlog > (
            min(slack, self._capacity) if self._least_samples else self._capacity
        )
