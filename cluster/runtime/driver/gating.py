"""Taking candidates from the learner to the gate, and its verdicts to the run directory."""

import asyncio
import math
import time
from itertools import islice
from typing import Any

from actors.game import Game
from actors.worker import PAST_CHAMPION
from cluster.display import Display
from cluster.run.config import Config
from cluster.run.directory import RunDirectory
from cluster.run.progress import Progress
from cluster.run.schedule import Schedule
from cluster.runtime.actors.gate import GateRole
from cluster.runtime.actors.learner import LearnerRole
from cluster.runtime.actors.storage import StorageRole
from cluster.runtime.driver.run_actors import RunActors
from cluster.runtime.handles import ObjectHandle
from cluster.runtime.supervision import persist
from selfplay_common.arrays import Weights

PAST_CHAMPIONS = 4
"""How many of the latest champions stay in the workers' mix of opponents."""


class Gating:
    def __init__(
        self,
        config: Config,
        game: Game,
        *,
        run: RunDirectory,
        actors: RunActors,
        progress: Progress,
        schedule: Schedule,
        display: Display,
    ) -> None:
        self._weights_file, self._actors = game.weights_file, actors
        self._run = RunDirectory(run.path.absolute())  # The actors work in other folders.
        self._progress, self._schedule, self._display = progress, schedule, display
        self._longest_match = math.inf if config.lockstep else config.cluster.timeout_seconds / 2
        self._plays_champions = bool(config.selfplay.opponents.get(PAST_CHAMPION))
        self._in_mix: dict[int, ObjectHandle[Weights]] = {}
        self.past: list[ObjectHandle[Weights]] = []
        """The latest champions' weights, if workers play them."""
        self._note_champion()

    async def judge_last(self, timeout: float) -> None:
        try:
            async with asyncio.timeout(timeout):
                await persist(lambda: self.judge(self._schedule.gate_left, is_last=True))
        except TimeoutError:
            self._display.warn("the gate did not answer for the last weights, which are saved")

    async def judge(self, seconds: float, is_last: bool = False) -> None:
        """Put the learner's present weights to the gate, whose match may take `seconds`."""
        began = time.monotonic()
        steps, candidate = await self._actors.learner.hand_over(LearnerRole.send_candidate)
        if steps is not None:
            await self.decide(steps, candidate, seconds - (time.monotonic() - began), is_last)
            self._schedule.note_gate(time.monotonic() - began)
            await persist(self.follow_promotions)

    async def decide(
        self,
        steps: int,
        candidate: ObjectHandle[Any],
        seconds: float = math.inf,
        is_last: bool = False,
    ) -> None:
        """Have the gate judge a candidate, and record the verdict."""
        began, counters, actors = time.monotonic(), self._progress.counters, self._actors
        _, rivals = await actors.storage.hand_over(StorageRole.send_rivals, self._run.path)
        facts = {"steps": steps, "games": counters.games, "records": counters.records}
        provenance = {f"training_{name}": str(count) for name, count in facts.items()}
        # A close match must not last so long that the gate is taken to have hung.
        left = min(seconds - (time.monotonic() - began), self._longest_match)
        cpu, judgement = await actors.gate.hand_over(
            GateRole.send_judgement, candidate, rivals, provenance, left, is_last
        )
        counters.add_cpu("gate", cpu)
        verdict, number = await actors.storage.call(
            StorageRole.record, self._run.path, judgement, facts
        )
        counters.candidates += 1
        self._progress.gate = verdict.measurements
        decision = f"promoted as champion {number}" if number else "not promoted"
        self._display.say(f"Step {steps:,} {decision}: {verdict.reason}.")
        self._note_champion()

    async def follow_promotions(self, before: float = math.inf) -> None:
        """Take note of the champions on disk, and have workers play the last `before` that step."""
        self._note_champion()
        numbers = reversed(self._run.promotions() if self._plays_champions else [])
        early = (one for one in numbers if self._run.promotion_facts(one)["steps"] < before)
        mix = {}
        for number in sorted(islice(early, PAST_CHAMPIONS)):
            mix[number] = self._in_mix.get(number) or await self._weights_of(number)
        self._in_mix, self.past[:] = mix, mix.values()

    async def _weights_of(self, number: int) -> ObjectHandle[Weights]:
        path = self._run.promotion(number) / self._weights_file
        return (await self._actors.storage.hand_over(StorageRole.send_champion, path))[1]

    def _note_champion(self) -> None:
        if numbers := self._run.promotions():
            self._progress.champion = self._run.promotion_facts(numbers[-1])
