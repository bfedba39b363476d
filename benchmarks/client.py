"""How well does a model play inside each of the client's searches, and at what cost?

    python benchmarks/client.py [--model MODEL] [--rows 1000] [--depth 5] [--simulations 50 200]

One JSON object a line. `share` is of the positions where the move keeps the best outcome, and
`milliseconds` is `passes` at the estimated cost of a pass on the JVM.
"""

import argparse
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mancala.client.alphabeta import DEEPEST, client_alphabeta
from mancala.client.clock import DEFAULT_DEEPEST, pass_milliseconds, timed_moves
from mancala.client.forward import runnable
from mancala.client.puct import client_puct
from mancala.client.scores import find_suite
from mancala.client.weights import KalahWeights
from mancala.engine import rules
from mancala.engine.endgames import open_table
from mancala.engine.engine import MOST_SLIPS, KalahEngine
from mancala.engine.rules import Positions
from mancala.engine.solver import Solver
from mancala.engine.variant import Variant
from mancala.lookup import find_model
from selfplay_common.arrays import Floats, Network
from selfplay_rules.engine.engine import ILLEGAL
from selfplay_rules.engine.suite import Suite

VARIANT = Variant()
Line = dict[str, Any]


def ends_with_a_win(positions: Positions) -> NDArray[np.bool_]:
    """Which positions have a move that ends the game and wins it."""
    rows, actions = np.nonzero(rules.legal(positions))
    after = rules.play(positions[rows], actions, VARIANT)
    winning = rows[rules.finished(after) & (rules.margins(after) > 0)]
    return np.isin(np.arange(len(positions)), winning)


def endings(count: int) -> dict[str, Suite]:
    """Distinct positions with a choice and a winning last move, from games of slipping players.

    In most of them every move wins. `critical endings` are those where some move does not.
    """
    rng, engine = np.random.default_rng(0), KalahEngine(VARIANT)
    solver, seen = Solver(open_table(VARIANT, 12)), dict[bytes, Floats]()
    while True:
        positions, slips = VARIANT.start(8192), rng.uniform(0, MOST_SLIPS, 8192)
        while len(positions):
            found = positions[ends_with_a_win(positions) & (rules.legal(positions).sum(1) > 1)]
            found[:, -1] = 0
            for position, signs in zip(found, solver.outcomes(found), strict=True):
                seen[position.tobytes()] = np.where(signs == ILLEGAL, np.nan, signs)
            positions = engine.play(positions, engine.shallow(positions, 2, slips, rng))
            going = ~rules.finished(positions)
            positions, slips = positions[going], slips[going]
        boards = np.frombuffer(b"".join(seen), np.uint8).reshape(len(seen), -1)
        outcomes = np.array([*seen.values()], np.float32)
        pool = Suite(boards, outcomes)
        if len(critical := np.flatnonzero(pool.critical)) >= count:
            return {
                "endings": pool[rng.permutation(len(pool))[:count]],
                "critical endings": pool[rng.permutation(critical)[:count]],
            }


def result(suite: Suite, actions: NDArray[np.int64]) -> Line:
    kept = int(suite.keeps_best(actions).sum())
    return {"kept": kept, "of": len(suite), "share": round(kept / len(suite), 4)}


def cost(model: KalahWeights, passes: float) -> Line:
    return {"passes": round(passes, 1), "milliseconds": round(passes * pass_milliseconds(model))}


def by_depth(model: KalahWeights, network: Network, suite: Suite, deepest: int) -> Iterator[Line]:
    for depth in range(1, deepest + 1):
        found = client_alphabeta(network, suite.states, VARIANT, depth)
        line = {"search": "alphabeta", "depth": depth} | result(suite, found.actions)
        yield line | cost(model, float(found.passes.mean()))


def by_clock(model: KalahWeights, network: Network, suite: Suite, deepest: int) -> Iterator[Line]:
    """The default 600 ms, with each even limit on the depth up to the default."""
    for limit in range(2, deepest + 1, 2):
        actions, depths = timed_moves(model, network, suite.states, deepest=limit)
        line = {"search": "alphabeta in 600 ms", "deepest": limit} | result(suite, actions)
        yield line | {"rows_by_depth": np.bincount(depths)[1:].tolist()}


def by_budget(
    model: KalahWeights, network: Network, suite: Suite, budgets: list[int]
) -> Iterator[Line]:
    batches = []

    def counted(rows: Floats) -> tuple[Floats, Floats]:
        batches.append(len(rows))
        return network(rows)

    for budget in budgets:
        batches.clear()
        actions = client_puct(counted, suite.states, VARIANT, budget).actions
        line = {"search": "puct", "simulations": budget} | result(suite, actions)
        yield line | cost(model, sum(batches) / len(suite))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    parser.add_argument("--rows", type=int, default=1000, help="critical rows of `solved`")
    parser.add_argument("--depth", type=int, default=5, help="the deepest search of those")
    parser.add_argument("--simulations", type=int, nargs="*", default=[50, 200, 500, 1000])
    parser.add_argument("--endings", type=int, default=1000, help="positions of each kind")
    parser.add_argument("--endings-depth", type=int, default=DEEPEST)
    options = parser.parse_args()
    model = find_model(options.model)
    network = runnable(model, "float32")

    def show(name: str, lines: Iterator[Line]) -> None:
        for line in lines:
            print(json.dumps({"positions": name} | line), flush=True)

    print(json.dumps({"milliseconds_a_pass": round(pass_milliseconds(model), 3)}), flush=True)
    if options.endings:
        for name, suite in endings(options.endings).items():
            show(name, by_depth(model, network, suite, options.endings_depth))
    if options.rows:
        solved = find_suite("solved", VARIANT)
        suite = solved[np.flatnonzero(solved.critical)[: options.rows]]
        show("solved", by_depth(model, network, suite, options.depth))
        show("solved", by_clock(model, network, suite, DEFAULT_DEEPEST))
        show("solved", by_budget(model, network, suite, options.simulations))


if __name__ == "__main__":
    main()
