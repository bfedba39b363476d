"""Taking candidates from the learner to the gate, and recording what it decides."""

import asyncio
import time
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import ray

from actors.game import Game
from cluster import ladder
from cluster.config import Config
from cluster.display import Display
from cluster.progress import Progress
from cluster.rundir import RunDirectory
from cluster.schedule import Schedule
from cluster.supervision import persist
from cluster.team import Team
from common.arrays import Weights
from common.errors import InputError
from common.reading import naming
from common.seam import Candidate
from gate.gate import Rung, Verdict
from gate.ratings import Pairing

PAST_CHAMPIONS = 4
"""How many of the latest stay in the opponent mix."""


class Judging:
    def __init__(
        self,
        config: Config,
        game: Game,
        run: RunDirectory,
        team: Team,
        progress: Progress,
        schedule: Schedule,
        display: Display,
    ) -> None:
        self._game, self._run, self._team = game, run, team
        self._progress, self._schedule, self._display = progress, schedule, display
        self._longest_match = config.cluster.timeout_seconds / 2
        self._champion: bytes | None = None
        self._played = frozenset(frozenset(one[:2]) for one in ladder.read_pairings(run))
        self.past: list[Any] = []
        """References to the latest champions' weights."""
        for number in run.promotions()[-PAST_CHAMPIONS:]:
            self._crown(number)

    async def judge_last(self, timeout: float) -> None:
        try:
            async with asyncio.timeout(timeout):
                await persist(lambda: self.judge(self._schedule.gate_left))
        except TimeoutError:
            self._display.warn("the gate did not answer for the last weights, which are saved")

    async def judge(self, seconds: float) -> None:
        """Put the learner's present weights to the gate, whose match may take `seconds`."""
        began, counters = time.monotonic(), self._progress.counters
        candidate: Candidate | None = await self._team.learner.call("candidate")
        if candidate is None:
            return
        facts = {"steps": candidate.steps, "games": counters.games, "records": counters.records}
        provenance = {f"training_{name}": str(count) for name, count in facts.items()}
        # A close match must not last so long that the gate is taken to have hung.
        left = min(seconds - (time.monotonic() - began), self._longest_match)
        verdict, pairings, cpu = await self._team.gate.call(
            "judge", candidate, self._champion, provenance, left, self._next_rung()
        )
        counters.candidates += 1
        counters.add_cpu("gate", cpu)
        self._schedule.note_gate(time.monotonic() - began)
        self._record(verdict, pairings, facts)

    def _next_rung(self) -> Rung:
        numbers, rivals = self._run.promotions(), {}
        for number in ladder.rivals(numbers):
            with suppress(InputError):  # An old champion's damaged file need not end the run.
                rivals[ladder.champion_name(number)] = self._read(number)[0]
        return Rung(ladder.champion_name(max(numbers, default=0) + 1), rivals, self._played)

    def _record(self, verdict: Verdict, pairings: list[Pairing], facts: dict[str, int]) -> None:
        self._progress.gate = verdict.measurements
        decision = "not promoted"
        if verdict.promoted:  # First, so that the journal never tells of a model that is not there.
            files = verdict.files | {ladder.FILE: ladder.encode_pairings(pairings)}
            self._played |= {frozenset(one[:2]) for one in pairings}
            number = self._run.promote(files, {**facts, "score": verdict.measurements["score"]})
            self._crown(number)
            decision = f"promoted as champion {number}"
        self._run.journal.append(
            "gate",
            **facts,
            measurements=verdict.measurements,
            match=verdict.match and asdict(verdict.match),
            promoted=verdict.promoted,
            reason=verdict.reason,
        )
        self._display.say(f"Step {facts['steps']:,} {decision}: {verdict.reason}.")

    def _read(self, number: int) -> tuple[bytes, Weights]:
        with naming(path := self._run.promotion(number) / self._game.weights_file):
            data = path.read_bytes()
            return data, self._game.load(data)

    def _crown(self, number: int) -> None:
        self._champion, weights = self._read(number)
        self.past[:] = [*self.past, ray.put(weights)][-PAST_CHAMPIONS:]
        self._progress.champion = self._run.promotion_facts(number)
