"""Time per record and memory, with ten times the buffer and ten times the concurrent games.

python benchmarks/scaling.py
"""

import json
import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np

from actors.buffer import BufferSettings, ReplayBuffer
from actors.worker import Job, SelfPlaySettings, Worker
from cluster.games import make_compiler
from cluster.run.config import load_config
from mancala.lookup import find_model
from mancala.training.game import Kalah

GAME = Kalah(load_config().kalah)
JOB_RECORDS, SAMPLE_ROWS = 16_384, 8192


def peak_megabytes(work: Callable[[], object]) -> float:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def microseconds_each(work: Callable[[int], int], seconds: float) -> float:
    """`work` takes a call's number and returns how many records it handled."""
    began, records, calls = time.process_time(), 0, 0
    while (spent := time.process_time() - began) < seconds:
        records, calls = records + work(calls), calls + 1
    return 1e6 * spent / records


def buffer_case(capacity: int) -> dict[str, float]:
    make = partial(
        ReplayBuffer, BufferSettings(capacity=capacity, samples_per_record=1000), GAME.record, [0]
    )
    buffer, records = make(), np.ones(JOB_RECORDS, GAME.record)
    buffer.add("full", np.ones(capacity, GAME.record))
    return {
        "capacity": capacity,
        "add_microseconds": microseconds_each(
            lambda job: buffer.add(job, records) * JOB_RECORDS, 1
        ),
        "sample_microseconds": microseconds_each(lambda _: len(buffer.sample(SAMPLE_ROWS)), 0.5),
        "megabytes": peak_megabytes(make),
    }


def games_case(games: int) -> dict[str, float]:
    worker = Worker(GAME, SelfPlaySettings(games=games), 0, {}, make_compiler(GAME))
    weights = dict(find_model(None).arrays)

    def play(job: int) -> int:
        return len(worker.play(Job((games, job + 2), job), weights).records)

    play(-2)
    return {
        "games": games,
        "microseconds": microseconds_each(play, 6),
        "megabytes": peak_megabytes(lambda: play(-1)),
    }


if __name__ == "__main__":
    config = load_config()
    for factor in (1, 10):
        print(json.dumps(buffer_case(factor * config.buffer.capacity)), flush=True)
    for factor in (1, 10):
        print(json.dumps(games_case(factor * config.selfplay.games)), flush=True)
