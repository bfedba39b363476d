"""Taking checkpoints of the actors, and going back to one when training diverges."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from cluster.run.progress import Counters
from cluster.runtime.actors.buffer import BufferRole
from cluster.runtime.actors.learner import LearnerRole
from cluster.runtime.actors.storage import StorageRole
from cluster.runtime.driver.run_actors import RunActors
from cluster.runtime.supervision import Lost
from cluster.runtime.tasks import within
from selfplay_common.errors import RunError

MOST_DIVERGENCES = 3
"""The most times that training may diverge without a later checkpoint getting past that step."""
MOST_LOSSES = 8


class Checkpointing:
    def __init__(
        self, folder: Path, actors: RunActors, counters: Counters, warn: Callable[[str], None]
    ) -> None:
        """`counters` are those of the checkpoint that the run resumes from, if any."""
        self._actors, self._counters, self._warn = actors, counters, warn
        self._folder = actors.checkpoints = folder.absolute()
        self._saved = replace(counters)
        """The counters of the last checkpoint."""
        self._taking = asyncio.Lock()
        self._diverged_at: list[int] = []

    async def regularly(self, seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds)
            before = self._losses()
            while not await self.save():
                if self._losses() >= before + MOST_LOSSES:
                    raise RunError(
                        f"no checkpoint can be taken: the learner, the buffer or the storage was "
                        f"lost {MOST_LOSSES} times while one was due"
                    )
                await asyncio.sleep(1)

    async def at_last(self, seconds: float) -> None:
        """Halt the learner, and save it as it then is."""
        with suppress(TimeoutError):
            if await within(seconds, self.save(halt=True)):
                self._counters.steps = self._saved.steps  # The last report is out of date.
                return
        if self._counters.steps > self._saved.steps:
            self._warn("no last checkpoint could be taken; the one before it stands")

    async def save(self, halt: bool = False) -> bool:
        """Take a checkpoint. Gives False if an actor is missing or its state is unfit to keep."""
        actors = self._actors
        async with self._taking:
            if not (actors.learner.ready and (buffer := actors.buffer.ready)):
                return False
            try:
                (steps, learner), (_, records) = await asyncio.gather(
                    actors.learner.hand_over(LearnerRole.send_state, halt),
                    actors.buffer.hand_over(BufferRole.send_state, actors.stored or 0),
                )
                if steps is None or actors.buffer.ready is not buffer:
                    return False
                counters = replace(self._counters, steps=steps)
                stored = await actors.storage.call(
                    StorageRole.save, self._folder, learner, records, asdict(counters)
                )
            except Lost:
                return False
            self._saved = counters
            if actors.buffer.ready is buffer:
                actors.stored = stored
            return True

    def roll_back(self, steps: int) -> None:
        """Go back to the last checkpoint, because the loss became NaN by step `steps`.

        The buffer is emptied, since its records may be the cause.
        """
        actors = self._actors
        if self._diverged_at and self._saved.steps > max(self._diverged_at):
            self._diverged_at.clear()
        self._diverged_at.append(steps)
        if len(self._diverged_at) > MOST_DIVERGENCES:
            raise RunError(
                f"the loss became NaN {len(self._diverged_at)} times from step "
                f"{self._saved.steps:,}; resume with a lower learner.learning_rate"
            )
        actors.stored = None
        actors.learner.dismiss()
        actors.buffer.dismiss()

    def go_back(self) -> None:
        """Return the learner, the buffer and the counts of work done to the last checkpoint."""
        self._actors.learner.dismiss()
        self._actors.buffer.dismiss()
        self._counters.go_back_to(self._saved)

    def count_from_restored(self) -> None:
        """Take the counters of the checkpoint that was really read, or raise Lost if two were.

        A save that seemed to fail may have been written, and one that succeeded may be damaged.
        """
        if (restored := self._actors.restored["learner"]) != self._actors.restored["buffer"]:
            raise Lost("the checkpoint")
        self._saved = restored
        self._counters.go_back_to(restored)

    def _losses(self) -> int:
        return (
            self._actors.learner.losses + self._actors.buffer.losses + self._actors.storage.losses
        )
