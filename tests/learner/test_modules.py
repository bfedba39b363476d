"""Training a user's own module, against plain torch, and under the stand-in for graphs."""

import copy

import numpy as np
import pytest
import torch
from graphs import taped
from torch.nn import functional

from learner import training
from learner.learner import as_tensors, seeded_steps
from learner.settings import LearnerSettings, NetworkSettings
from learner.training import WARM_UP_STEPS, Trainer
from selfplay_common.seam import Batch, Head, Layout
from selfplay_common.user_files import UserFile

LAYOUT = Layout(48, (Head("policy", 5, "cross_entropy"), Head("value", 1, "tanh")), shape=(3, 4, 4))
MODULE = """
import torch
from torch import nn

class Network(nn.Module):
    def __init__(self, shape, actions):
        super().__init__()
        self.convolution, self.middle = nn.Conv2d(3, 6, 3, bias=False), nn.Identity()
        self.policy, self.value = nn.Linear(24, actions), nn.Linear(24, 1)
        {making}

    def forward(self, x):
        {passing}
        x = self.middle(self.convolution(x)).relu().flatten(1)
        return self.policy(x), self.value(x)
"""
CHANNELS_LAST = "self.to(memory_format=torch.channels_last)"
NORM_AND_DROPOUT = "self.middle = nn.Sequential(nn.BatchNorm2d(6), nn.Dropout(0.3))"


@pytest.fixture(autouse=True)
def float32_on_any_processor(monkeypatch):
    monkeypatch.setattr(training, "has_bfloat16", lambda device: False)


def new_trainer(making, passing="", *, device="cpu", optimiser="adamw", **options):
    file = UserFile(name="mine.py", text=MODULE.format(making=making, passing=passing))
    settings = LearnerSettings(device=device, optimiser=optimiser, weight_decay=0, batch=384)
    return Trainer(LAYOUT, NetworkSettings(module=file), settings, 0, **options)


def new_batch(rng, rows=64):
    features = rng.normal(size=(rows, LAYOUT.inputs))
    targets = {"policy": rng.dirichlet(np.ones(5), rows), "value": np.tanh(features[:, :1])}
    return Batch(features, targets, dict.fromkeys(targets, np.ones((rows, 1))))


BATCHES = [as_tensors(new_batch(np.random.default_rng(seed))) for seed in range(6)]


def trained(trainer):
    torch.manual_seed(1)
    for batch in BATCHES:
        trainer.step(batch, 0)
    return trainer.state()


@pytest.mark.parametrize("recorder", [None, taped])
@pytest.mark.parametrize(
    "making",
    [
        CHANNELS_LAST,
        "self.policy.weight = nn.Parameter(torch.randn(24, 5).T)",
        "self.policy.weight = nn.Parameter(torch.randn(5, 48)[:, ::2])",
        f"{NORM_AND_DROPOUT}; {CHANNELS_LAST}",
        "self.register_buffer('mask', torch.tensor([0, -torch.inf]).expand(3, 2))",
    ],
)
def test_a_module_learns_as_it_does_in_plain_torch(making, recorder):
    trainer = new_trainer(making)
    trainer.recorder, plain = recorder, copy.deepcopy(trainer.network.body)
    trained(trainer)
    adamw = torch.optim.AdamW(plain.parameters(), betas=(0.9, 0.99), weight_decay=0)
    torch.manual_seed(1)
    for step, (features, targets, *_) in enumerate(BATCHES, 1):
        adamw.param_groups[0]["lr"] = trainer.settings.learning_rate * step / WARM_UP_STEPS
        adamw.zero_grad()
        logits, values = plain(features.view(-1, *LAYOUT.shape))
        loss = functional.cross_entropy(logits, targets["policy"])
        (loss + functional.mse_loss(values.tanh(), targets["value"])).backward()
        adamw.step()
    assert trainer.warnings == [] and ("captured" in trainer.path) == bool(recorder)
    torch.testing.assert_close(trainer.network.body.state_dict(), plain.state_dict())
    kernel = trainer.network.body.convolution.weight
    assert kernel.is_contiguous() == (CHANNELS_LAST not in making)


def test_with_soap_the_order_in_memory_changes_nothing_even_across_a_checkpoint():
    transposed = "self.policy.weight.data = self.policy.weight.data.T.contiguous().T"
    usual, other = (
        new_trainer(making, optimiser="soap") for making in ("", f"{CHANNELS_LAST}; {transposed}")
    )
    other.restore(trained(usual))
    expected, found = trained(usual), trained(other)
    for name in (name for name in expected if name.startswith("network/")):
        np.testing.assert_allclose(found[name], expected[name], atol=1e-4, err_msg=name)


def test_a_module_that_replaces_a_buffer_is_not_captured_and_the_attempt_leaves_no_trace():
    making = f"self.register_buffer('passes', torch.zeros(())); {NORM_AND_DROPOUT}"
    plain, fallen = (new_trainer(making, "self.passes = self.passes + 1") for _ in range(2))
    fallen.recorder = taped
    np.testing.assert_equal(state := trained(fallen), trained(plain))
    (warning,) = fallen.warnings
    assert "body.passes is replaced" in warning and state["network/body.passes"] == len(BATCHES)


def test_lockstep_repeats_dropout_and_batch_norm_whatever_the_threads_and_across_a_restart():
    def take(trainer, steps):
        def draw(count, seeds):
            return [count] * len(seeds)

        def label(count, rng):
            return new_batch(rng, count)

        seeded_steps(trainer, draw, label, steps, whole=8, seed=0, seconds=np.inf)
        return trainer.state()

    expected = take(new_trainer(NORM_AND_DROPOUT, shards=4), range(8))
    halfway = take(new_trainer(NORM_AND_DROPOUT, shards=4, threads=2), range(4))
    (resumed := new_trainer(NORM_AND_DROPOUT, shards=4, threads=4)).restore(halfway)
    np.testing.assert_equal(take(resumed, range(4, 8)), expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_gpu_captures_batch_norm_and_dropout_in_channels_last():
    trainer = new_trainer(f"{NORM_AND_DROPOUT}; {CHANNELS_LAST}", device="cuda")
    state = trained(trainer)
    assert trainer.warnings == [] and trainer.path.startswith("cuda, captured")
    assert state["network/body.middle.0.num_batches_tracked"] == len(BATCHES)
