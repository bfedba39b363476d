"""Learning people's plays: a dataset as batches, and the policy as the registry sees it."""

from functools import lru_cache

import numpy as np
from numpy.random import Generator

from backgammon.engine.features import features
from backgammon.engine.plays import Indices
from backgammon.engine.rules import legal_plays, results
from backgammon.engine.steps import every_step, first_labels, firsts, legal_steps, lengths
from backgammon.moves import chunks
from backgammon.policies import policy_from, step_inputs
from backgammon.settings import BackgammonSettings
from backgammon.training.dataset import Dataset
from backgammon.training.game import LEAST_DEVIATION, Backgammon
from backgammon.training.opponents import follower
from backgammon.training.players import ChoosingPlayer
from backgammon.weights import KINDS
from selfplay_common.arrays import Evaluator
from selfplay_common.seam import Batch, Head, Layout

CHOICES = 16
"""Plays that a scorer compares at a time: the one made, and others drawn at random."""


class Imitation(Backgammon):
    """Backgammon for a policy of one kind, whose models play but never explore."""

    def __init__(self, kind: str) -> None:
        super().__init__(BackgammonSettings())
        self.name, self.kind = f"backgammon-{kind}", kind
        inputs, heads = KINDS[kind]
        head = Head("policy", heads["policy"], "any_of")
        self.layout = Layout(inputs, (head,), least_deviation=LEAST_DEVIATION)

    def contender(self, evaluator: Evaluator) -> ChoosingPlayer:
        return follower(policy_from(self.kind, evaluator))


class Examples:
    """The plays that had an alternative, in a new order each epoch. `draw` goes on from `drawn`."""

    def __init__(self, dataset: Dataset, kind: str, seed: int, drawn: int = 0) -> None:
        open_ = np.zeros(len(dataset), np.bool_)
        for rows, _, plays in chunks(dataset.turns):
            open_[rows] = plays.counts > 1
        self._dataset, self._seed, self._drawn = dataset[open_], seed, drawn
        self._make = _steps_batch if kind == "steps" else _plays_batch
        self._order = lru_cache(1)(self._shuffled)

    def __len__(self) -> int:
        return len(self._dataset)

    def draw(self, count: int) -> Batch:
        rng = np.random.default_rng([self._seed, 1, self._drawn])
        epochs, places = np.divmod(self._drawn + np.arange(count), len(self))
        rows = [self._order(epoch)[places[epochs == epoch]] for epoch in np.unique(epochs)]
        self._drawn += count
        return self._make(self._dataset[np.concatenate(rows)], rng)

    def _shuffled(self, epoch: int) -> Indices:
        return np.random.default_rng([self._seed, 0, epoch]).permutation(len(self))


def _plays_batch(some: Dataset, rng: Generator) -> Batch:
    """Make a batch that compares the play made with others drawn at random.

    Where only a step is known, any play that it can begin counts as the one made.
    """
    plays = legal_plays(some.boards, some.dice)
    made = plays.codes == some.codes[plays.owners]
    if not some.whole.all():
        found, named = firsts(some.turns, plays), first_labels(some.codes, some.sides)
        made[found.plays[(found.labels == named[found.rows]) & ~some.whole[found.rows]]] = True
    luck = rng.random(len(made))
    luck[plays.best(luck + made)] = 1
    drawn, kept = plays.top(luck, CHOICES)
    cells, targets = (drawn.owners, drawn.places), np.full((len(some), CHOICES), -1, np.float32)
    slots = np.zeros(targets.shape, np.int64) + drawn.starts[:-1, None]
    targets[cells], slots[cells] = made[kept], np.arange(len(kept))
    inputs = features(results(some.boards, drawn, turn=True))[slots]
    return Batch(inputs, {"policy": targets}, {"policy": np.ones((len(some), 1), np.float32)})


def _steps_batch(some: Dataset, rng: Generator) -> Batch:
    """Make a batch of one random step of each play, to be picked out from the legal steps."""
    stages, labels = every_step(some.turns, some.codes)
    counts = lengths(some.codes)
    owners = np.concatenate([np.flatnonzero(counts > taken) for taken in range(4)])
    rows = np.lexsort((rng.random(len(owners)), owners))[np.cumsum(counts) - 1]
    turns = stages.take(rows)
    targets = np.where(legal_steps(turns) >= 0, 0, -1).astype(np.float32)
    targets[np.arange(len(rows)), labels[rows]] = 1
    weights = (counts / counts.mean()).astype(np.float32)[:, None]
    return Batch(step_inputs(turns), {"policy": targets}, {"policy": weights})
