"""What `mlflow.pyfunc.load_model` makes of a registered backgammon model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from backgammon.engine.lines import black_turns, from_lines, to_lines
from backgammon.engine.notation import play_notation
from backgammon.engine.outcomes import equities
from backgammon.engine.rules import ROLLS, START
from backgammon.engine.search import Expectimax
from backgammon.keras import KerasModel
from backgammon.loading import load_model
from backgammon.moves import rank_plays
from backgammon.playing.ids import as_lines
from backgammon.policies import policy_of
from backgammon.weights import BackgammonWeights
from selfplay_common.errors import InputError
from selfplay_common.serving import LEVELS, Budget


class PlayPredictor:
    params = Budget()._asdict()
    example = to_lines(black_turns(START[None], ROLLS[1:2])).astype(np.int64)

    def __init__(self, model: BackgammonWeights | KerasModel) -> None:
        self._policy, self._search = policy_of(model), None
        if isinstance(model, BackgammonWeights) and model.kind == "value":
            self._search = Expectimax(model.layers)

    def predict(self, rows: ArrayLike, params: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The fields of `rank_plays` for lines of 31 numbers, and the play to make in each.

        The levels look 0, 1 and 2 rolls ahead. A model that only ranks plays has no `value`.
        """
        budget, ranked = Budget.of(params), rank_plays(rows, self._policy)
        if budget.simulations or budget.milliseconds:
            raise InputError("backgammon looks whole rolls ahead, so its budget is a level")
        plies = LEVELS.index(budget.level or LEVELS[0])
        boards, dice, _ = from_lines(as_lines(rows)).in_play()
        codes, values = ranked.codes[:, 0], np.full(len(boards), np.nan, np.float32)
        if self._search:
            codes, outcomes = self._search.choose(boards, dice, plies)
            values = equities(outcomes)
        elif plies:
            raise InputError("this model only ranks plays, so it cannot look ahead")
        names = np.array([*map(play_notation, boards, codes.tolist())], str)
        return {"action": codes, "name": names, "value": values, **ranked._asdict()}


def _load_pyfunc(path: str) -> PlayPredictor:
    """MLflow's entry point."""
    return PlayPredictor(load_model(path))
