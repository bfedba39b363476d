"""`selfplay play` in the terminal, for a game given by its rules."""

import numpy as np
from numpy.random import Generator

from selfplay_common.console import Ask, conversation
from selfplay_common.errors import InputError
from selfplay_rules.engine.engine import Engine
from selfplay_rules.engine.notation import parse_action, show
from selfplay_rules.engine.states import MOVER, OVER, States
from selfplay_rules.training.players import Search, preference

LEVELS = {1: (2, 0.3), 2: (16, 0.1), 3: (100, 0.0), 4: (600, 0.0), 5: (5000, 0.0)}
"""Each level's simulations, and its share of random moves."""
COMMANDS = "hint, undo, new, seat (a new game in the other seat), moves, quit"


def play(engine: Engine, search: Search, side: int, level: int, seed: int | None) -> None:
    session = TerminalSession(engine, search, side, level, np.random.default_rng(seed))
    with conversation() as ask:
        session.run(ask)


class TerminalSession:
    """One person's games against a model."""

    def __init__(
        self, engine: Engine, search: Search, side: int, level: int, rng: Generator
    ) -> None:
        self._engine, self._search, self._rng = engine, search, rng
        self._side, self._level, self._names = side, level, engine.rules.action_names
        self._state = engine.start()
        self._earlier: list[States] = []
        """The state before each of the person's moves."""

    def run(self, ask: Ask) -> None:
        """Play until the person quits."""
        print(f"Type a move, or one of: {COMMANDS}.")
        self._begin()
        while line := ask("undo, new, seat or quit:" if self._over else "Your move:"):
            if not self._obey(line.strip()):
                break

    @property
    def _over(self) -> bool:
        return bool(self._state[0, OVER])

    def _obey(self, word: str) -> bool:
        """Whether to go on. A command may be cut to one letter, unless a move has that name."""
        is_a_move = word.lower() in map(str.lower, self._names)
        match None if is_a_move else word.lower():
            case "q" | "quit" | "exit":
                return False
            case "u" | "undo" if self._earlier:
                self._state = self._earlier.pop()
                self._answer()
            case "u" | "undo":
                print("There is no move of yours to take back.")
            case "n" | "new":
                self._begin()
            case "s" | "seat":
                self._side = 1 - self._side
                self._begin()
            case "h" | "hint" if not self._over:
                print(f"Hint: {self._names[self._best(LEVELS[4][0])]}.")
            case "m" | "moves" | "?" | "help":
                legal = np.flatnonzero(self._engine.fields(self._state)["legal"][0])
                print(f"Legal moves: {' '.join(self._names[one] for one in legal) or 'none'}.")
            case "":
                pass
            case _:
                self._take(word)
        return True

    def _begin(self) -> None:
        self._state, self._earlier = self._engine.start(), []
        turn = "first" if self._state[0, MOVER] == self._side else "second"
        print(f"New game of {self._engine.rules.name} at level {self._level}. You move {turn}.")
        self._answer()

    def _take(self, word: str) -> None:
        try:
            action = parse_action(self._engine.rules, self._state, word)
        except InputError as error:
            print(f"Sorry, {error}. Besides a move, you can type: {COMMANDS}.")
            return
        self._earlier.append(self._state)
        self._state = self._engine.play(self._state, action)
        self._answer()

    def _answer(self) -> None:
        """Show the position, and again after each move that the model has to make."""
        print(f"\n{show(self._engine, self._state)}\n")
        while not self._over and self._state[0, MOVER] != self._side:
            simulations, slips = LEVELS[self._level]
            action = self._best(0 if self._rng.random() < slips else simulations)
            self._state = self._engine.play(self._state, action)
            print(f"The model plays {self._names[action]}.\n\n{show(self._engine, self._state)}\n")
        if self._over:
            print(self._result())

    def _best(self, simulations: int) -> int:
        """With no simulations, any legal move."""
        scores = preference(self._search.search(self._state, simulations)) if simulations else 0
        return int(self._engine.best_actions(self._state, scores, self._rng)[0])

    def _result(self) -> str:
        stakes = self._engine.rules.stakes
        score = float(self._engine.fields(self._state)["value"][0]) * stakes * (1 - 2 * self._side)
        margin = f" by {abs(score):.4g}" if stakes > 1 else ""
        return (
            "A draw." if score == 0 else f"{'You win' if score > 0 else 'The model wins'}{margin}."
        )
