"""What a second replica of the learner gains, and what their exchange of gradients costs.

    python benchmarks/replicas.py

One learner on one core and a whole batch takes turns with two replicas, each on a core and half
of it. They meet over gloo on loopback. Times are medians, in milliseconds a step.
"""

import json
import socket
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

import numpy as np
import torch

from actors.worker import Job, Worker
from cluster.games import make_compiler, make_game
from cluster.run.config import load_config
from learner.learner import as_tensors
from learner.replicas import Replicas
from learner.settings import LearnerSettings, NetworkSettings
from learner.training import Tensors, Trainer
from mancala.lookup import find_model

CASES = [(64, 1, 256), (64, 1, 2048), (128, 2, 2048), (192, 4, 2048), (224, 6, 16384)]
"""Width, blocks and batch."""
STEPS, ROUNDS = 20, 3
"""SOAP's work comes round every twenty steps."""


def milliseconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    for _ in range(STEPS):
        work()
    return 1000 * (time.perf_counter() - began) / STEPS


def replica(rank: int, first: Any, samples: Tensors) -> list[dict[str, Any]]:
    replicas, layout, found = Replicas(), make_game(load_config()).layout, []
    replicas.join(first, "127.0.0.1", rank=rank, count=2, device="cpu", seconds=600)

    def together(trainer: Trainer, batch: Tensors) -> None:
        replicas.least(0, 0, 0)  # As the learner does before each step.
        trainer.step(batch, 0)

    def exchange(gradients: torch.Tensor) -> None:
        replicas.least(0, 0, 0)
        replicas.average(gradients)

    for width, blocks, rows in CASES:
        shape = NetworkSettings(width=width, blocks=blocks)
        make = partial(Trainer, layout, shape, LearnerSettings(device="cpu"), 0, 1)
        alone, shared, times = make(), make(replicas.average), defaultdict(list)
        whole, half = (samples.rows(slice(rank, rows, one), alone.device) for one in (1, 2))
        half = half.mapped(torch.Tensor.contiguous)
        gradients = torch.zeros(sum(part.numel() for part in alone.network.parameters()))
        for _ in range(ROUNDS):
            if rank == 0:
                times["one"].append(milliseconds(partial(alone.step, whole, 0)))
            replicas.least(0)
            times["two"].append(milliseconds(partial(together, shared, half)))
            times["exchange"].append(milliseconds(partial(exchange, gradients)))
        case = {"network": f"{width}x{blocks}", "batch": rows, "megabytes": gradients.nbytes / 1e6}
        found.append(case | {name: round(statistics.median(times[name]), 2) for name in times})
    return found


def main() -> None:
    config, weights = load_config(), dict(find_model(None).arrays)
    game, rng = make_game(config), np.random.default_rng(0)
    worker = Worker(game, config.selfplay, 0, {}, make_compiler(game))
    records = worker.play(Job((0,), 0), weights).records
    samples = as_tensors(game.batch(rng.choice(records, max(case[2] for case in CASES)), rng))
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        ProcessPoolExecutor(2, get_context("spawn")) as pool,
    ):
        found, _ = pool.map(replica, (0, 1), (listener, listener.getsockname()), [samples] * 2)
    for case in found:
        print(json.dumps(case | {"gain": round(case["one"] / case["two"], 2)}))


if __name__ == "__main__":
    main()
