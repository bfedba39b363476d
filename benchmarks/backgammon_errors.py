"""The equity that a backgammon model loses a decision, by GNU Backgammon's labels at 2 plies.

    python benchmarks/backgammon_errors.py [--model MODEL]

One JSON object for each kind of decision and depth. Losses are in thousandths, and
`margin_of_error` is half the 95% interval over the rows.
"""

import argparse
import gzip
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from selfplay.backgammon import BackgammonModel, load_backgammon

DATA = Path(__file__).parents[1] / "tests/data/backgammon"
Row = dict[str, Any]


def play_loss(model: BackgammonModel, row: Row, plies: int) -> dict[str, float]:
    after = model.analyse(row["x"], plies=plies, black_first=True).after
    (chosen,) = (play for play in row["plays"] if play["after"] == after)
    return {"plays": row["plays"][0]["equity"] - chosen["equity"]}


def cube_losses(model: BackgammonModel, row: Row, plies: int) -> dict[str, float]:
    found, held, taken = model.cube(row["id"], plies=plies), row["no_double"], row["double_take"]
    doubled = min(taken, 1)
    return {
        "doubling": max(held, doubled) - (doubled if found.double else held),
        "taking": (taken if found.take else 1) - doubled,
    }


def measure(
    model: BackgammonModel,
    name: str,
    judge: Callable[[BackgammonModel, Row, int], dict[str, float]],
) -> None:
    with gzip.open(DATA / f"{name}.jsonl.gz") as file:
        rows = [json.loads(line) for line in file]
    for plies in range(3):
        judge(model, rows[0], plies)
        began = time.process_time()
        found = [judge(model, row, plies) for row in rows]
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
    model = load_backgammon(parser.parse_args().model)
    measure(model, "gnubg_cube", cube_losses)
    measure(model, "gnubg_plays", play_loss)


if __name__ == "__main__":
    main()
