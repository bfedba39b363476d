"""Compare recipes at equal CPU time, on several seeds and on positions solved here.

    python benchmarks/recipes.py --seconds 60 --seeds 3 "" "kalah.search.simulations=64"

Each argument is one recipe: space-separated overrides of the preset. The worker and the learner
take turns on one core as they would share two: the worker has at most half. There is no gate.
With `--against`, each result also plays that opponent over 400 pairs of games.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"

import argparse
import json
import time

import numpy as np

from actors.buffer import ReplayBuffer
from actors.worker import Job, Worker
from cluster.games import for_variant, make_compiler, make_game, read_opponents
from cluster.run.config import Config, load_config
from cluster.run.warm_start import warm_start
from gate.match import play_pairs
from learner.learner import as_tensors
from learner.training import Trainer
from mancala.client.forward import network_from
from mancala.engine.solver import Solver
from mancala.engine.variant import Variant
from mancala.settings import KalahSettings
from mancala.training.game import Kalah
from mancala.training.probes import solved_positions
from mancala.training.suite import Suite, score
from selfplay_common.arrays import Weights
from selfplay_common.files import cache_dir

FEWEST_STONES = 9


def own_suite(variant: Variant, count: int, most_stones: int) -> Suite:
    path = cache_dir() / f"recipe-positions-{variant.name}-{count}-{most_stones}.npz"
    if not path.exists():
        table = Kalah(KalahSettings(**vars(variant))).solver.table
        solver, rng = Solver(table, bits=23), np.random.default_rng(2026)
        stones = range(FEWEST_STONES, most_stones + 1)
        np.savez(path, **vars(solved_positions(variant, solver, stones, count, rng)))
    return Suite(**np.load(path))


def train(config: Config, seconds: float) -> tuple[Weights, dict[str, int]]:
    game, rng = make_game(config), np.random.default_rng(config.seed)
    config, initial = warm_start(for_variant(config, game, lambda _: None), [], game)
    files = read_opponents(game, config.selfplay.fixed_opponents)
    compiler = make_compiler(game, config.cluster.precision)
    worker = Worker(game, config.selfplay, config.seed, files, compiler)
    buffer = ReplayBuffer(config.buffer, game.record, [config.seed])
    trainer = Trainer(game.layout, config.network, config.learner, config.seed)
    if initial:
        trainer.network.load(initial)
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
    parser.add_argument("--positions", type=int, default=30_000)
    parser.add_argument("--most-stones", type=int, default=35)
    parser.add_argument("--against")
    options = parser.parse_args()
    for recipe in options.recipes:
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            config = load_config(options.preset, [f"seed={seed}", *recipe.split()])
            weights, counts = train(config, options.seconds)
            game, rng = Kalah(config.kalah), np.random.default_rng(0)
            evaluator = make_compiler(game)(weights)
            suite = own_suite(game.variant, options.positions, options.most_stones)
            found = score(network_from(evaluator), suite, game.variant)
            shares = {
                name: round(100 * vars(found)[name], 2) for name in ("value", "policy", "puct")
            }
            if name := options.against:
                opponent = game.opponent(name, read_opponents(game, [name]), make_compiler(game))
                openings = game.openings(400, rng)
                points = play_pairs(game, game.contender(evaluator), opponent, openings, rng)
                shares[name] = round(100 * float(points.mean()), 1)
            print(json.dumps({"recipe": recipe, "seed": seed, **shares, **counts}), flush=True)


if __name__ == "__main__":
    main()
