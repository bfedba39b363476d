"""Move generation beside gnubg-nn's, pruned beside full search, and the delay of `best`.

    python benchmarks/backgammon_speed.py [--model MODEL]

One JSON object a figure. The positions come from the model's games against itself, and each offers
more than one play. A move's loss is what the full search says of its own choice, less what it says
of the pruned search's.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from actors.loop import play_games
from backgammon.engine.lines import BLACK, Turns
from backgammon.engine.outcomes import equities
from backgammon.engine.rules import legal_plays, played, results
from backgammon.engine.search import Expectimax
from backgammon.lookup import find_trainable
from backgammon.playing.ids import Situation
from backgammon.settings import BackgammonSettings
from backgammon.training import gnubg as engines
from backgammon.training.game import Backgammon
from cluster.games import make_compiler

POSITIONS = 2000
KEEPS = (1, 2, 3, 5, 10, 20)
Figures = Iterator[dict[str, Any]]


def fastest(work: Callable[[], Any]) -> tuple[float, Any]:
    """The least CPU microseconds a position in three tries, and the result."""
    times = []
    for _ in range(3):
        began, result = time.process_time(), work()
        times.append(time.process_time() - began)
    return min(times) / POSITIONS * 1e6, result


def generation(turns: Turns) -> Figures:
    """Each gives every resulting position: ours as boards, and gnubg-nn as keys."""
    boards, dice, _ = turns
    library, rows = engines.library(), range(POSITIONS)
    sides, rolls = engines.sides_of(boards).tolist(), dice.tolist()

    def ours(some: slice) -> np.ndarray:
        return results(boards[some], legal_plays(boards[some], dice[some]))

    theirs, keys = fastest(lambda: [library.moves(sides[at], *rolls[at]) for at in rows])
    batched, after = fastest(lambda: ours(slice(None)))
    singly, _ = fastest(lambda: [ours(slice(at, at + 1)) for at in rows])
    microseconds = {"ours_batched": batched, "ours_singly": singly, "gnubg_nn": theirs}
    yield {"generation": microseconds, "plays": len(after), "their_plays": sum(map(len, keys))}


def pruning(engine: Expectimax, turns: Turns) -> Figures:
    boards, dice, _ = turns
    whole, full = fastest(lambda: engine.choose(boards, dice, plies=1, keep=0))
    yield {"keep": "all", "microseconds": whole}
    for keep in KEEPS:
        spent, found = fastest(lambda keep=keep: engine.choose(boards, dice, 1, keep))
        after = engine.outcomes(played(boards, found.codes, turn=True), plies=1, keep=0)
        lost = equities(full.outcomes) + equities(after)
        yield {
            "keep": keep,
            "microseconds": spent,
            "times_faster": whole / spent,
            "equity_lost": float(lost.mean()),
            "margin_of_error": float(1.96 * lost.std() / POSITIONS**0.5),
            "same_play": float(np.mean(found.codes == full.codes)),
        }


def delay(model: str, turns: Turns, plies: int) -> Figures:
    """From writing a money game's ID to reading its answer, after the first."""
    command = [sys.executable, "-m", "selfplay", "backgammon", "best", "--model", model, "--json"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--plies", str(plies)], **pipes) as best:
        times = []
        for board, dice in zip(turns.boards, turns.dice.tolist(), strict=True):
            line = Situation(board, tuple(dice)).xgid
            began = time.perf_counter()
            print(line, file=best.stdin, flush=True)
            json.loads(best.stdout.readline())
            times.append(1000 * (time.perf_counter() - began))
    median, slow = np.percentile(times[1:], [50, 99])
    yield {"best_plies": plies, "median_ms": median, "99th_percentile_ms": slow}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="champion")
    source = parser.parse_args().model
    game, rng = Backgammon(BackgammonSettings()), np.random.default_rng(0)
    evaluator = make_compiler(game)(dict(find_trainable(source).arrays))
    seating = np.zeros((400, 2), np.int64)
    met = play_games(
        game, game.starts(400, rng), [game.contender(evaluator)], seating, rng
    ).positions
    some = rng.choice(met[legal_plays(met["board"], met["dice"]).counts > 1], POSITIONS, False)
    turns = Turns(some["board"].copy(), some["dice"].copy(), np.full(POSITIONS, BLACK, np.int8))
    parts = generation(turns), pruning(Expectimax(evaluator), turns)
    for part in (*parts, *(delay(source, turns, plies) for plies in (0, 1))):
        for figure in part:
            print(json.dumps(figure), flush=True)


if __name__ == "__main__":
    main()
