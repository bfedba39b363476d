"""What limits a large run, measured through the real driver, buffer, checkpoints and Ray.

    python benchmarks/control.py [load] [cores]

load   64 workers send ready-made records, and a learner only samples them. It runs with the
       `cluster` preset's buffer and with a tenth of it, to compare the driver's memory.
cores  Real workers on one core and on two, beside a learner that does nothing.
"""

import os

from cluster.environment import OFFLINE_RAY

# Before Ray is imported, which `train` would otherwise see to.
os.environ.update(OFFLINE_RAY, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", OMP_NUM_THREADS="1")

import argparse
import json
import resource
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

from actors.worker import Job
from cluster.games import make_game
from cluster.run.config import Config
from cluster.run.directory import RunDirectory
from cluster.runtime import train
from cluster.runtime.actors.learner import LearnerReport, LearnerRole
from cluster.runtime.driver import run_actors
from cluster.runtime.placement import Node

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
    def start(self, config: Config, *arguments: Any) -> str:
        from learner.learner import Stretch  # The driver must not import torch.

        device, rows = super().start(config, *arguments), 4 * config.learner.batch

        def draw(seconds: float, progress: Any) -> Any:
            began, buffer, steps = time.monotonic(), self._sampler.buffer, 0
            while buffer and time.monotonic() < began + seconds:
                drawn = ray.get([buffer.sample.remote(rows) for _ in range(4)])
                steps += 4 * sum(records is not None for records in drawn)
            return Stretch(steps, seconds, 0 if steps else seconds, {})

        self._learner.train = draw
        return device


class IdleLearner(LearnerRole):
    def train(self, *_: object) -> LearnerReport:
        return LearnerReport(0, 0, {}, 1, 1, 0, self._trainer.network.weights())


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
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000
    finally:
        own.terminate()
    took = change.pop("time")
    rates = {f"{name}_per_second": round(count / took, 3) for name, count in change.items()}
    return rates | {"driver_peak_megabytes": peak}


def _measure(preset: str, workers: int, seconds: float, *more: str) -> dict[str, float]:
    overrides = [*LITTLE_GATE, *more, f"cluster.workers={workers}"]
    with tempfile.TemporaryDirectory() as folder, chdir(folder), redirect_stdout(sys.stderr):
        rates = ThreadPoolExecutor().submit(_watch, RunDirectory(Path("run")), workers, seconds)
        train.train(preset, Path("run"), overrides=overrides)
        return rates.result(timeout=1)


def load(capacity: int) -> dict[str, float]:
    run_actors.WorkerRole, run_actors.LearnerRole = ReadyMadeWorker, SamplingLearner
    train.local_node = lambda config: Node(WORKERS)
    return _measure("cluster", WORKERS, 25, f"buffer.capacity={capacity}")


def on_cores(count: int) -> dict[str, float]:
    run_actors.LearnerRole, own = IdleLearner, psutil.Process()
    own.cpu_affinity(own.cpu_affinity()[:count])
    return _measure("default", count, 15)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["load", "cores"])
    cases = {
        "load": [[load, capacity] for capacity in (500_000, 5_000_000)],
        "cores": [[on_cores, count] for count in (1, 2)],
    }
    for name in parser.parse_args().cases:
        for function, *arguments in cases[name]:
            # Forked, the stand-ins stay in `__main__`, whose classes Ray sends whole.
            with ProcessPoolExecutor(1, get_context("fork")) as process:
                found = process.submit(function, *arguments).result()
            print(json.dumps({"case": " ".join(map(str, [name, *arguments])), **found}), flush=True)


if __name__ == "__main__":
    main()
