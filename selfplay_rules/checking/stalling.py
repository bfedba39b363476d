"""Games that neither player will end, which show how long a game can be and whether it must end."""

from functools import cache

import numpy as np
from numpy.random import Generator

from selfplay_common.errors import InputError
from selfplay_rules.rules_file.engine import FileEngine, engine_for
from selfplay_rules.rules_file.entry_points import MOVE_LIMIT
from selfplay_rules.rules_file.states import OVER
from selfplay_rules.settings import Source

REPEATS = (
    f"the game never ends if its players repeat themselves ({MOVE_LIMIT}): it came twice to the "
    "same point"
)
_GAMES, _MOVES = 8, 1000


def longest_game(engine: FileEngine, games: int, moves: int) -> int:
    """The most moves in so many stalled games, or in fewer once they have had so many `moves`."""
    rng, lengths = np.random.default_rng(0), list[int]()
    while len(lengths) < games and sum(lengths) < moves:
        lengths.append(_stalled_game(engine, rng))
    return max(lengths)


@cache
def game_length(source: Source) -> int:
    """The moves to allow for in each game. It is the same on any machine, and compiles nothing."""
    if (engine := engine_for(source, compiled=False)).sizes.outcomes:
        return max(
            engine.rules.survey.longest, 1
        )  # Half of those are rolls, which leaves a margin.
    return longest_game(engine, _GAMES, _MOVES)


def _stalled_game(engine: FileEngine, rng: Generator) -> int:
    """Play at random, but end the game only where every move does. Gives its length.

    Random moves soon blunder into an ending that a player who looks one move ahead never meets.
    """
    state, seen = engine.start(), set[bytes]()
    while not state[0, OVER]:
        fields = engine.fields(state)[0]
        if (key := fields["position"].tobytes()) in seen:
            with engine.rules.about(fields["position"]):
                raise InputError(REPEATS)
        seen.add(key)
        for action in rng.permutation(engine.options(state)["action"][0]):
            if not (after := engine.play(state, action))[0, OVER]:
                break
        state = after
    return len(seen)
