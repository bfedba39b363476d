"""The actor that plays jobs of self-play games, and delivers their records to the buffer."""

import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayError, RayTaskError

from actors.worker import Job, Worker
from cluster.games import make_compiler, worker_path, worker_precision
from cluster.run.config import Config
from cluster.runtime.actors.buffer import BUFFER_SECONDS
from cluster.runtime.actors.setup import Files, warmed_up
from cluster.runtime.handles import ObjectHandle
from selfplay_common.arrays import Weights


@dataclass(frozen=True)
class Delivery:
    """The totals of one finished job. The counts are zero if the buffer did not take it."""

    games: dict[str, int]
    records: int
    cpu_seconds: float


class WorkerRole:
    def start(self, config: Config, files: Files) -> str:
        """Set up the worker, and return a description of its inference path."""
        game, precision = warmed_up(config), worker_precision(config)
        device = "cuda" if config.cluster.worker_gpus else "cpu"
        compiler = make_compiler(game, precision, device)
        self._new_worker = partial(Worker, game, config.selfplay, config.seed, files, compiler)
        self._worker = self._new_worker()
        return str(worker_path(config, device))

    def play(
        self,
        job: Job,
        weights: ObjectHandle[Weights],
        champion: ObjectHandle[Weights] | None,
        buffer: Any,
    ) -> Delivery:
        began = time.process_time()
        played = self._worker.play(job, weights.open(), champion.open() if champion else None)
        delivery = Delivery(played.games, len(played.records), time.process_time() - began)
        try:
            if ray.get(buffer.add.remote(job.id, played.records), timeout=BUFFER_SECONDS):
                return delivery
        except RayTaskError:
            raise
        except RayError:
            pass  # The driver is replacing the buffer.
        return replace(delivery, games={}, records=0)

    def send_records(
        self, job: Job, weights: ObjectHandle[Weights], champion: ObjectHandle[Weights] | None
    ) -> tuple[Delivery, np.ndarray]:
        """In lockstep, play a job with new players: what old ones remember could sway a move."""
        began = time.process_time()
        records, games = self._new_worker().play(
            job, weights.open(), champion.open() if champion else None
        )
        return Delivery(games, len(records), time.process_time() - began), records
