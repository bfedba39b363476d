"""Is `review` linear in the games, and how often are its estimates right?

    python benchmarks/review.py [--model MODEL] [--games 1000 2500 10000] [--check 100]

The games are between shallow players that slip at random, so they share little but their openings.
Each size is one run of the real command, and `start_up` is its time on a single game.

For `--check` games, the estimates in the four stones above the default proofs are compared with
the solver. Earlier moves take too long to prove, and their estimates are likely to be worse.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from mancala.client.logs import DRAW
from mancala.engine import rules
from mancala.engine.variant import Variant
from mancala.lookup import find_model
from mancala.training.positions import MOST_SLIPS, ShallowPlayer

CHECKED_STONES = 4


def generated(count: int, variant: Variant) -> list[str]:
    """Lines of a log."""
    rng, player = np.random.default_rng(0), ShallowPlayer(variant, 3)
    positions, moves = variant.start(count), [list[int]() for _ in range(count)]
    slips = rng.uniform(0.05, MOST_SLIPS, count)
    while len(live := np.flatnonzero(~rules.finished(positions))):
        actions = player.actions(positions[live], slips[live], rng)
        positions[live] = rules.play(positions[live], actions, Variant())
        for game, action in zip(live, actions.tolist(), strict=True):
            moves[game].append(action)
    stores = rules.to_absolute(positions)[:, [variant.pits, -1]]
    winners = np.where(stores[:, 0] == stores[:, 1], DRAW, stores.argmax(axis=1)).tolist()
    return [
        json.dumps({"moves": moves[game], "human_player": game % 2, "winner": winners[game]})
        for game in range(count)
    ]


def reviewed(lines: list[str], *options: str) -> tuple[dict[str, Any], float, float]:
    """The command's findings, its seconds, and its CPU seconds."""

    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    with tempfile.TemporaryDirectory() as folder:
        (log := Path(folder) / "games.jsonl").write_text("\n".join(lines))
        command = [sys.executable, "-m", "selfplay", "review", str(log), "--json", *options]
        began, spent = time.monotonic(), cpu()
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        return json.loads(output), time.monotonic() - began, cpu() - spent


def accuracy(lines: list[str], variant: Variant, *options: str) -> dict[str, Any]:
    guessed = reviewed(lines, *options)[0]
    stones = range(guessed["solve_stones"] + 1, guessed["solve_stones"] + CHECKED_STONES + 1)
    proven = reviewed(lines, *options, "--solve-stones", str(stones[-1]))[0]

    def moves(found: dict[str, Any]) -> set[tuple[int, int]]:
        return {
            (one["game"], one["move"])
            for one in found["mistakes"]
            if variant.total - one["pockets"][variant.pits] - one["pockets"][-1] in stones
        }

    return {
        "games": len(lines),
        "stones": [stones[0], stones[-1]],
        "estimated": len(moves(guessed)),
        "proven": len(moves(proven)),
        "both": len(moves(guessed) & moves(proven)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="champion")
    parser.add_argument("--games", type=int, nargs="*", default=[1000, 2500, 10_000])
    parser.add_argument("--check", type=int, default=100)
    options = parser.parse_args()
    variant, model = find_model(options.model).variant, ("--model", options.model)
    lines = generated(max(1, options.check, *options.games), variant)
    reviewed(lines[:1], *model)  # Compiles whatever this machine lacks.
    found, start_up, _ = reviewed(lines[:1], *model)
    print(json.dumps({"start_up": start_up, "solve_stones": found["solve_stones"]}), flush=True)
    for count in options.games:
        found, seconds, cpu_seconds = reviewed(lines[:count], *model)
        row = {"games": found["games"], "seconds": seconds, "cpu_seconds": cpu_seconds}
        row["milliseconds_a_game"] = 1000 * (seconds - start_up) / count
        print(json.dumps(row | {"mistakes": len(found["mistakes"])}), flush=True)
    if options.check:
        print(json.dumps(accuracy(lines[: options.check], variant, *model)))


if __name__ == "__main__":
    main()
