"""The equity that a backgammon model loses a decision, by GNU Backgammon's labels at 2 plies.

    python benchmarks/backgammon_errors.py [--model MODEL]

One JSON object for each kind of decision and depth. Losses are in thousandths, and
`margin_of_error` is half the 95% interval over the rows. The last object is the time that
Debian's `gnubg` takes over the same plays, cubeless at 2 plies with its usual pruning.
"""

import argparse
import gzip
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from backgammon.cube.analyst import Analyst
from backgammon.cube.stakes import CUBELESS
from backgammon.engine.lines import board_numbers
from backgammon.engine.rules import played
from backgammon.engine.search import Engine
from backgammon.lookup import engine_of, find_backgammon
from backgammon.playing.ids import read_situation

DATA = Path(__file__).parents[1] / "tests/data/backgammon"
GNUBG_SEARCH = "plies 2", "cubeful off", "prune on"
GNUBG_NORMAL_FILTER = "0 0 8 0.16", "1 -1 0 0"
Row = dict[str, Any]


def play_loss(analyst: Analyst, row: Row) -> dict[str, float]:
    now = read_situation(row["id"])
    best = analyst.plays(now.board, np.array(now.dice), CUBELESS).codes[:1]
    (after,) = board_numbers(played(now.board[None], best), now.turn.sides, True).tolist()
    (chosen,) = (play for play in row["plays"] if play["after"] == after)
    return {"plays": row["plays"][0]["equity"] - chosen["equity"]}


def cube_losses(analyst: Analyst, row: Row) -> dict[str, float]:
    now, held, taken = read_situation(row["id"]), row["no_double"], row["double_take"]
    found = analyst.cube(now.board, now.stakes)
    doubled = min(taken, 1)
    return {
        "doubling": max(held, doubled) - (doubled if found.double else held),
        "taking": (taken if found.take else 1) - doubled,
    }


def gnubg_seconds(rows: list[Row]) -> float:
    lines = [
        "set threads 1",
        *(f"set evaluation chequerplay evaluation {one}" for one in GNUBG_SEARCH),
        *(f"set evaluation movefilter 2 {one}" for one in GNUBG_NORMAL_FILTER),
        *("set matchid {1}\nset board {0}\nhint 1".format(*row["id"].split(":")) for row in rows),
    ]
    began = sum(os.times()[2:4])
    with tempfile.TemporaryDirectory() as home:
        said = subprocess.check_output(
            ["/usr/games/gnubg", "--tty", "--quiet", "--no-rc"],
            input="\n".join([*lines, ""]),
            env={"HOME": home},
            text=True,
        )
    if said.count("1. Cubeless") != len(rows):
        raise SystemExit(f"gnubg did not answer every row:\n{said[-2000:]}")
    return sum(os.times()[2:4]) - began


def read(name: str) -> list[Row]:
    with gzip.open(DATA / f"{name}.jsonl.gz") as file:
        return [json.loads(line) for line in file]


def measure(
    engine: Engine,
    rows: list[Row],
    judge: Callable[[Analyst, Row], dict[str, float]],
) -> None:
    for plies in range(3):
        analyst = Analyst(engine, plies)
        for row in rows[:50]:  # Compiling is not timed.
            judge(analyst, row)
        began = time.process_time()
        found = [judge(analyst, row) for row in rows]
        milliseconds = 1000 * (time.process_time() - began) / len(rows)
        for kind in found[0]:
            losses = 1000 * np.array([one[kind] for one in found])
            margin = 1.96 * losses.std() / np.sqrt(len(rows))
            figures = {"loss": losses.mean(), "margin_of_error": margin, "cpu_ms": milliseconds}
            rounded = {key: round(float(figure), 2) for key, figure in figures.items()}
            print(json.dumps({"decision": kind, "plies": plies, **rounded}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="champion")
    engine = engine_of(find_backgammon(parser.parse_args().model))
    measure(engine, read("gnubg_cube"), cube_losses)
    measure(engine, rows := read("gnubg_plays"), play_loss)
    seconds = gnubg_seconds(rows) - gnubg_seconds([])
    print(json.dumps({"gnubg_plies": 2, "cpu_ms": round(1000 * seconds / len(rows), 2)}))


if __name__ == "__main__":
    main()
