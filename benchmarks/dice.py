"""How much of a random player's loss does a model of a game with dice avoid?

    python benchmarks/dice.py exact pig|ur4|race3|FILE [--minutes 3] [--folder DIR]
    python benchmarks/dice.py ur [--minutes 10]
    python benchmarks/dice.py 2048 [--minutes 10] [--games 100]

Each trains with the default settings, unless `--folder` holds its run already, and prints JSON.

`exact` solves the game by value iteration. A decision's loss is the exact value of the best action
less that of the one chosen. The decisions are those with a choice, in games between perfect players
who make a tenth of their moves at random, in games between random players, and among all positions.

`ur` plays the greedy player, who takes a capture, or else a rosette, or else moves its leading
piece. `2048` counts the games that reach that tile.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np

sys.path.append(sys.path.pop(0) + "/..")  # This folder's selfplay.py would hide the package.

import selfplay
from actors.loop import final_positions
from gate.match import score_pairs
from selfplay_rules.engine.engine import States
from selfplay_rules.models.rules_model import RulesModel
from selfplay_rules.rules_file.engine import FileEngine
from selfplay_rules.training.players import ScoringPlayer

EXAMPLES = Path(__file__).parents[1] / "examples"
SIMULATIONS, DECISIONS = 600, 4000
RACE = '''"""Three players race two pieces each over eight squares, with a die of four sides.

A piece that is hit goes back one less than the throw, so no position comes twice."""
import numpy as np
PLAYERS, HOME = 3, 9
def start(): return np.zeros(8, np.int8)
def mover(p): return int(p[6]) if p[7] else -1
def chances(p): return np.full(4, 0.25)
def legal(p): return np.array([p[2 * p[6] + piece] < HOME for piece in range(2)])
def move(p, action):
    after, own = p.copy(), 2 * p[6]
    if not p[7]:
        after[7] = action + 1
        return after
    to = after[own + action] = min(p[own + action] + p[7], HOME)
    for other in range(6):
        if other // 2 != p[6] and p[other] == to and to < HOME:
            after[other] = max(to - p[7] + 1, 0)
            break
    for first in (0, 2, 4):
        after[first : first + 2].sort()
    after[6], after[7] = (p[6] + 1) % 3, 0
    return after
def result(p):
    won = p[0:6:2] == HOME
    return 2.0 * won - 1 if won.any() else None
def features(p):
    planes = np.zeros((7, HOME + 1), np.float32)
    for piece in range(6):
        planes[piece, p[(2 * p[6] + piece) % 6]] = 1
    planes[6, p[7]] = 1
    return planes
'''
TEXTS: dict[str, Callable[[], str]] = {
    "pig": (EXAMPLES / "pig.py").read_text,
    "ur": (EXAMPLES / "ur.py").read_text,
    "ur4": lambda: TEXTS["ur"]().replace("PIECES, HOME = 7", "PIECES, HOME = 4"),
    "race3": lambda: RACE,
    "2048": (EXAMPLES / "2048.py").read_text,
}


class Solution(NamedTuple):
    keys: np.ndarray
    """Every position's, in order."""
    scores: np.ndarray
    sample: States
    """Positions with a choice, drawn evenly from all."""

    def values(self, engine: FileEngine, states: States) -> np.ndarray:
        """(n, actions): each action's exact value for the mover, or NaN."""
        rows, actions = np.nonzero(legal := engine.legal(states))
        places = np.searchsorted(self.keys, keys_of(engine, engine.play(states[rows], actions)))
        found = np.full(legal.shape, np.nan)
        found[rows, actions] = self.scores[places, engine.movers(states)[rows]]
        return found


def keys_of(engine: FileEngine, states: States) -> np.ndarray:
    words = states[:, engine.sizes.key_offset : engine.sizes.board_bytes].copy().view(np.uint64)
    keys = np.zeros(len(states), np.uint64)
    for word in words.T:
        for shift in (29, 32):
            keys = (keys ^ word * (shift == 29)) * np.uint64(0x9E3779B97F4A7C15)
            keys ^= keys >> np.uint64(shift)
    return keys


@numba.njit
def numbered(keys: np.ndarray, numbers: Any) -> np.ndarray:
    found = np.empty(len(keys), np.int32)
    for at, key in enumerate(keys):
        found[at] = numbers.setdefault(key, np.int32(len(numbers)))
    return found


@numba.njit
def iterate(movers: Any, ends: Any, children: Any, odds: Any, scores: Any) -> float:
    """Update every position from its successors, last first. Gives the largest change."""
    change, new = 0.0, np.zeros(scores.shape[1])
    for at in range(len(movers) - 1, -1, -1):
        seat, edges = movers[at], range(ends[at], ends[at + 1])
        if not len(edges):
            continue
        new[:] = 0 if seat < 0 else -np.inf
        for edge in edges:
            child = children[edge]
            better = seat >= 0 and scores[child, seat] > new[seat]
            for one in range(len(new)):
                if seat < 0:
                    new[one] += odds[edge] * scores[child, one]
                elif better:
                    new[one] = scores[child, one]
        for one in range(len(new)):
            change, scores[at, one] = max(change, abs(new[one] - scores[at, one])), new[one]
    return change


def solve(engine: FileEngine) -> Solution:
    """Number every position that can be reached, breadth first, and then iterate."""
    numbers = numba.typed.Dict.empty(numba.uint64, numba.int32)
    numbered(keys_of(engine, front := engine.start()), numbers)
    layers, sample = [], []
    while len(front):
        options, known = engine.options(front), len(numbers)
        rows, places = np.nonzero(listed := options["action"] >= 0)
        after, odds = engine.play(front[rows], options["action"][rows, places]), options["odds"]
        children = numbered(keys_of(engine, after), numbers)
        facts = keys_of(engine, front), engine.movers(front).copy(), engine.scores(front)
        layers.append((*facts, listed.sum(axis=1), children, odds[rows, places]))
        sample.append(front[(listed.sum(axis=1) > 1) & (facts[1] >= 0) & (facts[0] % 97 == 0)])
        found, firsts = np.unique(children, return_index=True)
        front = after[firsts[found >= known]]
    keys, movers, scores, counts, children, odds = map(np.concatenate, zip(*layers, strict=True))
    ends, scores = np.append(0, counts.cumsum()), scores.astype(float)
    for _ in range(2000):
        if iterate(movers, ends, children, odds, scores) < 1e-7:
            return Solution(keys[order := np.argsort(keys)], scores[order], np.concatenate(sample))
    raise RuntimeError("value iteration did not converge")


def decisions(engine: FileEngine, solution: Solution, at_random: float) -> States:
    rng, met = np.random.default_rng(2026), []
    states = engine.wander(np.zeros(1000, np.int64), rng)
    while len(states):
        met.append(states[engine.legal(states).sum(axis=1) > 1])
        values = solution.values(engine, states) * (rng.random((len(states), 1)) >= at_random)
        states = engine.advance(states, engine.best_actions(states, values, rng))
        states = states[~engine.finished(states)]
    return rng.permutation(np.concatenate(met))[:DECISIONS]


def exact(model: RulesModel, kept: Path) -> dict[str, Any]:
    engine, found = model._game.engine, {}
    if not kept.exists():
        np.savez(kept, *solve(engine))
    solution = Solution(*np.load(kept).values())
    sets = {
        "good_games": decisions(engine, solution, 0.1),
        "random_games": decisions(engine, solution, 1),
        "all": np.random.default_rng(2026).permutation(solution.sample)[:DECISIONS],
    }
    for name, states in sets.items():
        values = solution.values(engine, states)
        losses = np.nanmax(values, axis=1, keepdims=True) - values
        chosen = {
            "network": model.predict(model._game.notation.arrays(states)).logits.argmax(axis=1),
            "search": model._game.player_of(model._trained, SIMULATIONS).actions(states),
        }
        random = np.nanmean(losses, axis=1).mean()
        found[name] = {"random_loss": round(random, 5)}
        for player, actions in chosen.items():
            avoided = 1 - losses[np.arange(len(states)), actions] / random
            error = 1.96 * avoided.std() / len(states) ** 0.5
            found[name][player] = f"{avoided.mean():.2%} +- {error:.2%}"
    return {"positions": len(solution.keys), **found}


def against_greedy(model: RulesModel, pairs: int) -> dict[str, Any]:
    game = model._game

    def greedy(states: States, _: np.random.Generator) -> np.ndarray:
        positions, each = game.notation.arrays(states), np.arange(len(states))[:, None]
        to = (np.arange(15) + positions[:, 2, 1:2]).clip(max=15)
        captures = (positions[each, 1 - positions[:, 2, :1], to] > 0) & (to >= 5) & (to <= 12)
        return 100 * captures + 50 * np.isin(to, (4, 8, 14)) + np.arange(15)

    opponent = ScoringPlayer(game.engine, game.recipe, greedy, "greedily")
    player = game.player_of(model._trained)
    return score_pairs(game, player, opponent, pairs, np.random.default_rng(2026))


def largest_tiles(model: RulesModel, games: int, simulations: int) -> dict[str, Any]:
    game, rng, found = model._game, np.random.default_rng(2026), dict[str, Any]()
    network, engine = model._trained.network, game.engine
    alone = ScoringPlayer(
        engine, game.recipe, lambda rows, _: network(engine.features(rows))[0], ""
    )
    players = {"policy": alone} | {
        f"{count} simulations": game.player_of(model._trained, count) for count in (4, simulations)
    }
    for name, player in players.items():
        starts, seating = engine.wander(np.zeros(games, int), rng), np.zeros((games, 1), int)
        finals = game.notation.arrays(final_positions(game, starts, [player], seating, rng))
        largest = finals[:, :16].max(axis=1)
        reached = {2**power: float((largest >= power).mean()) for power in (10, 11, 12)}
        found[name] = {"mean_score": finals[:, 16].mean(), **reached}
    return {"games": games, **found}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["exact", "ur", "2048"])
    parser.add_argument("game", nargs="?")
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--folder", type=Path, default=None)
    parser.add_argument("--run", default="run", help="The name of the run in the folder.")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--games", type=int, default=100)
    parser.add_argument("--simulations", type=int, default=SIMULATIONS)
    given = parser.parse_args()
    folder, name = given.folder or Path(tempfile.mkdtemp()), given.game or given.measure
    folder.mkdir(parents=True, exist_ok=True)
    rules, run = folder / f"{Path(name).stem}.py", folder / given.run
    rules.write_text(TEXTS[name]() if name in TEXTS else Path(name).read_text())
    if not run.exists():
        minutes = given.minutes or (3 if given.measure == "exact" else 10)
        selfplay.train(rules, run_dir=run, minutes=minutes, overrides=given.set)
    model = selfplay.load_model(run, rules=rules)
    assert isinstance(model, RulesModel)
    measures = {
        "exact": lambda: exact(model, folder / "solution.npz"),
        "ur": lambda: against_greedy(model, 2000),
        "2048": lambda: largest_tiles(model, given.games, given.simulations),
    }
    print(json.dumps(measures[given.measure]()))


if __name__ == "__main__":
    main()
