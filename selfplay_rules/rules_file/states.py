"""The state of a file of rules: its position, with what the rules say about it.

So only a move has to run the rules, and code that knows no game can copy and compare states.
"""

from typing import Any

import numpy as np

from selfplay_rules.rules_file.rules import Rules

HEADER = np.dtype([("value", "f4"), ("moves", "u2"), ("mover", "i1"), ("over", "?")])
"""`value` is a final score that is one number, or else what is banked, divided by the stakes.

`moves` counts those made.
"""
MOVER, OVER, LEGAL = 6, 7, HEADER.itemsize
"""The offsets of two of the header's fields, and of the byte for each action that follows it."""


def state_type(rules: Rules, listed: bool) -> np.dtype:
    """The fields of a state. Gaps align its position and its size to eight bytes.

    It has no bytes for the actions if they are `listed` on demand. `scores` holds a result that is
    a score for each seat. `dice` is the seed of those to come, and the search never sees it.
    """
    start, actions = rules.start, 0 if listed else rules.actions
    scores = rules.values if rules.values > 1 else 0
    fields: list[Any] = [("legal", "?", (actions,)), ("first_gap", "u1", (-actions % 8,))]
    fields += [("position", start.dtype, start.shape), ("last_gap", "u1", (-start.nbytes % 8,))]
    fields += [("scores", "f4", (scores + scores % 2,))]
    return np.dtype([*HEADER.descr, *fields, *[("dice", "u8")] * bool(rules.outcomes)])


def offset(state: np.dtype, field: str) -> int:
    """Where a field begins, or the state's size if it has no such field."""
    places: Any = state.fields
    return int(places[field][1]) if field in places else state.itemsize
