"""The driver: one coroutine for each thing that goes on in a run.

Workers push records straight to the buffer, and the learner pulls from it. Only weights, counts
and checkpoints pass through here.
"""

import asyncio
import itertools
import signal
import time
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import ray

from actors.game import Game
from cluster.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from cluster.config import Config
from cluster.display import Display
from cluster.judging import Judging
from cluster.progress import Progress
from cluster.roles import Lesson
from cluster.rundir import RunDirectory
from cluster.schedule import FIRST_CANDIDATE_SECONDS, Schedule
from cluster.staffing import Staffing
from cluster.supervision import Lost, persist
from cluster.team import Team
from common.errors import RunError

STRETCH_SECONDS = 1.0
METRIC_SECONDS = 5.0
SAVE_SECONDS = 8.0
"""The longest that an interrupted run waits for its actors' state."""
GRACE_SECONDS = 30.0
"""How far past the budget a slow last checkpoint or gate may run before it is given up."""
MOST_DIVERGENCES = 3
Work = Coroutine[Any, Any, Any]


class Driver:
    def __init__(
        self,
        config: Config,
        game: Game,
        files: Mapping[str, bytes],
        run: RunDirectory,
        progress: Progress,
        schedule: Schedule,
        display: Display,
    ) -> None:
        self._config, self._run, self._progress = config, run, progress
        self._schedule, self._display = schedule, display
        invocation = run.description()["invocations"]
        self._team = Team(config, game, files, invocation, progress, self._saved, self._note_loss)
        self._judging = Judging(game, run, self._team, progress, schedule, display)
        self._staffing = Staffing(config, invocation, self._team, progress, self._judging.past)
        self._divergences = 0
        self._saving: asyncio.Future[None] | None = None

    async def run(self) -> None:
        """Train until the time is up or a signal asks us to stop, and save."""
        stop, progress = asyncio.Event(), self._progress
        # After ray.init, which installs a handler of its own.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await _race(self._live(), self._report(), stop.wait())
        if stop.is_set():
            self._display.say("Stopping: saving a checkpoint.")
            await self._save_at_last(SAVE_SECONDS)
        progress.state = "interrupted" if stop.is_set() else "finished"

    async def _live(self) -> None:
        team, progress = self._team, self._progress
        steps = progress.counters.steps
        await _race(self._train(), self._staffing.run(), self._watch_buffer(), self._keep_time())
        progress.state = "closing"
        await self._save_at_last(self._schedule.left + GRACE_SECONDS)
        if progress.counters.steps == steps:
            self._display.warn("the time was up before the first step: give more --minutes")
        elif team.learner.ready:
            await self._judging.judge_last(max(self._schedule.left, 0) + GRACE_SECONDS)

    async def _keep_time(self) -> None:
        """Return when the training time is up. The first build of a table does not count."""
        while self._schedule.training_left > 0:
            began = time.monotonic()
            await asyncio.sleep(0.1)
            if self._progress.state == "starting" and self._team.building:
                self._schedule.extend(time.monotonic() - began)

    async def _train(self) -> None:
        team = self._team
        await asyncio.gather(
            persist(team.learner.wake), persist(team.gate.wake), self._staffing.first_worker.wait()
        )
        self._schedule.begin_training()
        self._progress.state = "training"
        await _race(self._learn(), self._judge(), self._save_regularly())

    async def _learn(self) -> None:
        team, seconds = self._team, 0.0  # The first stretch only fetches weights to play with.
        for version in itertools.count():
            await persist(team.learner.wake)
            with suppress(Lost):
                arguments = team.buffer.ready, seconds, *self._schedule.progress()
                self._take(await team.learner.call("train", *arguments), version)
            seconds = min(STRETCH_SECONDS, max(self._schedule.training_left, 0.05))

    def _take(self, lesson: Lesson, version: int) -> None:
        progress, counters = self._progress, self._progress.counters
        if lesson.weights is None:
            self._divergences += 1
            if self._divergences > MOST_DIVERGENCES:
                raise RunError(
                    f"the loss became NaN {self._divergences} times; lower learner.learning_rate"
                )
            self._team.learner.dismiss()
            self._note_loss("the loss became NaN, so the learner goes back to the last checkpoint")
            return
        # The driver owns the weights: an object dies with the actor that put it.
        self._staffing.publish(version, ray.put(lesson.weights), lesson)
        counters.steps, counters.samples = lesson.steps, counters.samples + lesson.samples
        counters.add_cpu("learner", lesson.cpu_seconds)
        progress.losses = lesson.losses or progress.losses
        waiting = lesson.waited / max(lesson.seconds, 1e-3)
        progress.learner_waiting += 0.2 * (waiting - progress.learner_waiting)

    async def _judge(self) -> None:
        interval = self._config.gate.interval_seconds
        await asyncio.sleep(min(interval, FIRST_CANDIDATE_SECONDS))
        while True:
            # A champion from just before the end would be too close for the last weights to beat.
            worth_it = self._schedule.training_left > interval or self._progress.champion is None
            if worth_it and self._progress.counters.steps:
                # A close match must not last so long that the gate is taken to have hung.
                seconds = min(
                    self._schedule.training_left, self._config.cluster.timeout_seconds / 2
                )
                with suppress(Lost):
                    await self._judging.judge(seconds)
            await asyncio.sleep(interval)

    async def _watch_buffer(self) -> None:
        while True:
            self._progress.buffered = await persist(lambda: self._team.buffer.call("size"))
            await asyncio.sleep(1)

    async def _save_regularly(self) -> None:
        while True:
            await asyncio.sleep(self._config.cluster.checkpoint_seconds)
            with suppress(Lost):
                await self._save()

    async def _save(self) -> None:
        team = self._team
        if not (team.learner.ready and team.buffer.ready):
            return
        learner, buffer = await asyncio.gather(
            team.learner.call("state"), team.buffer.call("state")
        )
        if self._saving is not None:
            await asyncio.shield(self._saving)
        if learner is not None:
            counters = self._progress.counters
            counters.steps = int(learner["steps"])
            checkpoint = Checkpoint(learner, buffer, asdict(counters))
            write = asyncio.to_thread(save_checkpoint, self._run.checkpoints, checkpoint)
            self._saving = asyncio.ensure_future(write)
            await asyncio.shield(self._saving)

    async def _save_at_last(self, seconds: float) -> None:
        try:
            await asyncio.wait_for(self._save(), seconds)
        except (Lost, TimeoutError):
            self._display.warn("no last checkpoint could be taken; the one before it stands")

    async def _report(self) -> None:
        progress, logged = self._progress, time.monotonic()
        while True:
            began, progress.seconds_left = time.monotonic(), max(self._schedule.left, 0)
            if began - logged >= METRIC_SECONDS and progress.state == "training":
                logged = began
                progress.update_rates()
                self._run.journal.append(
                    "metrics", steps=progress.counters.steps, values=progress.metrics()
                )
            self._display.show(progress)
            await asyncio.to_thread(self._run.write_status, progress.status())
            await asyncio.sleep(1)
            progress.counters.seconds += time.monotonic() - began

    def _saved(self) -> Checkpoint | None:
        return load_checkpoint(self._run.checkpoints, self._display.warn)

    def _note_loss(self, cause: str) -> None:
        self._progress.counters.restarts += 1
        self._progress.last_error = cause
        self._run.journal.append("fault", cause=cause)
        self._display.warn(cause)


async def _race(*works: Work) -> None:
    """Run these until one returns or raises, and then cancel the others."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()
