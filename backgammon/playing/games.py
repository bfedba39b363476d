"""One game with the cube, a decision at a time, and games as the text of a `.mat` file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Literal, Self

import numpy as np

from backgammon.cube.analyst import CubeAnalyst
from backgammon.cube.stakes import Stakes
from backgammon.engine.lines import BLACK, WHITE
from backgammon.engine.notation import step_notation
from backgammon.engine.outcomes import losses
from backgammon.engine.positions import Positions, advanced
from backgammon.engine.rules import finished, legal_plays
from backgammon.playing.ids import Situation

Choice = int | str
"""A play's code, or one of `roll`, `double`, `take` and `pass`."""
_COLUMN = 30


@dataclass(frozen=True, eq=False)
class GameInPlay:
    position: Positions
    """An array of one. Its dice are hidden until the stage is `play`."""
    stakes: Stakes
    """From the side on roll."""
    first: int
    """The player, 0 or 1, who had the opening roll."""
    stage: Literal["cube", "answer", "play", "over"] = "play"
    entries: tuple[str, ...] = ()
    """What the players have done in turn, as a match file writes it."""
    points: int = 0
    """What the side on roll has won, or lost, once the game is over."""

    @property
    def on_roll(self) -> int:
        return int(self.position["seat"][0]) ^ self.first

    @property
    def decider(self) -> int:
        return self.on_roll ^ (self.stage == "answer")

    @property
    def situation(self) -> Situation:
        """Player 0 is Black."""
        low, high = sorted(self.position["dice"][0].tolist()) if self.stage == "play" else (0, 0)
        board, side = self.position["board"][0], WHITE if self.on_roll else BLACK
        return Situation(board, (high, low), side, self.stakes, self.stage == "answer")

    @property
    def choices(self) -> list[Choice]:
        if self.stage == "play":
            return list(legal_plays(self.position["board"], self.position["dice"]).codes.tolist())
        return ["roll", "double"] if self.stage == "cube" else ["take", "pass"]

    def best(self, analyst: CubeAnalyst) -> tuple[Choice, float]:
        """The analyst's choice, and its equity for the player who decides."""
        board = self.position["board"][0]
        if self.stage == "play":
            ranked = analyst.plays(board, self.position["dice"][0], self.stakes)
            return int(ranked.codes[0]), float(ranked.scores[0])
        cube = analyst.cube(board, self.stakes)
        if self.stage == "answer":
            return "take" if cube.take else "pass", -cube.doubling
        return ("double", cube.doubling) if cube.double else ("roll", cube.no_double)

    def after(self, choice: Choice) -> Self:
        match choice:
            case "roll":
                return replace(self, stage="play")
            case "double":
                return replace(self._noting(f" Doubles => {2 * self.stakes.cube}"), stage="answer")
            case "take":
                return replace(self._noting(" Takes"), stage="play", stakes=self.stakes.doubled())
            case "pass":
                return replace(self._noting(" Drops"), stage="over", points=self.stakes.cube)
        now, code = self.situation, int(choice)
        game = self._noting("{}{}: ".format(*now.dice) + step_notation(now.board, code))
        position = advanced(self.position, np.array([code], np.uint32))
        game = replace(game, position=position, stakes=self.stakes.turned())
        if finished(position["board"])[0]:
            lost = int(losses(position["board"])[0]) * self.stakes.cube
            return replace(game, stage="over", points=-lost)
        return replace(game, stage="cube" if game.stakes.may_double else "play")

    @property
    def winner(self) -> int:
        return self.on_roll ^ (self.points < 0)

    def stakes_of(self, player: int) -> Stakes:
        return self.stakes if player == self.on_roll else self.stakes.turned()

    def _noting(self, entry: str) -> Self:
        return replace(self, entries=(*self.entries, entry))


def match_text(games: Sequence[GameInPlay], names: tuple[str, str]) -> str:
    """Jellyfish's format, which GNU Backgammon and eXtreme Gammon import. A money session is 0."""
    stakes = games[0].stakes
    rules = (
        {"Crawford": True} if stakes.length else {"Jacoby": stakes.jacoby, "Beaver": stakes.beavers}
    )
    lines = [f'; [{rule} "{"On" if is_on else "Off"}"]' for rule, is_on in rules.items()]
    lines += [f'; [CubeLimit "{stakes.limit}"]', "", f" {stakes.length} point match"]
    for number, game in enumerate(games, start=1):
        left, right = map("{} : {}".format, names, game.stakes_of(0).score)
        lines += ["", f" Game {number}", f" {left:{_COLUMN + 6}}{right}", *_move_lines(game)]
    return "\n".join([*lines, ""])


def _move_lines(game: GameInPlay) -> Iterator[str]:
    cells = [""] * game.first + list(game.entries)
    for move, (left, right) in enumerate(zip_longest(cells[::2], cells[1::2], fillvalue=""), 1):
        yield f"{move:3}) {left:{_COLUMN}}  {right}".rstrip()
    if points := abs(game.points):
        yield " " * (6 + (_COLUMN + 2) * game.winner) + f"Wins {points} point" + "s" * (points > 1)
