"""An invocation's beginning and end, in the run directory and in MLflow."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from actors.game import Game
from cluster.display import Display
from cluster.run.config import Config
from cluster.run.directory import RunDirectory
from cluster.run.origin import origin
from cluster.run.progress import Progress
from cluster.tracking.process import MirrorProcess
from cluster.tracking.store import tracking_uri, ui_hint
from selfplay_common.errors import InputError, RunError
from selfplay_common.signals import Stopped


@contextmanager
def recorded(
    config: Config,
    game: Game,
    run: RunDirectory,
    progress: Progress,
    display: Display,
    start_up: float = 0,
) -> Iterator[None]:
    """Record an invocation that began `start_up` seconds ago, and its end however that comes.

    The mirror's process makes a `game` of its own from the config.
    """
    mirror = MirrorProcess(run, display.warn, display.say)
    progress.counters.seconds += start_up
    try:
        facts = {"game": game.name, "stakes": game.stakes, "origin": origin()}
        run.begin(config, began=time.time() - start_up, **facts)
        run.write_status(progress.status())
        display.say(ui_hint(tracking_uri()))
        mirror.start()
        yield
    except Stopped:
        progress.state = "interrupted"
        raise
    except (InputError, RunError) as error:
        progress.last_error = str(error)
        raise
    except OSError as error:
        progress.last_error = str(failure := run.unwritable(error))
        raise failure from error
    finally:
        display.close()
        if progress.state not in ("finished", "interrupted"):
            progress.state = "failed"
        progress.seconds_left = progress.workers = 0
        with suppress(OSError):
            run.end(progress.status())
        mirror.finish(hurry=progress.state != "finished")
