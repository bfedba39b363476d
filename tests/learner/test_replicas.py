"""Two replicas of the learner, in processes of their own on gloo, against one learner."""

import itertools
import math
import os
import socket
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import psutil
import pytest
import torch
from training import SMALL, new_trainer, new_worker

from actors.worker import Job
from learner.learner import CHUNK_ROWS, Learner, as_tensors
from learner.replicas import Replicas
from learner.settings import LearnerSettings
from learner.training import Trainer
from selfplay_common.seam import Batch

ROWS, STEPS = 256, 25


def learn(layout, start, optimiser, batch, rows, replicas, refusals=0):
    """The losses and state after STEPS on those `rows`, from a source that at first has none."""
    settings = LearnerSettings(device="cpu", batch=ROWS, optimiser=optimiser)
    average = replicas.average if replicas.count > 1 else None
    # A lone learner sums the same two halves, since SOAP magnifies any difference in rounding.
    trainer = Trainer(layout, SMALL, settings, 0, 1, average, shards=2 // replicas.count)
    trainer.restore(start)
    picked, calls = np.resize(rows, CHUNK_ROWS), itertools.count()
    parts = (batch.targets, batch.weights)
    chunk = Batch(batch.features[picked], *({k: part[k][picked] for k in part} for part in parts))
    learner = Learner(trainer, lambda _: chunk if next(calls) >= refusals else None, 1, replicas)
    return learner.train(math.inf, lambda: 0, last_step=STEPS).losses, trainer.state()


def replica(rank, first, layout, starts, batch):
    os.environ["GLOO_SOCKET_IFNAME"] = "fabric0"  # As a cluster's nodes may have it.
    replicas = Replicas()
    replicas.join(first, "127.0.0.1", rank=rank, count=2, device="cpu", seconds=240)
    half = np.arange(ROWS).reshape(2, -1)[rank]
    sockets = psutil.Process().net_connections()
    assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}
    replicas.follow_first([strided := (rank + torch.arange(6.0)).view(2, 3).T])
    assert strided.tolist() == [[0, 3], [1, 4], [2, 5]]
    return {
        optimiser: learn(layout, start, optimiser, batch, half, replicas, refusals=3 * rank)
        for optimiser, start in starts.items()
    }


@pytest.fixture(scope="module")
def learnt(kalah):
    """By optimiser: where they began, and what one learner and each of two replicas came to."""
    rng, starts = np.random.default_rng(0), {}
    records = new_worker(kalah).play(Job((1,), 0), new_trainer(kalah).network.weights()).records
    for optimiser in ("adamw", "soap"):
        # SOAP's first bases are those of singular matrices, which rounding alone can turn.
        trainer = new_trainer(kalah, optimiser=optimiser)
        for _ in range(STEPS // 2):
            trainer.step(as_tensors(kalah.batch(rng.choice(records, ROWS), rng)), 0)
        starts[optimiser] = trainer.state()
    batch = kalah.batch(rng.choice(records, ROWS), rng)
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        ProcessPoolExecutor(2, get_context("spawn")) as pool,
    ):
        firsts = enumerate([listener, listener.getsockname()])
        both = [pool.submit(replica, *first, kalah.layout, starts, batch) for first in firsts]
        return {
            name: (
                start,
                learn(kalah.layout, start, name, batch, np.arange(ROWS), Replicas()),
                *(one.result()[name] for one in both),
            )
            for name, start in starts.items()
        }


@pytest.mark.parametrize("optimiser", ["adamw", "soap"])
def test_two_replicas_on_half_a_batch_each_match_one_learner_on_the_whole(learnt, optimiser):
    start, (losses, whole), (shared_losses, first), (_, second) = learnt[optimiser]
    assert whole["steps"] == first["steps"] == second["steps"] == STEPS
    assert shared_losses == pytest.approx(losses, rel=1e-3)

    def weights(state):
        return np.concatenate([state[name].ravel() for name in start if "network/" in name])

    np.testing.assert_array_equal(weights(first), weights(second))
    moved = np.linalg.norm(weights(whole) - weights(start))
    assert np.linalg.norm(weights(first) - weights(whole)) < 0.02 * moved
