"""Running `selfplay` as a user does."""

import json
import os
import subprocess
import sys
import time

SELFPLAY = [sys.executable, "-m", "selfplay"]
SMALL_TABLE = ["--set", "kalah.table_megabytes=3", "--set", "kalah.labels.solve_stones=12"]


def environment(**more):
    return {name: os.environ[name] for name in os.environ if name != "MLFLOW_TRACKING_URI"} | more


def selfplay(*arguments, cwd=None, stdin="", **variables):
    command = [*SELFPLAY, *map(str, arguments)]
    options = {"capture_output": True, "text": True, "timeout": 400}
    return subprocess.run(command, cwd=cwd, input=stdin, env=environment(**variables), **options)


def answers(*arguments, **options):
    """The objects that a command prints with --json."""
    done = selfplay(*arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def refusal(*arguments, **options):
    """The one line with which a command refuses bad input."""
    done = selfplay(*arguments, **options)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    return done.stderr


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.2)
    return result
