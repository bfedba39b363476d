"""The driver: one coroutine for each thing that goes on in a run.

Only small messages pass through here. Workers push records straight to the buffer, the learner
pulls from it, and weights, candidates and checkpoints go between the actors by handle.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from actors.game import Game
from cluster.display import Display
from cluster.registration import registration_of
from cluster.run.checkpoints import Checkpoint
from cluster.run.config import Config
from cluster.run.directory import RunDirectory
from cluster.run.progress import Progress
from cluster.run.schedule import FIRST_CANDIDATE_SECONDS, Schedule
from cluster.runtime.actors.buffer import BufferRole
from cluster.runtime.actors.learner import LearnerReport, LearnerRole
from cluster.runtime.driver.checkpointing import Checkpointing
from cluster.runtime.driver.gating import Gating
from cluster.runtime.driver.run_actors import RunActors
from cluster.runtime.driver.worker_pool import WorkerPool
from cluster.runtime.handles import ObjectHandle
from cluster.runtime.placement import Node
from cluster.runtime.reservations import Reservations
from cluster.runtime.supervision import Lost, persist
from cluster.runtime.tasks import race, within
from selfplay_common.arrays import Weights
from selfplay_common.errors import RunError
from selfplay_common.signals import on_stop

STRETCH_SECONDS = 0.5
"""The seconds between the learner's reports."""
SURVEY_SECONDS = 2.0
METRIC_SECONDS = 5.0
LAST_REPORT_SECONDS = 2.0
SAVE_SECONDS = 8.0
"""The longest that an interrupted run waits for its actors' state."""
GRACE_SECONDS = 30.0
"""How far past the budget a slow last checkpoint or gate may run before it is given up."""


class Driver:
    """Lets self-play, the learner and the gate each run at their own pace."""

    _pool = WorkerPool

    def __init__(
        self,
        config: Config,
        game: Game,
        *,
        files: Mapping[str, bytes],
        run: RunDirectory,
        progress: Progress,
        schedule: Schedule,
        display: Display,
        local: bool,
        reservations: Reservations | None = None,
    ) -> None:
        """`reservations` are those that the run already holds."""
        self._config, self._run, self._progress = config, run, progress
        self._schedule, self._display = schedule, display
        self._before = replace(progress.counters)
        self._only_judges = progress.counters.cpu >= (config.cpu_seconds or math.inf)
        """Whether the last invocation spent the budget, and was stopped before its last gate."""
        self._earlier_seconds = progress.counters.seconds - schedule.used
        invocation = run.description()["invocations"]
        actors = self._actors = RunActors(
            config,
            game,
            files=files,
            invocation=invocation,
            local=local,
            progress=progress,
            on_loss=self._note_loss,
            on_problem=self._note_problem,
            reservations=reservations,
        )
        self._gating = Gating(
            config,
            game,
            run=run,
            actors=actors,
            progress=progress,
            schedule=schedule,
            display=display,
        )
        self._workers = self._pool(
            config, invocation=invocation, actors=actors, progress=progress, past=self._gating.past
        )
        self._checkpointing = Checkpointing(
            run.checkpoints, actors, progress.counters, display.warn
        )
        self._follower = registration_of(config).on_promotion(config, run, progress, display)

    def take_up(self, checkpoint: Checkpoint | None, initial: Weights | None) -> None:
        """Begin from `initial`, unless the run has a `checkpoint`, which the storage will read."""
        self._actors.initial = None if checkpoint else initial

    async def run(self) -> None:
        """Train until the budget is spent or a signal asks us to stop, and save."""
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        on_stop(lambda: loop.is_closed() or loop.call_soon_threadsafe(stop.set))
        meanwhile = self._follow_nodes(), self._report(), self._follower.follow()
        try:
            await race(self._live(), stop.wait(), *meanwhile)
            if stop.is_set():
                await self._stop()
        finally:
            self._count_seconds()
            with suppress(OSError):  # A full disk may be what has ended the run.
                self._log_metrics()

    async def _stop(self) -> None:
        self._display.say("Stopping: saving a checkpoint.")
        await self._halt(SAVE_SECONDS)
        self._progress.state = "interrupted"

    async def _live(self) -> None:
        progress = self._progress
        try:
            await race(self._train(), self._watch_buffer(), self._move_learner(), self._keep_time())
        finally:
            self._workers.arrange({})
        started, progress.state = progress.state == "training", "closing"
        await self._halt(self._closing_seconds())
        self._check_stepped(started)
        await self._gating.judge_last(self._closing_seconds())
        if progress.champion is None:
            raise RunError(
                "the run has no champion, because the gate could not finish in the time left: "
                "resume it with more --minutes"
            )
        await self._follower.caught_up()
        progress.state = "finished"

    async def _halt(self, seconds: float) -> None:
        """Halt and save the learner within `seconds`, and count what it has not yet reported."""
        await self._checkpointing.at_last(seconds)
        if (learner := self._actors.learner).ready:
            with suppress(Lost, TimeoutError):
                asking = learner.hand_over(LearnerRole.send_report, None, 1, 0, False)
                if not (report := (await within(LAST_REPORT_SECONDS, asking))[0]).diverged:
                    self._count([report])

    def _check_stepped(self, started: bool) -> None:
        """Raise RunError, with the cause, if this invocation has not trained at all."""
        counters, config = self._progress.counters, self._config
        if counters.steps != self._before.steps or (self._only_judges and counters.steps):
            return
        records, remedy = counters.records - self._before.records, "give it more --minutes"
        if not started:
            cause = "starting Ray and the actors took all of it"
        elif counters.cpu >= (config.cpu_seconds or math.inf):
            cause, remedy = f"it has used {counters.cpu:,.0f} CPU seconds", "raise cpu_seconds"
        elif not records:
            cause = f"no job of {config.selfplay.games:,} games was finished"
            remedy += ", or lower selfplay.games"
        elif counters.records >= (config.records or math.inf):
            cause, remedy = f"the first jobs made {records:,} records", "raise records"
        else:
            cause = f"self-play made {records:,} records, but the learner finished no batch"
            remedy += ", or lower learner.batch"
        fault = (
            f" (its last fault: {self._progress.last_error})" if self._progress.last_error else ""
        )
        raise RunError(f"the budget was spent before the first step: {cause}{fault}; {remedy}")

    def _closing_seconds(self) -> float:
        return (
            min(max(self._schedule.left, 0), self._config.cluster.timeout_seconds) + GRACE_SECONDS
        )

    @property
    def _work(self) -> float:
        """The share that is spent of the budget of records or of CPU time, if the run has one."""
        records = self._workers.records_learnt / (self._config.records or math.inf)
        return max(records, self._progress.counters.cpu / (self._config.cpu_seconds or math.inf))

    async def _keep_time(self) -> None:
        """Return when the budget for training is spent. A first build of tables is outside it."""
        while self._schedule.training_left > 0 and (
            self._work < 1 or self._progress.state == "starting"
        ):
            began = time.monotonic()
            await asyncio.sleep(0.1)
            if self._progress.state == "starting" and self._actors.nodes.preparing:
                self._schedule.extend(time.monotonic() - began)

    async def _start_actors(self) -> None:
        actors = self._actors
        starts = actors.learner.wake, actors.gate.wake, self._gating.follow_promotions
        await asyncio.gather(*map(persist, starts), self._workers.first_worker.wait())

    async def _train(self) -> None:
        await self._start_actors()
        if self._config.init and self._progress.champion is None:
            # The first champion is the model itself, which later ones must then beat.
            await persist(lambda: self._gating.judge(self._schedule.training_left))
        self._schedule.begin_training(self._before.seconds)
        self._progress.state = "training"
        saving = self._checkpointing.regularly(self._config.cluster.checkpoint_seconds)
        await race(self._learn(), self._judge(), saving)

    async def _learn(self) -> None:
        """Collect the learner's reports, and give it the buffer's handle and the run's progress."""
        actors = self._actors
        while True:
            await persist(actors.learner.wake)
            course = self._schedule.progress(self._work)
            due = self._workers.weights_are_due
            with suppress(Lost):
                answers = await actors.learner.all_hand_over(
                    LearnerRole.send_report, actors.buffer.ready, *course, due
                )
                self._take([report for report, _ in answers], answers[0][1] if due else None)
                await asyncio.sleep(STRETCH_SECONDS)

    def _take(self, reports: list[LearnerReport], weights: ObjectHandle[Any] | None) -> None:
        if (first := reports[0]).diverged:
            self._checkpointing.roll_back(first.steps)
            self._workers.withdraw_weights()
            self._note_loss("the loss became NaN, so the learner goes back to the last checkpoint")
            return
        self._workers.hear(first, weights)
        self._count(reports)
        waiting = first.waited / max(first.seconds, 1e-3)
        self._progress.note_learner(waiting, rationed=any(report.rationed for report in reports))

    def _count(self, reports: list[LearnerReport]) -> None:
        progress, counters, first = self._progress, self._progress.counters, reports[0]
        for warning in dict.fromkeys(text for report in reports for text in report.warnings):
            self._note_problem(warning)
        counters.steps, counters.samples = first.steps, counters.samples + first.samples
        counters.add_cpu("learner", sum(report.cpu_seconds for report in reports))
        progress.losses = first.losses or progress.losses
        progress.training, progress.replicas = first.path, len(self._actors.learner.nodes)

    async def _judge(self) -> None:
        interval = self._config.gate.interval_seconds
        await asyncio.sleep(min(interval, FIRST_CANDIDATE_SECONDS))
        while True:
            # A champion from just before the end would be too close for the last weights to beat.
            left = self._schedule.expected_left(self._work)
            worth_it = left > interval or self._progress.champion is None
            if worth_it and self._progress.counters.steps:
                await persist(lambda: self._gating.judge(self._schedule.training_left))
            await asyncio.sleep(interval)

    async def _watch_buffer(self) -> None:
        while True:
            self._progress.buffered = await persist(
                lambda: self._actors.buffer.call(BufferRole.size)
            )
            await asyncio.sleep(1)

    async def _follow_nodes(self) -> None:
        actors, progress = self._actors, self._progress
        while True:
            await actors.survey()
            wanted = actors.workers_wanted(self._workers.borrowed)
            working = self._workers.arrange({} if progress.state == "closing" else wanted)
            progress.nodes, progress.workers = len(actors.nodes.present), working.total()
            progress.machines = [self._machine(node, working) for node in actors.nodes.present]
            await asyncio.sleep(SURVEY_SECONDS)

    def _machine(self, node: Node, working: Counter[Node]) -> dict[str, object]:
        actors = self._actors
        members = {"buffer": actors.buffer, "learner": actors.learner, "gate": actors.gate}
        return {
            "address": node.address,
            "cpus": node.cpus,
            "gpus": node.gpus,
            "state": actors.nodes.state(node),
            "workers": working[node],
            "roles": [role for role, one in members.items() if one.ready and node in one.nodes],
            "reserved": {
                "cpus": actors.plan.cpus.get(node, 0),
                "gpus": actors.plan.gpus.get(node, 0),
            },
        }

    async def _move_learner(self) -> None:
        """Take the learner to better nodes when they come, such as the first with a GPU."""
        while True:
            await asyncio.sleep(SURVEY_SECONDS)
            if self._actors.learner_is_misplaced and await self._checkpointing.save():
                self._place_learner_again()

    def _place_learner_again(self) -> None:
        self._actors.learner.dismiss()
        self._display.say("The cluster has changed, so the learner is placed again.")

    async def _report(self) -> None:
        progress, logged = self._progress, time.monotonic()
        while True:
            self._count_seconds()
            began, progress.seconds_left = time.monotonic(), self._seconds_left()
            if progress.state == "training":
                progress.note_workers(self._workers.idle_share)
            if began - logged >= METRIC_SECONDS and progress.state == "training":
                logged = began
                progress.update_rates()
                self._log_metrics()
            self._display.show(progress)
            await asyncio.to_thread(self._run.write_status, progress.status())
            await asyncio.sleep(1)

    def _log_metrics(self) -> None:
        progress = self._progress
        if progress.counters.steps != self._before.steps or progress.state == "training":
            if not progress.rates:  # It has trained for less than METRIC_SECONDS.
                progress.update_rates()
            self._run.journal.append(
                "metrics", steps=progress.counters.steps, values=progress.metrics()
            )

    def _count_seconds(self) -> None:
        self._progress.counters.seconds = self._earlier_seconds + self._schedule.used

    def _seconds_left(self) -> float:
        schedule = self._schedule
        expected = schedule.expected_left(self._work)
        return max(expected if expected < schedule.training_left else schedule.left, 0)

    def _note_loss(self, cause: str) -> None:
        self._progress.counters.restarts += 1
        self._note_problem(cause)

    def _note_problem(self, cause: str) -> None:
        self._progress.last_error = cause
        self._run.journal.append("fault", cause=cause)
        self._display.warn(cause)
