"""Everything that is claimed for a GPU, measured on the first one in under ten minutes.

    python benchmarks/gpu.py [--minutes M] [--shrunk]

It times the step plain and captured, and self-play beside mctx. A real run of the `gpu` preset
takes the time that is left, and gives the GPU's share of busy time and the strength reached.
"""

import argparse
import importlib.util
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from itertools import product
from multiprocessing.synchronize import Barrier
from pathlib import Path
from statistics import mean, median, median_low
from typing import Any

import numpy as np
import psutil

from actors.loop import play_games
from cluster.games import make_game
from cluster.run.config import Config, load_config
from cluster.run.directory import RunDirectory
from learner.inference import choose_path, evaluator
from mancala.client.forward import network_of
from mancala.client.scores import find_suite, score
from mancala.engine.rules import Positions
from mancala.engine.variant import Variant
from mancala.lookup import find_model
from selfplay_common.arrays import Weights
from selfplay_common.errors import InputError
from selfplay_common.machine import cores
from selfplay_common.seam import Trace

# Torch, JAX and selfplay.py are imported where they are used. The first two bring CUDA libraries
# that may clash, and the last pins its process to one core.

SECONDS = 540
"""From the start to the end of the run's budget. Closing it and scoring take the rest."""
CHILD_SECONDS = 180
"""The longest that a measurement of self-play may take. mctx compiles for each batch it tries."""
MCTX_BATCHES = {"gpu": [1024, 4096, 16_384, 65_536, 262_144], "cpu": [64, 256]}
JAX_ADVICE = "Install the peers extra, and jax[cuda13] or jax[cuda12] to match torch."
ROUNDS = 9
CAPTURE_TARGET, STRENGTH_MINUTES = 3, 10
SUITES, SCORES = ("solved", "openings"), ("value", "policy", "puct")

say = partial(print, flush=True)


def time_steps(preset: str, device: str) -> Weights:
    """Say the samples a second on a batch that is already on the device. Gives random weights."""
    import torch

    from learner.soap import REFRESH_STEPS
    from learner.training import Tensors, Trainer

    config = load_config(preset, [f"learner.device={device}"])
    layout, rows = make_game(config).layout, config.learner.batch
    plain, captured = (Trainer(layout, config.network, config.learner, 0) for _ in range(2))
    plain.recorder, weights = None, plain.network.weights()
    targets = {head.name: torch.rand(rows, head.size) / head.size for head in layout.heads}
    shares = {head.name: torch.ones(rows, 1) for head in layout.heads}
    batch = Tensors(torch.randn(rows, layout.inputs), targets, shares)
    batch = batch.rows(slice(None), plain.device)

    def rate(trainer: Trainer) -> float:
        """Over one period of SOAP's refreshes. Reading the last loss waits for the device."""
        began = time.perf_counter()
        losses = [trainer.step(batch, 0) for _ in range(REFRESH_STEPS)]
        losses[-1].cpu()
        return REFRESH_STEPS * rows / (time.perf_counter() - began)

    # The first rounds capture, and SOAP does more in them.
    rounds = [(rate(plain), rate(captured)) for _ in range(2 + ROUNDS)][2:]
    slow, fast = map(median, zip(*rounds, strict=True))
    outcome = verdict(fast / slow >= CAPTURE_TARGET) if "captured" in captured.path else "no graph"
    say(
        f"  {preset}, {size(config)}, batch {rows}: plain {slow:,.0f}, captured {fast:,.0f} "
        f"({captured.path}). {fast / slow:.1f} times, against {CAPTURE_TARGET}: {outcome}."
    )
    for warning in captured.warnings:
        say(f"  Warning: {warning}")
    return weights


def line_up(barrier: Barrier) -> None:
    """Undo the pinning of selfplay.py, and wait for the other workers."""
    everywhere = psutil.Process().cpu_affinity()
    importlib.import_module("selfplay")
    psutil.Process().cpu_affinity(everywhere)
    barrier.wait()


def wall_rate(work: Callable[[], int], seconds: float) -> float:
    """What `work` counts in a second. CPU time would leave out the wait for a GPU."""
    began, done = time.perf_counter(), work()
    while (spent := time.perf_counter() - began) < seconds:
        done += work()
    return done / spent


def our_rate(
    config: Config, weights: Weights, device: str, seconds: float
) -> tuple[float, Positions]:
    """One worker's simulations a second as selfplay.py counts them, and the roots of some."""
    from selfplay import HEADS, Searcher, kalah, roots

    game = kalah(config.kalah.search.simulations, cache_bits=config.kalah.search.cache_bits)
    network, rng = evaluator(weights, HEADS, device=device), np.random.default_rng(0)

    def play(games: int) -> tuple[int, Trace]:
        player, seating = Searcher(game, network), np.zeros((games, 2), int)
        trace = play_games(game, Variant().start(games), [player], seating, rng)
        return player.explorer.search.simulations, trace

    _, trace = play(config.selfplay.games)
    return wall_rate(lambda: play(config.selfplay.games)[0], seconds), roots(trace)[0]


def mctx_rate(
    weights: Weights, positions: Positions, simulations: int, seconds: float
) -> tuple[float, str, str]:
    """Its simulations a second at its best setting, that setting, and the kind of its device."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax
    from peer_mctx import POCKETS, POLICIES, PRECISIONS, parameters, search

    def rate(batch: int, precision: str, policy: str, seconds: float = seconds / 5) -> float:
        boards = np.resize(positions[:, :POCKETS].astype(np.int32), (batch, POCKETS))
        given = parameters(weights, precision), jax.random.key(0), jax.device_put(boards)

        def work() -> int:
            jax.block_until_ready(search(*given, simulations=simulations, policy=policy))
            return batch * simulations

        work()  # It compiles.
        return wall_rate(work, seconds)

    batches = MCTX_BATCHES[backend := jax.default_backend()]
    kind = max(product(PRECISIONS, POLICIES), key=lambda kind: rate(median_low(batches), *kind))
    batch = max(batches, key=lambda batch: rate(batch, *kind))
    return rate(batch, *kind, seconds), f"{', '.join(kind)}, batch {batch}", backend


def time_selfplay(config: Config, weights: Weights, device: str, seconds: float) -> None:
    """Say the simulations a second of a run's workers together, and of mctx on the same roots."""
    context, workers = multiprocessing.get_context("spawn"), max(cores() - 2, 1)
    simulations, ours = config.kalah.search.simulations, []
    say(f"Simulations a second, {size(config)} at {simulations} a move:")
    for place in dict.fromkeys(("cpu", device)):
        with context.Pool(workers, line_up, [context.Barrier(workers)]) as pool:
            jobs = [(config, weights, place, seconds)] * workers
            rates, roots = zip(*pool.starmap_async(our_rate, jobs).get(CHILD_SECONDS), strict=True)
        ours.append(sum(rates))
        say(f"  ours, workers {workers}, {choose_path(device=place)}: {ours[-1]:,.0f}")
    if not all(map(importlib.util.find_spec, ("jax", "mctx"))):
        say(f"  mctx: not measured, as jax or mctx is missing. {JAX_ADVICE}")
        return
    with context.Pool(1) as pool:
        job = weights, roots[0], simulations, seconds
        theirs, setting, backend = pool.apply_async(mctx_rate, job).get(CHILD_SECONDS)
    say(f"  mctx, {backend}, {setting}: {theirs:,.0f}. Our best is {max(ours) / theirs:.2f} times.")
    if device == "cuda" and backend != "gpu":
        say(f"  This jax cannot use the GPU, so that is not the comparison. {JAX_ADVICE}")


def gpu_busy(uuid: str) -> float:
    """The share of the driver's last sampling period in which a kernel was running."""
    query = f"--id=GPU-{uuid}", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"
    return float(subprocess.check_output(["nvidia-smi", *query], timeout=10)) / 100


def real_run(preset: str, device: str, minutes: float, busy: Callable[[], float]) -> dict[str, Any]:
    """Say how busy the device is while a run trains. Gives the report of run.py."""
    folder = Path(tempfile.mkdtemp(prefix="selfplay-gpu-")) / "benchmark"
    say(f"A run of `{preset}` for {minutes:.1f} minutes, kept in {folder}:")
    command = [sys.executable, Path(__file__).with_name("run.py"), folder, preset]
    command += ["--minutes", str(minutes), "--set", f"learner.device={device}"]
    run, shares, training = RunDirectory(folder / "run"), [], {}
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            time.sleep(1)
            # The status is missing at first, and some GPUs do not tell their load.
            with suppress(InputError, OSError, ValueError, subprocess.SubprocessError):
                if (status := run.status()).get("state") == "training":
                    training = status
                    shares.append(busy())
        output, _ = process.communicate()
    if process.returncode:
        sys.exit("The run failed.")
    report = json.loads(output)
    say(f"  {report['games']:,} games and {report['samples']:,} samples ({training['training']}).")
    share = f"{mean(shares):.0%} of {len(shares)} readings" if shares else "not told"
    say(f"  The {device} device's busy time: {share}. {training['bottleneck'] or ''}")
    return report


def compare_strength(report: dict[str, Any], minutes: float) -> None:
    shipped, reached = find_model(None), []
    say("Strength, with the shipped champion's in brackets:")
    for name in SUITES:
        suite = find_suite(name, shipped.variant)
        found, target = report[name], asdict(score(network_of(shipped), suite, shipped.variant))
        reached += [found[kind] >= target[kind] for kind in SCORES]
        pairs = (f"{kind} {found[kind]:.1%} ({target[kind]:.1%})" for kind in SCORES)
        say(f"  {name}: {', '.join(pairs)}")
    # A short run that falls short, or a long one that does not, says nothing about ten minutes.
    settled = minutes <= STRENGTH_MINUTES if all(reached) else minutes >= STRENGTH_MINUTES
    say(
        f"  {sum(reached)} of {len(reached)} reached in {minutes:.1f} minutes, against all in "
        f"{STRENGTH_MINUTES}:",
        f"{verdict(all(reached))}." if settled else f"open until --minutes {STRENGTH_MINUTES}.",
    )


def size(config: Config) -> str:
    return f"{config.network.width}x{config.network.blocks}"


def verdict(met: bool) -> str:
    return "met" if met else "missed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, help="of the run, in place of what is left")
    parser.add_argument("--shrunk", action="store_true", help="try it on the CPU, with `smoke`")
    options, began = parser.parse_args(), time.monotonic()
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    import torch

    from learner.devices import gpu_problem

    if options.shrunk:
        preset, others, device, seconds = "smoke", [], "cpu", 1
        name, busy = "No GPU, so no figure here bears on one", lambda: psutil.cpu_percent() / 100
    elif problem := gpu_problem():
        parser.error(f"{problem}. --shrunk tries the benchmark without a GPU")
    else:
        preset, others, device, seconds = "gpu", ["default", "cluster"], "cuda", 5
        card = torch.cuda.get_device_properties(0)
        name, busy = card.name, partial(gpu_busy, str(card.uuid))
    say(f"{name}; {cores()} cores; torch {torch.__version__}.")
    config = load_config(preset)
    game = make_game(config)
    game.prepare(lambda done, total: None)
    game.warm_up()
    say(f"Samples a second, as the median of {ROUNDS} interleaved rounds:")
    weights, *_ = [time_steps(one, device) for one in (preset, *others)]
    torch.cuda.empty_cache()
    try:
        time_selfplay(config, weights, device, seconds)
    except Exception as error:  # The run is worth having whatever went wrong in a child.
        say(f"  The rest was not measured: {error!r}")
    left = max(SECONDS - (time.monotonic() - began), 60) / 60
    minutes = options.minutes or round(min(left, config.minutes), 1)
    compare_strength(real_run(preset, device, minutes, busy), minutes)
    say(f"All of this took {time.monotonic() - began:.0f} seconds.")


if __name__ == "__main__":
    main()
