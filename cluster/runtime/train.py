"""`selfplay train`: check everything, start Ray and MLflow, and hand over to the driver."""

import asyncio
import math
import shutil
import time
from contextlib import AbstractContextManager
from pathlib import Path

from actors.game import Game
from cluster.display import Display
from cluster.games import check_game, for_variant, make_game, read_run_files, worker_path
from cluster.registration import registration_of
from cluster.run.checkpoints import load_checkpoint
from cluster.run.config import LONGEST_MINUTES, Config
from cluster.run.directory import RunDirectory, usual_folder
from cluster.run.progress import Counters, Progress
from cluster.run.schedule import Schedule
from cluster.runtime.placement import local_node, plan
from cluster.runtime.recording import recorded
from cluster.runtime.session import joined_ray, local_ray
from cluster.runtime.sizes import check_memory, store_bytes
from cluster.tracking.process import catch_up
from cluster.tracking.reruns import is_a_run_uri, recorded_config
from cluster.warm_start import warm_start
from selfplay_common.errors import InputError
from selfplay_common.reading import naming
from selfplay_common.signals import Stopped, handlers_restored, stop_at_once


def train(
    source: str | None = None,
    run_dir: Path | None = None,
    minutes: float | None = None,
    address: str | None = None,
    overrides: list[str] | None = None,
    began: float | None = None,
    init: str | None = None,
    display: Display | None = None,
    rules: str | None = None,
) -> RunDirectory:
    """Train, or resume the run in `run_dir`. With no `source`, a run keeps the config it had.

    `began` is the `time.monotonic` that the budget counts from: by default, now. `rules` allows
    the code of a `runs:/` source to run, as it does for a model, and a stored config's commands.
    """
    began = time.monotonic() if began is None else began
    run, display = RunDirectory(run_dir or usual_folder(source or "default")), display or Display()
    if source and is_a_run_uri(source):
        config = recorded_config(source, overrides or [], display.say, rules)
    elif source is None and run.exists:
        with naming(run.path):
            (config := run.config(overrides)).check_commands(overrides or [], rules)
    elif rules:
        raise InputError("--rules is for `train runs:/ID`; to train a file, run `train FILE.py`")
    else:
        budget = [f"minutes={minutes}"] if minutes else []  # A game's defaults may follow it.
        config = run.chosen_config(source, "default", [*(overrides or []), *budget])
    if init == "":
        raise InputError("--init is empty; `--set init=` begins from random weights")
    if init:
        config = config.replaced(init=init)
    train_config(config, run, minutes, address, overrides or [], display, began)
    return run


def train_config(
    config: Config,
    run: RunDirectory,
    minutes: float | None,
    address: str | None,
    overrides: list[str],
    display: Display,
    began: float,
) -> None:
    """`train`, with a config that already has the `overrides` that the user asked for."""
    if minutes:
        config = config.replaced(minutes=minutes)
    check_lockstep(config)
    if config.lockstep:  # It ends by its records, and only an explicit --minutes may pause it.
        schedule = Schedule(began, 60 * (minutes or LONGEST_MINUTES))
    else:
        schedule = Schedule(began, 60 * config.minutes)
    with handlers_restored(), run.claimed():
        try:
            stop_at_once()
            _invoke(config, overrides, run, address, schedule, display)
        except Stopped:
            display.say("Stopped before training began.")


def check_lockstep(config: Config) -> None:
    if config.lockstep and not config.records:
        raise InputError("lockstep needs a budget of work: add --set records=N")
    if config.lockstep and config.cpu_seconds:
        raise InputError("no clock may affect a run in lockstep, so it cannot have cpu_seconds")
    if config.lockstep and (config.learner.replicas or 1) > 1:
        raise InputError("lockstep has one learner, so learner.replicas must be 1")


def _invoke(
    config: Config,
    overrides: list[str],
    run: RunDirectory,
    address: str | None,
    schedule: Schedule,
    display: Display,
) -> None:
    game, saved = make_game(config), load_checkpoint(run.checkpoints, display.warn, records=False)
    config, initial = warm_start(
        config, overrides, game, run if run.exists else None, resuming=saved is not None
    )
    config = for_variant(config, game, display.say)
    with schedule.paused():
        if for_run := registration_of(config).for_run:
            game = make_game(config := for_run(config, run))
        changes = run.changes(config)
        check_game(config, display.warn)
    files = read_run_files(game, config)
    if config.publish_to:
        if not (check := registration_of(config).check_publishing):
            raise InputError(f"{game.name} has no client, so it cannot be published")
        check(config.publish_to, game.name)
    counters = Counters(**saved.counters) if saved else Counters()
    if (has_records := counters.records >= (config.records or math.inf)) or (
        counters.cpu >= (config.cpu_seconds or math.inf) and run.status()["state"] == "finished"
    ):
        had = f"{config.records:,} records" if has_records else f"{counters.cpu:,.0f} CPU seconds"
        display.say(f"{run.path} already has its {had}.")
        # Lockstep saves its last records after its last gate, so only the status can be missing.
        if run.config().lockstep and run.status()["state"] != "finished":
            run.end(Progress(counters, "finished").status())
        catch_up(run, display.warn)
        return
    progress = Progress(counters)
    with _ray(address, config, game, schedule, display):
        # These import Ray, which must come after Ray's settings.
        from cluster.runtime.driver.lockstep import LockstepDriver
        from cluster.runtime.driver.main import Driver
        from cluster.runtime.reservations import Reservations

        reservations = Reservations(config, growable=bool(address))
        with schedule.paused():
            reservations.wait_for_a_start(display.say)
        if run.exists:
            display.say(f"Resuming {run.path} at step {counters.steps:,}, game {counters.games:,}.")
        else:
            display.say(f"Starting a new {game.name} run in {run.path}.")
        if initial:
            display.say(f"Beginning from the weights of {config.init}, {config.network.described}.")
        for key, (old, new) in changes.items():
            display.say(f"Changed {key} from {old} to {new}.")
        with recorded(config, game, run, progress, display, schedule.used):
            driver = (LockstepDriver if config.lockstep else Driver)(
                config,
                game,
                files=files,
                run=run,
                progress=progress,
                schedule=schedule,
                display=display,
                local=not address,
                reservations=reservations,
            )
            driver.take_up(saved, initial)
            asyncio.run(driver.run())
    if progress.champion:
        display.say(f"Champion {progress.champion['number']}: {run.champion / game.weights_file}")
    done = f"{counters.games:,} games and {counters.steps:,} steps"
    display.say(f"Saved after {done}. The same command resumes.")


def _ray(
    address: str | None, config: Config, game: Game, schedule: Schedule, display: Display
) -> AbstractContextManager[None]:
    if address:
        return joined_ray(address, config, display.say)
    node = local_node(config)
    check_memory(config, game, sum(plan(config, [node]).workers.values()))
    worker_path(config, "cuda" if config.cluster.worker_gpus else "cpu")
    if shutil.which("nvidia-smi") and not node.gpus and config.learner.device == "auto":
        from learner.devices import gpu_problem

        display.warn(f"the learner uses the CPU, since torch cannot use a GPU: {gpu_problem()}")
    with schedule.paused(), display.building("the endgame table") as report:
        game.prepare(report)
    return local_ray(node, store_bytes(config, game), display.say)
