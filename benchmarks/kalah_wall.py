"""What limits a Kalah network: its labels, its positions, or its size and training?

    python benchmarks/kalah_wall.py

First it scores the shipped champion, and the labels that its self-play makes, on `solved` by the
stones in play. Then it trains networks on exact labels alone, for positions of 11 to 24 stones, and
scores them on others of that size. The training positions come from the champion's favourite moves
with self-play's detours, or from the shallow players that the test positions come from.
"""

import json
import multiprocessing
import sys
import time

import numpy as np

sys.path.append(sys.path.pop(0) + "/..")  # This folder's selfplay.py would hide the package.

from cluster.games import make_compiler, make_game
from cluster.run.config import load_config
from learner.learner import as_tensors
from learner.settings import NetworkSettings
from learner.training import Trainer
from mancala.engine import rules
from mancala.engine.held_out import pit_keys, suite_path
from mancala.lookup import find_model
from mancala.training.probes import solved_positions
from mancala.training.records import SURE_VISITS
from selfplay_common.arrays import Evaluator
from selfplay_common.machine import cores
from selfplay_rules.engine.engine import ILLEGAL, States
from selfplay_rules.engine.position_files import read_suite
from selfplay_rules.engine.suite import Suite

STONES, RECORDS = range(11, 25), 2_000_000
SIZES, SAMPLES = ((64, 2), (128, 4), (224, 6)), (500_000, 1_500_000, 4_500_000)
config, rng = load_config("default"), np.random.default_rng(0)
game = make_game(config)
engine, compiler = game.engine, make_compiler(game)
champion = compiler(dict(find_model("champion").arrays))


def scores(evaluator: Evaluator, suite: Suite) -> dict[str, float]:
    heads = suite.agreement(engine, engine.network(evaluator)).items()
    return {head: round(100 * right[counted].mean(), 1) for head, (counted, right) in heads}


def score_the_labels() -> None:
    suite = read_suite(game.notation, str(suite_path("solved")))
    stones, explorer = rules.stones_left(suite.states), game.explorer(champion)
    for least, most in ((11, 24), (25, 32), (33, 44)):
        band = suite[(least <= stones) & (stones <= most)]
        notes = explorer.decide(band.states, rng).notes
        value = (np.sign(notes["value"]) == np.sign(band.best))[band.best != 0].mean()
        policy = band.keeps_best(notes["policy"].argmax(axis=1))[band.critical].mean()
        labels = {"value": round(100 * value, 1), "policy": round(100 * policy, 1)}
        found = {"stones": [least, most], "rows": len(band), "champion": scores(champion, band)}
        print(json.dumps(found | {"labels": labels}), flush=True)


def positions(by_champion: bool, hidden: np.ndarray) -> States:
    met = list[States]()
    while sum(map(len, met)) < RECORDS:
        states = game.starts(8192, rng)
        while len(states):
            if by_champion:
                logits = engine.network(champion)(engine.features(states))[0]
                actions = engine.best_actions(states, logits, rng)
                astray = rng.random(len(states)) < game.recipe.random_moves
                actions[astray] = engine.detours(states, astray, rng)
            else:
                actions = engine.shallow(states, 3, 0.175, rng)
            states = engine.play(states, actions)
            left = rules.stones_left(states)
            states = states[going := (left >= STONES[0]) & rules.undecided(states, engine.variant)]
            met.append(states[left[going] <= STONES[-1]])
    found = np.concatenate(met)
    return found[~np.isin(pit_keys(found), hidden)]


def exact_records(by_champion: bool) -> np.ndarray:
    states = positions(by_champion, pit_keys(test.states))
    margins, records = engine.oracle.margins(states), np.zeros(len(states), game.record)
    records["position"], records["proven"], records["margins"] = states, True, margins
    records["value"] = engine.utility(margins.max(axis=1))
    records["trust"] = SURE_VISITS * (margins > ILLEGAL)
    return records[rng.permutation(len(records))]


def train(size: tuple[int, int], samples: int, source: str) -> None:
    shape, batch = NetworkSettings(width=size[0], blocks=size[1]), config.learner.batch
    trainer, began = Trainer(game.layout, shape, config.learner, 0), time.process_time()
    for first in range(0, samples, batch):
        some = records[source].take(np.arange(first, first + batch), mode="wrap")
        tensors = as_tensors(game.batch(some, rng))
        if not first:
            trainer.network.adapt_to(tensors.features)
        trainer.step(tensors, first / samples)
    found = {"network": size, "samples": samples, "positions": source}
    found |= {"cpu_seconds": round(time.process_time() - began)}
    print(json.dumps(found | scores(compiler(trainer.network.weights()), test)), flush=True)


if __name__ == "__main__":
    score_the_labels()
    test = solved_positions(engine, STONES, 40_000, rng)
    print(json.dumps({"rows": len(test), "champion": scores(champion, test)}), flush=True)
    forking = multiprocessing.get_context("fork")
    with forking.Pool(cores()) as pool:
        records = dict(zip(("own", "shallow"), pool.map(exact_records, (True, False)), strict=True))
    trials = [(size, samples, "own") for samples in SAMPLES[::-1] for size in SIZES[::-1]]
    with forking.Pool(cores()) as pool:
        pool.starmap(train, [*trials, (SIZES[1], SAMPLES[1], "shallow")], chunksize=1)
