"""Training a model."""

import sys
import threading

from cluster.display import Display
from cluster.run.config import LONGEST_MINUTES
from cluster.run.directory import usual_folder
from cluster.subprocesses import call_in_subprocess
from selfplay.models import Model
from selfplay.runs import Run
from selfplay_common.user_files import STORED
from selfplay_rules.arguments import (
    Overrides,
    PathLike,
    as_path,
    as_settings,
    as_text,
    check_positive,
)


def train(
    config: PathLike | None = None,
    *,
    run_dir: PathLike | None = None,
    minutes: float | None = None,
    overrides: Overrides | None = None,
    init: Model | PathLike | None = None,
    address: str | None = None,
    rules: PathLike | None = None,
    quiet: bool = False,
    stop: threading.Event | None = None,
) -> Run:
    """Train a model, or resume the run in `run_dir`, and return when the budget is spent.

    `config` is a preset's name, a TOML file, or a game's rules: a Python file, an installed game or
    `openspiel:NAME`. `runs:/ID` is the config of a run in MLflow. If that holds a user's code,
    `rules` must allow it, as for `load_model`.

    Without one, a run keeps the config that it had, and a new run uses `default`.
    `run_dir` is by default `runs/` and the config's name. `minutes` is this call's wall-clock
    budget. `init` is a model whose weights a new run begins from.

    `address` is a Ray cluster to join, as `HOST:PORT` or `auto`. By default it is the Ray that this
    process is connected to, if any, and otherwise `local`, which starts a private one.

    The work is done in a child process. KeyboardInterrupt, or setting `stop` from another thread,
    saves a checkpoint and returns. `quiet` leaves out all output but warnings.
    """
    source, settings = as_text(config), as_settings(overrides)
    folder = as_path(run_dir or usual_folder(source or "default")).absolute()
    if minutes is not None:
        check_positive("minutes", minutes, LONGEST_MINUTES)
    first = init.source if isinstance(init, Model) else as_text(init)
    cluster, allowed = cluster_at(address), as_text(rules)

    def work(display: Display) -> None:
        from cluster.runtime.train import train

        train(
            source, folder, minutes, cluster, settings, init=first, display=display, rules=allowed
        )

    call_in_subprocess(work, quiet=quiet, stop=stop)
    return Run(folder, STORED)  # Its code has just been run, at the caller's request.


def cluster_at(address: str | None) -> str | None:
    """None stands for a private Ray. Another process cannot share a Ray Client's connection."""
    ray = sys.modules.get("ray")
    if address is None and ray and ray.is_initialized() and not ray.util.client.ray.is_connected():
        return str(ray.get_runtime_context().gcs_address)
    return None if address == "local" else address
