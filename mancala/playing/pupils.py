"""Small networks that imitate a model, from barely at all to as well as they can.

A strong network is too strong for a beginner even with no search, so easy opponents for the client
have to be weaker networks.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import itemgetter

import numpy as np
from numpy.random import Generator

from learner.learner import as_tensors
from learner.settings import LearnerSettings, NetworkSettings
from learner.training import Trainer
from mancala.client.forward import Network
from mancala.client.model import Model
from mancala.engine import rules
from mancala.training.game import Kalah
from mancala.training.positions import distinct, wander
from selfplay_common.seam import Batch

SHAPE = NetworkSettings(width=32, blocks=2, head_width=32)
LEARNING = LearnerSettings(device="cpu", batch=256)
POSITIONS_A_STEP = 64


def pupils(game: Kalah, teacher: Network, steps: Sequence[int], rng: Generator) -> Iterator[Model]:
    """One pupil after each of these rising numbers of training steps."""
    variant = game.variant
    moves = rng.integers(3 * variant.total // 4 + 1, size=POSITIONS_A_STEP * steps[-1])
    positions = distinct(wander(variant, moves, rng), variant, rng)
    features, legal = game.features(positions), rules.legal(positions)
    logits, values = teacher(features)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True)) * legal + 1e-30
    targets = {
        "policy": np.where(legal, odds / odds.sum(axis=1, keepdims=True), -1),
        "value": values[:, None],
    }
    heads = tuple(head for head in game.layout.heads if head.name in targets)
    whole = dict.fromkeys(targets, np.ones((len(positions), 1), np.float32))
    lessons = as_tensors(Batch(features, targets, whole))
    trainer = Trainer(replace(game.layout, heads=heads), SHAPE, LEARNING, int(rng.integers(2**31)))
    trainer.network.adapt_to(lessons.features)
    for count in steps:
        while trainer.steps < count:
            rows = rng.integers(len(positions), size=LEARNING.batch)
            trainer.step(lessons.mapped(itemgetter(rows)), trainer.steps / steps[-1])
        pupil = Model.from_weights(
            trainer.network.weights(), variant, {"training_steps": str(count)}
        )
        yield pupil.on_scale(game.settings.labels.margin_weight)
