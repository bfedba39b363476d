"""Small networks distilled from a model, from barely at all to as well as they can be.

A strong network is too strong for a beginner even with no search, so a client that has only one
search needs weaker networks for its easy opponents.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import itemgetter

import numpy as np
from numpy.random import Generator

from learner.learner import as_tensors
from learner.settings import LearnerSettings, NetworkSettings
from learner.training import Trainer
from selfplay_common.arrays import Weights
from selfplay_common.seam import Batch
from selfplay_rules.training.export import Trained
from selfplay_rules.training.game import RulesGame
from selfplay_rules.training.players import policy_target

SHAPE = NetworkSettings(width=32, blocks=2, head_width=32)
LEARNING = LearnerSettings(device="cpu", batch=256)
POSITIONS_A_STEP, MOST_NUMBERS = 64, 2**26


def students(
    game: RulesGame, teacher: Trained, steps: Sequence[int], rng: Generator
) -> Iterator[Weights]:
    """One network's weights after each of these rising numbers of training steps."""
    engine, sizes = game.engine, game.engine.sizes
    count = min(POSITIONS_A_STEP * steps[-1], MOST_NUMBERS // (sizes.inputs + sizes.actions))
    moves = rng.integers(game.hooks.longest_game() + 1, size=count)
    states = np.unique(engine.wander(moves, rng), axis=0)
    states = states[~game.labeller.held_out(states)]
    logits, values = teacher.network(features := engine.features(states))
    if sizes.values > 1:
        values = engine.value_scale.values(teacher.evaluator(features)[:, sizes.actions :])
    values = engine.value_scale.targets(values.reshape(len(states), sizes.values))
    targets = {"policy": policy_target(logits, engine.legal(states)), "value": values}
    whole = dict.fromkeys(targets, np.ones((len(states), 1), np.float32))
    examples = as_tensors(Batch(features, targets, whole))
    layout = replace(game.layout, heads=game.layout.heads[: len(targets)])
    trainer = Trainer(layout, SHAPE, LEARNING, int(rng.integers(2**31)))
    trainer.network.adapt_to(examples.features)
    for count in steps:
        while trainer.steps < count:
            rows = rng.integers(len(states), size=LEARNING.batch)
            trainer.step(examples.mapped(itemgetter(rows)), trainer.steps / steps[-1])
        yield trainer.network.weights()
