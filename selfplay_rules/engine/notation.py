"""Positions and actions as text."""

import re
from typing import Any

import numpy as np

from selfplay_common.errors import InputError
from selfplay_common.user_files import blamed_on
from selfplay_rules.engine.engine import Engine
from selfplay_rules.engine.rules import Rules
from selfplay_rules.engine.states import LEGAL, OVER, States

START = "start"
"""The word for the position before any move, in every game."""


def parse_position(engine: Engine, text: str) -> States:
    """One state, by the rules' own `parse`, or else from the names of the actions played."""
    rules, text = engine.rules, text.strip()
    if text.lower() in ("", START):
        return engine.start()
    if parse := getattr(rules.functions, "parse", None):
        with blamed_on(rules.file):
            position = parse(text)
        return states_from(engine, [position])
    state, words = engine.start(), [word for word in re.split(r"[\s,;]+", text) if word]
    if all(len(name) == 1 for name in rules.action_names):
        words = list("".join(words))
    for number, word in enumerate(words, start=1):
        try:
            state = engine.play(state, parse_action(rules, state, word))
        except InputError as error:
            raise InputError(f"move {number}: {error}") from error
    return state


def parse_action(rules: Rules, state: States, word: str) -> int:
    """The legal action of that name. Letter case counts only where two names differ by it."""
    names = rules.action_names
    found = [action for action, name in enumerate(names) if name == word] or [
        action for action, name in enumerate(names) if name.lower() == word.lower()
    ]
    if len(found) != 1:
        raise InputError(f"{word!a:.40} is not an action: they are {names[0]} to {names[-1]}")
    if state[0, OVER]:
        raise InputError("the game is already over")
    if not state[0, LEGAL + found[0]]:
        raise InputError(f"{word} is not legal there")
    return found[0]


def states_from(engine: Engine, positions: Any) -> States:
    """The states of one position or several, each as text or as the rules' own array."""
    start = engine.rules.start
    try:
        # Python's own numbers, since NumPy would round a list of 64-bit words to floats.
        given = np.asarray(positions, object)
        if given.size and all(isinstance(x, str) for x in given.flat):
            return np.concatenate([parse_position(engine, text) for text in given.flat])
        with np.errstate(invalid="ignore"):
            arrays = given.astype(start.dtype)
    except InputError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"expected positions as text or as arrays of numbers: {error}") from error
    if start.shape not in (given.shape, given.shape[1:]) and given.shape[1:] != (start.size,):
        raise InputError(f"a position has the shape {start.shape}, and these have {given.shape}")
    if not np.isfinite(arrays).all() or (start.dtype.kind != "f" and (arrays != given).any()):
        raise InputError(f"a position holds a number that is not a finite {start.dtype}")
    return engine.states_of(arrays.reshape(-1, *start.shape))


def show(engine: Engine, state: States) -> str:
    position = engine.fields(state)["position"][0].copy()
    with engine.rules.about(position):
        return str(getattr(engine.rules.functions, "show", str)(position))
