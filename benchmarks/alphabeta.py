"""A model with our search against our best alpha-beta, with the same table and time a move.

    python benchmarks/alphabeta.py [--model kalah66] [--pairs 400] [--seconds 0.02]

Each of the gate's balanced openings is played from both seats, on one core. Our search overruns a
short budget and the alpha-beta does not, so check the mean times that it prints.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"

import argparse
import json
import time
from collections.abc import Callable, Sequence

import numpy as np

from cluster.games import make_compiler
from gate.statistics import summarise
from mancala.client.model import Model
from mancala.engine import rules
from mancala.engine.rules import Positions
from mancala.engine.solver import UNKNOWN, Solver
from mancala.lookup import find_model
from mancala.playing.analysis import Analyst
from mancala.settings import KalahSettings
from mancala.training.game import Kalah, game_of, runnable
from mancala.training.positions import undecided


class AlphaBeta:
    def __init__(self, game: Kalah) -> None:
        self._exact, self._shallow = (Solver(game.solver.table, bits=23) for _ in range(2))

    def choose(self, position: Positions, seconds: float) -> int:
        """The best exact margin if it is found in half of the time, else the deepest minimax's."""
        deadline = time.monotonic() + seconds
        scores = self._exact.margins(position, seconds / 2)[0]
        if UNKNOWN in scores:
            scores = self._shallow.minimax(position, 1)[0]
            for depth in range(2, 100):
                deeper = self._shallow.minimax(position, depth, deadline - time.monotonic())[0]
                if UNKNOWN in deeper:
                    break
                scores = deeper
        return int(scores.argmax())


class Timed:
    """A player with `seconds` a move, and the time that each of its moves took."""

    def __init__(self, choose: Callable[[Positions, float], int | None], seconds: float) -> None:
        self._choose, self._seconds, self.times = choose, seconds, list[float]()

    def move(self, position: Positions) -> int | None:
        began = time.monotonic()
        action = self._choose(position, self._seconds)
        self.times.append(time.monotonic() - began)
        return action


def players(model: Model, game: Kalah, seconds: float, theirs: float) -> tuple[Timed, Timed]:
    network = runnable(model, make_compiler(game))
    analyst = Analyst(network, game.variant, game.solver.table, model.margin_weight)
    analyst.analyse(game.variant.start(), 0)
    ours = Timed(lambda position, limit: analyst.analyse(position, limit).action, seconds)
    return ours, Timed(AlphaBeta(game).choose, theirs)


def play_out(game: Kalah, start: Positions, sides: Sequence[Timed], seat: int) -> float:
    """The points of `sides[0]`, who has `seat`."""
    position = start[None]
    while undecided(position, game.variant)[0]:
        action = sides[int(position[0, -1] != seat)].move(position)
        position = rules.play(position, np.array([action]), game.variant)
    return float(game.points(position, np.array([seat]))[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="kalah66")
    parser.add_argument("--pairs", type=int, default=400)
    parser.add_argument("--seconds", type=float, default=0.02)
    parser.add_argument("--their-seconds", type=float, help="the alpha-beta's, if it is to differ")
    options = parser.parse_args()
    model = find_model(options.model)
    game = game_of(model, KalahSettings())
    sides = players(model, game, options.seconds, options.their_seconds or options.seconds)
    openings = game.openings(options.pairs, np.random.default_rng(2026))
    points = np.array([[play_out(game, one, sides, seat) for seat in (0, 1)] for one in openings])
    score, error = summarise(points.mean(axis=1))
    found = {"pairs": len(points), "score": score, "margin_of_error": error}
    found |= {
        name: int((points == one).sum()) for name, one in (("won", 1), ("drawn", 0.5), ("lost", 0))
    }
    found |= {
        f"{name}_mean_seconds": np.mean(side.times)
        for name, side in zip(("our", "their"), sides, strict=True)
    }
    print(json.dumps(found))


if __name__ == "__main__":
    main()
