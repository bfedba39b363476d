"""The step that a GPU takes: on the `meta` device, under a stand-in for graphs, and on a GPU."""

import ctypes
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from graphs import ForcedTF32, Tape, aten, taped
from safetensors.numpy import load_file
from torch.utils._python_dispatch import _disable_current_modes

from backgammon.settings import BackgammonSettings
from backgammon.training.game import Backgammon
from cluster.run.config import load_config
from gate.export import TOLERANCE, checked_export
from learner import devices, training
from learner.inference import evaluator
from learner.learner import as_tensors
from learner.networks.residual import Network
from learner.settings import LearnerSettings, NetworkSettings
from learner.soap import REFRESH_STEPS, StackedSoap
from learner.training import Tensors, Trainer
from mancala.training.game import kalah_game
from selfplay_common.errors import InputError, RunError
from selfplay_common.layers import read_layers
from selfplay_common.seam import Candidate, Head, Layout

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

LAYOUT = Layout(
    10,
    (
        Head("policy", 6, "cross_entropy"),
        Head("value", 1, "tanh", 3),
        Head("margins", 6, "huber", helps="value"),
        Head("wanted", 6, "any_of", helps="policy"),
        Head("plays", 9, "options", helps="policy"),
    ),
)
SHAPE = NetworkSettings(width=24, blocks=1, head_width=16)
"""Not a width that the C passes take, so torch sees every operation."""


def new_batch(seed, rows=32):
    rng = torch.Generator().manual_seed(seed)
    features = torch.randn(rows, LAYOUT.inputs, generator=rng)
    odds = features[:, :6].softmax(dim=1)
    targets = {"policy": odds, "value": features[:, :1].tanh(), "margins": features[:, 4:]}
    targets |= {"wanted": (odds > 0.16).float(), "plays": odds}
    options = torch.randint(-9, 10, (rows, 6, 3), generator=rng, dtype=torch.int16)
    return Tensors(features, targets, {name: torch.ones(rows, 1) for name in targets}, options)


def new_trainer(recorder=None, *, average=None, seed=0, **settings):
    settings = LearnerSettings(**{"device": "cpu"} | settings)
    trainer = Trainer(LAYOUT, SHAPE, settings, seed, average=average)
    trainer.recorder = recorder
    return trainer


def assert_same_state(one, other):
    found, expected = one.state(), other.state()
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], err_msg=name)


@pytest.fixture(autouse=True)
def float32_on_any_processor(monkeypatch):
    real = training.has_bfloat16
    monkeypatch.setattr(training, "has_bfloat16", lambda on: on.type == "cuda" and real(on))


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(
        training, "StackedSoap", lambda *given, **_: StackedSoap(*given, batched=True)
    )


@pytest.fixture
def on_meta(monkeypatch):
    """Tensors there have no values, so any attempt to read one raises."""
    monkeypatch.setattr(training, "choose_device", lambda name: torch.device("meta"))


@pytest.mark.parametrize("optimiser", ["soap", "adamw"])
def test_no_kind_of_step_reads_a_value_back(on_meta, optimiser):
    trainer = new_trainer(optimiser=optimiser)
    with Tape() as tape:
        # The first finds the bases, and the second does all that any later one can.
        losses = [trainer.step(new_batch(0), 0) for _ in range(2)]
    assert losses[1].is_meta and losses[1].shape == (len(LAYOUT.heads),)
    used = {call[0].overloadpacket for call in tape.calls}
    assert (aten.linalg_cholesky_ex in used) == (optimiser == "soap")
    assert aten.linalg_qr not in used


def test_soaps_operations_do_not_grow_with_depth(on_meta):
    def products(blocks):
        shape = NetworkSettings(width=24, blocks=blocks, head_width=16)
        trainer = Trainer(LAYOUT, shape, LearnerSettings(), 0)
        with Tape() as tape:
            for _ in range(2):
                trainer.step(new_batch(0), 0)
        return sum(call[0].overloadpacket in (aten.bmm, aten.baddbmm_) for call in tape.calls)

    assert products(1) == products(3) > 0


@pytest.mark.parametrize("optimiser", ["soap", "adamw"])
def test_replayed_steps_are_the_plain_ones_whatever_happens_between(as_on_a_gpu, optimiser):
    plain, captured = (new_trainer(recorder, optimiser=optimiser) for recorder in (None, taped))
    losses = {plain: [], captured: []}
    for trainer, kept in losses.items():
        trainer.network.adapt_to(new_batch(0).features)
        for step in range(26):
            kept.append(trainer.step(new_batch(step, rows=7 if step == 5 else 32), step / 30))
            if step == 2:
                saved = trainer.state()
            if step == 3:
                for tensor in trainer.network.state_dict().values():
                    tensor.mul_(0.9)
        kept.append(trainer.step(new_batch(0), 0))
        trainer.restore(saved)
        kept.append(trainer.step(new_batch(1), 0))
    assert (captured.path, captured.warnings) == ("cpu, captured, float32", [])
    torch.testing.assert_close(losses[captured], losses[plain], rtol=0, atol=0)
    assert len({tuple(loss.tolist()) for loss in losses[captured]}) == 28
    assert_same_state(captured, plain)


def test_a_captured_step_runs_none_of_the_networks_python():
    trainer, passes = new_trainer(taped), []
    trainer.step(new_batch(0), 0)
    trainer.network.register_forward_hook(lambda *_: passes.append(1))
    trainer.step(new_batch(1), 0)
    assert not passes
    trainer.step(new_batch(1, rows=5), 0)
    assert passes


def test_what_is_left_outside_the_graphs_does_not_grow_with_depth(as_on_a_gpu):
    def operations(blocks, recorder):
        shape, batch = NetworkSettings(width=24, blocks=blocks, head_width=16), new_batch(0)
        trainer = Trainer(LAYOUT, shape, LearnerSettings(device="cpu"), 0)
        trainer.recorder = recorder
        for _ in range(REFRESH_STEPS + 1):
            trainer.step(batch, 0)
        with Tape() as tape:
            trainer.step(batch, 0)
        return len(tape.calls)

    def unseen(work):
        return _disable_current_modes()(taped(work))

    copies = len(new_batch(0).parts())
    # The other four set two rates, undo the first layer's decay, and copy the losses.
    assert operations(1, unseen) == operations(3, unseen) == copies + 4 < operations(1, None) / 10


def test_backgammons_batches_are_captured():
    game, rng = Backgammon(BackgammonSettings()), np.random.default_rng(0)
    records = np.zeros(16, game.record)
    records["board"], records["value"], records["odds"] = game.starts(16, rng)["board"], 0.2, 0.1
    choices = Tensors(torch.randn(8, 4, 10), {"p": torch.eye(8, 4)}, {"p": torch.ones(8, 1)})
    for layout, batch in (
        (game.layout, as_tensors(game.batch(records, rng))),
        (Layout(10, (Head("p", 1, "any_of"),)), choices),
    ):
        trainer = Trainer(layout, SHAPE, LearnerSettings(device="cpu"), 0)
        trainer.recorder = taped
        first, *_, last = (trainer.step(batch, 0) for _ in range(4))
        assert not trainer.warnings and last[0] < first[0]


def reading_back(work):
    return taped(lambda: (work(), torch.ones(1).item()))


def doing_nothing(work):
    work()
    return lambda: None


def freezing(number):
    """Replays the work on copies of the tensors with that many axes, as they were at the time."""

    def recorder(work):
        with Tape() as tape:
            work()
        stale = [
            (part, part.clone())
            for _, args, _, _ in tape.calls
            for part in args
            if isinstance(part, torch.Tensor) and part.ndim == number and not part.any()
        ]
        replay = taped(work)
        return lambda: ([part.detach().copy_(old) for part, old in stale], replay())

    return recorder


@pytest.mark.parametrize(
    ("recorder", "cause"),
    [
        (reading_back, "operation not permitted when stream is capturing"),
        (doing_nothing, "it is off by"),
        pytest.param(freezing(0), "it is off by", id="the rate is frozen"),
        pytest.param(freezing(2), "it is off by", id="the batch is frozen"),
    ],
)
def test_a_faulty_capture_gives_one_warning_and_plain_steps(recorder, cause):
    plain, fallen = new_trainer(), new_trainer(recorder)
    for step in range(3):
        assert torch.equal(fallen.step(new_batch(step), 0), plain.step(new_batch(step), 0))
    (warning,) = fallen.warnings
    assert cause in warning and "\n" not in warning and fallen.path == "cpu, plain, float32"
    assert_same_state(fallen, plain)


@pytest.mark.parametrize("recorders", [(None, None), (taped, taped), (taped, doing_nothing)])
def test_replicas_average_once_a_step_and_match_one_learner_whichever_captures(recorders):
    barrier, offered, calls = threading.Barrier(2, timeout=60), {}, []

    def average(rank, flat):
        calls.append((flat.ndim, flat.dtype))
        offered[rank] = flat.clone()
        barrier.wait()
        flat.copy_((offered[0] + offered[1]) / 2)
        barrier.wait()

    def train(trainer, rows):
        return [trainer.step(new_batch(n).rows(rows, trainer.device), 0) for n in range(4)]

    replicas = [
        new_trainer(recorder, average=partial(average, rank), optimiser="adamw")
        for rank, recorder in enumerate(recorders)
    ]
    with ThreadPoolExecutor(2) as pool:
        found, _ = pool.map(train, replicas, (slice(16), slice(16, 32)))
    torch.testing.assert_close(found, train(new_trainer(optimiser="adamw"), slice(32)))
    assert calls == [(1, torch.float32)] * 8
    assert_same_state(*replicas)


def test_mixed_precision_keeps_the_first_and_last_layers_in_float32(monkeypatch):
    exact = new_trainer().step(new_batch(0), 0)
    monkeypatch.setattr(training, "has_bfloat16", lambda device: True)
    trainer = new_trainer()
    with Tape() as tape:
        mixed = trainer.step(new_batch(0), 0)
    layers = [call[3].dtype for call in tape.calls if call[0] is aten.addmm.default]
    assert layers == [torch.float32, *[torch.bfloat16] * 4, *[torch.float32] * len(LAYOUT.heads)]
    torch.testing.assert_close(mixed, exact, rtol=0.02, atol=0)


def test_a_replay_in_mixed_precision_casts_the_latest_weights(monkeypatch, as_on_a_gpu):
    monkeypatch.setattr(training, "has_bfloat16", lambda device: True)
    plain, captured = new_trainer(), new_trainer(taped)
    for step in range(4):
        assert torch.equal(captured.step(new_batch(step), 0), plain.step(new_batch(step), 0))
    assert captured.path == "cpu, captured, bfloat16"
    assert_same_state(captured, plain)


@pytest.mark.parametrize("optimiser", ["soap", "adamw"])
@pytest.mark.parametrize("batched", [False, True])
def test_a_checkpoint_of_version_0_1_goes_on_as_it_did_there(request, optimiser, batched):
    """Each file has that version's state after 35 of these steps, and its next ten losses."""
    if batched:
        request.getfixturevalue("as_on_a_gpu")
    state = load_file(Path(__file__).parents[1] / "data" / f"trainer_{optimiser}.safetensors")
    expected, trainer = state.pop("losses"), new_trainer(seed=1, optimiser=optimiser)
    trainer.restore(state)
    assert state.keys() == trainer.state().keys()
    for name, array in trainer.state().items():
        np.testing.assert_array_equal(array, state[name], strict=True)
    found = [trainer.step(new_batch(step), 0) for step in range(35, 45)]
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_a_checkpoint_from_before_the_first_step_clears_the_moments():
    fresh, used = new_trainer(), new_trainer(seed=1)
    for step in range(3):
        used.step(new_batch(step), 0)
    used.restore(fresh.state())
    for trainer in (fresh, used):
        for step in range(3):
            trainer.step(new_batch(step), 0)
    assert_same_state(used, fresh)


def trained_far_from_zero(trainer):
    """Features whose mean dwarfs their deviation make the folded first layer cancel the most."""
    batch = new_batch(0, rows=256)
    batch = batch._replace(features=0.05 * batch.features + 1)
    trainer.network.adapt_to(batch.features.to(trainer.device))
    losses = [trainer.step(batch, 0) for _ in range(25)]
    assert (losses[-1] < losses[0]).all()
    return batch.features.numpy()


def test_training_and_the_export_check_survive_tf32_that_cannot_be_turned_off(as_on_a_gpu):
    trainer = new_trainer()
    with ForcedTF32():
        features = trained_far_from_zero(trainer)
        weights, outputs = trainer.network.weights(), trainer.network.evaluate(features)
        blurred = trainer.network(torch.tensor(features))["policy"].detach().numpy()
    assert np.abs(blurred - outputs[:, :6]).max() > TOLERANCE / 5
    found = read_layers(weights, LAYOUT.head_names)(features)
    np.testing.assert_allclose(found, outputs, rtol=0, atol=TOLERANCE / 20)
    basis = trainer.state()["optimiser/0/1/left"]
    np.testing.assert_allclose(basis.T @ basis, np.eye(len(basis)), atol=1e-5)


def test_the_gpu_presets_network_passes_the_export_check_under_tf32():
    torch.manual_seed(0)
    config = load_config("gpu")
    game = kalah_game(config.kalah)
    features = game.features(game.starts(256, np.random.default_rng(0)))
    network = Network(game.layout, config.network)
    with ForcedTF32(), torch.no_grad():
        network.adapt_to(torch.tensor(features))
        for parameter in network.heads.parameters():
            parameter *= 10  # A trained network's outputs are large.
        candidate = Candidate(network.weights(), 0, features, network.evaluate(features))
        blurred = network(torch.tensor(features))
    assert game.weights_file in checked_export(game, candidate, {})
    outputs = torch.cat([blurred[name] for name in game.layout.head_names], dim=1).numpy()
    with pytest.raises(RunError, match="differs from the trained network"):
        checked_export(game, Candidate(candidate.weights, 0, features, outputs), {})


def test_a_new_process_overrules_nvidias_tf32_and_never_imports_the_compiler():
    script = """if True:
        import sys, torch
        from selfplay_common.seam import Head, Layout
        from learner import devices, settings, training
        assert torch.backends.cuda.matmul.allow_tf32
        cudnn = torch.backends.cudnn
        assert cudnn.conv.fp32_precision == cudnn.rnn.fp32_precision == "tf32"
        devices.refuse_tf32()
        assert not torch.backends.cuda.matmul.allow_tf32
        assert "tf32" not in (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision)
        layout, ones = Layout(1, (Head("value", 1, "tanh"),)), torch.ones(2, 1)
        shape, learner = settings.NetworkSettings(width=8), settings.LearnerSettings()
        trainer = training.Trainer(layout, shape, learner, 0)
        for _ in range(2):
            trainer.step(training.Tensors(ones, {"value": ones}, {"value": ones}), 0)
        trainer.restore(trainer.state())
        assert "torch._dynamo" not in sys.modules
    """
    variables = os.environ | {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}
    subprocess.run([sys.executable, "-c", script], env=variables, check=True)


class Driver:
    def __init__(self, version):
        self._version = version

    def cuDriverGetVersion(self, pointer):
        pointer._obj.value = self._version


@pytest.mark.parametrize(
    ("driver", "mounted", "error", "cause"),
    [
        (None, False, "Found no NVIDIA driver", "libcuda.so.1 cannot be loaded"),
        (None, True, "Found no NVIDIA driver", "which LD_LIBRARY_PATH leaves out"),
        (12040, True, "The NVIDIA driver on your system is too old", "supports CUDA 12.4, and"),
        (11080, True, "The NVIDIA driver on your system is too old", "CUDA 13 needs 580"),
        (13000, True, "No CUDA GPUs are available", "no GPU is visible"),
        (13000, True, "CUDA error: no kernel image is available", "is sm_61, only for sm_80"),
        (13000, True, "CUDA error: out of memory\nSome advice.", "(CUDA error: out of memory)"),
    ],
)
def test_each_reason_for_not_using_a_gpu_is_named(
    monkeypatch, tmp_path, driver, mounted, error, cause
):
    def load(name):
        if driver is None:
            raise OSError(name)
        return Driver(driver)

    def fail(*sizes, device):
        raise RuntimeError(error)

    if mounted:
        (tmp_path / devices.DRIVER).touch()
    monkeypatch.setattr(devices, "DRIVER_FOLDERS", [tmp_path])
    monkeypatch.setattr(ctypes, "CDLL", load)
    monkeypatch.setattr(torch, "ones", fail)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (6, 1))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_80"])
    assert cause in devices.gpu_problem() and devices.choose_device("auto").type == "cpu"
    assert ("cu126" in devices.gpu_problem()) == (driver == 12040 or "kernel" in error)
    with pytest.raises(InputError, match="no CUDA GPU") as refusal:
        devices.choose_device("cuda")
    assert cause in str(refusal.value)


@pytest.mark.skipif(torch.backends.cuda.is_built(), reason="needs torch for the CPU only")
def test_torch_for_the_cpu_only_is_named():
    assert "built without CUDA" in devices.gpu_problem()


@needs_gpu
@pytest.mark.parametrize("optimiser", ["soap", "adamw"])
def test_a_gpu_captures_on_another_thread_while_memory_is_pinned(optimiser):
    settings = LearnerSettings(device="cuda", optimiser=optimiser)
    captured, plain = Trainer(LAYOUT, SHAPE, settings, 0), Trainer(LAYOUT, SHAPE, settings, 0)
    plain.recorder = None

    def train(trainer):
        batches = (new_batch(step, 512).mapped(torch.Tensor.pin_memory) for step in range(60))
        return torch.stack([trainer.step(batch, 0) for batch in batches]).cpu()

    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(train, captured)
        while not found.done():
            torch.empty(1 << 16).pin_memory()
    assert captured.warnings == [] and captured.path.startswith("cuda, captured")
    torch.testing.assert_close(found.result(), train(plain), rtol=0.1, atol=0.02)


@needs_gpu
def test_a_gpu_trains_on_after_a_capture_that_it_refused():
    trainer = Trainer(LAYOUT, SHAPE, LearnerSettings(device="cuda"), 0)
    graph = trainer.recorder
    trainer.recorder = lambda work: graph(lambda: torch.ones(1, device="cuda").item())
    trained_far_from_zero(trainer)
    assert len(trainer.warnings) == 1 and trainer.path.startswith("cuda, plain")


@needs_gpu
def test_a_gpus_export_and_inference_are_exact_with_tf32_on():
    trainer = Trainer(LAYOUT, SHAPE, LearnerSettings(device="cuda"), 0)
    torch.set_float32_matmul_precision("high")
    features = trained_far_from_zero(trainer)
    weights, outputs = trainer.network.weights(), trainer.network.evaluate(features)
    on_gpu = evaluator(weights, LAYOUT.head_names, precision="float32", device="cuda")
    for found in (read_layers(weights, LAYOUT.head_names)(features), on_gpu(features)):
        np.testing.assert_allclose(found, outputs, rtol=0, atol=TOLERANCE / 10)
