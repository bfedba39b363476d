"""Keeping an actor alive: every call has a deadline, and a lost actor is replaced."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from cluster.runtime.calls import Message, Method, P, Result, name_of, remote, remote_pair
from cluster.runtime.handles import ObjectHandle, Undelivered
from cluster.runtime.placement import Node
from cluster.runtime.tasks import within
from cluster.scratch import full_folder
from selfplay_common.errors import InputError, RunError

MOST_FAILURES = 5
"""A node is given up once an actor is lost there this often with no call answered in between."""
SLOWDOWN = 5
"""An actor has hung when a call takes this many times as long as any of the last few like it."""
DELIVERY_SECONDS = 10.0
STEADY_SECONDS = 3.0
"""An answer clears an actor's count of failures only once the actor is this many seconds old.

One that answers only in its first seconds may have a fault that comes back every time.
"""


class Lost(Exception):
    """A call got no result. If the actor died, hung or raised, the next call goes to a new one."""


def describe(error: Exception) -> str:
    """What became of a remote call, as the end of a sentence."""
    if isinstance(error, RayTaskError):
        return f"raised {type(error.cause).__name__}: {error.cause}"
    if isinstance(error, TimeoutError):
        return "did not answer in time"
    # Ray ends its account with the cause: the last line of a traceback, or how the process ended.
    last_words = str(error).strip().rpartition("\n")[2].partition(" There are some potential")[0]
    return f"was lost ({last_words or type(error).__name__:.300})"


class SupervisedActor:
    """One part of a run, such as its buffer, played by a Ray actor that is replaced when it fails.

    Ray's own restarts would lose the actor's state, and its retries would repeat side effects.
    """

    def __init__(
        self,
        name: str,
        *,
        launch: Callable[[], Awaitable[tuple[Any, Node]]],
        start: Callable[[Any], Awaitable[None]],
        timeouts: tuple[float, float],
        on_loss: Callable[[str], None],
        on_give_up: Callable[[Node, Exception], None],
        delivery_seconds: float = DELIVERY_SECONDS,
    ) -> None:
        """`launch` makes an actor on some node, and `start` sets it up, bounding its own time.

        `timeouts` is the least and the most seconds that a call is given. `on_loss` is told why an
        actor is being replaced. `on_give_up` is told of a fault that another actor on the same node
        would meet again, and raises if moving to another node would not help either.
        `delivery_seconds` is how long others wait for what it hands over.
        """
        self._delivery_seconds = delivery_seconds
        self.name, self._launch, self._start = name, launch, start
        self._timeouts, self._on_loss, self._on_give_up = timeouts, on_loss, on_give_up
        self._starting = asyncio.Lock()
        self._actor: Any = None
        self._failures, self._ready_since = 0, 0.0
        self._undelivered_since: dict[str, float] = {}
        self._deadlines: set[asyncio.Timeout] = set()
        self._durations: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=8))
        self.losses = 0
        self.ready: Any = None
        """The handle of the actor, while one is set up."""
        self.node: Node | None = None
        """Where the actor is, while there is one."""

    @property
    def nodes(self) -> list[Node]:
        return [self.node] if self.node else []

    async def wake(self) -> Any:
        """The handle of a working actor, starting one if need be."""
        async with self._starting:
            if self.ready is None:
                self.dismiss()
                actor, self.node = await self._launch()
                self._actor = actor
                await self._watch(actor, "start", self._start(actor))
                self._undelivered_since.clear()
                self.ready, self._ready_since = actor, time.monotonic()
            return self.ready

    async def call(
        self, method: Method[P, Result], *arguments: P.args, **named: P.kwargs
    ) -> Result:
        """Call a method of the actor's role. Raises Lost if no answer comes."""
        return await self._timed(
            name_of(method), lambda actor: remote(actor, method, *arguments, **named)
        )

    async def hand_over(
        self, method: Method[P, tuple[Message, Result]], *arguments: P.args, **named: P.kwargs
    ) -> tuple[Message, ObjectHandle[Result]]:
        """Call a method that returns a message and a large value, which stays behind a handle."""
        return await self._timed(
            name_of(method),
            lambda actor: remote_pair(actor, self._delivery_seconds, method, *arguments, **named),
        )

    async def _timed(self, method: str, send: Callable[[Any], Awaitable[Result]]) -> Result:
        actor = await self.wake()
        (least, most), durations = self._timeouts, self._durations[method]
        seconds = min(max(SLOWDOWN * max(durations, default=most), least), most)
        began = time.monotonic()
        try:
            result = await self._watch(actor, method, within(seconds, send(actor)))
        except Lost:
            if time.monotonic() - began >= seconds:  # It may only have been slow: allow double.
                durations.append(2 * seconds / SLOWDOWN)
            raise
        durations.append(time.monotonic() - began)
        self._undelivered_since.pop(method, None)
        if began - self._ready_since > STEADY_SECONDS:
            self._failures = 0
        return result

    def dismiss(self) -> None:
        """Kill the actor. Its calls end at once, even if its node cannot be reached."""
        if self._actor is not None:
            ray.kill(self._actor)
        self._actor = self.ready = self.node = None
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(0)

    async def _watch(self, actor: Any, method: str, reply: Awaitable[Any]) -> Any:
        try:
            async with asyncio.timeout(None) as deadline:
                self._deadlines.add(deadline)
                try:
                    result = await reply
                finally:
                    self._deadlines.remove(deadline)
            if actor is self._actor:
                return result
        except (RayError, TimeoutError) as error:
            # Another actor in its place means that it was dismissed, or has been reported already.
            if actor is self._actor and not self._is_excused(method, error):
                self._fail(error)
        raise Lost(self.name)

    def _is_excused(self, method: str, error: Exception) -> bool:
        """Whether the error is an undelivered value, which is not held against this actor.

        A value is lost with its sender's node. But if every delivery fails for several deadlines
        running, the actor is at fault.
        """
        if not (isinstance(error, RayTaskError) and isinstance(error.cause, Undelivered)):
            return False
        since = self._undelivered_since.setdefault(method, time.monotonic())
        return time.monotonic() - since < SLOWDOWN * self._delivery_seconds

    def _suspects(self) -> list[Node]:
        """The nodes that may be to blame for a call that has failed."""
        return self.nodes

    def _fail(self, error: Exception) -> None:
        node, *_ = suspects = self._suspects()
        self.dismiss()
        self._failures, self.losses = self._failures + 1, self.losses + 1
        places = " or ".join(dict.fromkeys(one.address for one in suspects))
        cause = f"{self.name} on {places} {describe(error)}"
        here = node.id == ray.get_runtime_context().get_node_id()
        hint = f"; {full}" if here and (full := full_folder()) else ""
        if isinstance(error, RayTaskError) and isinstance(error.cause, InputError | RunError):
            self._on_give_up(node, error.cause)
        elif self._failures >= MOST_FAILURES:
            self._failures = 0
            self._on_give_up(node, RunError(f"{cause}, {MOST_FAILURES} times in a row{hint}"))
        else:
            self._on_loss(cause + hint)


class SupervisedGroup(SupervisedActor):
    """Actors that live and die together, as the learner's replicas do. Calls go to the first."""

    _others: Sequence[tuple[Any, Node]] = ()
    _failed: Node | None = None

    def set_others(self, others: Sequence[tuple[Any, Node]]) -> None:
        """Record the group's other actors. `launch` calls this with all but the one it returns."""
        self._others, self._failed = others, None

    @property
    def nodes(self) -> list[Node]:
        return [*super().nodes, *(node for _, node in self._others)]

    async def each(self, send: Callable[[int, Any, Node], Awaitable[Result]]) -> list[Result]:
        """Gather `send(rank, handle, node)` for every actor. The caller bounds the time."""

        async def one(rank: int, actor: Any, node: Node) -> Any:
            try:
                return await send(rank, actor, node)
            except RayError:
                if (actor, node) in self._everyone():  # It may have been dismissed since.
                    self._failed = self._failed or node
                raise

        if self.node is None:
            raise Lost(self.name)
        everyone = enumerate(self._everyone())
        return await asyncio.gather(*(one(rank, *member) for rank, member in everyone))

    async def all_hand_over(
        self, method: Method[P, tuple[Message, Result]], *arguments: P.args, **named: P.kwargs
    ) -> list[tuple[Message, ObjectHandle[Result]]]:
        """`hand_over` on every actor at once, in the order of their ranks."""

        def send(
            rank: int, actor: Any, node: Node
        ) -> Awaitable[tuple[Message, ObjectHandle[Result]]]:
            return remote_pair(actor, self._delivery_seconds, method, *arguments, **named)

        return await self._timed(name_of(method), lambda first: self.each(send))

    def dismiss(self) -> None:
        for actor, _ in self._others:
            ray.kill(actor)
        self.set_others([])
        super().dismiss()

    def _everyone(self) -> list[tuple[Any, Node]]:
        return [(self._actor, self.node), *self._others] if self.node else []

    def _suspects(self) -> list[Node]:
        """Return the node of the actor that died, or all the nodes if none did.

        An actor that hangs holds up the others, so it cannot be told apart from them.
        """
        return [self._failed] if self._failed else self.nodes


async def persist(attempt: Callable[[], Awaitable[Result]]) -> Result:
    """Repeat `attempt` until no actor is lost during it. The caller bounds the time."""
    while True:
        try:
            return await attempt()
        except Lost:
            await asyncio.sleep(0.5)
