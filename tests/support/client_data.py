"""What the game client's own engine computed, kept under `data/client`."""

import gzip
import json
from functools import cache
from pathlib import Path

import numpy as np

from mancala.client.model import Model
from mancala.engine.rules import from_absolute

FOLDER = Path(__file__).parents[1] / "data" / "client"
MODELS = ("v1_14_split", "v1_32_shared", "v2_32x2")


@cache
def rows(name):
    """The rows of "vectors" or "moves"."""
    with gzip.open(FOLDER / f"{name}.jsonl.gz") as file:
        return [json.loads(line) for line in file]


def column(name, key, dtype=None):
    return np.array([row[key] for row in rows(name)], dtype)


def positions(name):
    return from_absolute(column(name, "pockets"), column(name, "side"))


def model_path(name, suffix=".bin"):
    return FOLDER / "models" / f"{name}{suffix}"


@cache
def model(name="v2_32x2"):
    return Model.load(model_path(name))
