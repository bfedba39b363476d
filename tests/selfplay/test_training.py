"""`selfplay.train` in the places that programs call it from."""

import json
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from command import answers, environment, selfplay
from live import SHRUNK
from nbclient import NotebookClient

from cluster.environment import OFFLINE_RAY
from selfplay_common.files import cache_dir

TESTS = Path(__file__).parents[1]
PRELUDE = f"""
import asyncio, json, os, signal, threading, time
import selfplay

SHRUNK = {SHRUNK!r}

def state():
    numbers = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
    return [signal.getsignal(number) for number in numbers], dict(os.environ), os.getcwd()

def once_promoted(action):
    def watch():
        while not os.path.exists("run/champion"):
            time.sleep(0.2)
        action()

    threading.Thread(target=watch, daemon=True).start()
"""


def script(folder, program, **variables):
    (folder / "mine.py").write_text(PRELUDE + program)
    options = {"cwd": folder, "capture_output": True, "text": True, "timeout": 500}
    done = subprocess.run([sys.executable, "mine.py"], env=environment(**variables), **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.long
def test_an_entry_point_gives_the_command_line_a_registered_game(tmp_path):
    (info := tmp_path / "site" / "pigs-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: pigs\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[selfplay.games]\npig = pigs:PIG\nlost = pigs:NONE\n")
    (info.parent / "pigs.py").write_text("""
import selfplay, toy
from selfplay_common.settings import Settings

PIG = selfplay.Registration(
    name="pig", section="pig", settings=Settings, weights_file="pig.npz", make=lambda _: toy.Pig()
)
""")
    (tmp_path / "pig.toml").write_text("game = 'pig'\nrecords = 5000\n[learner]\nbatch = 64")
    options = {"cwd": tmp_path, "PYTHONPATH": f"{info.parent}:{TESTS / 'support'}:{TESTS.parent}"}
    done = selfplay("train", "pig.toml", "--run-dir", "run", **options)
    assert done.returncode == 0 and "the installed game lost is left out" in done.stderr
    assert answers("match", "run", "random", "--pairs", 9, **options)[0]["games"] == 18


@pytest.mark.long
def test_the_example_notebook_runs_and_shows_its_progress(tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    notebook = nbformat.read(TESTS.parent / "examples" / "first_run.ipynb", 4)
    # On a Unix socket in the test's folder, the kernel opens no port.
    client = NotebookClient(notebook, timeout=500, resources={"metadata": {"path": tmp_path}})
    client.create_kernel_manager().transport, client.km.ip = "ipc", str(tmp_path / "kernel")
    client.execute()
    outputs = [
        one.data for cell in notebook.cells for one in cell.get("outputs", []) if "data" in one
    ]
    text = "\n".join(one.get("text/plain", "") for one in outputs)
    assert any("image/png" in one for one in outputs) and text.count("MatchResult(score=") == 2
    assert text.count("time left") == 1 and "Status(state='finished'" in text


@pytest.mark.long
def test_a_users_game_is_interrupted_then_resumed_off_the_main_thread(tmp_path):
    """The game is registered by the script, and nothing of ours knows it."""
    (tmp_path / "common.py").write_text("raise SystemExit('imported')")
    program = """
import toy
from selfplay_common.settings import Settings

class PigSettings(Settings):
    goal: int = 20

selfplay.register_game(selfplay.Registration(
    name="pig", section="pig", settings=PigSettings, weights_file="pig.npz",
    make=lambda config: toy.Pig() if config.pig.goal == 21 else None,
))
overrides = SHRUNK | {"game": "pig", "pig.goal": 21, "selfplay.opponents": {"self": 1}}
overrides |= {"gate.battery": ["random"]}
before = state()
once_promoted(lambda: os.kill(os.getpid(), signal.SIGINT))
first = selfplay.train("smoke", run_dir="run", minutes=8, overrides=overrides).status()

async def resume():
    more = {"records": first.records + 5000}
    return await asyncio.to_thread(selfplay.train, run_dir="run", minutes=8, overrides=more)

run = asyncio.run(resume())
assert state() == before and run.status().steps > first.steps > 0
assert selfplay.match(run, run.champion, pairs=9).score == 0.5
assert selfplay.match(run, "random", "timid", pairs=9).games == 54
assert selfplay.games(run, count=2, out="a.parquet").rows > 8 and "result" in run.buffer()
print(json.dumps([first.state, run.status().state, os.listdir("mlruns/")]))
"""
    paths = ":".join([str(TESTS / "support"), str(TESTS.parent)])
    assert script(tmp_path, program, PYTHONPATH=paths) == ["interrupted", "finished", ["pig-20"]]


@pytest.mark.long
def test_it_trains_on_the_ray_that_its_caller_started_and_leaves_it_connected(tmp_path):
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}\n")
    program = """
import ray

ray.init(address="local", num_cpus=3, include_dashboard=False, object_store_memory=2 * 10**8)
before, stop = state(), threading.Event()
once_promoted(stop.set)
run = selfplay.train("smoke", run_dir="run", minutes=8, overrides=SHRUNK, stop=stop, quiet=True)
assert state() == before and ray.get(ray.remote(lambda: 7).remote(), timeout=120) == 7
print(json.dumps([run.status().state, run.status().details["machines"][0]["cpus"]]))
"""
    private = {"HOME": str(tmp_path), "SELFPLAY_CACHE": str(cache_dir())}
    variables = OFFLINE_RAY | private | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    assert script(tmp_path, program, **variables) == ["interrupted", 3]
