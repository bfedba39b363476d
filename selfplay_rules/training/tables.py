"""Games and records as columns. A position is the array that `predict` takes, flattened."""

import numpy as np

from selfplay_common.seam import Trace
from selfplay_rules.training.game import RulesGame


def move_columns(game: RulesGame, trace: Trace) -> dict[str, np.ndarray]:
    notes, listed = trace.notes, ["actions"] * bool(game.engine.sizes.slots)
    return {
        "position": game.notation.arrays(trace.positions),
        "action": notes["action"],
        **{name: notes[name] for name in listed},
        "policy": notes["policy"].clip(min=0),
        "value": notes["value"],
    }


def record_columns(game: RulesGame, records: np.ndarray) -> dict[str, np.ndarray]:
    positions = game.notation.arrays(game.labeller.states_of(records))
    return {"position": positions} | game.labeller.columns(records)
