"""Games and records as columns. A position is the rules' own array, flattened."""

import numpy as np

from selfplay_common.seam import Trace
from selfplay_rules.training.game import RulesGame


def move_columns(game: RulesGame, trace: Trace) -> dict[str, np.ndarray]:
    notes = trace.notes
    return {
        "position": game.engine.fields(trace.positions)["position"],
        "action": notes["action"],
        "policy": notes["policy"].clip(min=0),
        "value": notes["value"],
    }


def record_columns(game: RulesGame, records: np.ndarray) -> dict[str, np.ndarray]:
    fields = game.engine.fields(records["state"].copy())
    columns = {name: fields[name] for name in ("position", "mover", "legal")}
    return columns | {"policy": records["policy"].clip(min=0), "value": records["value"]}
