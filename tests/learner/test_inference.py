"""Every inference path against a plain float64 forward pass."""

import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from learner.inference import choose_path, evaluator
from selfplay_common.errors import InputError

ROOT = Path(__file__).parents[2]
HEADS = {"policy": (64, 6), "value": (40, 1)}
TOLERANCE = {"float32": 1e-4, "bfloat16": 0.06, "int8": 0.06}
"""Of the root-mean-square error, on outputs of about unit size."""

NO_COMPILER = {"CC": "no-such-compiler"}
AVX2 = {"SELFPLAY_CFLAGS": "-march=haswell"}
AVX512 = {"SELFPLAY_CFLAGS": "-march=skylake-avx512"}
PORTABLE = {"SELFPLAY_CFLAGS": "-march=x86-64"}


def needs(condition, reason):
    return pytest.mark.skipif(not condition, reason=f"needs {reason}")


CAPABILITIES = torch.cpu.get_capabilities()
needs_cc = needs(shutil.which("cc"), "a C compiler")
needs_x86 = needs(platform.machine() == "x86_64", "an x86 processor")
needs_avx2 = needs(CAPABILITIES.get("avx2"), "AVX2")
needs_avx512 = needs(CAPABILITIES.get("avx512_bw"), "AVX-512")
needs_int8 = needs(CAPABILITIES.get("avx2") or CAPABILITIES.get("dot"), "int8 instructions")
needs_bfloat16 = needs(CAPABILITIES.get("avx512_bf16"), "bfloat16 instructions")
needs_gpu = needs(torch.cuda.is_available(), "a CUDA GPU")

PATHS = {
    "float32": ({}, "float32", "cpu", [needs_cc]),
    "int8": ({}, "int8", "cpu", [needs_cc, needs_int8]),
    "bfloat16": ({}, "bfloat16", "cpu", [needs_cc, needs_bfloat16]),
    "avx2-float32": (AVX2, "float32", "cpu", [needs_cc, needs_avx2]),
    "avx2-int8": (AVX2, "int8", "cpu", [needs_cc, needs_avx2]),
    "avx512-int8": (AVX512, "int8", "cpu", [needs_cc, needs_avx512]),
    "portable-float32": (PORTABLE, "float32", "cpu", [needs_cc, needs_x86]),
    "torch-float32": (NO_COMPILER, "float32", "cpu", []),
    "torch-bfloat16": (NO_COMPILER, "bfloat16", "cpu", []),
    "cuda-float32": ({}, "float32", "cuda", [needs_gpu]),
    "cuda-bfloat16": ({}, "bfloat16", "cuda", [needs_gpu]),
}


def set_environment(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(params=[pytest.param(name, marks=path[3]) for name, path in PATHS.items()])
def options(request, monkeypatch):
    variables, precision, device, _ = PATHS[request.param]
    set_environment(monkeypatch, variables)
    options = {"precision": precision, "device": device}
    assert (choose_path(**options).engine == "native") == (needs_cc in PATHS[request.param][3])
    return options


def network(inputs=20, width=44, blocks=2, heads=HEADS, seed=0):
    rng = np.random.default_rng(seed)
    weights = {"version": np.array(2)}

    def add(prefix, suffix, norm, rows, columns):
        weights[f"{prefix}_w{suffix}"] = rng.normal(0, rows**-0.5, (rows, columns))
        weights[f"{prefix}_b{suffix}"] = rng.normal(0.1, 0.3, columns)
        if norm:
            weights[f"{prefix}_{norm}_scale"] = rng.normal(1, 0.2, columns)
            weights[f"{prefix}_{norm}_bias"] = rng.normal(0, 0.2, columns)

    add("proj", "", "ln", inputs, width)
    for i in range(blocks):
        add(f"res{i}", "1", "ln1", width, width)
        add(f"res{i}", "2", "ln2", width, width)
    for name, (hidden, size) in heads.items():
        add(name, "1", "ln", width, hidden)
        add(name, "2", None, hidden, size)
    return {name: array.astype(np.float32) for name, array in weights.items()}


def features(count, inputs=20):
    return np.random.default_rng(1).normal(size=(count, inputs)).astype(np.float32)


def plain_pass(weights, heads, rows):
    w = {name: array.astype(np.float64) for name, array in weights.items()}

    def norm(x, name):
        x = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5)
        return x * w[f"{name}_scale"] + w[f"{name}_bias"]

    x = np.maximum(norm(rows @ w["proj_w"] + w["proj_b"], "proj_ln"), 0)
    i = 0
    while f"res{i}_w1" in w:
        y = np.maximum(norm(x @ w[f"res{i}_w1"] + w[f"res{i}_b1"], f"res{i}_ln1"), 0)
        x = np.maximum(norm(y @ w[f"res{i}_w2"] + w[f"res{i}_b2"], f"res{i}_ln2") + x, 0)
        i += 1
    outputs = []
    for head in heads:
        y = np.maximum(norm(x @ w[f"{head}_w1"] + w[f"{head}_b1"], f"{head}_ln"), 0)
        outputs.append(y @ w[f"{head}_w2"] + w[f"{head}_b2"])
    return np.hstack(outputs)


def assert_matches_plain_pass(weights, heads, rows, options):
    outputs = evaluator(weights, list(heads), **options)(rows)
    expected = plain_pass(weights, heads, rows)
    assert outputs.dtype == np.float32
    assert outputs.shape == expected.shape
    if len(rows):
        errors = np.abs(outputs - expected)
        assert np.sqrt(np.mean(errors**2)) < TOLERANCE[options["precision"]]
        assert errors.max() < 6 * TOLERANCE[options["precision"]]


@settings(
    max_examples=15,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    inputs=st.integers(1, 200),
    width=st.integers(8, 150),
    blocks=st.integers(0, 3),
    sizes=st.lists(st.tuples(st.integers(8, 130), st.integers(1, 160)), min_size=1, max_size=3),
    count=st.integers(0, 130),
)
def test_any_shape_matches_the_plain_pass(options, inputs, width, blocks, sizes, count):
    heads = {f"head{i}": size for i, size in enumerate(sizes)}
    weights = network(inputs, width, blocks, heads)
    assert_matches_plain_pass(weights, heads, features(count, inputs), options)


def test_a_wide_network_matches_the_plain_pass(options):
    assert_matches_plain_pass(network(width=523, blocks=1), HEADS, features(211), options)


def test_a_long_batch_matches_the_plain_pass(options):
    assert_matches_plain_pass(network(blocks=0), HEADS, features(7001), options)


def test_large_first_weights_that_cancel_lose_nothing(options):
    weights = network()
    weights["proj_w"] *= 50
    weights["proj_b"] -= 0.5 * weights["proj_w"].sum(axis=0)
    assert_matches_plain_pass(weights, HEADS, 0.5 + features(50) / 50, options)


def test_the_largest_activations_and_weights_together_do_not_saturate(options):
    weights = network(width=64, blocks=0)
    weights["proj_ln_scale"][:], weights["proj_ln_bias"][:] = 0, 1
    weights["policy_w1"][:] = np.linspace(-1, 1, 64) / 64
    assert_matches_plain_pass(weights, HEADS, features(3), options)


def test_a_layer_of_zeros_and_a_row_of_zeros_are_handled(options):
    weights = network()
    weights["res0_w2"][:] = 0
    weights["res1_ln1_bias"][:] = -100
    assert_matches_plain_pass(weights, HEADS, features(5), options)


def test_a_row_does_not_depend_on_the_other_rows(options):
    evaluate = evaluator(network(), list(HEADS), **options)
    rows = features(101)
    together = evaluate(rows)
    # Torch picks a different order of summation for different batch sizes.
    slack = 0 if choose_path(**options).engine == "native" else TOLERANCE[options["precision"]]
    for part in (slice(0, 1), slice(3, 10), slice(30, 50), slice(None, None, -1)):
        np.testing.assert_allclose(evaluate(rows[part]), together[part], rtol=0, atol=slack)
    rows[::2] = np.nan
    np.testing.assert_array_equal(evaluate(rows)[1::2], together[1::2])


def test_a_weight_that_is_not_a_number_shows_in_the_outputs(options):
    weights = network()
    weights["res0_w1"][3, 5] = np.nan
    assert np.isnan(evaluator(weights, list(HEADS), **options)(features(4))).all()


def test_an_evaluator_shares_no_memory_with_its_caller(options):
    weights, rows = network(), features(9)
    views = {name: np.broadcast_to(array, array.shape) for name, array in weights.items()}
    evaluate = evaluator(views, list(HEADS), **options)
    first = evaluate(np.broadcast_to(rows, rows.shape))
    kept = first.copy()
    for array in weights.values():
        array[...] = 0
    evaluate(-rows)
    np.testing.assert_array_equal(first, kept)
    np.testing.assert_array_equal(evaluate(rows), kept)


def test_threads_can_share_an_evaluator():
    evaluate = evaluator(network(), list(HEADS))
    batches = [features(500) + i for i in range(8)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(evaluate, batches)), [*map(evaluate, batches)])


@needs_cc
@needs_avx2
@pytest.mark.parametrize(
    ("variables", "expected"),
    [(AVX2, "native int8 (AVX2)"), (PORTABLE, "native float32 (portable)")],
)
def test_auto_takes_int8_only_where_there_are_instructions(monkeypatch, variables, expected):
    set_environment(monkeypatch, variables)
    assert str(choose_path()) == expected


@pytest.mark.parametrize(("present", "expected"), [(False, "float32"), (True, "bfloat16")])
def test_auto_takes_bfloat16_only_where_there_are_instructions(monkeypatch, present, expected):
    set_environment(monkeypatch, NO_COMPILER)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": present})
    assert str(choose_path()) == f"torch {expected} (cpu)"


@needs_cc
@needs_x86
def test_bfloat16_falls_to_torch_where_the_compiled_pass_lacks_it(monkeypatch):
    set_environment(monkeypatch, PORTABLE)
    assert str(choose_path(precision="bfloat16")) == "torch bfloat16 (cpu)"


def test_a_compiler_that_fails_leaves_torch_and_a_warning(monkeypatch, caplog):
    monkeypatch.setenv("SELFPLAY_CFLAGS", "--no-such-flag")
    assert choose_path().engine == "torch"
    assert "Using torch" in caplog.text


@pytest.mark.parametrize(
    ("variables", "choice", "cause"),
    [
        ({}, {"precision": "int4"}, "int4"),
        ({}, {"device": "gpu"}, "gpu"),
        ({}, {"device": "cuda:99"}, "no such GPU"),
        (NO_COMPILER, {"precision": "int8"}, "C compiler"),
        pytest.param(PORTABLE, {"precision": "int8"}, "AVX2", marks=[needs_cc, needs_x86]),
    ],
)
def test_a_path_that_cannot_be_had_is_refused_in_one_line(monkeypatch, variables, choice, cause):
    set_environment(monkeypatch, variables)
    with pytest.raises(InputError, match=rf"\A.*{cause}.*\Z"):
        evaluator(network(), list(HEADS), **choice)


def test_arrays_of_the_wrong_shape_are_refused_by_name():
    weights = network()
    with pytest.raises(InputError, match="margin_w1"):
        evaluator(weights, ["margin"])
    with pytest.raises(InputError, match="res1_w2"):
        evaluator(weights | {"res1_w2": weights["res1_w2"][1:]}, list(HEADS))
    with pytest.raises(InputError, match="20 features"):
        evaluator(weights, list(HEADS))(features(3, inputs=19))


def start_worker(cache):
    script = (
        "import sys; from learner.inference import choose_path;"
        "assert choose_path().engine == 'native' and 'torch' not in sys.modules"
    )
    # These tests are about files, and a plain, unoptimised build is several times quicker.
    variables = os.environ | {"SELFPLAY_CACHE": str(cache), "SELFPLAY_CFLAGS": "-O0 -U__SSE2__"}
    return subprocess.Popen([sys.executable, "-c", script], env=variables, cwd=ROOT)


@needs_cc
def test_workers_starting_together_share_one_build_and_replace_a_broken_one(tmp_path):
    workers = [start_worker(tmp_path) for _ in range(2)]
    assert [worker.wait() for worker in workers] == [0, 0]
    (built,) = (tmp_path / "inference").iterdir()
    built.write_bytes(b"")
    assert start_worker(tmp_path).wait() == 0
    assert built.stat().st_size > 0


@needs_cc
def test_an_unusable_cache_folder_does_not_cost_the_native_path(tmp_path):
    (tmp_path / "file").touch()
    assert start_worker(tmp_path / "file").wait() == 0
