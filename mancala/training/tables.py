"""Games and records as columns. A position is the client's board and then the side to move."""

import numpy as np

from mancala.engine import rules
from mancala.engine.rules import Positions
from mancala.training.game import Kalah
from mancala.training.players import preference, proven_logits, utilities
from selfplay_common.seam import Trace


def move_columns(game: Kalah, trace: Trace) -> dict[str, np.ndarray]:
    """The policy is the search's share of visits, or the solver's where that took its place."""
    notes, variant = trace.notes, game.variant
    odds, values = notes["visits"].copy(), notes["values"]
    value = values[np.arange(len(notes)), preference(odds, values).argmax(axis=1)]
    solved = ~odds.any(axis=1)
    margins = game.solver.margins(trace.positions[solved])
    logits = proven_logits(margins)
    odds[solved] = np.exp(logits - logits.max(axis=1, keepdims=True)) * rules.legal(
        trace.positions[solved]
    )
    worth = utilities(variant, game.settings.labels.margin_weight)
    value[solved] = worth[variant.total + margins.max(axis=1)]
    return {
        "position": _as_the_client_has_them(trace.positions),
        "action": notes["action"],
        "policy": odds / odds.sum(axis=1, keepdims=True),
        "value": value,
    }


def record_columns(game: Kalah, records: np.ndarray) -> dict[str, np.ndarray]:
    """The policy is the target that the learner is given."""
    columns = {name: records[name] for name in game.record.names or ()}
    policy = game.batch(records, np.random.default_rng(0)).targets["policy"].clip(min=0)
    return columns | {"position": _as_the_client_has_them(records["position"]), "policy": policy}


def _as_the_client_has_them(positions: Positions) -> Positions:
    return np.column_stack([rules.to_absolute(positions), positions[:, -1]])
