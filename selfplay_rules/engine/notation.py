"""A game's positions and moves as people and files write them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from selfplay_common.arrays import Floats
from selfplay_common.errors import InputError
from selfplay_common.reading import naming
from selfplay_rules.engine.engine import Engine, Mask, States
from selfplay_rules.engine.names import Names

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

    def read_decisions(self, positions: Any) -> States:
        """As `read`, for a network, which knows nothing of a position before its roll."""
        self.check_rolled(states := self.read(positions))
        return states

    def check_rolled(self, states: States) -> None:
        if (dice := self.engine.at_chance(states)).any():
            outcomes = np.compress(self.engine.odds(states[dice][:1])[0], self.engine.outcome_names)
            raise InputError(
                f"chance moves next, so give the position after its outcome ({_some([*outcomes])})"
            )

    def inputs(self, positions: Any) -> tuple[Floats, Mask]:
        """The features and the legal actions of whatever `predict` takes."""
        states = self.read_decisions(positions)
        return self.engine.features(states), self.engine.legal(states)

    def start_row(self, state: States) -> dict[str, Any]:
        return {"format_version": STARTS_VERSION} | self.row(state)

    def brief(self, state: States) -> str:
        """One state on a line, if the game has such a form."""
        return ""

    def tell(self, before: States, action: int, after: States) -> str:
        """A move in the past tense."""
        verb = "gave" if self.engine.at_chance(before)[0] else "played"
        return f"{verb} {self.names_at(before).names[action]}"

    def ending(self, final: States, seat: int) -> str:
        """How the game ended for the person in `seat`."""
        engine = self.engine
        scores = engine.stakes * engine.scores(final)[0]
        if engine.is_cooperative:
            return f"Your score is {scores[seat]:,.6g}."
        if engine.sizes.values > 1:
            each = (
                f"{'you' if one == seat else f'seat {one}'} {x:,.6g}"
                for one, x in enumerate(scores)
            )
            lead = scores[seat] - np.delete(scores, seat).max()
            verdict = (
                "You win" if lead > 0 else "The model wins" if lead else "You share first place"
            )
            return f"{verdict}. The scores are: {', '.join(each)}."
        score = engine.stakes * float(engine.for_seats(engine.results(final), seat)[0])
        margin = f" by {abs(score):.4g}" if engine.stakes > 1 else ""
        return f"{'You win' if score > 0 else 'The model wins'}{margin}." if score else "A draw."

    @cached_property
    def _names(self) -> tuple[Names, Names]:
        return Names(self.engine.action_names, "action"), Names(
            self.engine.outcome_names, "outcome of chance"
        )

    def names_at(self, state: States) -> Names:
        """Those of the actions, or of the outcomes if the dice are to be rolled."""
        return self._names[int(self.engine.at_chance(state)[0])]

    def action(self, word: str) -> int:
        return self._names[0].number(word)

    def actions(self, text: str) -> list[int]:
        """The actions that some text names, from the start, with the outcomes of any dice."""
        engine, found = self.engine, list[int]()
        hyphens = any(names.have_hyphens for names in self._names)
        words = [word for word in re.split(r"[\s,;]+" if hyphens else r"[\s,;-]+", text) if word]
        if re.search(r"(^|[,;])\s*[,;]\s*[^\s,;]", text):
            raise InputError("there is an empty cell among the moves, so one may be missing")
        state = engine.start() if engine.outcome_names else None
        for word in words:
            names = self._names[0] if state is None else self.names_at(state)
            word = word if names.knows(word) else word.strip('"')
            for action in [] if _is_a_count(word, names) else names.run(word, len(found) + 1):
                found.append(action)
                if state is not None:
                    state = self._played(state, action, len(found))
        return found

    def check_legal(self, state: States, action: int) -> None:
        engine, names = self.engine, self.names_at(state).names
        if engine.finished(state)[0]:
            raise InputError("the game is already over")
        if action not in range(len(names)):
            raise InputError(f"{action} is not legal there")
        if not engine.allows(state, np.array([action], np.int64))[0]:
            raise InputError(f"{names[action]} is not legal there")

    def after(self, actions: list[int]) -> States:
        """The state after these actions from the start."""
        state = self.engine.start()
        for number, action in enumerate(actions, start=1):
            state = self._played(state, action, number)
        return state

    def _played(self, state: States, action: int, number: int) -> States:
        with naming(f"move {number}"):
            self.check_legal(state, action)
        return self.engine.play(state, action)


def _is_a_count(word: str, names: Names) -> bool:
    """Whether it only numbers a move, as in `1. f5 d6 2. c3`."""
    return bool(re.fullmatch(r"([0-9]+\.)?", word)) and not names.knows(word)


def _some(names: Sequence[str]) -> str:
    return ", ".join([*names[:12], *["..."] * (len(names) > 12)])
