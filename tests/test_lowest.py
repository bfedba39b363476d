"""The lowest release of every dependency that `pyproject.toml` allows.

It downloads several gigabytes. `SELFPLAY_LOWEST` names a folder in which to keep the environment.
"""

import json
import os
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest
from command import environment
from live import shrunk

ROOT = Path(__file__).parents[1]
BOUNDS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
TOPICS = (
    *("policy", "cache", "cli", "config", "formats", "fused_training", "gate"),
    *("inference", "learner", "report", "rules_search", "search", "solver", "terminal", "tracking"),
    *("experiments", "team"),
)
"""Test files that between them use every dependency but Ray, which the training does."""

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="they need the lowest Python"),
]


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs Python with the lowest releases, and gives what it prints."""
    folder = Path(os.environ.get("SELFPLAY_LOWEST") or tmp_path_factory.mktemp("lowest"))
    if not (folder / "pyvenv.cfg").exists():
        venv.create(folder, with_pip=True)
    variables = environment(PYTHONPATH=str(ROOT), SELFPLAY_CACHE=str(folder / "cache"))

    def run(*arguments, cwd=ROOT):
        command = [folder / "bin" / "python", *arguments]
        done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    pins = (bound.partition(",")[0].replace(">=", "==") for bound in BOUNDS)
    run(
        "-m",
        "pip",
        "install",
        "--only-binary=:all:",
        *pins,
        "pytest",
        "hypothesis",
        "selenium",
        "h5py==3.11",
    )
    return run


def test_the_tests_of_each_dependencys_uses_pass(python):
    files = [next(ROOT.glob(f"tests/**/test_{topic}.py")) for topic in TOPICS]
    # The lowest MLflow leaves empty folders beside a project whose name holds % or ?.
    assert " passed" in python("-m", "pytest", "-q", "-k", "not folder_of_any_name", *files)


def test_a_short_run_promotes_and_registers_a_champion(python, tmp_path):
    def selfplay(*arguments):
        return python("-m", "selfplay", *arguments, cwd=tmp_path)

    selfplay("train", "smoke", "--run-dir", "run", "--minutes", "10", *shrunk({"records": 20_000}))
    status = json.loads(selfplay("status", "run", "--json"))
    assert status["state"] == "finished" and status["promotions"] and not status["restarts"]
    selfplay("convert", "models:/kalah-6-4@champion", "registered.bin")
    promoted = [path.read_bytes() for path in tmp_path.glob("run/promotions/*/*_weights.bin")]
    assert (tmp_path / "registered.bin").read_bytes() in promoted
