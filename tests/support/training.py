"""A few seconds of the real pipeline, without Ray."""

import numpy as np

from actors.worker import Job, SelfPlaySettings, Worker
from cluster.games import make_compiler
from learner.learner import as_tensors
from learner.settings import LearnerSettings, NetworkSettings
from learner.training import Trainer
from selfplay_common.arrays import network_from
from selfplay_common.seam import Candidate
from selfplay_rules.training.export import Trained

SMALL = NetworkSettings(width=32, blocks=1, head_width=32)


def new_trainer(game, seed=0, **settings):
    return Trainer(
        game.layout, SMALL, LearnerSettings(**{"device": "cpu", "batch": 256, **settings}), seed
    )


def new_worker(game, games=64, opponents=None):
    settings = SelfPlaySettings(games=games, opponents=opponents or {"self": 1})
    return Worker(game, settings, 0, {}, make_compiler(game))


def candidate_of(game, trainer):
    features = game.features(game.starts(32, np.random.default_rng(0)))
    network = trainer.network
    return Candidate(network.weights(), trainer.steps, features, network.evaluate(features))


def train(game, rounds):
    trainer, worker, rng = new_trainer(game), new_worker(game, 128), np.random.default_rng(0)
    for number in range(rounds):
        records = worker.play(Job((number,), number), trainer.network.weights()).records
        for _ in range(25):
            batch = as_tensors(game.batch(rng.choice(records, 256), rng))
            if trainer.steps == 0:
                trainer.network.adapt_to(batch.features)
            trainer.step(batch, number / rounds)
    return trainer


def playing_by(evaluator, engine):
    """A model with no file, ready for an analysis, a level or a review."""
    return Trained(None, engine, evaluator, network_from(evaluator))
