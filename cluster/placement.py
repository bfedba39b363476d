"""How the cores and GPUs are shared between the learner and the workers."""

import os
import shutil
from dataclasses import dataclass

import psutil

from cluster.config import Config
from common.errors import InputError

MOST_LEARNER_THREADS = 8


@dataclass(frozen=True)
class Resources:
    cpus: int
    gpus: int
    largest: int
    """The most cores on one machine that could hold the learner."""


@dataclass(frozen=True)
class Plan:
    """The buffer and the gate reserve nothing: they borrow a little time from the rest."""

    threads: int
    learner_cpus: int
    """Reserved from Ray. Fewer than `threads` when the learner has to share with workers."""
    learner_gpus: float
    workers: int


def local_resources(config: Config) -> Resources:
    """What a local run may use. Raises InputError if the config asks for more."""
    process = psutil.Process()
    cpus = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    if (asked := config.cluster.cpus or cpus) > cpus:
        raise InputError(f"cluster.cpus is {asked}, but this machine has {cpus}")
    gpus = 0
    if config.learner.device == "cuda" or config.cluster.worker_gpus or shutil.which("nvidia-smi"):
        import torch  # Seconds of start-up, so only where a GPU is likely.

        gpus = torch.cuda.device_count()
    return Resources(asked, gpus, asked)


def check_available(config: Config, resources: Resources) -> None:
    """Ray would wait for ever for what is not there."""
    settings = config.cluster
    if not resources.gpus and config.learner.device == "cuda":
        raise InputError("learner.device is cuda, but there is no CUDA GPU")
    if not resources.gpus and settings.worker_gpus:
        raise InputError(
            f"cluster.worker_gpus is {settings.worker_gpus:g}, but there is no CUDA GPU"
        )
    if not resources.cpus:
        raise InputError("the cluster has no CPUs yet: start a worker node first")
    if (settings.workers or 0) > resources.cpus:
        raise InputError(
            f"cluster.workers is {settings.workers}, but there are {resources.cpus} CPUs"
        )
    if (settings.learner_threads or 0) > resources.largest:
        raise InputError(
            f"cluster.learner_threads is {settings.learner_threads}, "
            f"but the learner's machine has {resources.largest} CPUs"
        )
    if plan(config, resources).workers < (settings.workers or 1):
        raise InputError(
            f"cluster.worker_gpus is {settings.worker_gpus:g}, but {resources.gpus} GPUs leave too "
            "little for the workers beside the learner, which needs a quarter of one"
        )


def plan(config: Config, resources: Resources) -> Plan:
    settings = config.cluster
    on_gpu = resources.gpus > 0 and config.learner.device != "cpu"
    learner_gpus = (0.25 if settings.worker_gpus else 1.0) * on_gpu
    threads = settings.learner_threads or (
        1 if on_gpu else min(resources.largest, MOST_LEARNER_THREADS)
    )
    # The learner's other threads use the cores of workers that are waiting for it.
    reserved = min(threads, max(resources.largest // 2, 1))
    learner_cpus = max(min(reserved, resources.cpus - (settings.workers or 1)), 0)
    workers = min(settings.workers or resources.cpus, resources.cpus - learner_cpus)
    if share := settings.worker_gpus:
        # A share cannot straddle two GPUs.
        beside_learner = int((1 - learner_gpus) / share + 1e-9)
        workers = min(workers, (resources.gpus - 1) * int(1 / share + 1e-9) + beside_learner)
    return Plan(max(threads, 1), learner_cpus, learner_gpus, max(workers, 0))
