"""Taking checkpoints of the actors, and going back to one when training diverges."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from cluster.checkpoints import Checkpoint, save_checkpoint
from cluster.progress import Counters
from cluster.supervision import Lost
from cluster.tasks import within
from cluster.team import Team
from common.errors import RunError

MOST_DIVERGENCES = 3
"""With no checkpoint that gets past them."""
MOST_LOSSES = 8


class Saving:
    def __init__(
        self, folder: Path, team: Team, counters: Counters, warn: Callable[[str], None]
    ) -> None:
        self._folder, self._team, self._counters, self._warn = folder, team, counters, warn
        self._writing: asyncio.Future[None] | None = None
        self._taking = asyncio.Lock()
        self._diverged_at: list[int] = []

    async def regularly(self, seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds)
            before = self._losses()
            while not await self.save():
                if self._losses() >= before + MOST_LOSSES:
                    raise RunError(
                        f"no checkpoint can be taken: the learner or the buffer was lost "
                        f"{MOST_LOSSES} times while one was due"
                    )
                await asyncio.sleep(1)

    async def at_last(self, seconds: float) -> None:
        with suppress(TimeoutError):
            if await within(seconds, self.save()):
                self._counters.steps = self._saved_steps()  # The last stretch was not waited for.
                return
        if self._counters.steps > self._saved_steps():
            self._warn("no last checkpoint could be taken; the one before it stands")

    async def save(self) -> bool:
        """False if an actor is missing, or its state is not fit to keep."""
        team = self._team
        async with self._taking:
            if not (team.learner.ready and team.buffer.ready):
                return False
            try:
                learner, buffer = await asyncio.gather(
                    team.learner.call("state"), team.buffer.call("state")
                )
            except Lost:
                return False
            if learner is None:
                return False
            if self._writing is not None:  # Cancelling a save does not stop its thread.
                await asyncio.shield(self._writing)
            counters = asdict(self._counters) | {"steps": int(learner["steps"])}
            team.saved = Checkpoint(learner, buffer, counters)
            write = asyncio.to_thread(save_checkpoint, self._folder, team.saved)
            self._writing = asyncio.ensure_future(write)
            await asyncio.shield(self._writing)
            return True

    def roll_back(self, steps: int) -> None:
        """The loss became NaN by that step. The buffer is emptied, as records may be the cause."""
        team = self._team
        if self._diverged_at and self._saved_steps() > max(self._diverged_at):
            self._diverged_at.clear()
        self._diverged_at.append(steps)
        if len(self._diverged_at) > MOST_DIVERGENCES:
            raise RunError(
                f"the loss became NaN {len(self._diverged_at)} times from step "
                f"{self._saved_steps():,}; resume with a lower learner.learning_rate"
            )
        team.saved = team.saved and replace(team.saved, buffer={})
        team.learner.dismiss()
        team.buffer.dismiss()

    def _losses(self) -> int:
        return self._team.learner.losses + self._team.buffer.losses

    def _saved_steps(self) -> int:
        return int(self._team.saved.learner["steps"]) if self._team.saved else 0
