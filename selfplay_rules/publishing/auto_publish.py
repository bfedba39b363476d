"""Publishing each of a run's promotions to the client that `publish_to` names."""

import asyncio
import json
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Sequence
from contextlib import suppress

from cluster.display import Display
from cluster.registration import PromotionFollower
from cluster.run.directory import RunDirectory
from cluster.run.progress import Progress

POLL_SECONDS = 0.5
CATCH_UP_SECONDS = 240.0
"""The seconds that a run's end waits: enough for the publish under way and one more, when busy."""
EXIT_SECONDS = 5.0


class AutoPublisher(PromotionFollower):
    """Publishes a run's new champions, skipping any that is overtaken during another's publish.

    Each is tried once in an invocation, so a resume tries again one that was not published.
    """

    def __init__(
        self,
        directory: str | None,
        run: RunDirectory,
        progress: Progress,
        display: Display,
        options: Sequence[str] = (),
    ) -> None:
        """`options` are for the command `publish`."""
        self._options = options
        self._directory, self._run = directory, run
        self._progress, self._display = progress, display
        published = (
            event["promotion"]
            for event, _ in (run.journal.read() if directory else ())
            if event["kind"] == "publication" and event["to"] == directory and "version" in event
        )
        self._tried = max(published, default=0)

    async def follow(self) -> None:
        while True:
            if number := self._due():
                await self._publish(number)
                self._tried = number
            await asyncio.sleep(POLL_SECONDS)

    async def caught_up(self, seconds: float = CATCH_UP_SECONDS) -> None:
        """Wait until the champion has been tried, or else warn after `seconds`."""
        try:
            async with asyncio.timeout(seconds):
                while self._due():
                    await asyncio.sleep(POLL_SECONDS)
        except TimeoutError:
            self._display.warn(
                f"champion {self._due()} is not published after {seconds:g} seconds; "
                "`selfplay publish` or a resume tries again"
            )

    def _due(self) -> int | None:
        number = self._progress.champion["number"] if self._progress.champion else 0
        return number if self._directory and number > self._tried else None

    async def _publish(self, number: int) -> None:
        # A process of its own, because its match would hold the driver's interpreter lock.
        options = f"--model={self._run.promotion(number)}", f"--to={self._directory}", "--json"
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "selfplay", "publish", "--no-record", "--if-better"),
            *options,
            *self._options,
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=PIPE,
            start_new_session=True,  # Ctrl-C would pass for a refusal.
        )
        try:
            output, errors = await process.communicate()
        except asyncio.CancelledError:
            await _end(process)
            raise
        if process.returncode:
            cause = errors.decode().strip().rpartition("\n")[2].removeprefix("error: ")
            outcome = {"refusal": cause or f"exit status {process.returncode}"}
            self._display.warn(f"champion {number} is not published: {outcome['refusal']}")
        else:
            outcome = {key: json.loads(output)[key] for key in ("version", "replaced", "directory")}
            version = outcome["version"]
            advice = ": rebuild the client" if json.loads(output)["rebuild"] else ""
            self._display.say(
                f"Champion {number} is in the client already, as {version}."
                if version == outcome["replaced"]
                else f"Champion {number} is published as {version}{advice}."
            )
        self._run.journal.append("publication", promotion=number, to=self._directory, **outcome)


async def _end(process: Process) -> None:
    """End a publish by SIGTERM, which lets it finish its renames, or failing that kill it.

    The next publish repairs whatever a killed one left.
    """
    with suppress(ProcessLookupError):
        process.terminate()
        try:
            await asyncio.wait_for(process.wait(), EXIT_SECONDS)
        except TimeoutError:
            process.kill()
            await process.wait()
