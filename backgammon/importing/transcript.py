"""Games as a file has them, before the rules have seen them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from backgammon.importing.report import Skip

MOST_ROLLS = 5000
"""The most rolls in one game. People's games have about forty."""


class Roll(NamedTuple):
    line: int
    player: int
    """0 or 1, the same person throughout a match."""
    dice: tuple[int, int]
    hops: bytes
    """The play's hops, as `backgammon.engine.written.packed` stores them."""


@dataclass
class Game:
    rolls: list[Roll] = field(default_factory=list)
    unplayed_rolls: int = 0
    """The number of rolls that the file marks as unplayed, which are not in `rolls`."""
    fault: Skip | None = None
    """Why `rolls` stops short."""

    def add(self, roll: Roll) -> None:
        if self.rolls and self.rolls[-1].player == roll.player:
            self.stop(roll.line, "the same player rolls twice running")
        elif len(self.rolls) == MOST_ROLLS:
            self.stop(roll.line, f"the game is longer than the limit of {MOST_ROLLS} rolls")
        elif not self.fault:
            self.rolls.append(roll)

    def stop(self, line: int, reason: str) -> None:
        self.fault = self.fault or Skip(line, reason)


Match = list[Game]
