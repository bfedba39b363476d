"""The actor that holds one replica of the learner."""

import socket
import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import ray
from ray.exceptions import RayError, RayTaskError

from actors.game import Game
from cluster.run.config import Config
from cluster.runtime.actors.buffer import BUFFER_SECONDS
from cluster.runtime.actors.setup import warmed_up
from cluster.runtime.actors.storage import SavedState, State
from cluster.runtime.handles import ObjectHandle, opened
from selfplay_common.arrays import Weights
from selfplay_common.seam import Batch, Candidate

Result = TypeVar("Result")
BURST_SECONDS = 0.2
"""The length of a burst of training. Between bursts, the learner's thread serves requests."""
LOCKSTEP_SHARDS = 4
"""The parts of a batch in lockstep, and so the most threads that derive its gradients."""


@dataclass(frozen=True)
class LearnerReport:
    """What a replica of the learner has done since it last reported."""

    steps: int
    """The number of steps taken in the whole run."""
    samples: int
    """The samples that all the replicas together have trained on since the last report."""
    losses: dict[str, float]
    seconds: float
    waited: float
    cpu_seconds: float
    diverged: bool = False
    rationed: bool = False
    """Whether the buffer refused to give samples because it had too few new records."""
    path: str = ""
    """How the training steps run, as `Trainer.path` describes it."""
    warnings: tuple[str, ...] = ()


class Rank(NamedTuple):
    """A replica's place among the others."""

    number: int
    out_of: int
    address: str
    first: tuple[str, int]
    """The address and port at which replica 0 listens."""


class Sampler:
    """The learner's source of batches, which any number of threads may call at once."""

    def __init__(self, game: Game, seed: list[int]) -> None:
        self._game, self._rng = game, np.random.default_rng(seed)
        self._asked: deque[Any] = deque()
        self.buffer: Any = None
        """The handle of the buffer, while there is one."""
        self.refused = False
        """Set whenever the buffer has too few new records."""

    def __call__(self, count: int) -> Batch | None:
        if (buffer := self.buffer) is None:
            return None
        # A request waits behind the workers' deliveries, so the next is always on its way.
        self._asked.extend([buffer.sample.remote(count) for _ in range(1 if self._asked else 2)])
        try:
            records = ray.get(self._asked.popleft(), timeout=BUFFER_SECONDS)
        except RayTaskError:
            raise
        except RayError:
            return None  # The driver is replacing the buffer.
        if records is None:
            self.refused = True
            return None
        return self._game.batch(records, self._rng)


class LearnerRole:
    """One replica. From the first call of `send_report` on, it trains in a thread of its own."""

    _listener: socket.socket | None = None

    def prepare(self, config: Config, on_gpu: bool) -> str | None:
        """Load what training needs. Returns why the GPU that it was given is of no use, if so."""
        from learner.devices import choose_device, gpu_problem

        warmed_up(config)
        if config.learner.device == "cuda":
            choose_device("cuda")
        return gpu_problem() if on_gpu else None

    def listen(self, address: str) -> tuple[str, int]:
        """As the first replica, open the address and port at which the others will join it."""
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._listener = socket.create_server((address, 0), family=family)
        return address, self._listener.getsockname()[1]

    def start(
        self,
        config: Config,
        threads: int,
        seed: list[int],
        state: SavedState,
        initial: Weights | None,
        rank: Rank | None = None,
    ) -> str:
        """Set up training and return the device's type. With no `rank` it is the only replica."""
        # Only this actor pays for importing torch.
        from learner.learner import Learner, Stretch
        from learner.networks.tables import with_patterns_of
        from learner.replicas import Replicas
        from learner.training import Trainer

        self._game, saved, replicas = warmed_up(config), opened(state), Replicas()
        if rank:
            replicas.join(
                self._listener or rank.first,
                rank.address,
                rank=rank.number,
                count=rank.out_of,
                device=config.learner.device,
                seconds=config.cluster.timeout_seconds,
            )
        average = replicas.average if rank else None
        shards, self._seed = LOCKSTEP_SHARDS if config.lockstep else None, config.seed
        layout = with_patterns_of(saved or initial, self._game.layout)
        self._trainer = Trainer(
            layout, config.network, config.learner, config.seed, threads, average, shards
        )
        if saved is not None:
            self._trainer.restore(saved)
        elif initial is not None:
            self._trainer.network.load(initial)
        self._trainer.network.fused_library()  # Compiling in a step would look like a hang.
        self._sampler, self._is_first = Sampler(self._game, seed), replicas.rank == 0
        self._learner = Learner(self._trainer, self._sampler, threads, replicas)
        self._thread = ThreadPoolExecutor(1)
        self._burst: Future[None] | None = None
        self._unreported = self._nothing = Stretch(0, 0, 0, {})
        self._halted, self._counted = False, time.process_time()
        return self._trainer.device.type

    def send_report(
        self, buffer: Any, progress: float, pace: float, with_weights: bool
    ) -> tuple[LearnerReport, Weights | None]:
        """Train on from `buffer`, and report on the steps since the last call.

        `progress` is the share of the training time gone, and rises by `pace` a second.
        """
        told = time.monotonic()
        self._sampler.buffer = buffer
        self._progress = lambda: progress + pace * (time.monotonic() - told)
        self._thread.submit(self._begin)
        return self._between_steps(lambda: self._report(with_weights and self._is_first))

    def take_steps(self, buffer: Any, last: int, whole: int) -> LearnerReport:
        """In lockstep, train for about a second, up to step `last` of the run's `whole`."""
        from learner.learner import seeded_steps

        def draw(count: int, seeds: list[list[int]]) -> list[np.ndarray]:
            return ObjectHandle(buffer.draw.remote(count, seeds), BUFFER_SECONDS).open()

        steps = range(self._trainer.steps, last)
        self._unreported += seeded_steps(
            self._trainer, draw, self._game.batch, steps, whole=whole, seed=self._seed
        )
        return self._report(with_weights=False)[0]

    def send_weights(self) -> tuple[None, Weights]:
        return None, self._between_steps(lambda: self._trainer.smoothed.weights())

    def send_candidate(self) -> tuple[int | None, Candidate | None]:
        """The step count, for the driver, and the candidate. Neither, if training has diverged."""
        inputs = self._game.features(self._game.starts(256, np.random.default_rng(0)))

        def snapshot() -> Candidate:
            network, steps = self._trainer.smoothed, self._trainer.steps
            return Candidate(network.weights(), steps, inputs, network.evaluate(inputs))

        candidate = self._between_steps(snapshot)
        return (candidate.steps, candidate) if _finite(candidate.weights) else (None, None)

    def send_state(self, halt: bool) -> tuple[int | None, State | None]:
        """The same for a checkpoint's state. With `halt`, training stops."""
        self._halted |= halt
        state = self._between_steps(self._trainer.state)
        return (int(state["steps"]), state) if _finite(state) else (None, None)

    def _between_steps(self, work: Callable[[], Result]) -> Result:
        """Have the training thread do `work`. If a step has failed, raise its error instead."""

        def checked() -> Result:
            if self._burst and self._burst.done():
                self._burst.result()
            return work()

        return self._thread.submit(checked).result()

    def _begin(self) -> None:
        self._burst = self._burst or self._thread.submit(self._train)

    def _train(self) -> None:
        if not self._halted:
            self._unreported += self._learner.train(BURST_SECONDS, lambda: self._progress())
            self._burst = self._thread.submit(self._train)  # Queued requests run before this.

    def _report(self, with_weights: bool) -> tuple[LearnerReport, Weights | None]:
        trainer, stretch, spent = self._trainer, self._unreported, time.process_time()
        weights = trainer.smoothed.weights() if with_weights else None
        diverged = stretch.diverged or not _finite(weights or {})
        report = LearnerReport(
            steps=trainer.steps,
            samples=stretch.steps * trainer.settings.batch,
            losses=stretch.losses,
            seconds=stretch.seconds,
            waited=stretch.waited,
            cpu_seconds=spent - self._counted,
            diverged=diverged,
            rationed=self._sampler.refused,
            path=trainer.path,
            warnings=tuple(trainer.warnings),
        )
        self._unreported, self._counted, self._sampler.refused = self._nothing, spent, False
        trainer.warnings.clear()
        return report, None if diverged else weights


def _finite(arrays: Mapping[str, np.ndarray]) -> bool:
    return all(np.isfinite(array).all() for array in arrays.values())
