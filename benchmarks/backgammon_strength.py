"""A backgammon model's cubeless points per game, with mirrored dice. It needs the `gnubg` extra.

    python benchmarks/backgammon_strength.py [--model MODEL] [OPPONENT:PLIES:GAMES ...]

One JSON object a match. PLIES is our look-ahead, and `margin_of_error` half the 95% interval.
"""

import argparse
import json
import time

from backgammon.lookup import find_backgammon
from backgammon.training.evaluation import in_match
from cluster.run.config import load_config

MATCHES = ["pubeval:0:10000", "gnubg:0:40000", "gnubg:1:8000"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("matches", nargs="*", default=MATCHES)
    parser.add_argument("--model")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    model = find_backgammon(options.model)
    for match in options.matches:
        opponent, plies, games = match.rsplit(":", 2)
        config = load_config("backgammon", [f"backgammon.plies={plies}", *options.set])
        began = time.process_time()
        found = in_match(model, config, opponent, int(games) // 2)
        seconds = round(time.process_time() - began)
        print(json.dumps(found | {"plies": int(plies), "cpu_seconds": seconds}), flush=True)


if __name__ == "__main__":
    main()
