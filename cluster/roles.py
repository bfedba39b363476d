"""The four kinds of Ray actor. Each wraps a plain class, and every call on it is short.

Constructors take nothing, so that starting an actor cannot fail; `start` does the setting up.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import ray
from filelock import FileLock
from ray.exceptions import RayError, RayTaskError

from actors.buffer import ReplayBuffer
from actors.game import Game
from actors.worker import Job, Worker
from cluster.config import Config
from cluster.games import make_compiler, make_game
from common.arrays import Weights
from common.files import cache_dir
from common.seam import Batch, Candidate
from gate.gate import Gate, Rung, Verdict
from gate.ratings import Pairing
from learner.inference import choose_path

Files = Mapping[str, bytes]
State = dict[str, np.ndarray]
BUFFER_SECONDS = 10
"""How long a worker or the learner waits for the buffer before going on without it."""


@dataclass(frozen=True)
class Delivery:
    """What a job came to. The counts are zero if the buffer did not take it."""

    games: dict[str, int]
    records: int
    cpu_seconds: float


@dataclass(frozen=True)
class Lesson:
    """A stretch of training."""

    steps: int
    """In the whole run."""
    samples: int
    losses: dict[str, float]
    seconds: float
    waited: float
    cpu_seconds: float
    weights: Weights | None
    """None if training has diverged."""


def prepare_machine(config: Config) -> None:
    """Build the tables and compile the code that this machine lacks."""
    make_game(config).prepare(lambda done, total: None)
    choose_path()
    _warmed_up(config)


def _warmed_up(config: Config) -> Game:
    # Numba's cache has no lock, so every actor on a new machine would compile everything.
    game = make_game(config)
    cache_dir().mkdir(parents=True, exist_ok=True)
    with FileLock(cache_dir() / "kernels.lock", timeout=config.cluster.timeout_seconds):
        game.warm_up()
    return game


class WorkerRole:
    def start(self, config: Config, files: Files) -> str:
        """Returns how this worker runs networks."""
        game, precision = _warmed_up(config), config.cluster.precision
        device = "cuda" if config.cluster.worker_gpus else "cpu"
        compiler = make_compiler(game, precision, device)
        self._worker = Worker(game, config.selfplay, config.seed, files, compiler)
        return str(choose_path(precision=precision, device=device))

    def play(self, job: Job, weights: Weights, champion: Weights | None, buffer: Any) -> Delivery:
        began = time.process_time()
        played = self._worker.play(job, weights, champion)
        delivery = Delivery(played.games, len(played.records), time.process_time() - began)
        try:
            if ray.get(buffer.add.remote(job.id, played.records), timeout=BUFFER_SECONDS):
                return delivery
        except RayTaskError:
            raise
        except RayError:
            pass  # The driver is replacing the buffer.
        return replace(delivery, games={}, records=0)


class BufferRole:
    def start(self, config: Config, record: np.dtype, seed: list[int], state: State | None) -> None:
        self._buffer = ReplayBuffer(config.buffer, record, seed)
        if state:
            self._buffer.restore(state)

    def add(self, job: tuple[int, ...], records: np.ndarray) -> bool:
        return self._buffer.add(job, records)

    def sample(self, count: int) -> np.ndarray | None:
        return self._buffer.sample(count)

    def size(self) -> int:
        return self._buffer.size

    def state(self) -> State:
        return self._buffer.state()


class LearnerRole:
    def start(
        self,
        config: Config,
        threads: int,
        seed: list[int],
        state: State | None,
        initial: Weights | None,
    ) -> str:
        """Returns the device that it trains on."""
        # Only this actor pays for importing torch.
        from learner.learner import Learner
        from learner.training import Trainer

        self._game, self._rng = _warmed_up(config), np.random.default_rng(seed)
        self._buffer: Any = None
        self._asked: Any = None
        self._trainer = Trainer(
            self._game.layout, config.network, config.learner, config.seed, threads
        )
        if state is not None:
            self._trainer.restore(state)
        elif initial is not None:
            self._trainer.network.load(initial)
        self._trainer.network.fused_library()  # Compiling in a step would look like a hang.
        self._learner = Learner(self._trainer, self._fetch)
        return str(self._trainer.device)

    def _fetch(self, count: int) -> Batch | None:
        records = self._draw(count)
        return None if records is None else self._game.batch(records, self._rng)

    def _draw(self, count: int) -> np.ndarray | None:
        """A request waits behind the workers' deliveries, so the next is always on its way."""
        if (buffer := self._buffer) is None:
            return None
        asked = self._asked or buffer.sample.remote(count)
        self._asked = buffer.sample.remote(count)
        try:
            return ray.get(asked, timeout=BUFFER_SECONDS)
        except RayTaskError:
            raise
        except RayError:
            return None  # The driver is replacing the buffer.

    def train(self, buffer: Any, seconds: float, progress: float, pace: float) -> Lesson:
        """`progress` is the share of the training time gone, and rises by `pace` a second."""
        self._buffer, began, cpu = buffer, time.monotonic(), time.process_time()
        stretch = self._learner.train(seconds, lambda: progress + pace * (time.monotonic() - began))
        weights = self._trainer.network.weights()
        return Lesson(
            self._trainer.steps,
            stretch.steps * self._trainer.settings.batch,
            stretch.losses,
            stretch.seconds,
            stretch.waited,
            time.process_time() - cpu,
            weights if _finite(weights) and not stretch.diverged else None,
        )

    def candidate(self) -> Candidate | None:
        """None if training has diverged."""
        rng = np.random.default_rng(0)
        inputs = self._game.features(self._game.starts(256, rng))
        network = self._trainer.network
        candidate = Candidate(
            network.weights(), self._trainer.steps, inputs, network.evaluate(inputs)
        )
        return candidate if _finite(candidate.weights) else None

    def state(self) -> State | None:
        """None if training has diverged."""
        state = self._trainer.state()
        return state if _finite(state) else None


class GateRole:
    def start(self, config: Config, files: Files) -> None:
        game = _warmed_up(config)
        compiler = make_compiler(game, config.cluster.precision)
        self._gate, self._counted = Gate(game, config.gate, config.seed, files, compiler), 0.0

    def judge(
        self,
        candidate: Candidate,
        champion: bytes | None,
        provenance: Mapping[str, str],
        seconds: float,
        rung: Rung,
    ) -> tuple[Verdict, list[Pairing], float]:
        """The verdict, its ladder games, and the CPU seconds since the last, start-up included."""
        deadline = time.monotonic() + seconds
        verdict = self._gate.judge(candidate, champion, provenance, seconds)
        pairings = []
        if verdict.promoted:
            pairings = self._gate.place(candidate, verdict, rung, deadline - time.monotonic())
        spent, self._counted = time.process_time() - self._counted, time.process_time()
        return verdict, pairings, spent


def _finite(arrays: Mapping[str, np.ndarray]) -> bool:
    return all(np.isfinite(array).all() for array in arrays.values())
