"""Does a model with our search and solver convert won openings against our best alpha-beta?

    python benchmarks/conversion.py [--model MODEL] [--games 100] [--seconds 0.1]

The opponent has ten times the time and the same endgame table. It tries to solve the position
for half of that, and failing that deepens minimax for the rest.
"""

import argparse
import json
import time

import numpy as np

from cluster.games import make_compiler
from cluster.models import find_model
from mancala import rules
from mancala.analysis import Analyst
from mancala.game import Kalah, runnable
from mancala.positions import undecided
from mancala.rules import Positions
from mancala.settings import KalahSettings
from mancala.solver import UNKNOWN, Solver
from mancala.suite import read_suite
from mancala.variant import Variant


class AlphaBeta:
    def __init__(self, game: Kalah) -> None:
        self._exact, self._shallow = (Solver(game.solver.table, bits=23) for _ in range(2))

    def choose(self, position: Positions, seconds: float) -> int:
        """The best exact margin if it is found in half of the time, else the deepest minimax's."""
        deadline = time.monotonic() + seconds
        scores = self._exact.margins(position, seconds / 2)[0]
        if UNKNOWN in scores:
            for depth in range(1, 100):
                deeper = self._shallow.minimax(position, depth, deadline - time.monotonic())[0]
                if UNKNOWN in deeper:
                    break
                scores = deeper
        return int(scores.argmax())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    parser.add_argument("--games", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=0.1)
    options, game = parser.parse_args(), Kalah(KalahSettings())
    network = runnable(find_model(options.model), make_compiler(game))
    analyst, opponent = Analyst(network, game.variant, game.solver.table), AlphaBeta(game)
    analyst.analyse(game.variant.start(), 0)
    suite, results, slowest = read_suite("openings", game.variant), [], 0.0
    for start in suite.positions[np.nanmax(suite.outcomes, axis=1) == 1][: options.games]:
        position = start[None]
        while undecided(position, game.variant)[0]:
            began = time.monotonic()
            if position[0, -1] == start[-1]:
                action = analyst.analyse(position, options.seconds).action
                slowest = max(slowest, time.monotonic() - began)
            else:
                action = opponent.choose(position, 10 * options.seconds)
            position = rules.play(position, np.array([action]), Variant())
        results.append(float(game.points(position, start[-1:])[0]))
    counts = {
        name: results.count(points) for name, points in (("won", 1), ("drawn", 0.5), ("lost", 0))
    }
    print(json.dumps(counts | {"slowest_move_seconds": slowest}))


if __name__ == "__main__":
    main()
