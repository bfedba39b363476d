"""Run directories that were never trained, and their mirrors in MLflow."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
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


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def postgres():
    """A new PostgreSQL server on loopback. Gives its URI, or skips if there is none to start."""
    pytest.importorskip("psycopg")
    folders = [*map(str, Path("/usr/lib/postgresql").glob("*/bin")), environment()["PATH"]]
    if not (program := shutil.which("pg_ctl", path=os.pathsep.join(folders))):
        pytest.skip("needs PostgreSQL's pg_ctl (Debian: postgresql)")
    user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:

        def control(*words):
            command = [program, "--silent", "--pgdata", folder, *words]
            subprocess.run(command, cwd=folder, user=user, check=True)

        shutil.chown(folder, user or os.geteuid())
        control("init", "-o", "--auth trust --username mlflow --no-sync")
        control("start", "-l", "log", "-o", f"-h 127.0.0.1 -p {(port := free_port())} -k '' -F")
        try:
            yield f"postgresql://mlflow@127.0.0.1:{port}/postgres"
        finally:
            control("stop", "--mode", "immediate")


@contextmanager
def mlflow_serving(*arguments, cwd, **variables):
    """An `mlflow` command that serves on loopback. Gives its address, once it answers."""
    port, programs = free_port(), Path(sys.executable).parent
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
