"""The actor that reads and writes the run directory's large files, so that the driver need not.

It runs on the driver's machine. It remembers nothing: what it hands out is what is on disk.
"""

import asyncio
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import ray

from cluster.games import make_game
from cluster.run import ladder
from cluster.run.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from cluster.run.config import Config
from cluster.run.directory import RunDirectory
from cluster.runtime.calls import Message, Method, P, Result
from cluster.runtime.handles import ObjectHandle, Undelivered
from cluster.runtime.supervision import Lost
from gate.gate import LadderEntry, Verdict
from gate.ratings import Pairing
from selfplay_common.arrays import Weights
from selfplay_common.errors import InputError
from selfplay_common.reading import naming

State = dict[str, np.ndarray]
SavedState = ObjectHandle[State | None] | State | None
"""A saved state, behind a handle or not, or None if there is no checkpoint."""
Part = Literal["learner", "buffer"]


class Rivals(NamedTuple):
    """The opponents of the next candidate: the champion's weights file, and the ladder's rivals."""

    champion: bytes | None
    rung: LadderEntry


class Judgement(NamedTuple):
    verdict: Verdict
    pairings: list[Pairing]
    """The games that put a new champion on the ladder."""


class Restored(NamedTuple):
    """What the driver hears of a checkpoint that was read."""

    warnings: list[str]
    stored: int = 0
    """How many of the records ever added need not be written again, as in `Checkpoint`."""
    counters: dict[str, Any] | None = None


class StorageRole:
    def start(self, config: Config) -> None:
        self._game = make_game(config)

    def can_write_as(self, user: int, path: Path) -> bool:
        """Whether this actor runs as `user` and can write to the run at `path`.

        It cannot if Ray runs as another user, or in a container that lacks the run.
        """
        return os.getuid() == user and os.access(path / "run.json", os.W_OK)

    def save(
        self,
        folder: Path,
        learner: ObjectHandle[Any],
        buffer: ObjectHandle[State],
        counters: dict[str, Any],
    ) -> int:
        checkpoint = Checkpoint(learner.open(), buffer.open(), counters)
        with _writing(RunDirectory(folder.parent)):
            return save_checkpoint(folder, checkpoint)

    def send_state(self, folder: Path, part: Part) -> tuple[Restored, State | None]:
        """One part of the newest checkpoint in `folder`."""
        warnings: list[str] = []
        if saved := load_checkpoint(folder, warnings.append, records=part == "buffer"):
            return Restored(warnings, saved.stored, saved.counters), getattr(saved, part)
        return Restored(warnings), None

    def send_champion(self, path: Path) -> tuple[None, Weights]:
        return None, self._read(path)[1]

    def send_rivals(self, path: Path) -> tuple[None, Rivals]:
        """Read the opponents of the next candidate from the run at `path`."""
        with _writing(run := RunDirectory(path)):
            run.announce_promotions()  # An earlier storage actor may have died during one.
        numbers, past = run.promotions(), {}
        files = {number: run.promotion(number) / self._game.weights_file for number in numbers}
        for number in ladder.rivals(numbers):
            with suppress(InputError):  # An old champion's damaged file need not end the run.
                past[ladder.champion_name(number)] = self._read(files[number])[0]
        played = frozenset(frozenset(one[:2]) for one in ladder.read_pairings(run))
        rung = LadderEntry(ladder.champion_name(max(numbers, default=0) + 1), past, played)
        return None, Rivals(self._read(files[numbers[-1]])[0] if numbers else None, rung)

    def record(
        self, path: Path, judgement: ObjectHandle[Judgement], facts: dict[str, int]
    ) -> tuple[Verdict, int]:
        """Write a judgement to the run at `path`, and promote the candidate if it passed.

        Returns the verdict without its files, and the promotion's number, or 0 if there is none.
        """
        (verdict, pairings), number = judgement.open(), 0
        with _writing(run := RunDirectory(path)):
            if verdict.promoted:  # First, so that the journal never tells of a missing model.
                files = verdict.files | {ladder.FILE: ladder.encode_pairings(pairings)}
                number = run.promote(files, facts | {"score": verdict.measurements["score"]})
            run.journal.append(
                "gate",
                **facts,
                measurements=verdict.measurements,
                match=verdict.match and asdict(verdict.match),
                promoted=verdict.promoted,
                reason=verdict.reason,
            )
        return replace(verdict, files={}), number

    def _read(self, path: Path) -> tuple[bytes, Weights]:
        with naming(path):
            data = path.read_bytes()
            return data, self._game.load(data)


class StorageInDriver:
    """Does the storage's work in the driver, at a cost in memory, if no actor can write the run."""

    losses = 0

    def __init__(self, config: Config, delivery_seconds: float) -> None:
        self._role, self._thread = StorageRole(), ThreadPoolExecutor(1)
        self._role.start(config)
        self._delivery_seconds = delivery_seconds

    async def call(
        self, method: Method[P, Result], *arguments: P.args, **named: P.kwargs
    ) -> Result:
        work = self._thread.submit(lambda: method(self._role, *arguments, **named))
        try:
            return await asyncio.wrap_future(work)
        except Undelivered:
            self.losses += 1
            raise Lost("the storage") from None

    async def hand_over(
        self, method: Method[P, tuple[Message, Result]], *arguments: P.args, **named: P.kwargs
    ) -> tuple[Message, ObjectHandle[Result]]:
        message, contents = await self.call(method, *arguments, **named)
        return message, ObjectHandle(ray.put(contents), self._delivery_seconds)


@contextmanager
def _writing(run: RunDirectory) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise run.unwritable(error) from error
