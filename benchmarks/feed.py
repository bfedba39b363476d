"""Samples a second that reach a learner whose step costs nothing, at the `cluster` preset.

    python benchmarks/feed.py [--baseline CHECKOUT] [--threads 1 2] [--repeats 5]

The samples come from a full buffer in a Ray actor, as in a run. Each figure is the median of
interleaved repeats. `--baseline` also times another checkout, with one thread.
It imports by the names of release 0.1, which every checkout has.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

SECONDS = 4


def measure(threads: int) -> float:
    """With whichever checkout is on the path."""
    from cluster.config import load_config
    from cluster.games import make_compiler, make_game
    from cluster.placement import Node
    from cluster.session import local_ray

    config = load_config("cluster", ["buffer.samples_per_record=1000", "learner.device=cpu"])
    with local_ray(Node(1), 10**9):
        import numpy as np
        import ray
        import torch

        from actors.worker import Job, Worker
        from cluster.models import find_model
        from cluster.roles import BufferRole, LearnerRole
        from learner.training import Trainer

        game, weights = make_game(config), dict(find_model(None).arrays)
        worker = Worker(game, config.selfplay, 0, {}, make_compiler(game))
        played = worker.play(Job((0,), 0), weights, weights).records
        buffer = ray.remote(BufferRole).remote()
        buffer.start.remote(config, game.record, [0], None)
        ray.get(buffer.add.remote((0,), np.resize(played, config.buffer.capacity)))
        losses = torch.zeros(len(game.layout.heads))

        def free_step(trainer: Trainer, *_: object) -> torch.Tensor:
            trainer.steps += 1
            return losses

        Trainer.step, learner = free_step, LearnerRole()
        learner.start(config, threads, [0], None, None)
        first, began = learner.train(buffer, 1, 0, 0).steps, time.monotonic()
        steps = learner.train(buffer, SECONDS, 0, 0).steps - first
        rate = steps * config.learner.batch / (time.monotonic() - began)
        learner.train(None, 0.5, 0, 0)  # It must have stopped asking before Ray stops.
        return rate


def in_checkout(checkout: Path, threads: int) -> float:
    variables = os.environ | {"PYTHONPATH": str(checkout.absolute()), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, __file__, "--measure", str(threads)]
    return float(subprocess.check_output(command, env=variables))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--measure", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(measure(options.measure), flush=True)
        os._exit(0)  # The learner's thread would train on.
    cases = {f"{count} threads": (Path(__file__).parents[1], count) for count in options.threads}
    cases |= {"baseline": (options.baseline, 1)} if options.baseline else {}
    rounds = [[in_checkout(*case) for case in cases.values()] for _ in range(options.repeats)]
    for name, rates in zip(cases, zip(*rounds, strict=True), strict=True):
        found = {"median": statistics.median(rates), "least": min(rates), "most": max(rates)}
        print(json.dumps({"case": name} | {key: round(rate) for key, rate in found.items()}))


if __name__ == "__main__":
    main()
