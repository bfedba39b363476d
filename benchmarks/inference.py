"""Inference speed on one core, as a share of the best matrix-product rate at the same precision.

    python benchmarks/inference.py [--json] [--networks 128x2 768x4] [--batch 512]

Only the multiplications and additions of a network's own matrices count as its operations, so
LayerNorm, quantisation, padding and the float32 layers of an int8 network all count against it.
Both sides are timed alike, in alternating rounds, by CPU time, and give their median round.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from common.arrays import Weights
from common.errors import InputError

from learner import torch_pass
from learner.inference import InferencePath, choose_path, evaluator

INPUTS, HEAD_WIDTH, HEADS = 56, 256, {"policy": 6, "value": 1}
ROWS, DEPTH, COLUMNS = 1024, 768, 768
ROUNDS, ROUND_SECONDS = 9, 0.05

Work = Callable[[], object]


def random_weights(width: int, blocks: int) -> Weights:
    rng = np.random.default_rng(0)
    layers = [("proj", "", "ln", INPUTS, width)]
    layers += [(f"res{i}", j, f"ln{j}", width, width) for i in range(blocks) for j in "12"]
    for head, size in HEADS.items():
        layers += [(head, "1", "ln", width, HEAD_WIDTH), (head, "2", "", HEAD_WIDTH, size)]
    weights = {}
    for prefix, suffix, norm, inputs, outputs in layers:
        weights[f"{prefix}_w{suffix}"] = rng.normal(0, inputs**-0.5, (inputs, outputs))
        weights[f"{prefix}_b{suffix}"] = rng.normal(0, 0.1, outputs)
        if norm:
            weights[f"{prefix}_{norm}_scale"] = rng.normal(1, 0.1, outputs)
            weights[f"{prefix}_{norm}_bias"] = rng.normal(0, 0.1, outputs)
    return {name: array.astype(np.float32) for name, array in weights.items()}


def float_products(dtype: torch.dtype) -> dict[str, Callable[[], Work]]:
    x, w = torch.randn(ROWS, DEPTH).to(dtype), torch.randn(COLUMNS, DEPTH).to(dtype)
    out = torch.empty(ROWS, COLUMNS, dtype=dtype)

    def packed() -> Work:
        weight = torch.ops.mkldnn._reorder_linear_weight(w, ROWS)
        return lambda: torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")

    return {"torch.mm": lambda: partial(torch.mm, x, w.T, out=out), "oneDNN, prepacked": packed}


def int8_products() -> dict[str, Callable[[], Work]]:
    x = torch.randint(0, 128, (ROWS, DEPTH), dtype=torch.uint8)
    w = torch.randint(-127, 128, (COLUMNS, DEPTH), dtype=torch.int8)
    out = torch.empty(ROWS, COLUMNS, dtype=torch.int32)

    def packed(result: torch.dtype | None) -> Work:
        weight = torch.ops.onednn.qlinear_prepack(w, [ROWS, DEPTH])
        scales, zeros = torch.ones(COLUMNS), torch.zeros(COLUMNS, dtype=torch.int64)
        return lambda: torch.ops.onednn.qlinear_pointwise(
            x, 1.0, 0, weight, scales, zeros, None, 1.0, 0, result, "none", [], ""
        )

    return {
        "torch._int_mm": lambda: partial(torch._int_mm, x.to(torch.int8), w.T, out=out),
        "torch._int_mm, unsigned": lambda: partial(torch._int_mm, x, w.T, out=out),
        "oneDNN, prepacked, to float32": partial(packed, torch.float32),
        "oneDNN, prepacked, to uint8": partial(packed, None),
    }


def products(precision: str) -> dict[str, Work]:
    """Every way that this build of torch has to multiply matrices at `precision`."""
    makers = (
        int8_products()
        if precision.startswith("int")
        else float_products(getattr(torch, precision))
    )
    working = {}
    for name, make in makers.items():
        try:
            work = make()
            work()
        except (AttributeError, RuntimeError):
            continue
        working[name] = work
    return working


def calls_a_second(work: Work) -> float:
    work()
    calls, start = 0, time.process_time()
    while (elapsed := time.process_time() - start) < ROUND_SECONDS:
        work()
        calls += 1
    return calls / elapsed


def measure(width: int, blocks: int, path: InferencePath, batch: int) -> dict[str, object]:
    weights = random_weights(width, blocks)
    build = partial(evaluator, weights, list(HEADS), precision=path.precision)
    rows = np.random.default_rng(1).random((batch, INPUTS), dtype=np.float32)
    works: dict[str, Work] = {"ours": partial(build(), rows), **products(path.precision)}
    rounds = [{name: calls_a_second(work) for name, work in works.items()} for _ in range(ROUNDS)]
    rates = {name: statistics.median(one[name] for one in rounds) for name in works}

    rows_a_second = batch * rates.pop("ours")
    ours = rows_a_second * sum(2 * array.size for array in weights.values() if array.ndim == 2)
    best = max(rates, key=rates.__getitem__)
    theirs = rates[best] * 2 * ROWS * DEPTH * COLUMNS
    return {
        "processor": torch.cpu.get_capabilities()["cpu_name"],
        "network": f"{width}x{blocks}",
        "precision": path.precision,
        "path": str(path),
        "auto": path == choose_path(),
        "batch": batch,
        "rows_per_second": round(rows_a_second),
        "gops": round(ours / 1e9, 1),
        "product": best,
        "product_gops": round(theirs / 1e9, 1),
        "share": round(ours / theirs, 3),
        "build_ms": round(1000 / calls_a_second(build), 2),
    }


def paths() -> list[InferencePath]:
    precisions = ["int7", "int8", "float32"]
    if torch_pass.has_bfloat16(torch.device("cpu")):
        precisions.append("bfloat16")
    found = []
    for precision in precisions:
        try:
            found.append(choose_path(precision=precision))
        except InputError:
            continue
    return found


def processor() -> str:
    return str(torch.cpu.get_capabilities()["cpu_name"])


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def shape(text: str) -> tuple[int, int]:
    width, blocks = text.split("x")
    return positive(width), int(blocks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--json", action="store_true", help="one JSON object a case")
    parser.add_argument("--networks", nargs="+", type=shape, default=[(128, 2), (768, 4)])
    parser.add_argument("--batch", type=positive, default=512, help="rows a call")
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    line = (
        "{network:>6}  {path:<27}{rows_per_second:>11,} rows/s {gops:>7.1f} G op/s {share:>5.0%}"
        " of {product_gops:.1f} ({product})"
    )
    if not arguments.json:
        print(f"{processor()}, one thread, batch {arguments.batch}, torch {torch.__version__}")
    for width, blocks in arguments.networks:
        for path in paths():
            result = measure(width, blocks, path, arguments.batch)
            print(json.dumps(result) if arguments.json else line.format(**result), flush=True)


if __name__ == "__main__":
    main()
