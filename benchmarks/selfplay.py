"""Simulations a CPU second: ours, mctx's and OpenSpiel's, taking turns on one pinned core.

    python benchmarks/selfplay.py [--json] [--baseline DIR]

Ours plays whole games with no endgame table. Only roots that are undecided, offer a choice and have
more than 8 stones in play are searched and counted. The peers search those same roots, and so does
ours "like for like": at mctx's precision, with no evaluation cache. Each rate is the median of its
repeats. The baseline is a checkout of release 0.2 or later.
"""

import os

os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
if hasattr(os, "sched_setaffinity"):  # Before JAX counts the cores. macOS cannot pin.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import argparse
import importlib.util
import json
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import cache, partial
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from actors.game import Game
from actors.loop import play_games
from cluster.games import make_game
from cluster.run.config import load_config
from learner.inference import PRECISIONS, choose_path, evaluator
from mancala.engine import rules
from mancala.engine.rules import Positions
from mancala.engine.variant import Variant
from selfplay_common.arrays import Evaluator, Weights
from selfplay_common.seam import Decisions, Trace


class Case(NamedTuple):
    width: int
    blocks: int
    simulations: int
    games: int
    """That ours plays at once. A worker plays more, which fills batches better but takes long."""
    repeats: int
    """Of each rate. They are fewer where each is long."""
    precision: str = "auto"


CASES = (
    Case(128, 2, 32, 512, 5),
    Case(128, 2, 200, 256, 5),
    Case(768, 4, 32, 256, 3),
    Case(768, 4, 200, 128, 3),
)
SMALL_ENDGAME = 8
RANDOM_MOVES = 6
"""At the start of each game, so that the games do not share a search."""
HEADS = ("policy", "value")
RIVALS = {"baseline": "the baseline", "mctx": "mctx", "openspiel": "OpenSpiel"}

Timer = Callable[[], float]
"""Times one repeat, and gives its rate a CPU second."""


def random_weights(width: int, blocks: int) -> Weights:
    rng, weights = np.random.default_rng(0), {}
    layers = [("proj", "", "ln", 56, width)]
    layers += [(f"res{i}", j, f"ln{j}", width, width) for i in range(blocks) for j in "12"]
    for head, size in zip(HEADS, (6, 1), strict=True):
        layers += [(head, "1", "ln", width, 256), (head, "2", "", 256, size)]
    for prefix, suffix, norm, inputs, outputs in layers:
        weights[f"{prefix}_w{suffix}"] = rng.normal(0, inputs**-0.5, (inputs, outputs))
        weights[f"{prefix}_b{suffix}"] = rng.normal(0, 0.1, outputs)
        if norm:
            weights[f"{prefix}_{norm}_scale"] = rng.normal(1, 0.1, outputs)
            weights[f"{prefix}_{norm}_bias"] = rng.normal(0, 0.1, outputs)
    return {name: array.astype(np.float32) for name, array in weights.items()}


def searchable(positions: Positions) -> np.ndarray:
    undecided = positions[:, [6, 13]].max(axis=1) <= Variant().total // 2
    choice = rules.legal(positions).sum(axis=1) > 1
    return undecided & choice & (rules.stones_left(positions) > SMALL_ENDGAME)


class Searcher:
    """The learning side of self-play, moving at random wherever there is nothing to search."""

    def __init__(self, game: Game, network: Evaluator) -> None:
        self._game, self._random = game, game.opponent("random", {}, lambda _: network)
        self.explorer, self._moves = game.explorer(network), 0

    def decide(self, positions: Positions, rng: Generator) -> Decisions:
        after, notes = self._random.decide(positions, rng)
        self._moves += 1
        if self._moves > RANDOM_MOVES and (rows := searchable(positions)).any():
            after[rows], notes[rows] = self.explorer.decide(positions[rows], rng)
        return Decisions(after, notes)


def kalah(simulations: int, *, cache_bits: int) -> Game:
    keys = {"table_megabytes": 0, "labels.solve_stones": 0, "search.detours": 0}
    keys |= {"search.simulations": simulations, "search.cache_bits": cache_bits}
    return make_game(load_config("default", [f"kalah.{key}={keys[key]}" for key in keys]))


def rate_of(work: Callable[[], int], seconds: float) -> float:
    """What `work` counts in a CPU second, calling it for `seconds` and at least once."""
    began, done = time.process_time(), work()
    while (spent := time.process_time() - began) < seconds:
        done += work()
    return done / spent


class SelfPlay:
    """Ours as a worker runs it. It uses nothing that an older checkout lacks."""

    def __init__(self, case: Case) -> None:
        self.weights, self._games = random_weights(case.width, case.blocks), case.games
        self._game = kalah(case.simulations, cache_bits=16 + case.simulations // 100)
        self._network = evaluator(self.weights, HEADS, precision=case.precision)
        self._rng = np.random.default_rng(0)
        self._play(2)
        self.simulations = self.passes = 0

    def _play(self, games: int) -> Searcher:
        player = Searcher(self._game, self._network)  # With an empty cache, as after new weights.
        starts, seating = Variant().start(games), np.zeros((games, 2), int)
        self.trace = play_games(self._game, starts, [player], seating, self._rng)
        return player

    def job(self) -> int:
        """Play the case's games to their ends, and count the simulations."""
        search = self._play(self._games).explorer.search
        self.simulations += search.simulations
        self.passes += search.passes
        return search.simulations

    def network_rate(self, seconds: float) -> float:
        features = self._game.features(self.trace.positions[:480])
        return rate_of(lambda: len(self._network(features)), seconds)


self_play = cache(SelfPlay)


def self_play_rate(case: Case, seconds: float) -> float:
    return rate_of(self_play(case).job, seconds)


def like_for_like(case: Case, positions: Positions, precision: str, seconds: float) -> Timer:
    """Ours searching the peers' roots, with no evaluation cache."""
    network = evaluator(self_play(case).weights, HEADS, precision=precision)
    explorer = kalah(case.simulations, cache_bits=0).explorer(network)
    rng, firsts = np.random.default_rng(0), range(0, len(positions) - case.games, case.games)
    batches = cycle(positions[first : first + case.games] for first in firsts)

    def search() -> int:
        return len(explorer.decide(next(batches), rng).notes) * case.simulations

    search()
    return partial(rate_of, search, seconds)


def roots(trace: Trace) -> tuple[Positions, list[list[int]]]:
    """The searched positions in random order, and the moves that lead to each."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(trace.notes["visits"].any(axis=1)))
    firsts = np.searchsorted(trace.games, trace.games[rows])
    histories = [
        trace.notes["action"][first:row].tolist() for first, row in zip(firsts, rows, strict=True)
    ]
    return trace.positions[rows], histories


def process_for(checkout: Path) -> Executor:
    """A process on this core that runs this file with the packages of another checkout."""
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    sys.path.insert(0, str(checkout.resolve()))  # A spawned process begins with its parent's path.
    pool.submit(int).result()
    del sys.path[0]
    return pool


def measure(
    case: Case, *, seconds: float, peers: bool, baseline: Executor | None
) -> dict[str, Any]:
    ours = self_play(case)
    line: dict[str, Any] = {"network": f"{case.width}x{case.blocks}", **case._asdict()}
    timers: dict[str, Timer] = {"ours": partial(self_play_rate, case, seconds)}
    rates = {"ours": [timers["ours"]()]}  # The first repeat's games give the others their roots.
    if baseline:
        timers["baseline"] = lambda: baseline.submit(self_play_rate, case, seconds).result()
    if peers:
        import peer_mctx
        import peer_openspiel

        positions, histories = roots(ours.trace)
        timers["mctx"], line["mctx_settings"] = peer_mctx.tuned(
            ours.weights, positions, case.simulations, seconds
        )
        precision = line["mctx_settings"]["precision"]
        timers["like_for_like"] = like_for_like(case, positions, precision, seconds)
        line["like_for_like_inference"] = str(choose_path(precision=precision))
        timers["openspiel"], line["openspiel_settings"] = peer_openspiel.tuned(
            ours.weights, histories, case.simulations, seconds / 2
        )
    timers["network_alone"] = partial(ours.network_rate, seconds / 4)
    for repeat in range(case.repeats):
        for name, timer in timers.items():
            if len(rates.setdefault(name, [])) == repeat:
                rates[name].append(timer())
    line |= {name: statistics.median(found) for name, found in rates.items()}
    line |= {"network_share": ours.passes / ours.simulations, "rates": rates}
    return line | {"inference": str(choose_path(precision=case.precision))}


def describe(line: dict[str, Any]) -> str:
    def rate(name: str) -> str:
        found = line["rates"][name]
        return f"{line[name]:,.0f}/s ({min(found):,.0f} to {max(found):,.0f})"

    parts = [
        f"{line['network']} at {line['simulations']}: ours {rate('ours')} in {line['inference']}",
        f"{line['network_share']:.0%} reach the network, which alone makes {rate('network_alone')}",
        *(
            f"{line['ours'] / line[name]:.2f} times {title} at {rate(name)}"
            for name, title in RIVALS.items()
            if name in line
        ),
    ]
    if "like_for_like" in line:
        parts.append(
            f"like for like {rate('like_for_like')} in {line['like_for_like_inference']}: "
            f"{line['like_for_like'] / line['mctx']:.2f} times mctx"
        )
    return "\n  ".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object a case")
    parser.add_argument("--seconds", type=float, default=1, help="the least for a repeat")
    parser.add_argument("--repeats", type=int, help="of each rate, in place of 3 or 5")
    parser.add_argument("--no-peers", dest="peers", action="store_false", help="measure only ours")
    parser.add_argument("--baseline", type=Path, metavar="DIR", help="time this checkout as well")
    parser.add_argument("--precision", choices=PRECISIONS, default="auto", help="of ours")
    options = parser.parse_args()
    if options.peers and not all(map(importlib.util.find_spec, ("mctx", "pyspiel"))):
        parser.error("the peers are missing: pip install '.[peers]', or pass --no-peers")
    if options.baseline and not (options.baseline / "mancala").is_dir():
        parser.error(f"{options.baseline} is not a checkout of this project")
    if options.repeats is not None and options.repeats < 1:
        parser.error("--repeats must be at least 1")
    baseline = options.baseline and process_for(options.baseline)
    for case in CASES:
        chosen = case._replace(repeats=options.repeats or case.repeats, precision=options.precision)
        line = measure(chosen, seconds=options.seconds, peers=options.peers, baseline=baseline)
        print(json.dumps(line) if options.json else describe(line), flush=True)


if __name__ == "__main__":
    main()
