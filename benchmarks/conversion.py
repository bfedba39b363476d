"""Does a model with our search and solver convert won openings against our best alpha-beta?

    python benchmarks/conversion.py [--model MODEL] [--games 100] [--seconds 0.1]

The opponent has ten times the time and the same endgame table. It tries to solve the position
for half of that, and failing that deepens minimax for the rest.
"""

import argparse
import json

import numpy as np
from alphabeta import play_out, players

from mancala.lookup import find_model
from mancala.settings import KalahSettings
from mancala.training.game import Kalah
from mancala.training.suite import read_suite


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    parser.add_argument("--games", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=0.1)
    options, game = parser.parse_args(), Kalah(KalahSettings())
    sides = players(find_model(options.model), game, options.seconds, 10 * options.seconds)
    suite = read_suite("openings", game.variant)
    won = suite.positions[np.nanmax(suite.outcomes, axis=1) == 1][: options.games]
    results = [play_out(game, start, sides, start[-1]) for start in won]
    counts = {
        name: results.count(points) for name, points in (("won", 1), ("drawn", 0.5), ("lost", 0))
    }
    print(json.dumps(counts | {"slowest_move_seconds": max(sides[0].times)}))


if __name__ == "__main__":
    main()
