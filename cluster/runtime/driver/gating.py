"""Taking candidates from the learner to the gate, and its verdicts to the run directory."""

import asyncio
import time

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
from cluster.runtime.parcels import Parcel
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
        self._longest_match = config.cluster.timeout_seconds / 2
        self._plays_champions = bool(config.selfplay.opponents.get(PAST_CHAMPION))
        self._newest_in_mix = 0
        self.past: list[Parcel[Weights]] = []
        """The latest champions' weights, if workers play them."""
        self._note_champion()

    async def judge_last(self, timeout: float) -> None:
        try:
            async with asyncio.timeout(timeout):
                await persist(lambda: self.judge(self._schedule.gate_left))
        except TimeoutError:
            self._display.warn("the gate did not answer for the last weights, which are saved")

    async def judge(self, seconds: float) -> None:
        """Put the learner's present weights to the gate, whose match may take `seconds`."""
        began, counters, actors = time.monotonic(), self._progress.counters, self._actors
        _, rivals = await actors.storage.hand_over(StorageRole.send_rivals, self._run.path)
        steps, candidate = await actors.learner.hand_over(LearnerRole.send_candidate)
        if steps is None:
            return
        facts = {"steps": steps, "games": counters.games, "records": counters.records}
        provenance = {f"training_{name}": str(count) for name, count in facts.items()}
        # A close match must not last so long that the gate is taken to have hung.
        left = min(seconds - (time.monotonic() - began), self._longest_match)
        cpu, judgement = await actors.gate.hand_over(
            GateRole.send_judgement, candidate, rivals, provenance, left
        )
        counters.add_cpu("gate", cpu)
        verdict, number = await actors.storage.call(
            StorageRole.record, self._run.path, judgement, facts
        )
        counters.candidates += 1
        self._schedule.note_gate(time.monotonic() - began)
        self._progress.gate = verdict.measurements
        decision = f"promoted as champion {number}" if number else "not promoted"
        self._display.say(f"Step {steps:,} {decision}: {verdict.reason}.")
        await persist(self.follow_promotions)

    async def follow_promotions(self) -> None:
        """Take note of the champions on disk, and put the new ones in the opponent mix."""
        self._note_champion()
        for number in self._run.promotions()[-PAST_CHAMPIONS:] if self._plays_champions else ():
            if number > self._newest_in_mix:
                path = self._run.promotion(number) / self._weights_file
                _, weights = await self._actors.storage.hand_over(StorageRole.send_champion, path)
                self.past[:], self._newest_in_mix = [*self.past, weights][-PAST_CHAMPIONS:], number

    def _note_champion(self) -> None:
        if numbers := self._run.promotions():
            self._progress.champion = self._run.promotion_facts(numbers[-1])
