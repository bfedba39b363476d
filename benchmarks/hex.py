"""In how many won positions does a model of examples/hex.py keep the win?

    python benchmarks/hex.py MODEL LABELS.jsonl [--milliseconds 10]

Each line of the labels has `moves`, such as "c5 d5 a2", and every `winning` reply to them, from an
exact solver such as MoHex's. Train with `--set rules.held_out=LABELS.jsonl`.
"""

import argparse
import json
import sys
import time
from pathlib import Path

sys.path.append(sys.path.pop(0) + "/..")  # This folder's selfplay.py would hide the package.

import selfplay


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("labels", type=Path)
    parser.add_argument("--milliseconds", type=float, default=10)
    given = parser.parse_args()
    model = selfplay.load_model(given.model, rules=Path(__file__).parents[1] / "examples/hex.py")
    rows = [json.loads(line) for line in given.labels.read_text().splitlines()]
    names = model._game.engine.action_names
    model.warm_up()
    for budget in ({"simulations": 1}, {"simulations": 600}, {"seconds": given.milliseconds / 1e3}):
        began = time.process_time()
        kept = sum(
            names[model.analyse(row["moves"], **budget).action] in row["winning"] for row in rows
        )
        spent = round(1e3 * (time.process_time() - began) / len(rows), 1)
        print(json.dumps(budget | {"positions": len(rows), "kept": kept, "ms": spent}))


if __name__ == "__main__":
    main()
