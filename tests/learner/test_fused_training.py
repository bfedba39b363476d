"""The fused training passes against eager autograd in float64."""

import copy
import shutil

import numpy as np
import pytest
import torch

from learner import training
from learner.networks.residual import Network
from learner.settings import LearnerSettings, NetworkSettings
from learner.training import Tensors, Trainer
from selfplay_common.seam import Head, Layout

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
needs_avx2 = pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="needs AVX2")

HEADS = (
    Head("policy", 6, "cross_entropy"),
    Head("value", 1, "tanh"),
    Head("extra", 37, "huber", helps="policy"),
)


@pytest.fixture(autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(before)


def network(inputs=15, width=32, blocks=1, head_width=16):
    shape = NetworkSettings(width=width, blocks=blocks, head_width=head_width)
    made = Network(Layout(inputs, HEADS), shape)
    with torch.no_grad():
        for vector in (part for part in made.state_dict().values() if part.ndim == 1):
            vector += 0.4 * torch.rand_like(vector) - 0.2
    return made


def is_fused(outputs):
    return "Fused" in type(outputs["value"].grad_fn).__name__


def assert_matches_eager(fast, *batches):
    exact, results = copy.deepcopy(fast).double(), []
    for model in (fast, exact):
        passes = [model(rows.to(model.mean.dtype)) for rows in batches]
        assert all(is_fused(outputs) == (model is fast) for outputs in passes)
        outputs = [output for outputs in passes for output in outputs.values()]
        loss = sum((output + number).sin().sum() for number, output in enumerate(outputs))
        results.append([*outputs, *torch.autograd.grad(loss, list(model.parameters()))])
    for found, expected in zip(*results, strict=True):
        slack = 5e-5 * max(expected.abs().max().item(), 0.1)
        torch.testing.assert_close(found.double(), expected, rtol=0, atol=slack)


@pytest.mark.parametrize("flags", ["", pytest.param("-march=haswell", marks=needs_avx2)])
@pytest.mark.parametrize(
    ("inputs", "width", "blocks", "head_width", "rows"),
    [
        (1, 16, 0, 16, 1),
        (15, 128, 2, 64, 1),
        (15, 128, 2, 64, 97),
        (33, 48, 3, 128, 7),
        (64, 80, 1, 32, 292),
        (100, 256, 1, 256, 23),
    ],
)
def test_outputs_and_gradients_match(monkeypatch, flags, inputs, width, blocks, head_width, rows):
    if flags:
        monkeypatch.setenv("SELFPLAY_CFLAGS", flags)
    assert_matches_eager(network(inputs, width, blocks, head_width), torch.randn(rows, inputs))


def test_two_graphs_can_be_alive_at_once_and_features_can_be_strided():
    assert_matches_eager(network(), torch.randn(9, 15), torch.randn(15, 5).T)


def test_a_broken_pass_shows_in_its_outputs_and_leaves_nothing_for_the_next():
    assert network()(torch.full((200, 15), torch.nan))["value"].isnan().all()
    assert_matches_eager(network(), torch.randn(3, 15))


def test_everything_else_is_eager(monkeypatch):
    rows = torch.randn(4, 15)
    assert not is_fused(network(width=24)(rows))
    assert not is_fused(network()(rows.clone().requires_grad_()))
    with pytest.raises(RuntimeError):
        network()(rows[:, :14])
    torch.set_num_threads(2)
    assert not is_fused(network()(rows))
    torch.set_num_threads(1)
    monkeypatch.setenv("CC", "no-such-compiler")
    assert not is_fused(network()(rows))


def test_a_trainer_learns_in_float32_and_resumes(monkeypatch):
    monkeypatch.setattr(training, "has_bfloat16", lambda device: True)
    shape, settings = NetworkSettings(width=32, head_width=16), LearnerSettings(device="cpu")
    first, second = (Trainer(Layout(15, HEADS), shape, settings, seed) for seed in (0, 1))
    assert not first.mixed_precision
    targets = {head.name: torch.rand(33, head.size) for head in HEADS}
    batch = Tensors(torch.randn(33, 15), targets, {head.name: torch.ones(33, 1) for head in HEADS})
    losses = [first.step(batch, 0) for _ in range(26)]
    assert (losses[-1] < losses[0]).all()
    second.restore(first.state())
    for _ in range(4):
        np.testing.assert_allclose(second.step(batch, 0), first.step(batch, 0), rtol=1e-3)
