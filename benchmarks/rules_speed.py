"""Simulations a CPU second for games given by their rules, taking turns on one pinned core.

    python benchmarks/rules_speed.py [connect4] [kalah] [pawns] [--repeats 5]

Connect Four runs beside mctx on pgx's rules, and `examples/kalah.py` beside our own Kalah. A pawn
race runs with its moves numbered in two ways. Each pair searches the same roots, those of 512 games
that ours played, with 32 simulations. Ours takes them a move at a time, as self-play does, and
begins each repeat with an empty evaluation cache. A search of ours that ends early on a proof
counts only the simulations that it ran.
"""

import os

os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
if hasattr(os, "sched_setaffinity"):  # Before JAX counts the cores.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import argparse
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from actors.loop import play_games
from cluster.games import make_compiler, make_game
from cluster.run.config import load_config
from learner.inference import choose_path
from learner.networks.residual import Network
from learner.settings import NetworkSettings
from mancala.engine import rules
from selfplay_common.arrays import Weights
from selfplay_common.seam import Trace
from selfplay_common.user_files import UserFile
from selfplay_rules.file_game import file_game
from selfplay_rules.search.search import TreeSearch
from selfplay_rules.settings import RulesSettings
from selfplay_rules.training.game import RulesGame

GAMES, SIMULATIONS = 512, 32
Timer = Callable[[], float]
PAWNS = '''"""A race of pawns on 6x6. An action is a square, and one of WAYS to go from it."""
import numpy as np
WAYS = {ways}
def start(): return np.array([1] * 6 + [0] * 24 + [-1] * 6 + [0], np.int8)
def mover(p): return int(p[36])
def legal(p):
    allowed, own = np.zeros(36 * WAYS, np.bool_), 1 - 2 * mover(p)
    for at in range(36):
        row, column = at // 6 + own, at % 6
        if p[at] == own and 0 <= row < 6:
            for to in range(max(column - 1, 0), min(column + 2, 6)):
                there, way = p[6 * row + to], 6 * row + to if WAYS == 36 else to - column + 1
                allowed[WAYS * at + way] = there == 0 or (there == -own and to != column)
    return allowed
def move(p, action):
    after, at, way = p.copy(), action // WAYS, action % WAYS
    after[way if WAYS == 36 else at + 6 * p[at] + way - 1] = p[at]
    after[at], after[36] = 0, 1 - p[36]
    return after
def result(p):
    for column in range(6):
        if p[30 + column] == 1 or p[column] == -1:
            return 1 if p[30 + column] == 1 else -1
    return None if legal(p).any() else 2 * mover(p) - 1
def features(p):
    planes = np.zeros((3, 36), np.float32)
    for at in range(36):
        planes[0, at], planes[1, at], planes[2, at] = p[at] == 1, p[at] == -1, p[36]
    return planes
'''


def untrained(game: RulesGame, width: int, blocks: int) -> Weights:
    return Network(game.layout, NetworkSettings(width=width, blocks=blocks)).weights()


def self_play(game: RulesGame, weights: Weights) -> tuple[Trace, np.ndarray]:
    """Games from the start, half of whose moves are random, and each move's number."""
    player = game.explorer(make_compiler(game)(weights))
    starts, seating = game.engine.start(GAMES), np.zeros((GAMES, 2), int)
    trace = play_games(game, starts, [player], seating, np.random.default_rng(0))
    return trace, game.engine.fields(trace.positions)["moves"]


def timer(new_search: Callable[[], TreeSearch], roots: np.ndarray, moves: np.ndarray) -> Timer:
    rounds = [roots[moves == move] for move in np.unique(moves)]

    def rate() -> float:
        search, began = new_search(), time.process_time()
        for some in rounds:
            search.by_edge(some, SIMULATIONS)
        return search.simulations / (time.process_time() - began)

    rate()
    return rate


def connect4() -> dict[str, Timer]:
    import peer_mctx
    import peer_pgx

    config = load_config("connect4", ["rules.random_moves=0.5"])
    game = make_game(config)
    weights = untrained(game, config.network.width, config.network.blocks)
    trace, moves = self_play(game, weights)
    heights = np.abs(game.engine.fields(trace.positions)["position"]).sum(axis=1)
    played, games = np.diff(heights, axis=0).argmax(axis=1), np.full((len(moves), 42), -1, np.int32)
    for row, made in enumerate(moves.tolist()):
        games[row, :made] = played[row - made : row]
    theirs, setting = peer_mctx.tuned(weights, games, SIMULATIONS, 2, peer_pgx.searcher)
    print(json.dumps({"mctx": {name: setting[name] for name in ("batch", "precision", "policy")}}))

    def ours(precision: str, cached: bool) -> Timer:
        network, bits = make_compiler(game, precision)(weights), None if cached else 0
        return timer(lambda: game.engine.search(network, cache_bits=bits), trace.positions, moves)

    return {
        "mctx": theirs,
        "ours": ours("auto", True),
        "like for like": ours(setting["precision"], False),
    }


def kalah() -> dict[str, Timer]:
    """At 128x2 and with no endgame table. Our own has 56 features, and the example has 14."""
    example = Path(__file__).parents[1] / "examples" / "kalah.py"
    game = make_game(load_config(str(example), ["rules.random_moves=0.5"]))
    own = make_game(load_config("default", ["kalah.table_megabytes=0"]))
    trace, moves = self_play(game, weights := untrained(game, 128, 2))
    positions = game.engine.fields(trace.positions)["position"]
    boards = rules.from_absolute(positions[:, :-1], positions[:, -1])
    network, own_network = make_compiler(game)(weights), make_compiler(own)(untrained(own, 128, 2))
    return {
        "our own": timer(lambda: own.explorer(own_network).search, boards, moves),
        "by its rules": timer(lambda: game.explorer(network).search, trace.positions, moves),
    }


def pawns() -> dict[str, Timer]:
    """The same game with 108 actions, and with one for any square to any square."""
    few, many = (
        file_game(RulesSettings(source=UserFile(name="pawns.py", text=PAWNS.format(ways=ways))))
        for ways in (3, 36)
    )
    trace, moves = self_play(few, untrained(few, 192, 3))

    def timed(game: RulesGame) -> Timer:
        network = make_compiler(game)(untrained(game, 192, 3))
        roots = game.engine.states_of(few.notation.arrays(trace.positions))
        return timer(lambda: game.explorer(network).search, roots, moves)

    return {"108 actions": timed(few), "1,296 actions": timed(many)}


def main() -> None:
    cases = {"connect4": connect4, "kalah": kalah, "pawns": pawns}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=" or ".join(cases))
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    for case in options.cases or cases:
        timers = cases[case]()
        rounds = [[rate() for rate in timers.values()] for _ in range(options.repeats)]
        rates = [statistics.median(column) for column in zip(*rounds, strict=True)]
        for name, rate in zip(timers, rates, strict=True):
            found = {"rate": round(rate), "times_the_first": round(rate / rates[0], 2)}
            print(json.dumps({"case": case, "search": name, **found}), flush=True)
    print(json.dumps({"inference": str(choose_path())}))


if __name__ == "__main__":
    main()
