"""Run directories that were never trained, and their mirrors in MLflow."""

import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import requests
from command import environment, wait_for

from cluster.games import make_compiler
from cluster.run.config import checked
from cluster.run.directory import RunDirectory
from cluster.tracking.mirror import Mirror


def run_with(game, path, *trainers, config=None, **facts):
    """A run that has begun, and has promoted each trainer's network."""
    run = RunDirectory(path)
    with run.claimed():
        run.begin(checked(config) if isinstance(config, dict) else config or checked({}), **facts)
    for steps, trainer in enumerate(trainers):
        values = {"loss/value": 0.5, "battery/../a b:c.bin": 1}
        run.journal.append("metrics", steps=steps, values=values)
        run.promote(game.export(trainer.network.weights(), {}), {"steps": steps, "score": 0.5})
    return run


def mirror(game, run, warn=pytest.fail, say=print):
    return Mirror(run, game, make_compiler(game), warn, say)


@contextmanager
def mlflow_serving(*arguments, cwd, **variables):
    """An `mlflow` command that serves on loopback. Gives its address, once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    programs = Path(sys.executable).parent
    command = [programs / "mlflow", *arguments, "--host", "127.0.0.1", "--port", str(port)]
    variables = environment(PATH=f"{programs}:{environment()['PATH']}", **variables)
    process = psutil.Popen(command, cwd=cwd, env=variables, stdin=subprocess.DEVNULL)

    def answers():
        assert process.poll() is None
        try:
            return requests.get(f"http://127.0.0.1:{port}/health", timeout=60).ok
        except requests.ConnectionError:
            return False

    try:
        wait_for(answers)
        yield f"http://127.0.0.1:{port}"
    finally:
        for one in [*process.children(recursive=True), process] if process.poll() is None else []:
            one.kill()
        process.wait()
