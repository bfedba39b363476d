"""The review of a game that is not a duel: the moves that cost their player most, luck aside."""

from collections.abc import Callable

import numpy as np

from selfplay_rules.playing.logs import Log
from selfplay_rules.playing.review import GAMES_AT_ONCE, GameReview, Mistake, summed_up
from selfplay_rules.training.export import Trained

CLEAR_LOSS = 0.04
"""Where a win is 1 and a loss -1, this is two points of the chance to win.

Where scores vary in size, it is this share of the score's distance from a random player's.
"""
STAGES = (32, CLEAR_LOSS / 2), (600, CLEAR_LOSS)
"""The simulations of a short search and of a long one, and the loss that each looks for."""


def review_losses(model: Trained, log: Log, progress: Callable[[int], None]) -> GameReview:
    """`progress` is told how many games are done."""
    engine, mistakes = model.engine, list[Mistake]()
    search = engine.search(model.evaluator, tries_all=True)
    actions = np.array([action for game in log.games for action in (*game.moves, -1)])
    for first in range(0, len(log.games), GAMES_AT_ONCE):
        last = min(first + GAMES_AT_ONCE, len(log.games))
        rows = np.arange(log.bounds[first], log.bounds[last])
        rows = rows[(actions[rows] >= 0) & ~engine.at_chance(log.positions[rows])]
        rows = rows[engine.edges(log.positions[rows]).sum(axis=1) > 1]
        for simulations, least in STAGES:
            states = log.positions[rows]
            found = search.by_edge(states, np.maximum(engine.edges(states).sum(1), simulations))
            is_played = (found.actions == actions[rows, None]) & (found.visits > 0)
            played = np.arange(len(rows)), is_played.argmax(axis=1)
            best, after = found.best_values, found.values[played]
            lost = is_played.any(axis=1) & (best - after >= least * engine.value_scale.slopes(best))
            rows = rows[lost]
        better = found.actions[played[0], found.preference.argmax(axis=1)]
        for row, at in zip(rows.tolist(), np.flatnonzero(lost), strict=True):
            number = int(np.searchsorted(log.bounds, row, "right")) - 1
            mover = engine.movers(log.positions[row, None])[0]
            mistakes.append(
                Mistake(
                    game=number,
                    move=row - int(log.bounds[number]) + 1,
                    by_model=log.games[number].human not in (None, mover),
                    position=tuple(log.positions[row].tolist()),
                    action=int(actions[row]),
                    better=int(better[at]),
                    before=engine.stakes * float(best[at]),
                    after=engine.stakes * float(after[at]),
                    proven=bool(found.proven[at] and found.exact[played][at]),
                )
            )
        progress(last)
    if engine.sizes.seats == 2:
        return summed_up(log.games, mistakes, None)
    return GameReview([], mistakes, [], 0, None)
