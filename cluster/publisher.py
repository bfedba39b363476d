"""Publishing each of a run's promotions to the client that `publish_to` names."""

import asyncio
import json
import sys
from asyncio.subprocess import DEVNULL, PIPE

from cluster.display import Display
from cluster.progress import Progress
from cluster.rundir import RunDirectory

POLL_SECONDS = 0.5


class Publisher:
    """Champions that are overtaken while another is being published are passed over."""

    def __init__(
        self, directory: str | None, run: RunDirectory, progress: Progress, display: Display
    ) -> None:
        self._directory, self._run = directory, run
        self._progress, self._display = progress, display
        tried = (
            event["promotion"]
            for event, _ in (run.journal.read() if directory else ())
            if event["kind"] == "publication" and event["to"] == directory
        )
        self._tried = max(tried, default=0)

    async def follow(self) -> None:
        while True:
            if number := self._due():
                await self._publish(number)
                self._tried = number
            await asyncio.sleep(POLL_SECONDS)

    async def caught_up(self) -> None:
        while self._due():
            await asyncio.sleep(POLL_SECONDS)

    def _due(self) -> int | None:
        number = self._progress.champion["number"] if self._progress.champion else 0
        return number if self._directory and number > self._tried else None

    async def _publish(self, number: int) -> None:
        # A process of its own, because its match would hold the driver's interpreter lock.
        options = f"--model={self._run.promotion(number)}", f"--to={self._directory}", "--json"
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "cluster", "publish", *options),
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=PIPE,
            start_new_session=True,  # Ctrl-C would pass for a refusal.
        )
        try:
            output, errors = await process.communicate()
        except asyncio.CancelledError:
            process.kill()  # The next publish repairs whatever this one has begun.
            await process.wait()
            raise
        if process.returncode:
            cause = errors.decode().strip().rpartition("\n")[2].removeprefix("error: ")
            outcome = {"refusal": cause or f"exit status {process.returncode}"}
            self._display.warn(f"champion {number} is not published: {outcome['refusal']}")
        else:
            outcome = {key: json.loads(output)[key] for key in ("version", "directory")}
            self._display.say(
                f"Champion {number} is published as {outcome['version']}: rebuild the client."
            )
        self._run.journal.append("publication", promotion=number, to=self._directory, **outcome)
