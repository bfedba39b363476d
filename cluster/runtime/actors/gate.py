"""The actor that judges candidates."""

import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from cluster.games import make_compiler
from cluster.run.config import Config
from cluster.runtime.actors.setup import Files, warmed_up
from cluster.runtime.actors.storage import Judgement, Rivals
from cluster.runtime.parcels import Parcel
from gate.gate import Gate, LadderEntry, Verdict
from gate.ratings import Pairing
from selfplay_common.seam import Candidate


class GateRole:
    def start(self, config: Config, files: Files) -> None:
        game = warmed_up(config)
        compiler = make_compiler(game, config.cluster.precision)
        self._new_gate = partial(Gate, game, config.gate, config.seed, files, compiler)
        # In lockstep, a verdict must not depend on whether the gate has given others.
        self._gate, self._counted = None if config.lockstep else self._new_gate(), 0.0

    def judge(
        self,
        candidate: Candidate,
        champion: bytes | None,
        provenance: Mapping[str, str],
        seconds: float,
        rung: LadderEntry,
    ) -> tuple[Verdict, list[Pairing], float]:
        """Judge a candidate, and play its ladder games if it is promoted.

        Returns the verdict, the ladder results, and the CPU seconds used since the last call. The
        first call counts the actor's start-up too.
        """
        deadline, gate = time.monotonic() + seconds, self._gate or self._new_gate()
        verdict = gate.judge(candidate, champion, provenance, seconds)
        pairings = []
        if verdict.promoted:
            pairings = gate.place(candidate, verdict, rung, deadline - time.monotonic())
        spent, self._counted = time.process_time() - self._counted, time.process_time()
        return verdict, pairings, spent

    def send_judgement(
        self,
        offered: Parcel[Any],
        rivals: Parcel[Rivals],
        provenance: Mapping[str, str],
        seconds: float,
    ) -> tuple[float, Judgement]:
        """Judge the `Candidate` in `offered`. Returns the CPU seconds used, and the judgement."""
        deadline = time.monotonic() + seconds
        candidate, (champion, rung) = offered.open(), rivals.open()
        left = deadline - time.monotonic()
        verdict, pairings, spent = self.judge(candidate, champion, provenance, left, rung)
        return spent, Judgement(verdict, pairings)
