"""The actor that reads and writes the run directory's large files, so that the driver need not.

It runs on the driver's machine. It remembers nothing: what it hands out is what is on disk.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cluster import ladder
from cluster.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from cluster.config import Config
from cluster.games import make_game
from cluster.parcels import Parcel
from cluster.rundir import RunDirectory
from common.arrays import Weights
from common.errors import InputError, RunError
from common.reading import naming
from gate.gate import Rung, Verdict
from gate.ratings import Pairing

State = dict[str, np.ndarray]


class Rivals(NamedTuple):
    """Whom the next candidate plays."""

    champion: bytes | None
    rung: Rung


class Judgement(NamedTuple):
    verdict: Verdict
    pairings: list[Pairing]
    """The games that put a new champion on the ladder."""


class Restored(NamedTuple):
    """What the driver hears of a checkpoint that was read."""

    warnings: list[str]
    stored: int = 0
    """As in `Checkpoint`."""


class StorageRole:
    """A method that returns a pair gives a small message for the driver, and then a parcel."""

    def start(self, config: Config, path: Path) -> None:
        self._run, self._game = RunDirectory(path), make_game(config)
        if not os.access(path / "run.json", os.W_OK):
            raise RunError(
                f"Ray's processes on this machine cannot write to {path}: "
                "run `selfplay train` as their user, and in their container"
            )
        with self._writing():
            self._run.announce_promotions()

    def save(self, learner: Parcel[State], buffer: Parcel[State], counters: dict[str, Any]) -> int:
        checkpoint = Checkpoint(learner.open(), buffer.open(), counters)
        with self._writing():
            return save_checkpoint(self._run.checkpoints, checkpoint)

    def learner(self) -> tuple[Restored, State | None]:
        warnings: list[str] = []
        saved = load_checkpoint(self._run.checkpoints, warnings.append, records=False)
        return Restored(warnings), saved.learner if saved else None

    def buffer(self) -> tuple[Restored, State | None]:
        warnings: list[str] = []
        saved = load_checkpoint(self._run.checkpoints, warnings.append)
        return Restored(warnings, saved.stored if saved else 0), saved.buffer if saved else None

    def champion(self, number: int) -> tuple[None, Weights]:
        return None, self._read(number)[1]

    def rivals(self) -> tuple[None, Rivals]:
        numbers, past = self._run.promotions(), {}
        for number in ladder.rivals(numbers):
            with suppress(InputError):  # An old champion's damaged file need not end the run.
                past[ladder.champion_name(number)] = self._read(number)[0]
        played = frozenset(frozenset(one[:2]) for one in ladder.read_pairings(self._run))
        rung = Rung(ladder.champion_name(max(numbers, default=0) + 1), past, played)
        return None, Rivals(self._read(numbers[-1])[0] if numbers else None, rung)

    def record(self, judgement: Parcel[Judgement], facts: dict[str, int]) -> tuple[Verdict, int]:
        """The verdict without its files, and the number of its promotion or else 0."""
        (verdict, pairings), number = judgement.open(), 0
        with self._writing():
            if verdict.promoted:  # First, so that the journal never tells of a missing model.
                files = verdict.files | {ladder.FILE: ladder.encode_pairings(pairings)}
                number = self._run.promote(files, facts | {"score": verdict.measurements["score"]})
            self._run.journal.append(
                "gate",
                **facts,
                measurements=verdict.measurements,
                match=verdict.match and asdict(verdict.match),
                promoted=verdict.promoted,
                reason=verdict.reason,
            )
        return replace(verdict, files={}), number

    def _read(self, number: int) -> tuple[bytes, Weights]:
        with naming(path := self._run.promotion(number) / self._game.weights_file):
            data = path.read_bytes()
            return data, self._game.load(data)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._run.unwritable(error) from error
