"""A game's positions and moves as people and files write them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from selfplay_common.arrays import Floats
from selfplay_common.errors import InputError
from selfplay_rules.engine.engine import Engine, Mask, States

STARTS_VERSION = 1
"""The format version of a line in a file of start positions."""


class Notation(ABC):
    instructions = ""
    """The rules in a few sentences, for a person who asks for help."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    @abstractmethod
    def read(self, positions: Any) -> States:
        """The states of one position or several, each as text or as numbers."""

    @abstractmethod
    def arrays(self, states: States) -> np.ndarray:
        """Each position as the numbers that `read` takes."""

    @abstractmethod
    def read_row(self, row: Mapping[str, Any]) -> States:
        """The state in a line of a suite, or of a file of start positions."""

    @abstractmethod
    def row(self, state: States) -> dict[str, Any]:
        """The fields that `read_row` reads."""

    @abstractmethod
    def show(self, state: States, seat: int) -> str:
        """One state, drawn for the person in `seat`."""

    def read_one(self, position: Any, **options: Any) -> States:
        if len(state := self.read(position, **options)) != 1:
            raise InputError(f"expected one position, not {len(state)}")
        return state

    def inputs(self, positions: Any) -> tuple[Floats, Mask]:
        """The features and the legal actions of whatever `predict` takes."""
        states = self.read(positions)
        return self.engine.features(states), self.engine.legal(states)

    def start_row(self, state: States) -> dict[str, Any]:
        return {"format_version": STARTS_VERSION} | self.row(state)

    def brief(self, state: States) -> str:
        """One state on a line, if the game has such a form."""
        return ""

    def tell(self, before: States, action: int, after: States) -> str:
        """A move in the past tense."""
        return f"played {self.engine.action_names[action]}"

    def ending(self, final: States, seat: int) -> str:
        """How the game ended for the person in `seat`."""
        engine = self.engine
        score = engine.stakes * float(engine.for_seats(engine.results(final), seat)[0])
        margin = f" by {abs(score):.4g}" if engine.stakes > 1 else ""
        return f"{'You win' if score > 0 else 'The model wins'}{margin}." if score else "A draw."

    def action(self, word: str) -> int:
        """The action of that name. Letter case counts only where two names differ by it."""
        names = self.engine.action_names
        found = [action for action, name in enumerate(names) if name == word] or [
            action for action, name in enumerate(names) if name.lower() == word.lower()
        ]
        if len(found) != 1:
            raise InputError(f"{word!a:.40} is not an action: they are {names[0]} to {names[-1]}")
        return found[0]

    def actions(self, text: str) -> list[int]:
        """The actions that some text names. Names of one character need nothing between them."""
        names = self.engine.action_names
        between = r"[\s,;]+" if any("-" in name for name in names) else r"[\s,;-]+"
        words, found = [word for word in re.split(between, text) if word], []
        for word in "".join(words) if all(len(name) == 1 for name in names) else words:
            try:
                found.append(self.action(word))
            except InputError as error:
                raise InputError(f"move {len(found) + 1}: {error}") from error
        return found

    def check_legal(self, state: States, action: int) -> None:
        if not len(legal := np.flatnonzero(self.engine.legal(state))):
            raise InputError("the game is already over")
        if action not in legal:
            known = action in range(len(names := self.engine.action_names))
            raise InputError(f"{names[action] if known else action} is not legal there")

    def after(self, actions: list[int]) -> States:
        """The state after these actions from the start."""
        state = self.engine.start()
        for number, action in enumerate(actions, start=1):
            try:
                self.check_legal(state, action)
            except InputError as error:
                raise InputError(f"move {number}: {error}") from error
            state = self.engine.play(state, action)
        return state
