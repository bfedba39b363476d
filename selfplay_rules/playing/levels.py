"""A model as an opponent for a person, from careless to as strong as we can make it."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from gate.tournament import Meeting, RoundRobin, meet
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
EASY, HARD = CANDIDATES[0], Level(600, 0)
PAIRS, RATING_SECONDS = 48, 10
CARELESS: dict[str, Any] = {"tries_all": True, "proofs": False}
"""The tuning of a level that has a temperature. A proof would end its search too early."""


def at_level(game: RulesGame, model: Trained, level: Level) -> ScoringPlayer:
    engine = model.engine
    search = engine.search(model.evaluator, **(CARELESS if level.temperature else {}))

    def score(states: States, rng: Generator) -> ArrayLike:
        if not level.temperature:
            return search.preference(states, level.simulations)
        found = search.by_edge(states, engine.edges(states).sum(axis=1) + level.simulations)
        values = found.scaled_values
        # The largest of logits plus Gumbel noise is a draw from their softmax.
        logits = values / level.temperature + rng.gumbel(size=values.shape)
        return found.spread(logits, engine.sizes.actions, -np.inf)

    return ScoringPlayer(engine, game.recipe, score, "at a level")


def rated_levels(game: RulesGame, model: Trained) -> Sequence[Level]:
    """The four candidates that are most evenly spaced.

    A game that is too slow to be rated in `RATING_SECONDS` has the usual ones, as a solo game does.
    """
    rated = _rated(game, model, CANDIDATES, RATING_SECONDS) if game.seats > 1 else []
    if len(rated) < len(CANDIDATES):
        return USUAL
    return [rated[at] for at in evenly_spaced(np.array([one.elo for one in rated]), len(USUAL))]


def three_levels(game: RulesGame, model: Trained) -> dict[str, Level]:
    """`EASY`, `HARD`, and the candidate whose rating is nearest to halfway between them.

    In a slow game, the strongest candidate that there was the time to rate stands in for `HARD`.
    """
    easy, *others = _rated(game, model, (*CANDIDATES, HARD), 2 * RATING_SECONDS)
    elos = np.array([(one.elo or 0) - (easy.elo or 0) for one in others])
    others = [one._replace(elo=round(elo)) for one, elo in zip(others, elos, strict=True)]
    medium = others[np.abs(elos[:-1] - elos[-1] / 2).argmin()] if others[1:] else USUAL[2]
    hard = others[-1] if len(others) == len(CANDIDATES) else HARD
    return {"easy": easy._replace(elo=0), "medium": medium, "hard": hard}


def _rated(game: RulesGame, model: Trained, levels: Sequence[Level], seconds: float) -> list[Level]:
    """As many of the first levels as there is time for, rated by games with the two before each."""
    at_level(game, model, levels[0]).actions(model.engine.first_decision())  # It may compile.
    deadline = time.process_time() + seconds

    def hurried(player: ScoringPlayer) -> ScoringPlayer:
        def score(states: States, rng: Generator) -> ArrayLike:
            if time.process_time() > deadline:
                raise TimeoutError
            return player.score(states, rng)

        return replace(player, score=score)

    players = [hurried(at_level(game, model, level)) for level in levels]
    met: dict[tuple[int, int], Meeting] = {}
    with suppress(TimeoutError):
        for b in range(len(players)):
            rivals, pairs = range(max(b - 2, 0), b), PAIRS // (3 if levels[b] == HARD else 1)
            met |= {(a, b): meet(game, players[a], players[b], pairs, a + 9 * b) for a in rivals}
    elos = RoundRobin.of(met).elos if met else np.zeros(1)
    return [one._replace(elo=elo - elos.min()) for one, elo in zip(levels, elos, strict=False)]


def evenly_spaced(elos: np.ndarray, count: int) -> list[int]:
    """So many different candidates, in order: the nearest to 0, to the highest, and between."""
    order = np.argsort(elos, kind="stable")
    chosen = [int(np.abs(elos[order[: 1 - count]]).argmin())]
    for aim in np.linspace(elos[order[chosen[0]]], elos.max(), count)[1:]:
        free = np.arange(chosen[-1] + 1, len(order) - (count - 1 - len(chosen)))
        chosen.append(int(free[np.abs(elos[order[free]] - aim).argmin()]))
    return [int(order[place]) for place in chosen]
