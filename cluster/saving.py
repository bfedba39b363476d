"""Taking checkpoints of the actors, and going back to one when training diverges."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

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
        """`counters` are those of the checkpoint that the run resumes from, if any."""
        self._team, self._counters, self._warn = team, counters, warn
        self._folder = team.checkpoints = folder.absolute()
        self._saved_steps = counters.steps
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
                self._counters.steps = self._saved_steps  # It has gone on since its last report.
                return
        if self._counters.steps > self._saved_steps:
            self._warn("no last checkpoint could be taken; the one before it stands")

    async def save(self, halt: bool = False) -> bool:
        """False if an actor is missing, or its state is not fit to keep."""
        team = self._team
        async with self._taking:
            if not (team.learner.ready and (buffer := team.buffer.ready)):
                return False
            try:
                (steps, learner), (_, records) = await asyncio.gather(
                    team.learner.hand_over("send_state", halt),
                    team.buffer.hand_over("send_state", team.stored or 0),
                )
                if steps is None or team.buffer.ready is not buffer:
                    return False
                counters = asdict(self._counters) | {"steps": steps}
                stored = await team.storage.call("save", self._folder, learner, records, counters)
            except Lost:
                return False
            self._saved_steps = steps
            if team.buffer.ready is buffer:
                team.stored = stored
            return True

    def roll_back(self, steps: int) -> None:
        """The loss became NaN by that step. The buffer is emptied, as records may be the cause."""
        team = self._team
        if self._diverged_at and self._saved_steps > max(self._diverged_at):
            self._diverged_at.clear()
        self._diverged_at.append(steps)
        if len(self._diverged_at) > MOST_DIVERGENCES:
            raise RunError(
                f"the loss became NaN {len(self._diverged_at)} times from step "
                f"{self._saved_steps:,}; resume with a lower learner.learning_rate"
            )
        team.stored = None
        team.learner.dismiss()
        team.buffer.dismiss()

    def _losses(self) -> int:
        return self._team.learner.losses + self._team.buffer.losses + self._team.storage.losses
