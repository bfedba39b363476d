"""`selfplay train`: check everything, start Ray and MLflow, and hand over to the driver."""

import asyncio
import os
import time
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from actors.game import Game
from cluster.checkpoints import load_checkpoint
from cluster.config import Config, load_config
from cluster.display import Display, building
from cluster.games import make_compiler, make_game, read_opponents
from cluster.placement import check_available, local_resources
from cluster.progress import Counters, Progress
from cluster.rundir import RunDirectory
from cluster.schedule import Schedule
from cluster.session import joined_ray, local_ray
from cluster.sizes import check_memory, store_bytes
from cluster.tracking import Mirror, ui_hint
from common.errors import InputError, RunError
from learner.inference import choose_path


def train(
    source: str | None = None,
    run_dir: Path | None = None,
    minutes: float | None = None,
    address: str | None = None,
    overrides: list[str] | None = None,
    began: float | None = None,
) -> RunDirectory:
    """Train, or resume the run in `run_dir`. With no `source`, a run keeps the config it had.

    `began` is the `time.monotonic` that the budget counts from: by default, now.
    """
    began = time.monotonic() if began is None else began
    run = RunDirectory(run_dir or Path("runs") / Path(source or "default").stem)
    resuming = run.exists
    config = (
        run.config(overrides)
        if resuming and source is None
        else load_config(source or "default", overrides or [])
    )
    changes, display = run.changes(config), Display()
    schedule = Schedule(began, 60 * (config.minutes if minutes is None else minutes))
    with run.claimed():
        game = make_game(config)
        files = read_opponents(game, config.selfplay.fixed_opponents + config.gate.battery)
        saved = load_checkpoint(run.checkpoints, display.warn)
        progress = Progress(Counters(**saved.counters) if saved else Counters())
        del saved
        with joined_ray(address) if address else _prepared_locally(config, game, schedule):
            if address:
                from cluster.team import cluster_resources

                check_available(config, cluster_resources()[0])
            counters = progress.counters
            if resuming:
                display.say(
                    f"Resuming {run.path} at step {counters.steps:,}, game {counters.games:,}."
                )
            else:
                display.say(f"Starting a new {game.name} run in {run.path}.")
            for key, (before, after) in changes.items():
                display.say(f"Changed {key} from {before} to {after}.")
            _drive(config, game, files, run, progress, schedule, display)
    if progress.champion:
        display.say(f"Champion {progress.champion['number']}: {run.champion / game.weights_file}")
    done = f"{counters.games:,} games and {counters.steps:,} steps"
    display.say(f"Saved after {done}. The same command resumes.")
    return run


def _prepared_locally(
    config: Config, game: Game, schedule: Schedule
) -> AbstractContextManager[None]:
    resources = local_resources(config)
    check_available(config, resources)
    check_memory(config, game)
    choose_path(
        precision=config.cluster.precision, device="cuda" if config.cluster.worker_gpus else "cpu"
    )
    began = time.monotonic()
    with building("the endgame table") as report:
        game.prepare(report)
    schedule.extend(time.monotonic() - began)
    return local_ray(resources, store_bytes(config, game))


def _drive(
    config: Config,
    game: Game,
    files: dict[str, bytes],
    run: RunDirectory,
    progress: Progress,
    schedule: Schedule,
    display: Display,
) -> None:
    from cluster.driver import Driver  # It imports Ray, which must come after Ray's settings.

    mirror = Mirror(run, game, make_compiler(game), display.warn)
    try:
        run.begin(config)
        run.write_status(progress.status())
        display.say(ui_hint(mirror.uri))
        mirror.start()
        asyncio.run(Driver(config, game, files, run, progress, schedule, display).run())
    except (InputError, RunError) as error:
        progress.last_error = str(error)
        raise
    except OSError as error:
        progress.last_error = f"cannot write to {run.path}: {os.strerror(error.errno or 0)}"
        raise RunError(
            f"{progress.last_error}; the last checkpoint and champion are whole"
        ) from error
    finally:
        display.close()
        if progress.state not in ("finished", "interrupted"):
            progress.state = "failed"
        progress.seconds_left = 0
        with suppress(OSError):
            run.write_status(progress.status())
            run.journal.append("stop", state=progress.state)
        mirror.finish()
