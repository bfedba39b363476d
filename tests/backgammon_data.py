"""BackPolicy's files and real matches. They are not ours to ship, so their tests may skip."""

import gzip
import json
import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("BACKGAMMON_DATA") or Path(__file__).parents[2] / "shared/backgammon")


def reference(name):
    if not (FOLDER / name).exists():
        pytest.skip(f"no {name}: BACKGAMMON_DATA names the folder of reference data")
    return FOLDER / name


def rows(name):
    with (gzip.open if name.endswith(".gz") else open)(reference(name), "rb") as file:
        return [json.loads(line) for line in file]
