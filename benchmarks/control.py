"""What limits a large run, measured through the real driver, buffer, checkpoints and Ray.

    python benchmarks/control.py [load] [cores] [rates]

load   64 workers send ready-made records, and a learner only samples them.
cores  Real workers on one core and on two, beside a learner that does nothing.
rates  One core's records and batches a second at the `cluster` preset.
"""

import os

from cluster.environment import OFFLINE_RAY

# Before Ray is imported, which `train` would otherwise see to.
os.environ.update(OFFLINE_RAY, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", OMP_NUM_THREADS="1")

import argparse
import json
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import chdir, redirect_stdout
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import psutil
import ray

from actors.worker import Job, Worker
from cluster import team, train
from cluster.config import Config, load_config
from cluster.games import make_compiler, make_game
from cluster.models import find_model
from cluster.placement import Node
from cluster.roles import LearnerRole, Lesson
from cluster.rundir import RunDirectory

WORKERS, JOB_RECORDS = 64, 20_000
LITTLE_GATE = ["gate.probes=10", "gate.battery_pairs=1", "gate.interval_seconds=3600"]


class ReadyMadeWorker:
    record = make_game(Config()).record

    def start(self, config: Config, files: Any) -> None:
        self._records = np.ones(JOB_RECORDS, self.record)

    def play(self, job: Job, weights: Any, champion: Any, buffer: Any) -> Any:
        assert ray.get(buffer.add.remote(job.id, self._records))
        return SimpleNamespace(games={"self": 1}, records=JOB_RECORDS, cpu_seconds=0)


class SamplingLearner(LearnerRole):
    def train(self, buffer: Any, seconds: float, progress: float, pace: float) -> Lesson:
        began, samples, rows = time.monotonic(), 0, 4 * self._trainer.settings.batch
        self._buffer = buffer
        while buffer and time.monotonic() < began + seconds:
            samples += rows * (self._draw(rows) is not None)
        waited = 0 if samples else seconds
        return Lesson(0, samples, {}, seconds, waited, 0, self._trainer.network.weights())


class IdleLearner(LearnerRole):
    def train(self, buffer: Any, seconds: float, progress: float, pace: float) -> Lesson:
        time.sleep(seconds)
        return Lesson(0, 0, {}, seconds, seconds, 0, self._trainer.network.weights())


def _watch(run: RunDirectory, workers: int, seconds: float) -> dict[str, float]:
    """Rates over `seconds`, once all the workers are at work. Then stops the run."""
    own = psutil.Process()

    def reading() -> dict[str, float]:
        (buffer,) = (one for one in own.children(True) if "BufferRole" in " ".join(one.cmdline()))
        status = run.status()
        return {name: status[name] for name in ("games", "records", "samples", "restarts")} | {
            "time": status["driver"]["reported"],
            "driver_cpu": sum(own.cpu_times()[:2]),
            "buffer_cpu": sum(buffer.cpu_times()[:2]),
        }

    try:
        while not (run.exists and (now := run.status())["workers"] == workers and now["games"]):
            time.sleep(1)
        time.sleep(5)
        before = reading()
        time.sleep(seconds)
        change = {name: count - before[name] for name, count in reading().items()}
    finally:
        own.terminate()
    took = change.pop("time")
    return {f"{name}_per_second": round(count / took, 3) for name, count in change.items()}


def _measure(preset: str, workers: int, seconds: float) -> dict[str, float]:
    overrides = [*LITTLE_GATE, f"cluster.workers={workers}"]
    with tempfile.TemporaryDirectory() as folder, chdir(folder), redirect_stdout(sys.stderr):
        rates = ThreadPoolExecutor().submit(_watch, RunDirectory(Path("run")), workers, seconds)
        train.train(preset, Path("run"), overrides=overrides)
        return rates.result(timeout=1)


def load() -> dict[str, float]:
    team.WorkerRole, team.LearnerRole = ReadyMadeWorker, SamplingLearner
    train.local_node = lambda config: Node(WORKERS)
    return _measure("cluster", WORKERS, 20)


def on_cores(count: int) -> dict[str, float]:
    team.LearnerRole, own = IdleLearner, psutil.Process()
    own.cpu_affinity(own.cpu_affinity()[:count])
    return _measure("default", count, 15)


def rates() -> dict[str, float]:
    config, weights = load_config("cluster"), dict(find_model(None).arrays)
    game, rng = make_game(config), np.random.default_rng(0)
    worker = Worker(game, config.selfplay, 0, {}, make_compiler(game))
    worker.play(Job((0,), 0), weights, weights)
    began = time.process_time()
    jobs = [worker.play(Job((job,), job), weights, weights).records for job in range(1, 4)]
    played, records = time.process_time(), np.concatenate(jobs)
    chunk = rng.choice(records, 4 * config.learner.batch)
    drawn = time.process_time()
    for _ in range(20):
        game.batch(chunk, rng)
    return {
        "records_per_job": len(records) / len(jobs),
        "records_per_second": len(records) / (played - began),
        "batch_rows_per_second": 20 * len(chunk) / (time.process_time() - drawn),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["load", "cores", "rates"])
    cases = {"load": [[load]], "cores": [[on_cores, n] for n in (1, 2)], "rates": [[rates]]}
    for name in parser.parse_args().cases:
        for function, *arguments in cases[name]:
            # Forked, the stand-ins stay in `__main__`, whose classes Ray sends whole.
            with ProcessPoolExecutor(1, get_context("fork")) as process:
                found = process.submit(function, *arguments).result()
            print(json.dumps({"case": " ".join(map(str, [name, *arguments])), **found}), flush=True)


if __name__ == "__main__":
    main()
