"""The actor that judges candidates."""

import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from cluster.games import make_compiler
from cluster.run.config import Config
from cluster.runtime.actors.setup import Files, warmed_up
from cluster.runtime.actors.storage import Judgement, Rivals
from cluster.runtime.handles import ObjectHandle
from gate.gate import Gate


class GateRole:
    def start(self, config: Config, files: Files) -> None:
        game = warmed_up(config)
        compiler = make_compiler(game, config.cluster.precision)
        self._new_gate = partial(Gate, game, config.gate, config.seed, files, compiler)
        # In lockstep, a verdict must not depend on whether the gate has given others.
        self._gate, self._counted = None if config.lockstep else self._new_gate(), 0.0

    def send_judgement(
        self,
        offered: ObjectHandle[Any],
        rivals: ObjectHandle[Rivals],
        provenance: Mapping[str, str],
        seconds: float,
        is_last: bool,
    ) -> tuple[float, Judgement]:
        """Judge the `Candidate` in `offered`, and play its ladder games if it is promoted.

        Returns the CPU seconds used since the last call or the actor's start, and the judgement.
        """
        deadline, gate = time.monotonic() + seconds, self._gate or self._new_gate()
        candidate, (champion, entry) = offered.open(), rivals.open()
        verdict = gate.judge(candidate, champion, provenance, deadline - time.monotonic(), is_last)
        pairings = []
        if verdict.promoted:
            pairings = gate.place(candidate, verdict, entry, deadline - time.monotonic())
        spent, self._counted = time.process_time() - self._counted, time.process_time()
        return spent, Judgement(verdict, pairings)
