"""How strong is a model of `othello`, with so much time for a move?

    python benchmarks/othello.py MODEL [--milliseconds 10] [--rhino 3] [--tables SECONDS]

`--rhino` plays GRhino at that level, with no randomness in its book or its search. `--tables`
trains the pattern tables of patterns.c for so many CPU seconds, and has them search as deep as they
can in the time that the model takes, or a little more. Every opening is six random moves, played in
both colours. Level 5 takes minutes a game: give each of several processes its own `--seed`.
"""

import argparse
import ctypes
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

sys.path.append(sys.path.pop(0) + "/..")  # This folder's selfplay.py would hide the package.

import selfplay
from cluster.games import make_compiler, make_game
from cluster.run.config import load_config
from gate.match import play_pairs
from gate.statistics import describe, summarise
from selfplay_rules.engine.engine import States
from selfplay_rules.training.game import RulesGame
from selfplay_rules.training.players import ScoringPlayer

Choose = Callable[[States], int]


def timed(game: RulesGame, choose: Choose, times: list[float]) -> ScoringPlayer:
    """A player that adds the CPU time of each real choice to `times`."""

    def score(states: States, _: np.random.Generator) -> np.ndarray:
        scores = np.zeros((len(states), 65))
        for row in np.flatnonzero(game.engine.legal(states).sum(axis=1) > 1):
            began = time.process_time()
            scores[row, choose(states[row : row + 1])] = 1
            times.append(time.process_time() - began)
        return scores

    return ScoringPlayer(game.engine, game.recipe, score, "")


def trained_tables(game: RulesGame, seconds: float) -> Callable[[int], Choose]:
    """Gives the tables' choice at any depth."""
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("patterns.c"), f"{folder}/patterns.so"
        flags = "-O3", "-march=native", "-shared", "-fPIC"
        subprocess.run(["cc", *flags, source, "-o", built, "-lm"], check=True)
        library = ctypes.CDLL(built)
    library.choose.argtypes = ctypes.c_uint64, ctypes.c_uint64, ctypes.c_int
    print(json.dumps({"games_of_the_tables": library.learn(ctypes.c_double(seconds))}), flush=True)
    return lambda depth: (
        lambda state: library.choose(*game.notation.arrays(state)[0, :2].tolist(), depth)
    )


def within(game: RulesGame, at_depth: Callable[[int], Choose], seconds: float) -> Choose:
    """The two depths whose times lie around `seconds`, mixed so that they take that on average."""
    rng, costs = np.random.default_rng(0), list[float]()
    states = game.engine.wander(rng.integers(6, 60, 200), rng)
    while not costs or costs[-1] < seconds:
        timed(game, at_depth(len(costs) + 1), times := []).decide(states, rng)
        costs.append(float(np.mean(times)))
    depth = np.interp(seconds, costs, 1 + np.arange(len(costs)))
    return lambda state: at_depth(int(depth + rng.random()))(state)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="+")
    parser.add_argument("--milliseconds", type=float, default=10)
    parser.add_argument("--rhino", type=int, action="append", default=[], metavar="LEVEL")
    parser.add_argument("--tables", type=float, metavar="SECONDS")
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=2026, help="Of the openings.")
    given = parser.parse_args()
    rng = np.random.default_rng(given.seed)
    game, seconds = make_game(load_config("othello")), given.milliseconds / 1000
    rhino = shutil.which("gtp-rhino") or "/usr/games/gtp-rhino"
    names = {f"level {level}": f"gtp:{rhino} -l {level} -b 0 -r 0" for level in given.rhino}
    rivals = {one: game.opponent(names[one], {}, make_compiler(game)) for one in names}
    theirs: list[float] = []
    if given.tables:
        choose = within(game, trained_tables(game, given.tables), seconds)
        rivals["tables"] = timed(game, choose, theirs)
    openings = game.engine.wander(np.full(given.pairs, 6), rng)
    for source in given.model:
        choose = selfplay.load_model(source)._chooser(None, seconds)
        for name, rival in rivals.items():
            points, _ = play_pairs(game, timed(game, choose, ours := []), rival, openings, rng)
            found = {"model": source, "against": name, "games": points.size}
            found |= {"score": describe(*summarise(points.mean(axis=1)), 1)}
            spent = [ours, theirs][: 1 + (name == "tables")]
            print(
                json.dumps(found | {"ms": [round(1e3 * np.mean(one), 1) for one in spent]}),
                flush=True,
            )


if __name__ == "__main__":
    main()
