"""The checks and timings on one machine, made with the code that a run would use."""

import itertools
import math
import shutil
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from actors.game import Game
from actors.worker import Job, Worker
from cluster.games import check_game, make_compiler, make_game, worker_path, worker_precision
from cluster.run.config import Config
from cluster.runtime.placement import Node, learner_threads
from cluster.runtime.sizes import check_memory
from cluster.scratch import temporary_folder
from gate.export import checked_export
from learner import compiler
from learner.devices import gpu_problem
from learner.inference import InferencePath, plain_evaluator
from learner.learner import Learner, Stretch
from learner.training import Trainer
from selfplay_common.errors import InputError, RunError
from selfplay_common.files import cache_dir
from selfplay_common.seam import Candidate

FIRST_GAMES = 16
"""Jobs begin this small and grow to the config's size, so that a slow config is timed quickly."""
INFERENCE_TOLERANCE = 0.1
"""The most that the fast pass's error may be, as a share of the spread of the outputs.

Sound int8 inference is well within it.
"""
LEAST_FREE_BYTES = 10**9


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str


@dataclass(frozen=True)
class Examination:
    """What was found on one machine. All but `checks` are None if it is unfit to be measured."""

    checks: list[Check] = field(default_factory=list)
    device: str | None = None
    device_reason: str | None = None
    training: str | None = None
    """How the learner's steps run."""
    inference: str | None = None
    inference_reason: str | None = None
    records_per_second: float | None = None
    """The records that one worker makes in a second on one core."""
    samples_per_second: float | None = None
    """The samples that one replica of the learner trains on in a second, with `threads` threads."""
    threads: int | None = None


def examine(config: Config, files: Mapping[str, bytes], node: Node, seconds: float) -> Examination:
    """Time a worker and the learner for about `seconds` each, on the cores and GPUs of `node`."""
    game = make_game(config)
    if not (memory := attempt("memory", lambda: check_memory(config, game), "the run fits")).passed:
        return Examination([memory])
    check_game(config)
    game.prepare(lambda done, total: None)
    problem = gpu_problem() if node.gpus else "this machine offers no GPU"
    on_gpu = problem is None and config.learner.device != "cpu"
    threads = max(min(learner_threads(config, on_gpu), node.cpus), 1)
    settings = config.learner.model_copy(update={"device": "cuda" if on_gpu else "cpu"})
    trainer = Trainer(game.layout, config.network, settings, config.seed, threads)
    device = "cuda" if config.cluster.worker_gpus and problem is None else "cpu"
    path = worker_path(config, device)
    runnable = make_compiler(game, worker_precision(config), device)

    def play(games: int, number: int) -> np.ndarray:
        sized = config.selfplay.model_copy(update={"games": min(games, config.selfplay.games)})
        worker, weights = (
            Worker(game, sized, config.seed, files, runnable),
            trainer.network.weights(),
        )
        return worker.play(Job((number,), number), weights, weights).records

    records = np.concatenate([play(FIRST_GAMES, number) for number in range(2)])
    stretch = _time_learner(game, trainer, records, threads, seconds)
    records_per_second = _time_worker(play, config.selfplay.games, seconds)

    checks = []
    if node.gpus or config.learner.device == "cuda" or config.cluster.worker_gpus:
        checks.append(Check("gpu", problem is None, problem or "torch computes on it"))
    if on_gpu:
        detail = " ".join(trainer.warnings) or "it matches the plain one"
        checks.append(Check("captured step", not trainer.warnings, detail))
    features, network = game.features(game.starts(256, np.random.default_rng(0))), trainer.network
    candidate = Candidate(network.weights(), trainer.steps, features, network.evaluate(features))
    loss = sum(stretch.losses.values())
    checks += [
        _compiler_check(),
        Check(
            "training", not stretch.diverged, f"the loss is {loss:.3g} over {stretch.steps} steps"
        ),
        _inference_check(game, candidate, runnable(candidate.weights)(features)),
        attempt("export", lambda: checked_export(game, candidate, {}), "it matches the learner"),
        memory,
        _room_check("cache folder", cache_dir()),
        _room_check("temporary folder", temporary_folder()),
    ]
    return Examination(
        checks=checks,
        device=trainer.device.type,
        device_reason=problem or ("torch can use this GPU" if on_gpu else "learner.device is cpu"),
        training=trainer.path,
        inference=str(path),
        inference_reason=_why(path, config),
        records_per_second=records_per_second,
        samples_per_second=stretch.steps * settings.batch / stretch.seconds,
        threads=threads,
    )


def _time_learner(
    game: Game, trainer: Trainer, records: np.ndarray, threads: int, seconds: float
) -> Stretch:
    rng = np.random.default_rng(0)
    learner = Learner(trainer, lambda count: game.batch(rng.choice(records, count), rng), threads)
    # The first steps compile, and refresh the optimiser's bases more often than later ones.
    learner.train(math.inf, lambda: 0, last_step=2)
    learner.train(seconds / 2, lambda: 0, last_step=20)
    return learner.train(seconds, lambda: 0)


def _time_worker(play: Callable[[int, int], np.ndarray], most: int, seconds: float) -> float:
    """Measure records a second in the largest jobs, of up to `most` games, that time allows."""
    games, made, spent, deadline = FIRST_GAMES, 0, 0.0, time.monotonic() + seconds
    for number in itertools.count():
        began = time.monotonic()
        made += len(play(games, number))
        spent += (took := time.monotonic() - began)
        if (left := deadline - time.monotonic()) <= 0:
            break
        if (larger := min(int(games * left / took), 8 * games, most)) > games:
            games, made, spent = larger, 0, 0.0
    return made / spent


def _why(path: InferencePath, config: Config) -> str:
    if path.hardware == "cuda":
        return "cluster.worker_gpus gives the workers a GPU"
    if config.cluster.precision != "auto":
        return f"cluster.precision is {config.cluster.precision}"
    if not config.network.is_dense:
        return "only torch runs this kind of network"
    if path.engine == "torch":
        return "the C pass cannot be compiled here"
    if path.precision == "int8":
        return "it is the fastest that this processor has instructions for"
    return "this processor has no instructions for int8"


def attempt(name: str, work: Callable[[], object], success: str) -> Check:
    """Run `work` as a check, which fails with the message of any InputError or RunError."""
    try:
        work()
    except (InputError, RunError) as error:
        return Check(name, False, str(error))
    return Check(name, True, success)


def _compiler_check() -> Check:
    if compiler.library():
        return Check("C compiler", True, "the passes are compiled for this processor")
    return Check(
        "C compiler", False, "none works, so torch does its work more slowly (CC names one)"
    )


def _inference_check(game: Game, candidate: Candidate, found: np.ndarray) -> Check:
    plain = plain_evaluator(candidate.weights, game.layout)(candidate.features)
    error = float(np.std(found - plain) / np.std(plain))
    detail = f"its error against plain float32 is {error:.1%} of the outputs' spread"
    return Check("inference", error < INFERENCE_TOLERANCE, detail)


def _room_check(name: str, folder: Path) -> Check:
    existing = next(one for one in (folder, *folder.absolute().parents) if one.exists())
    free = shutil.disk_usage(existing).free
    return Check(name, free >= LEAST_FREE_BYTES, f"{folder} has {free / 1e9:,.1f} GB free")
