"""Made-up matches, and real ones with BackPolicy's files: not ours to ship, so tests may skip."""

import gzip
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from actors.loop import play_games
from backgammon.settings import BackgammonSettings
from backgammon.training.dataset import Dataset
from backgammon.training.game import Backgammon

FOLDER = Path(os.environ.get("BACKGAMMON_DATA") or Path(__file__).parents[3] / "shared/backgammon")


def reference(name):
    if not (FOLDER / name).exists():
        pytest.skip(f"no {name}: BACKGAMMON_DATA names the folder of reference data")
    return FOLDER / name


def rows(name):
    with (gzip.open if name.endswith(".gz") else open)(reference(name), "rb") as file:
        return [json.loads(line) for line in file]


def games_of(opponent, count):
    """A dataset of a fixed opponent's games against itself, each as a match."""
    game, rng = Backgammon(BackgammonSettings()), np.random.default_rng(0)
    player, seating = game.opponent(opponent, {}, None), np.zeros((count, 2), int)
    trace = play_games(game, game.starts(count, rng), [player], seating, rng)
    boards, dice, seats = (trace.positions[name].copy() for name in ("board", "dice", "seat"))
    sides, whole = 2 * seats.astype(np.int8) - 1, np.ones(len(boards), bool)
    codes = player.choose(boards, dice, rng)
    return Dataset(boards, dice, sides, codes, whole, trace.games.astype(np.uint64))


OWN = Path(__file__).parents[1] / "data/backgammon"


def own_rows(name):
    with gzip.open(OWN / name) as file:
        return [json.loads(line) for line in file]


def gnubg(*commands, cwd=None):
    """What Debian's GNU Backgammon prints when it is given these commands."""
    if not (program := shutil.which("gnubg") or shutil.which("gnubg", path="/usr/games")):
        pytest.skip("gnubg is not installed")
    quick = [
        f"set evaluation {what} evaluation plies 0" for what in ("chequerplay", "cubedecision")
    ]
    lines = "\n".join(["set confirm new off", "set display off", *quick, *commands, ""])
    with tempfile.TemporaryDirectory() as home:
        options = {"capture_output": True, "text": True, "timeout": 200, "check": True}
        command = [program, "-t", "-q", "-r"]
        return subprocess.run(command, input=lines, cwd=cwd, env={"HOME": home}, **options).stdout
