"""Compare recipes at equal CPU time, on several seeds and on positions solved here.

    python benchmarks/recipes.py --seconds 60 --seeds 3 "" "kalah.search.simulations=64"

Each argument is one recipe: space-separated overrides of the preset. The worker and the learner
take turns on one core as they would share two: the worker has at most half. There is no gate.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"

import argparse
import json
import time

import numpy as np

from actors.buffer import ReplayBuffer
from actors.worker import Job, Worker
from cluster.config import Config, load_config
from cluster.games import make_compiler, read_opponents
from common.arrays import Weights
from common.files import cache_dir
from learner.learner import as_tensors
from learner.training import Trainer
from mancala.endgames import open_table
from mancala.forward import network_from
from mancala.game import Kalah
from mancala.probes import solved_positions
from mancala.solver import Solver
from mancala.suite import Suite, score
from mancala.variant import Variant

STONES = range(9, 36)
POSITIONS = 30_000


def own_suite() -> Suite:
    path = cache_dir() / "recipe-positions.npz"
    if not path.exists():
        solver, rng = Solver(open_table(Variant(), 22), bits=23), np.random.default_rng(2026)
        suite = solved_positions(Variant(), solver, STONES, POSITIONS, rng)
        np.savez(path, **vars(suite))
    return Suite(**np.load(path))


def train(config: Config, seconds: float) -> tuple[Weights, dict[str, int]]:
    game, rng = Kalah(config.kalah), np.random.default_rng(config.seed)
    files = read_opponents(game, config.selfplay.fixed_opponents)
    compiler = make_compiler(game, config.cluster.precision)
    worker = Worker(game, config.selfplay, config.seed, files, compiler)
    buffer = ReplayBuffer(config.buffer, game.record, [config.seed])
    trainer = Trainer(game.layout, config.network, config.learner, config.seed)
    worker.play(Job((0,), 0), trainer.network.weights())  # Compiles, outside the time.
    began, playing, jobs = time.process_time(), 0.0, 0
    while (spent := time.process_time() - began) < seconds:
        owed = config.buffer.least_samples_per_record * buffer.added > buffer.drawn
        if (owed or playing > spent / 2) and (
            records := buffer.sample(config.learner.batch)
        ) is not None:
            batch = as_tensors(game.batch(records, rng))
            if trainer.steps == 0:
                trainer.network.adapt_to(batch.features)
            trainer.step(batch, spent / seconds)
            continue
        jobs += 1
        buffer.add(jobs, worker.play(Job((jobs,), jobs), trainer.network.weights()).records)
        playing += time.process_time() - began - spent
    counts = {"games": jobs * config.selfplay.games, "records": buffer.added}
    return trainer.network.weights(), counts | {"samples": buffer.drawn}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="+")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    options, suite = parser.parse_args(), own_suite()
    for recipe in options.recipes:
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            config = load_config(options.preset, [f"seed={seed}", *recipe.split()])
            weights, counts = train(config, options.seconds)
            network = network_from(make_compiler(Kalah(config.kalah))(weights))
            found = score(network, suite, Variant())
            shares = {
                name: round(100 * vars(found)[name], 2) for name in ("value", "policy", "puct")
            }
            print(json.dumps({"recipe": recipe, "seed": seed, **shares, **counts}), flush=True)


if __name__ == "__main__":
    main()
