"""Simulations a second: ours, mctx's and OpenSpiel's, one after another on one pinned core.

    python benchmarks/selfplay.py [--json]

Ours plays whole games with no endgame table. Only roots that are undecided, offer a choice and have
more than 8 stones in play are searched and counted. The peers search those same roots.
"""

import os

os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
if hasattr(os, "sched_setaffinity"):  # Before JAX counts the cores. macOS cannot pin.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import argparse
import importlib.util
import json
import time
from typing import Any

import numpy as np
from inference import processor, random_weights
from numpy.random import Generator

from actors.loop import play_games
from common.arrays import Evaluator
from common.seam import Decisions, Trace
from learner.inference import choose_path, evaluator
from mancala import rules
from mancala.game import Kalah
from mancala.positions import undecided
from mancala.rules import Positions
from mancala.settings import KalahSettings, LabelSettings, SearchSettings

NETWORKS, SIMULATIONS = ((128, 2), (768, 4)), (32, 200)
SMALL_ENDGAME = 8
RANDOM_MOVES = 6
"""At the start of each game, so that the games do not share a search."""
HEADS = ("policy", "value")


def searchable(game: Kalah, positions: Positions) -> np.ndarray:
    choice = rules.legal(positions).sum(axis=1) > 1
    return (
        undecided(positions, game.variant) & choice & (rules.stones_left(positions) > SMALL_ENDGAME)
    )


class Searcher:
    """The learning side of self-play, moving at random wherever there is nothing to search."""

    def __init__(self, game: Kalah, network: Evaluator) -> None:
        self._game, self._random = game, game.opponent("random", {}, lambda _: network)
        self.explorer, self._moves = game.explorer(network), 0

    def decide(self, positions: Positions, rng: Generator) -> Decisions:
        after, notes = self._random.decide(positions, rng)
        self._moves += 1
        if self._moves > RANDOM_MOVES and (rows := searchable(self._game, positions)).any():
            after[rows], notes[rows] = self.explorer.decide(positions[rows], rng)
        return Decisions(after, notes)


def ours(
    network: Evaluator, simulations: int, games: int, seconds: float
) -> tuple[dict[str, float], Trace]:
    search, labels = (
        SearchSettings(simulations=simulations, detours=0, cache_bits=16 + simulations // 100),
        LabelSettings(solve_stones=0),
    )
    game, rng = (
        Kalah(KalahSettings(table_megabytes=0, search=search, labels=labels)),
        np.random.default_rng(0),
    )

    def play(count: int) -> tuple[Searcher, Trace]:
        player = Searcher(game, network)  # With an empty cache, as after new weights.
        return player, play_games(
            game, game.variant.start(count), [player], np.zeros((count, 2), int), rng
        )

    play(2)
    run = passes = 0
    began = time.perf_counter()
    while (spent := time.perf_counter() - began) < seconds:
        player, trace = play(games)
        run, passes = (
            run + player.explorer.search.simulations,
            passes + player.explorer.search.passes,
        )
    features = game.features(trace.positions[:512])
    began, calls = time.perf_counter(), 0
    while (alone := time.perf_counter() - began) < seconds / 4:
        network(features)
        calls += 1
    found = {
        "ours": run / spent,
        "network_share": passes / run,
        "network_alone": 512 * calls / alone,
    }
    return found, trace


def roots(trace: Trace) -> tuple[Positions, list[list[int]]]:
    """The searched positions in random order, and the moves that lead to each."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(trace.notes["visits"].any(axis=1)))
    firsts = np.searchsorted(trace.games, trace.games[rows])
    histories = [
        trace.notes["action"][first:row].tolist() for first, row in zip(firsts, rows, strict=True)
    ]
    return trace.positions[rows], histories


def case(width: int, blocks: int, simulations: int, seconds: float, peers: bool) -> dict[str, Any]:
    weights, games = (
        random_weights(width, blocks),
        512 if width < 512 and simulations < 100 else 256,
    )
    found, trace = ours(evaluator(weights, HEADS), simulations, games, seconds)
    line: dict[str, Any] = {"network": f"{width}x{blocks}", "simulations": simulations, **found}
    if peers:
        import peer_mctx
        import peer_openspiel

        positions, histories = roots(trace)
        for name, peer, given in (
            ("mctx", peer_mctx, positions),
            ("openspiel", peer_openspiel, histories),
        ):
            details = peer.rate(weights, given, simulations, seconds)
            line |= {name: details.pop("rate"), f"{name}_settings": details}
    return line | {"inference": str(choose_path()), "processor": processor()}


def describe(line: dict[str, Any]) -> str:
    text = (
        "{network} at {simulations}: ours {ours:,.0f}/s, {network_share:.0%} reaching the network, "
        "which alone makes {network_alone:,.0f} passes/s"
    ).format(**line)
    peers = (name for name in ("mctx", "openspiel") if name in line)
    return text + "".join(
        f"; {name} {line[name]:,.0f}/s ({line['ours'] / line[name]:.1f}x)" for name in peers
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object a case")
    parser.add_argument("--seconds", type=float, default=8, help="of timing, for each rate")
    parser.add_argument("--no-peers", dest="peers", action="store_false", help="measure only ours")
    options = parser.parse_args()
    if options.peers and not all(map(importlib.util.find_spec, ("mctx", "pyspiel"))):
        parser.error("the peers are missing: pip install '.[peers]', or pass --no-peers")
    for width, blocks in NETWORKS:
        for simulations in SIMULATIONS:
            line = case(width, blocks, simulations, options.seconds, options.peers)
            print(json.dumps(line) if options.json else describe(line), flush=True)


if __name__ == "__main__":
    main()
