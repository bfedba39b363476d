"""Games as a file has them, before the rules have seen them."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from backgammon.cube.stakes import MONEY, Stakes
from backgammon.engine.rules import Boards
from backgammon.importing.report import Skip

MOST_ROLLS = 5000
"""The most rolls in one game. People's games have about forty."""
Action = Literal["double", "take", "pass", "beaver"]
_CUBE_WORDS: dict[str, Action] = {
    "double": "double",
    "take": "take",
    "accept": "take",
    "drop": "pass",
    "pass": "pass",
    "reject": "pass",
    "beaver": "beaver",
    "raccoon": "beaver",
}


class Roll(NamedTuple):
    line: int
    player: int
    """0 or 1, the same person throughout a match."""
    dice: tuple[int, int]
    hops: bytes
    """The play's hops, as `backgammon.engine.written.packed` stores them."""


class CubeAction(NamedTuple):
    line: int
    rolls: int
    """The number of rolls before it."""
    action: Action
    """A beaver, or a raccoon, takes and doubles again without handing the cube over."""


@dataclass
class RecordedGame:
    rolls: list[Roll] = field(default_factory=list)
    unplayed_rolls: int = 0
    """1 if the file marks the game's last roll as unplayed. That roll is not in `rolls`."""
    fault: Skip | None = None
    """Why `rolls` stops short."""
    start: Boards | None = None
    """The board from player 0's side, if the game begins from a set position."""
    stakes: Stakes = MONEY
    """From player 0's side."""
    has_score: bool = False
    names: tuple[str, str] = ("", "")
    cube_actions: list[CubeAction] = field(default_factory=list)
    cube_settings: dict[int, dict[str, int]] = field(default_factory=dict)
    """By the number of rolls before, the `cube` and `owner` of `stakes` that the file sets then."""
    _gap: int = 0

    def add(self, roll: Roll) -> None:
        self._close_gap()
        if self.rolls and self.rolls[-1].player == roll.player:
            self.stop(roll.line, "the same player rolls twice running")
        elif len(self.rolls) == MOST_ROLLS:
            self.stop(roll.line, f"the game is longer than the limit of {MOST_ROLLS} rolls")
        elif not self.fault:
            self.rolls.append(roll)

    def add_cube(self, line: int, word: str) -> None:
        """Note the cube action that `word` begins with, if it is one."""
        action = next((_CUBE_WORDS[stem] for stem in _CUBE_WORDS if word.startswith(stem)), None)
        if action and not (self.fault or self._gap):
            self.cube_actions.append(CubeAction(line, len(self.rolls), action))

    def set_cube(self, **settings: int) -> None:
        if not self.fault:
            self.cube_settings.setdefault(len(self.rolls), {}).update(settings)

    def add_gap(self, line: int, rolled: bool) -> None:
        """Note a turn whose play is not given. That does no harm only at the end of a game."""
        if rolled:
            self._close_gap()
        self._gap = self._gap or line
        self.unplayed_rolls += rolled and not self.fault

    def stop(self, line: int, reason: str) -> None:
        self.fault = self.fault or Skip(line, reason)

    def _close_gap(self) -> None:
        if self._gap:
            self.unplayed_rolls = 0
            self.stop(self._gap, "a play is missing or hidden")


Match = list[RecordedGame]
