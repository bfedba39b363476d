"""The first player's exact margin from the start, by our solver.

    python benchmarks/margins.py [kalah-6-3 kalah-6-4 kalah-6-4-empty]

One JSON object a variant. `action` is the first move found that makes the margin.
"""

import argparse
import json
import time

from mancala.engine.endgames import open_table, stones_within
from mancala.engine.solver import Solver
from mancala.engine.variant import Variant
from mancala.settings import KalahSettings


def best_first_move(solver: Solver, variant: Variant) -> tuple[int, int]:
    """An action and its margin. The move into the store is tried first, as it is usually best."""
    pits, start = variant.pits, variant.start()
    best, *others = sorted(range(pits), key=lambda action: action + variant.stones != pits)
    margin = int(solver.margins(start, action=best)[0, best])
    for action in others:
        # With that margin as a handicap, a better move is one that still wins.
        start[0, [pits, variant.pockets - 1]] = max(-margin, 0), max(margin, 0)
        if solver.outcomes(start, action=action)[0, action] > 0:
            best, margin = action, margin + int(solver.margins(start, action=action)[0, action])
    return best, margin


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "variants", nargs="*", default=["kalah-6-3", "kalah-6-4", "kalah-6-4-empty"]
    )
    for variant in map(Variant.named, parser.parse_args().variants):
        stones = stones_within(variant.pits, KalahSettings().table_megabytes * 1e6)
        solver = Solver(open_table(variant, min(stones, variant.total)), bits=26)
        if variant.total > solver.most_stones:
            parser.error(f"the solver takes at most {solver.most_stones} stones in play")
        began = time.process_time()
        action, margin = best_first_move(solver, variant)
        found = {"variant": variant.name, "margin": margin, "action": action}
        print(json.dumps(found | {"cpu_seconds": round(time.process_time() - began)}), flush=True)


if __name__ == "__main__":
    main()
