"""The loop of a game in the terminal, which every game shares."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from selfplay_common.console import Ask

State = TypeVar("State")


class Session(ABC, Generic[State]):
    """One person's games against a model."""

    help: str
    state: State
    say: Callable[[str], None] = partial(print, flush=True)

    def run(self, ask: Ask) -> None:
        """Play until the person quits."""
        self.say(self.help)
        self._new_game()
        while (line := ask(self.prompt())) and self._obey(line.strip()):
            pass

    def _new_game(self) -> None:
        self.earlier: list[State] = []
        """The state before each choice that the person has made in this game."""
        self.begin()
        self.answer()

    def _obey(self, line: str) -> bool:
        """Whether to go on. A command may be cut to one letter, unless a move has that name."""
        word, _, rest = line.partition(" ")
        match "" if self.is_a_move(line) else word.lower(), rest:
            case "q" | "quit" | "exit", "":
                return False
            case "u" | "undo", "" if self.earlier:
                self.state = self.earlier.pop()
                self.say("Took back your last move.")
                self.answer()
            case "u" | "undo", "":
                self.say("There is no move of yours to take back.")
            case "n" | "new", "" if self.may_begin:
                self._new_game()
            case "?" | "help", "":
                self.say(self.help)
            case command, _ if self.obeys(command, rest.strip()):
                pass
            case _ if self.is_over:
                return False
            case "h" | "hint", "":
                self.say(self.hint())
            case _:
                before = self.state
                if self.take(line):
                    self.earlier.append(before)
                    self.answer()
        return True

    @property
    def may_begin(self) -> bool:
        return True

    def is_a_move(self, line: str) -> bool:
        return False

    @property
    @abstractmethod
    def is_over(self) -> bool: ...

    @abstractmethod
    def prompt(self) -> str: ...

    @abstractmethod
    def begin(self) -> None:
        """Set up a new game, and announce it."""

    @abstractmethod
    def answer(self) -> None:
        """Make the model's moves, and show the position that the person then has."""

    @abstractmethod
    def obeys(self, command: str, rest: str) -> bool:
        """Carry out a command of the game's own, and say whether it was one."""

    @abstractmethod
    def hint(self) -> str: ...

    @abstractmethod
    def take(self, line: str) -> bool:
        """Make the move that the person typed, or say why it is none."""
