"""A running `selfplay train`, for tests to watch and to harm."""

import os
import signal
from contextlib import contextmanager, suppress

import psutil
from command import SELFPLAY, SMALL_TABLE, environment, wait_for

from cluster.games import make_game
from cluster.registration import registration_of
from cluster.run.config import load_config
from cluster.run.directory import RunDirectory

GAME = os.environ.get("SELFPLAY_TEST_GAME", "kalah")
"""The game that the tests of faults and clusters train."""
PLAYING = {
    "kalah": {},
    "backgammon": {
        "game": "backgammon",
        "selfplay.opponents": "{self=0.8, champions=0.1, heuristic=0.1}",
        "gate.battery": "['random']",
        "selfplay.games": 32,
        "backgammon.label_keep": 1,
    },
}[GAME]
"""The overrides that turn a preset of Kalah's into one of that game's."""
TRAINED = make_game(load_config("smoke", [f"game={GAME}"]))

SHRUNK = {
    "network.width": 32,
    "network.blocks": 1,
    "learner.batch": 256,
    "selfplay.games": 64,
    "kalah.search.simulations": 8,
    "buffer.capacity": 20_000,
    "gate.interval_seconds": 2,
    "gate.battery_pairs": 2,
    "gate.probes": 100,
    "gate.round_pairs": 32,
    "gate.most_pairs": 32,
}


def shrunk(overrides):
    """The options that make any preset tiny."""
    pairs = (SHRUNK | overrides).items()
    return [*SMALL_TABLE, *(word for key, value in pairs for word in ("--set", f"{key}={value}"))]


def actors(processes, role):
    """Those that are Ray actors of a role, such as `Worker`."""
    found = []
    for process in processes:
        with suppress(psutil.Error):
            if f"ray::{role}Role" in " ".join(process.cmdline()):
                found.append(process)
    return found


def exports_load(run):
    """Whether each promotion is four files of one model."""
    find = registration_of(run.config()).find_initial
    models = [
        [find(str(path)).to_bytes(".bin") for path in folder.glob("*_weights.*")]
        for folder in map(run.promotion, run.promotions())
    ]
    return bool(models) and all(len(four) == 4 and len(set(four)) == 1 for four in models)


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


class Live:
    def __init__(self, process, run, log):
        self.process, self.run, self._log = process, run, log

    @property
    def output(self):
        return self._log.read_text()

    def family(self):
        return [self.process, *self.process.children(recursive=True)]

    def events(self, kind):
        return [event for event, _ in self.run.journal.read() if event["kind"] == kind]

    def status(self):
        """This driver's, or None before it has reported."""
        assert self.process.poll() is None, "the run ended"
        found = self.run.exists and self.run.status()
        return found if found and found.get("driver", {}).get("pid") == self.process.pid else None

    def reach(self, condition):
        return wait_for(lambda: (found := self.status()) and condition(found) and found)

    def goes_on(self):
        """Wait until games are being played and learnt from."""
        then = self.reach(lambda now: now["state"] == "training")
        for _ in range(2):  # The first report may be from before a fault.
            then = self.reach(
                lambda now, then=then: all(now[key] > then[key] for key in ("games", "samples"))
            )
        return then

    @contextmanager
    def frozen(self):
        """None of its processes runs, so its files stand still."""
        family = self.family()
        _signal(family, signal.SIGSTOP)
        try:
            yield
        finally:
            _signal(family, signal.SIGCONT)

    def interrupt(self, number=signal.SIGINT):
        """Signal the whole group, as a terminal does, and see that nothing is left."""
        family = self.family()
        os.killpg(self.process.pid, number)
        assert self.process.wait(120) == 0
        wait_for(lambda: not any(one.is_running() and one.status() != "zombie" for one in family))


@contextmanager
def training(folder, *arguments, run_dir=None, prefix=(), **variables):
    """A run in a process group of its own. `prefix` is a command that runs the command."""
    run = RunDirectory(run_dir or folder / "run")
    log = folder / f"{run.path.name}.log"
    command = [*prefix, *SELFPLAY, "train", "--run-dir", run.path, "--minutes", 30, *arguments]
    with log.open("w") as output:
        options = {"stdout": output, "stderr": output, "start_new_session": True}
        process = psutil.Popen(
            list(map(str, command)), cwd=folder, env=environment(**variables), **options
        )
    try:
        yield Live(process, run, log)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print(log.read_text())
