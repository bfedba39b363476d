"""Keeping an actor alive: every call has a deadline, and a lost actor is replaced."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from common.errors import InputError, RunError

MOST_FAILURES = 5
"""Actors lost from one place with no call answered in between. Another is unlikely to do better."""


class Lost(Exception):
    """The actor died, hung or raised. Its next call goes to a replacement."""


class Member:
    """One place in the run, held by a succession of actors.

    Ray's own restarts would lose the actor's state, and its retries would repeat side effects.
    """

    def __init__(
        self,
        name: str,
        launch: Callable[[], Any],
        start: Callable[[Any], Awaitable[None]],
        timeout: float,
        on_loss: Callable[[str], None],
    ) -> None:
        """`launch` makes an actor handle, and `start` sets that actor up, bounding its own time."""
        self.name, self._launch, self._start = name, launch, start
        self._timeout, self._on_loss = timeout, on_loss
        self._starting = asyncio.Lock()
        self._actor: Any = None
        self._failures = 0
        self.ready: Any = None
        """The handle of the actor, while one is set up."""

    async def wake(self) -> Any:
        """The handle of a working actor, starting one if need be."""
        async with self._starting:
            if self.ready is None:
                self.dismiss()
                actor = self._actor = self._launch()
                await self._watch(actor, self._start(actor), None)
                self.ready = actor
        return self.ready

    async def call(self, method: str, *arguments: Any) -> Any:
        actor = await self.wake()
        reply = getattr(actor, method).remote(*arguments)
        result = await self._watch(actor, reply, self._timeout)
        self._failures = 0
        return result

    def dismiss(self) -> None:
        if self._actor is not None:
            ray.kill(self._actor)
        self._actor = self.ready = None

    async def _watch(self, actor: Any, reply: Awaitable[Any], timeout: float | None) -> Any:
        try:
            async with asyncio.timeout(timeout):
                return await reply
        except RayTaskError as error:
            if isinstance(error.cause, InputError | RunError):
                raise error.cause from None
            cause = f"{self.name} raised {type(error.cause).__name__}: {error.cause}"
        except TimeoutError:
            cause = f"{self.name} did not answer in time"
        except RayError as error:
            cause = f"{self.name} was lost ({type(error).__name__})"
        if actor is self._actor:  # Another call in flight may have reported this already.
            self.dismiss()
            self._failures += 1
            if self._failures >= MOST_FAILURES:
                raise RunError(f"{cause}, {self._failures} times in a row")
            self._on_loss(cause)
        raise Lost(cause)


async def persist(attempt: Callable[[], Awaitable[Any]]) -> Any:
    """Repeat `attempt` until no actor is lost during it. The caller bounds the time."""
    while True:
        try:
            return await attempt()
        except Lost:
            await asyncio.sleep(0.5)
