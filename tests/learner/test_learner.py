import time

import numpy as np
import pytest
import torch
from toy import Pig
from training import SMALL, new_trainer, new_worker

from actors.worker import Job
from learner.learner import Learner, as_tensors
from learner.settings import LearnerSettings
from learner.training import Trainer, head_loss
from selfplay_common.errors import InputError
from selfplay_common.seam import Batch, Head, Layout


@pytest.fixture(scope="module")
def records(kalah):
    return new_worker(kalah).play(Job((1,), 0), new_trainer(kalah).network.weights()).records


def source(kalah, records):
    rng = np.random.default_rng(0)
    return lambda count: kalah.batch(rng.choice(records, count), rng)


def test_cross_entropy_leaves_out_illegal_entries_and_unweighted_rows():
    logits = torch.tensor([[1.0, 2.0, 50.0], [0.0, 9.0, 0.0]])
    targets, weights = (
        torch.tensor([[0.25, 0.75, -1.0], [1.0, 0.0, 0.0]]),
        torch.tensor([[1.0], [0.0]]),
    )
    expected = torch.nn.functional.cross_entropy(logits[:1, :2], targets[:1, :2]) / 2
    assert head_loss(Head("policy", 3, "cross_entropy"), logits, targets, weights) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("optimiser", ["adamw", "soap"])
def test_a_restored_trainer_takes_the_same_steps(kalah, records, optimiser):
    batch, first = as_tensors(source(kalah, records)(256)), new_trainer(kalah, optimiser=optimiser)
    first.network.adapt_to(batch.features)
    losses = [first.step(batch, 0) for _ in range(45)]
    assert (losses[-1] < losses[0]).all()
    second = new_trainer(kalah, seed=1, optimiser=optimiser)
    second.restore(first.state())
    for _ in range(20):
        torch.testing.assert_close(
            second.step(batch, 0), first.step(batch, 0), atol=1e-4, rtol=1e-3
        )


def test_the_smoothed_network_is_a_moving_average_that_resumes_and_ends_as_the_network(
    kalah, records
):
    batch, first = as_tensors(source(kalah, records)(64)), new_trainer(kalah, smoothing=1)
    second, seen = new_trainer(kalah, seed=1, smoothing=1), {}
    for step in range(1, 97):
        first.step(batch, 0)
        seen[step] = first.network.weights()["value_w2"]
        if step == 70:
            second.restore(first.state())
        elif step > 70:
            second.step(batch, 0)
    # It begins at step 32, and covers the steps so far, or fewer while the rate warms up.
    expected = seen[32]
    for step, covered in ((48, 48 * 48 / 50), (64, 64), (80, 80), (96, 96)):
        expected = expected + (seen[step] - expected) * 16 / covered
    assert np.abs(expected - seen[96]).max() > 0.01
    for trainer in (first, second):
        np.testing.assert_allclose(trainer.smoothed.weights()["value_w2"], expected, atol=1e-4)
    for _ in range(16):
        first.step(batch, 0.99)
    assert first.smoothed is first.network


def test_threads_share_a_step_without_changing_it(kalah, records):
    batch, settings = as_tensors(source(kalah, records)(301)), LearnerSettings(device="cpu")
    one, three = (Trainer(kalah.layout, SMALL, settings, 0, threads) for threads in (1, 3))
    torch.testing.assert_close(three.step(batch, 0), one.step(batch, 0))
    for found, expected in zip(three.network.parameters(), one.network.parameters(), strict=True):
        torch.testing.assert_close(found.grad, expected.grad, atol=1e-5, rtol=1e-3)
    assert all((three.step(batch, 0) < 10).all() for _ in range(3))


def test_the_learning_rate_is_zero_at_the_end_of_the_time(kalah, records):
    batch, trainer = as_tensors(source(kalah, records)(64)), new_trainer(kalah)
    trainer.step(batch, 0)
    before = trainer.network.weights()
    trainer.step(batch, 1)
    assert all((trainer.network.weights()[name] == before[name]).all() for name in before)


def test_a_learner_without_data_waits_and_returns():
    stretch = Learner(new_trainer(Pig()), lambda count: None).train(0.2, lambda: 0)
    assert stretch.steps == 0 and stretch.waited > 0.1 and not stretch.diverged


def train_for(learner, steps):
    deadline = time.monotonic() + 120
    while learner.trainer.steps < steps and time.monotonic() < deadline:
        stretch = learner.train(0.1, lambda: 0)
    return stretch


def test_a_learner_trains_on_what_it_fetches(kalah, records):
    learner = Learner(new_trainer(kalah), source(kalah, records))
    early, late = train_for(learner, 1), train_for(learner, learner.trainer.steps + 300)
    assert late.losses["value"] < early.losses["value"]


def test_the_most_features_cost_memory_in_proportion_and_are_learnt_from():
    layout, asked = Layout(16_384, (Head("value", 1, "tanh"),), least_deviation=0.25), []
    features = np.random.default_rng(0).integers(2, size=(64, layout.inputs)).astype(np.float32)

    def fetch(count):
        asked.append(count)
        rows = features[np.arange(count) % 64]
        return Batch(rows, {"value": rows[:, :1] - 0.5}, {"value": np.ones((count, 1))})

    trainer = Trainer(layout, SMALL, LearnerSettings(device="cpu", batch=64), 0)
    learner = Learner(trainer, fetch)
    early, late = (learner.train(np.inf, lambda: 0, last).losses["value"] for last in (25, 40))
    assert late < early / 5 and max(asked) * features[0].nbytes <= 2**25
    stored = sum(array.size for array in trainer.state().values())
    assert stored < 5 * sum(parameter.numel() for parameter in trainer.network.parameters())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_the_gpu_learns_in_mixed_precision_and_resumes_on_the_cpu(kalah, records):
    trainer = new_trainer(kalah, device="auto")
    learner = Learner(trainer, source(kalah, records))
    early, late = train_for(learner, 1), train_for(learner, trainer.steps + 300)
    assert trainer.device.type == "cuda" and late.losses["value"] < early.losses["value"]
    assert trainer.mixed_precision == (torch.cuda.get_device_capability()[0] >= 8)
    assert as_tensors(source(kalah, records)(8), pinned=True).features.is_pinned()
    on_cpu, features = new_trainer(kalah), kalah.features(records["position"])
    on_cpu.restore(trainer.state())
    np.testing.assert_allclose(
        on_cpu.network.evaluate(features), trainer.network.evaluate(features), atol=1e-2
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_missing_gpu_is_refused():
    with pytest.raises(InputError, match="no CUDA GPU"):
        new_trainer(Pig(), device="cuda")
