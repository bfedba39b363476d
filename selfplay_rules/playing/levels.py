"""A model as an opponent for a person, from careless to as strong as we can make it."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from gate.tournament import RoundRobin, meet
from selfplay_rules.engine.engine import States
from selfplay_rules.training.export import Trained
from selfplay_rules.training.game import RulesGame
from selfplay_rules.training.players import ScoringPlayer


class Level(NamedTuple):
    simulations: int
    temperature: float
    """Above 0, the move is drawn from a softmax of the moves' values, each looked at once before
    the simulations. So small mistakes are more common than large ones."""
    elo: float | None = None
    """Above the first level, if it has been measured."""


NAMES = {1: "beginner", 2: "casual", 3: "club", 4: "expert", 5: "full strength"}
"""The last level has no `Level`: it takes all the search and solving that fit in its time."""
USUAL = Level(0, 0.7), Level(0, 0.35), Level(8, 0.12), Level(64, 0)
CANDIDATES = (
    *(Level(0, temperature) for temperature in (0.7, 0.5, 0.35, 0.25)),
    *(Level(4, 0.18), Level(8, 0.12), Level(16, 0.06), Level(64, 0)),
)
PAIRS, RATING_SECONDS = 48, 10


def at_level(game: RulesGame, model: Trained, level: Level) -> ScoringPlayer:
    engine, search = model.engine, model.engine.search(model.evaluator)
    # An untried move outranks every tried one, so each is tried once.
    glance = {"exploration": 0.0, "fpu_reduction": -100.0, "proofs": False}
    each = glance if engine.sizes.is_duel else {"breadth": engine.sizes.edges}
    broad = engine.search(model.evaluator, **each)

    def score(states: States, rng: Generator) -> ArrayLike:
        if not level.temperature:
            return search.preference(states, level.simulations)
        choices = engine.edges(states).sum(axis=1)
        if engine.sizes.is_duel:
            found = search.by_edge(states, max(level.simulations, 1))
            values = np.where(found.visits > 0, found.values, broad.by_edge(states, choices).values)
        else:
            values = (found := broad.by_edge(states, choices + level.simulations)).scaled_values
        # The largest of logits plus Gumbel noise is a draw from their softmax.
        logits = values / level.temperature + rng.gumbel(size=values.shape)
        return found.spread(logits, engine.sizes.actions, -np.inf)

    return ScoringPlayer(engine, game.recipe, score, "at a level")


def rated_levels(game: RulesGame, model: Trained) -> Sequence[Level]:
    """The four candidates that are most evenly spaced by games between near neighbours.

    A game that is too slow to be rated in `RATING_SECONDS` has the usual ones, as a solo game does.
    """
    deadline = time.process_time() + RATING_SECONDS * (game.seats > 1)

    def hurried(player: ScoringPlayer) -> ScoringPlayer:
        def score(states: States, rng: Generator) -> ArrayLike:
            if time.process_time() > deadline:
                raise TimeoutError
            return player.score(states, rng)

        return replace(player, score=score)

    players = [hurried(at_level(game, model, level)) for level in CANDIDATES]
    couples = [(a, b) for b in range(len(players)) for a in range(max(b - 2, 0), b)]
    with suppress(TimeoutError):
        met = {(a, b): meet(game, players[a], players[b], PAIRS, a + 9 * b) for a, b in couples}
        elos = (elos := RoundRobin.of(met).elos) - elos.min()
        return [CANDIDATES[at]._replace(elo=elos[at]) for at in evenly_spaced(elos, len(USUAL))]
    return USUAL


def evenly_spaced(elos: np.ndarray, count: int) -> list[int]:
    """So many different candidates, in order: the nearest to 0, to the highest, and between."""
    order = np.argsort(elos, kind="stable")
    chosen = [int(np.abs(elos[order[: 1 - count]]).argmin())]
    for aim in np.linspace(elos[order[chosen[0]]], elos.max(), count)[1:]:
        free = np.arange(chosen[-1] + 1, len(order) - (count - 1 - len(chosen)))
        chosen.append(int(free[np.abs(elos[order[free]] - aim).argmin()]))
    return [int(order[place]) for place in chosen]
