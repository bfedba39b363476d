"""The learning side in self-play, and any other player as a function from boards to plays."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from backgammon.engine import ranking
from backgammon.engine.outcomes import STAKES, equities
from backgammon.engine.plays import Codes
from backgammon.engine.positions import Positions, advanced
from backgammon.engine.rules import Boards, Dice, legal_plays
from backgammon.engine.search import Expectimax, expectation
from backgammon.settings import BackgammonSettings
from selfplay_common.seam import Decisions

OPTIONS = 16
"""The most plays of one roll that the policy is trained to rank."""
POLICY_TEMPERATURE = 0.02
"""The equity that one unit of the policy's logits stands for."""
RANKED = [("codes", "u4", OPTIONS), ("odds", "f2", OPTIONS)]
NOTE = np.dtype([("expected", "f4", len(STAKES)), ("after", "f4", len(STAKES)), *RANKED])
"""What the learning side notes about each move.

`expected` and `after` are its outcome chances before the roll and after the play. `codes` are some
of the plays, and `odds` their target probabilities, or -1 for an empty slot.
"""

Chooser = Callable[[Boards, Dice, Generator], Codes]


@dataclass(frozen=True)
class ChoosingPlayer:
    choose: Chooser
    manner: str = ""

    def decide(self, positions: Positions, rng: Generator) -> Decisions:
        codes = self.choose(positions["board"], positions["dice"], rng)
        return Decisions(advanced(positions, codes), np.zeros(len(positions), NOTE))


def contender(engine: Expectimax, plies: int, keep: int) -> ChoosingPlayer:
    manner = f"by its network's values, {plies}-ply"
    return ChoosingPlayer(
        lambda boards, dice, _: engine.choose(boards, dice, plies, keep).codes, manner
    )


@dataclass(frozen=True)
class ExploringPlayer:
    engine: Expectimax
    settings: BackgammonSettings

    def decide(self, positions: Positions, rng: Generator) -> Decisions:
        engine, settings, boards = self.engine, self.settings, positions["board"].copy()
        worths, plays = engine.worths(boards), legal_plays(boards, positions["dice"])
        after, scores = engine.after(boards, plays), ranking.scores(boards, worths, plays)
        values = equities(after)
        best = plays.best(values)
        chosen = plays.best(values + settings.temperature * rng.gumbel(size=len(values)))
        pruning = settings.label_keep, settings.label_margin
        _, kept = pruned = plays.top(scores, *pruning)
        # The error of pruning is measured on the thrown roll, which estimates it for all 21.
        missed = after[best] - after[kept[pruned[0].best(values[kept])]]

        notes = np.zeros(len(boards), NOTE)
        notes["expected"] = expectation(engine.by_roll(boards, worths, 0, *pruning)) + missed
        notes["after"], notes["odds"] = after[chosen], -1
        scores[best] = np.inf
        ranked, kept = plays.top(scores, OPTIONS)
        cells = ranked.owners, ranked.places
        notes["codes"][cells] = ranked.codes
        notes["odds"][cells] = ranked.softmax(values[kept] / POLICY_TEMPERATURE)
        # Games from one line of a start file would otherwise all see the same rolls.
        return Decisions(advanced(positions, plays.codes[chosen], rng), notes)
