"""Lockstep: a run whose champions follow from its config and its seed, and not from any clock.

It goes in rounds. In each, the workers play a fixed set of jobs with the weights that it began
with, while the learner takes a fixed number of steps on the records of earlier rounds and the gate
judges those same weights, if they are due. Then the buffer takes the new records, job by job.

So between rounds a checkpoint holds all that the future depends on, and one is taken only there. A
lost worker's job goes to another worker. Any other loss sends the run back to the checkpoint, from
where it does the same again.
"""

import asyncio
import math
import random
import time
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from actors.worker import Job
from cluster.runtime.actors.buffer import BufferRole
from cluster.runtime.actors.learner import LearnerRole
from cluster.runtime.actors.worker import Delivery, WorkerRole
from cluster.runtime.driver.checkpointing import MOST_LOSSES
from cluster.runtime.driver.main import Driver
from cluster.runtime.driver.worker_pool import WorkerPool
from cluster.runtime.handles import ObjectHandle
from cluster.runtime.supervision import Lost, SupervisedActor, persist
from cluster.runtime.tasks import all_of
from selfplay_common.arrays import Weights
from selfplay_common.errors import RunError

MOST_ATTEMPTS = 3
"""A job that fails this often has probably lost its weights, so the round begins again."""
Played = tuple[Delivery, ObjectHandle[np.ndarray]]


class _Order(NamedTuple):
    job: Job
    weights: ObjectHandle[Weights]
    champion: ObjectHandle[Weights] | None
    answer: asyncio.Future[Played | None]


class JobQueue(WorkerPool):
    """Workers that play the jobs they are given, one at a time, and hand over the records."""

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self._orders = asyncio.Queue[_Order]()

    async def play(
        self, job: Job, weights: ObjectHandle[Weights], champion: ObjectHandle[Weights] | None
    ) -> Played:
        for _ in range(MOST_ATTEMPTS):
            order = _Order(job, weights, champion, asyncio.Future())
            self._orders.put_nowait(order)
            if played := await order.answer:
                return played
        raise Lost("a job")

    async def _keep_busy(self, worker: SupervisedActor) -> None:
        while True:
            await persist(worker.wake)
            self.first_worker.set()
            job, weights, champion, answer = await self._orders.get()
            played = None
            self._playing.add(worker)
            try:
                with suppress(Lost):
                    played = await worker.hand_over(WorkerRole.send_records, job, weights, champion)
            finally:
                self._playing.remove(worker)
                if not answer.cancelled():
                    answer.set_result(played)


class LockstepDriver(Driver):
    _pool = JobQueue
    _workers: JobQueue

    async def _live(self) -> None:
        try:
            whole = await self._train_to_a_stop()
        finally:
            self._workers.arrange({})
        self._progress.state = "closing"
        if not whole:
            self._check_stepped(started=True)
        await self._follower.caught_up()
        self._progress.state = "finished" if whole else "interrupted"

    async def _stop(self) -> None:
        self._checkpointing.go_back()
        self._progress.state = "interrupted"
        self._display.say("Stopping: the last checkpoint between two rounds stands.")

    async def _train_to_a_stop(self) -> bool:
        """Returns whether the records were spent, and not the minutes."""
        await self._start_actors()
        self._progress.state, counters = "training", self._progress.counters
        furthest, losses = counters.steps, 0
        while True:
            with suppress(Lost):
                return await self._rounds()
            with suppress(Lost):  # The learner may be the only one to have noticed its death.
                if self._actors.buffer.ready:
                    await self._actors.buffer.call(BufferRole.size)
            self._checkpointing.go_back()
            furthest, losses = (
                max(furthest, counters.steps),
                1 + losses * (counters.steps <= furthest),
            )
            if losses >= MOST_LOSSES:
                raise RunError(f"an actor was lost {losses} times with no checkpoint in between")

    async def _rounds(self) -> bool:
        """Train from the last checkpoint to a stop. Raises Lost unless the state stays whole."""
        actors, counters, saved = self._actors, self._progress.counters, time.monotonic()
        self._holders = await asyncio.gather(
            *map(persist, (actors.learner.wake, actors.buffer.wake))
        )
        self._checkpointing.count_from_restored()
        while counters.records < self._budget or counters.steps < self._steps_for(self._budget):
            await self._round()
            due = time.monotonic() - saved >= self._config.cluster.checkpoint_seconds
            paused = self._schedule.training_left <= 0
            # A checkpoint with all of the records would pass for that of a finished run.
            if (due or paused or actors.learner_is_misplaced) and counters.records < self._budget:
                await self._save()
                if paused:
                    return False
                saved = time.monotonic()
                if actors.learner_is_misplaced:
                    self._place_learner_again()
                    self._holders[0] = await persist(actors.learner.wake)
        await self._judge_once(await self._candidate(), is_last=True)
        await self._save()
        return True

    async def _round(self) -> None:
        actors, counters, began = self._actors, self._progress.counters, time.monotonic()
        await self._gating.follow_promotions(before=counters.steps)
        _, weights = await actors.learner.hand_over(LearnerRole.send_weights)
        candidate = await self._candidate() if self._candidate_is_due() else None
        count = self._config.selfplay.round_jobs if counters.records < self._budget else 0
        # No other job's id begins with 0, and no two rounds begin after the same number of games.
        jobs = [Job((0, 3, counters.games, number), counters.steps) for number in range(count)]
        past: list[ObjectHandle[Weights] | None] = [*self._gating.past] or [None]
        playing = (
            self._workers.play(job, weights, random.Random(str(job.id)).choice(past))
            for job in jobs
        )
        busy, _, *results = await all_of(self._take_steps(), self._judge_once(candidate), *playing)
        self._progress.note_learner(1 - busy / (time.monotonic() - began), rationed=True)
        for job, (delivery, records) in zip(jobs, results, strict=True):
            counters.add_cpu("selfplay", delivery.cpu_seconds)
            if room := self._budget - counters.records:
                await actors.buffer.call(BufferRole.collect, job.id, records, room)
                counters.add_games(delivery.games, min(delivery.records, room))
        self._progress.buffered = min(counters.records, self._config.buffer.capacity)
        self._check_whole()

    async def _take_steps(self) -> float:
        """Train on the records that the round began with. Returns the seconds that it took."""
        counters, began = self._progress.counters, time.monotonic()
        last, whole = self._steps_for(counters.records), self._steps_for(self._budget)
        while counters.steps < last:
            self._check_whole()
            report = await self._actors.learner.call(
                LearnerRole.take_steps, self._actors.buffer.ready, last, whole
            )
            if report.diverged:  # Lockstep is deterministic, so a retry would diverge too.
                raise RunError(
                    f"the loss became NaN by step {report.steps:,}: lower learner.learning_rate"
                )
            self._count([report])
        return time.monotonic() - began

    def _candidate_is_due(self) -> bool:
        """The first is the model that the run began from, if any. The last follows the rounds."""
        counters, config = self._progress.counters, self._config
        reached = counters.steps * config.gate.candidates // self._steps_for(self._budget)
        return counters.candidates < reached + bool(config.init)

    async def _candidate(self) -> tuple[int, ObjectHandle[Any]]:
        steps, candidate = await self._actors.learner.hand_over(LearnerRole.send_candidate)
        self._check_whole()
        if steps is None:
            raise RunError("the weights became NaN: lower learner.learning_rate")
        return steps, candidate

    async def _judge_once(
        self, candidate: tuple[int, ObjectHandle[Any]] | None, is_last: bool = False
    ) -> None:
        """A run that has gone back may have promoted this candidate, or a later one, already."""
        if candidate is None:
            return
        await self._gating.follow_promotions(before=candidate[0])
        if (champion := self._progress.champion) and champion["steps"] >= candidate[0]:
            self._progress.counters.candidates += 1
        else:
            await self._gating.decide(*candidate, is_last=is_last)

    async def _save(self) -> None:
        self._check_whole()
        if not await self._checkpointing.save():
            raise Lost("the checkpoint")

    def _check_whole(self) -> None:
        """A learner or a buffer that was replaced has gone back to the checkpoint by itself."""
        now = self._actors.learner.ready, self._actors.buffer.ready
        if any(one is not held for one, held in zip(now, self._holders, strict=True)):
            raise Lost("the round")

    def _seconds_left(self) -> float:
        """An estimate, from the pace so far."""
        counters = self._progress.counters
        ahead = self._steps_for(self._budget) / counters.steps - 1 if counters.steps else 0
        return min(max(ahead, 0) * counters.seconds, super()._seconds_left())

    @property
    def _budget(self) -> int:
        assert self._config.records
        return self._config.records

    def _steps_for(self, records: int) -> int:
        return math.ceil(
            records * self._config.buffer.lockstep_samples / self._config.learner.batch
        )
