"""What the game client's own engine computed, kept under `data/client`."""

import gzip
import json
from functools import cache
from pathlib import Path

import numpy as np

import mancala
from mancala.client.model import Model
from mancala.engine.rules import from_absolute
from mancala.engine.variant import Variant
from mancala.training.suite import read_suite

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


def whole_suite():
    """`solved` with the small endgames that scores leave out."""
    return read_suite(Path(mancala.__file__).with_name("suites") / "solved.jsonl.gz", Variant())
