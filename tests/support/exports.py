"""Exported players, and JavaScript that is run on them."""

import json
import shutil
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import pytest

import selfplay
from cluster.games import make_game
from cluster.run.config import load_config
from learner.training import Trainer
from selfplay_rules.exporting.bundle import bundle

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL = ["network.width=32", "network.blocks=1", "network.head_width=32"]
_scratch = TemporaryDirectory()


@cache
def untrained(source, *overrides, seed=0):
    """A small model of a built-in game, of a file of rules, or of the text of one."""
    folder = Path(mkdtemp(dir=_scratch.name))
    if "\n" in source:
        (folder / "game.py").write_text(source)
        source = str(folder / "game.py")
    game = make_game(config := load_config(source, [*SMALL, *overrides]))
    weights = Trainer(game.layout, config.network, config.learner, seed).network.weights()
    for name, data in game.export(weights, {}).items():
        (folder / name).write_bytes(data)
    return selfplay.load_model(folder, rules="stored")


@cache
def model_of(name):
    return untrained(str(EXAMPLES / "ur.py")) if name == "ur" else selfplay.load_model(name)


@cache
def site_of(model):
    """The files of a model's export, or of that of `model_of` a name."""
    return (
        site_of(model_of(model)) if isinstance(model, str) else bundle(model._export_parts(), "web")
    )


def named(files, start):
    """The name of the one file that is called so, before its hash."""
    (name,) = (name for name in files if name.startswith(f"{start}-"))
    return name


def written(files, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".selfplay" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def in_node(files, body, *arguments):
    """What the body of an async function returns, given the `player` and `arguments` as `args`."""
    if not shutil.which("node"):
        pytest.skip("needs node on PATH (Debian: nodejs)")
    script = f"""
        import {{ readFileSync }} from "node:fs";
        import {{ load }} from "./player.mjs";
        const [player, args] = [await load(), JSON.parse(readFileSync(0))];
        console.log(JSON.stringify(await (async () => {{ {body} }})()));
    """
    with TemporaryDirectory() as name:
        folder = written(files | {"test.mjs": script.encode()}, Path(name))
        command, given = ["node", "--expose-gc", folder / "test.mjs"], json.dumps(arguments)
        done = subprocess.run(command, input=given, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
