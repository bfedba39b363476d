"""Plot Othello's Elo against the CPU time of training, for our runs and for the pattern tables.

    python benchmarks/othello_scaling.py RUN... --tables 20 --tables 150 --out strength.png

Every player has the same time for a move, and meets each other one from the same openings of six
random moves, in both colours.
"""

import argparse
import json
import multiprocessing
import sys
from itertools import combinations

import numpy as np
from matplotlib.figure import Figure

sys.path.append(sys.path.pop(0) + "/..")  # This folder's selfplay.py would hide the package.

import selfplay
from benchmarks.othello import Choose, timed, trained_tables, within
from cluster.games import make_game
from cluster.run.config import load_config
from gate.match import play_pairs
from gate.ratings import Pairing, Rating, fit_ratings
from selfplay_common.machine import cores

OURS, TABLES = "selfplay, from one file of rules", "Pattern tables in C, by TD(λ)"
game = make_game(load_config("othello"))
players: dict[str, Choose] = {}


def meet(one: str, other: str, pairs: int) -> Pairing:
    openings = game.engine.wander(np.full(pairs, 6), rng := np.random.default_rng(2026))
    sides = (timed(game, players[name], []) for name in (one, other))
    return Pairing(one, other, pairs, float(play_pairs(game, *sides, openings, rng).points.mean()))


def plot(curves: dict[str, dict[str, float]], ratings: dict[str, Rating], title: str) -> Figure:
    """`curves` has the CPU seconds of each method's players."""
    axes = (figure := Figure((6.4, 3.6), dpi=120, layout="constrained")).subplots()
    for method, spent in curves.items():
        elos, errors = np.transpose([ratings[name][:2] for name in spent])
        minutes = np.array([*spent.values()]) / 60
        axes.errorbar(minutes, elos, errors, marker="o", capsize=3, label=method)
    axes.set(xscale="log", xlabel="CPU minutes of training", ylabel="Elo", title=title)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--tables", type=float, action="append", required=True, metavar="SECONDS")
    parser.add_argument("--milliseconds", type=float, default=2)
    parser.add_argument("--pairs", type=int, default=50)
    parser.add_argument("--out", default="strength.png")
    given, curves = parser.parse_args(), {OURS: dict[str, float](), TABLES: dict[str, float]()}
    for spent in given.tables:
        curves[TABLES][name := f"tables {spent:g}"] = spent
        players[name] = within(game, trained_tables(game, spent), given.milliseconds / 1000)
    for name in given.runs:
        run = selfplay.open_run(name)
        curves[OURS][name] = sum(run.status().details["cpu_seconds"].values())
        players[name] = run.champion._chooser(None, given.milliseconds / 1000)
    with multiprocessing.get_context("fork").Pool(cores()) as pool:
        pairings = pool.starmap(meet, [(*two, given.pairs) for two in combinations(players, 2)], 1)
    ratings = fit_ratings(pairings, anchor=[*curves[TABLES]][-1])
    print(json.dumps({"cpu_seconds": curves, "ratings": ratings, "pairings": pairings}))
    plot(curves, ratings, f"Othello, {given.milliseconds:g} ms a move").savefig(given.out)


if __name__ == "__main__":
    main()
