"""The cluster's nodes: which of them are there, and which are fit to work."""

import asyncio
import errno
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cluster.run.config import Config
from cluster.runtime.actors.setup import prepare_machine
from cluster.runtime.inspection import find_problem
from cluster.runtime.placement import Node
from cluster.runtime.supervision import describe
from cluster.runtime.tasks import within
from selfplay_common.errors import RunError

SILENT_SECONDS = 8.0
"""A node that accepts no connection for this long is lost. Ray would wait a minute."""
HEAD_SECONDS = 30.0
PREPARE_SECONDS = 7200.0
INSPECTION_SECONDS = 15.0
"""A node that is not ready after this many seconds is building its tables, which takes minutes."""
RETRY_SECONDS = 300.0
"""How long an unfit node is left out before it is tried again."""
Answer = TypeVar("Answer")


def as_node(facts: dict[str, Any]) -> Node:
    """Convert an entry of `ray.nodes()` to a `Node`."""
    cpus, gpus = (int(facts["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
    return Node(cpus, gpus, facts["NodeID"], facts["NodeManagerAddress"])


def pinned(node: Node) -> Any:
    """Return the Ray scheduling strategy that runs work on `node` and nowhere else."""
    return NodeAffinitySchedulingStrategy(node.id, soft=False)


class Nodes:
    def __init__(
        self,
        config: Config,
        local: bool,
        on_loss: Callable[[Node], None],
        on_problem: Callable[[str], None],
    ) -> None:
        """The one node of a `local` run has been prepared by the driver itself."""
        self._config, self._local = config, local
        self._on_loss, self._on_problem = on_loss, on_problem
        self._own = ray.get_runtime_context().get_node_id()
        self._ports: dict[Node, int] = {}
        self._preparing: dict[Node, asyncio.Task[None]] = {}
        self._admitted: dict[Node, float] = {}
        self._ready: set[Node] = set()
        self._problems: dict[Node, tuple[str, float]] = {}
        self._seen: set[Node] = set()
        self._fatal: Exception | None = None
        self.present: list[Node] = []
        """The nodes that are alive and answering, with the driver's own first."""
        self.without_gpus: set[Node] = set()
        """The nodes on which Ray reports GPUs that torch cannot use."""

    @property
    def usable(self) -> list[Node]:
        return [node for node in self.present if node in self._ready]

    @property
    def coming(self) -> list[Node]:
        return list(self._preparing)

    @property
    def about_to_grow(self) -> bool:
        """Whether a node is likely to become usable within seconds."""
        now = time.monotonic()
        return any(now - self._admitted[node] < INSPECTION_SECONDS for node in self._preparing)

    @property
    def silent(self) -> list[Node]:
        """The nodes that Ray still lists but that do not answer."""
        return [node for node in self._ports if node not in self.present]

    @property
    def unfit(self) -> list[Node]:
        return [node for node in self.present if node in self._problems]

    @property
    def preparing(self) -> bool:
        """Whether the run can only wait for a first node to build its tables."""
        return bool(self._preparing) and not self.usable

    def state(self, node: Node) -> str:
        if node in self._problems:
            return f"unfit: {self._problems[node][0]}"
        return "preparing" if node in self._preparing else "ready"

    async def survey(self) -> None:
        """Refresh the list of nodes. Raises if the head is gone, or if no node was ever fit."""
        alive = [facts for facts in await ask_head(ray.nodes) if facts["Alive"]]
        self._ports = {as_node(facts): facts["NodeManagerPort"] for facts in alive}
        listed = sorted(self._ports, key=lambda node: node.id != self._own)
        answers = await asyncio.gather(*map(self.answers, listed))
        before = self.present
        self.present = [node for node, answered in zip(listed, answers, strict=True) if answered]
        if not self.present or self.present[0].id != self._own:
            raise RunError(_NO_HEAD.format("on this machine has stopped"))
        for node in set(before) - set(self.present):
            if node in self._preparing:
                self._preparing[node].cancel()
            self._on_loss(node)
        for node in self.present:
            if (node.cpus or node.gpus) and self._is_due(node):
                self._seen.add(node)
                self._admit(node)
        if self._fatal:
            raise self._fatal

    async def answers(self, node: Node) -> bool:
        if node not in self._ports:
            return False
        try:
            connection = asyncio.open_connection(node.address, self._ports[node])
            _, writer = await within(SILENT_SECONDS, connection)
        except TimeoutError:
            return node.id == self._own  # Our own node needs no link, so it is only busy.
        except OSError as error:
            return error.errno not in (errno.ECONNREFUSED, errno.EHOSTUNREACH, errno.ENETUNREACH)
        writer.close()
        return True

    def reject(self, node: Node, error: Exception) -> None:
        """Leave a node out for a while. If all have been, the fault is the run's own."""
        if self._local:
            self._fatal = error
        elif node not in self._problems or node in self._preparing:
            self._ready.discard(node)
            self._problems[node] = str(error), time.monotonic()
            message = f"node {node.address} cannot be used: {error}"
            if self._seen <= self._problems.keys():
                self._fatal = RunError(message)
            else:
                self._on_problem(message)

    def _is_due(self, node: Node) -> bool:
        if node in self._ready or node in self._preparing:
            return False
        problem = self._problems.get(node)
        return problem is None or time.monotonic() - problem[1] > RETRY_SECONDS

    def _admit(self, node: Node) -> None:
        if self._local:
            self._ready.add(node)
        else:
            self._admitted[node] = time.monotonic()
            task = self._preparing[node] = asyncio.create_task(self._prepare(node))
            task.add_done_callback(lambda _: self._preparing.pop(node))

    async def _prepare(self, node: Node) -> None:
        task = ray.remote(num_cpus=0, max_retries=2, scheduling_strategy=pinned(node))
        try:
            async with asyncio.timeout(PREPARE_SECONDS):
                problem = await task(find_problem).remote(sys.version_info[:2])
                if problem is None:
                    await task(prepare_machine).remote(self._config)
        except (RayError, TimeoutError) as error:
            problem = f"its preparation {describe(error)}"
        if problem is None:
            self._problems.pop(node, None)
            self._ready.add(node)
        elif await self.answers(node):
            self.reject(node, RunError(problem))


_NO_HEAD = "Ray {}; start it again, and the same command resumes from the last checkpoint"


async def ask_head(question: Callable[[], Answer]) -> Answer:
    """Call `question` in a thread that may be abandoned: with no head it blocks for minutes."""
    answer: Future[Answer] = Future()

    def ask() -> None:
        if answer.set_running_or_notify_cancel():
            try:
                answer.set_result(question())
            except Exception as error:
                answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    try:
        return await within(HEAD_SECONDS, asyncio.wrap_future(answer))
    except (RayError, OSError) as error:
        raise RunError(_NO_HEAD.format("has no head that answers")) from error
