"""What the game client's own engine computed, kept under `data/client`."""

import gzip
import json
from functools import cache
from pathlib import Path

import numpy as np

from mancala.client.weights import KalahWeights
from mancala.engine.engine import KalahEngine
from mancala.engine.held_out import suite_path
from mancala.engine.notation import KalahNotation
from mancala.engine.rules import from_absolute
from mancala.engine.variant import Variant
from selfplay_rules.engine.position_files import read_suite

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
    return KalahWeights.load(model_path(name))


def notation(variant=None):
    return KalahNotation(KalahEngine(variant or Variant()))


def whole_suite():
    """`solved` with the small endgames that scores leave out."""
    return read_suite(notation(), suite_path("solved"))


@cache
def suite_margins():
    """Those of each row of `whole_suite`, or NaN where an action is illegal or the row has none."""
    with gzip.open(suite_path("solved")) as file:
        return np.array([json.loads(line).get("margins") or [None] * 6 for line in file], float)
