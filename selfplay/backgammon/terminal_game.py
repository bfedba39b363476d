"""`selfplay backgammon play`. The board and every play are shown from the mover's side."""

import sys
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from backgammon.engine.notation import play_notation
from backgammon.engine.outcomes import equities, losses
from backgammon.engine.plays import Codes
from backgammon.engine.positions import Positions, advanced, openings
from backgammon.engine.rules import BAR, OFF, Boards, finished, legal_plays, turned
from backgammon.engine.search import Engine
from backgammon.engine.written import MOST_HOPS, Verdict, judge, read_hops
from backgammon.keras import KerasModel
from backgammon.lookup import engine_of
from backgammon.model import Model
from selfplay_common.console import Ask, conversation

HELP = """\
You are X and move from 24 down to 1. There is no doubling cube.
Type a play, such as 24/18 13/11, 8/5(2), bar/20 or 6/off, or its number in the list.
l list the plays, h hint, u undo, n new game, ? help, q quit"""
_FAULTS = {
    Verdict.ILLEGAL: "is not a legal play for this roll",
    Verdict.IMPOSSIBLE: "moves a checker that is not there, or onto a held point",
    Verdict.AMBIGUOUS: "could hit either of two blots, so name the point on the way",
}
_WINS = ("", "1 point", "a gammon, 2 points", "a backgammon, 3 points")
_HEIGHT = 5


def play(model: Model | KerasModel, plies: int, seed: int | None) -> None:
    if sys.stderr.isatty():
        print("Loading. The first time on a machine, this compiles the search.", file=sys.stderr)
    engine, rng = engine_of(model), np.random.default_rng(seed)
    with conversation() as ask:
        TerminalSession(engine, plies, rng, lambda text: print(text, flush=True)).run(ask)


class TerminalSession:
    """One person's games against an engine."""

    def __init__(
        self, engine: Engine, plies: int, rng: Generator, say: Callable[[str], None]
    ) -> None:
        self._engine, self._plies, self._rng, self._say = engine, plies, rng, say
        self._position, self._seat = openings(1, rng), 0
        self._earlier: list[Positions] = []
        """The position before each play that the person chose."""

    def run(self, ask: Ask) -> None:
        """Play until the person quits."""
        self._say(HELP)
        self._begin()
        while (line := ask(self._prompt())) and self._obey(line.strip().lower()):
            pass

    @property
    def _over(self) -> bool:
        return bool(finished(self._position["board"])[0])

    @property
    def _roll(self) -> str:
        return "{}-{}".format(*sorted(self._position["dice"][0], reverse=True))

    def _prompt(self) -> str:
        return (
            "u undo, n new game, anything else quits:"
            if self._over
            else f"You rolled {self._roll}:"
        )

    def _obey(self, text: str) -> bool:
        """Whether to go on."""
        match text:
            case "q" | "quit" | "exit":
                return False
            case "u" | "undo" if self._earlier:
                self._position = self._earlier.pop()
                self._answer()
            case "u" | "undo":
                self._say("There is no play of yours to take back.")
            case "n" | "new":
                self._begin()
            case "?" | "help":
                self._say(HELP)
            case _ if self._over:
                return False
            case "h" | "hint":
                self._say(self._hint())
            case "l" | "list":
                plays = enumerate(map(self._written, self._codes()), start=1)
                self._say("\n".join(f"{number:3}. {play}" for number, play in plays))
            case _ if text and (code := self._meant(text)):
                self._earlier.append(self._position)
                self._move("You", code)
                self._answer()
        return True

    def _begin(self) -> None:
        self._position, self._seat = openings(1, self._rng), int(self._rng.integers(2))
        self._earlier = []
        self._say(f"\nNew game. {'The model has' if self._seat else 'You have'} the first roll.")
        self._answer()

    def _answer(self) -> None:
        """Make the model's plays, and the person's forced ones, and then show the board."""
        while not self._over:
            boards, dice = self._position["board"], self._position["dice"]
            if self._position["seat"][0] != self._seat:
                self._move("The model", self._engine.choose(boards, dice, self._plies).codes[0])
            elif len(codes := self._codes()) == 1:
                self._move("You", codes[0])
            else:
                break
        boards, own = self._position["board"], self._position["seat"][0] == self._seat
        self._say(f"\n{draw((boards if own else turned(boards))[0])}\n")
        if self._over:
            self._say(f"{'The model wins' if own else 'You win'} {_WINS[losses(boards)[0]]}.")

    def _move(self, who: str, code: int) -> None:
        done = f"played {self._written(code)}" if code else "could not move"
        self._say(f"{who} rolled {self._roll} and {done}.")
        self._position = advanced(self._position, np.array([code], np.uint32))

    def _meant(self, text: str) -> int:
        """The play that the person typed, or 0 after saying why it is none."""
        if code := {str(at): code for at, code in enumerate(self._codes(), start=1)}.get(text):
            return int(code)
        fault = "is neither a play nor a command: ? explains"
        if (hops := read_hops(text)) is not None:
            written = np.frombuffer(hops, np.uint8).reshape(1, MOST_HOPS, 2)
            codes, verdicts, _ = judge(self._position["board"], self._position["dice"], written)
            if verdicts[0] == Verdict.LEGAL:
                return int(codes[0])
            fault = f"{_FAULTS[verdicts[0]]}: l lists the plays"
        self._say(f"{text!a:.40} {fault}.")
        return 0

    def _hint(self) -> str:
        boards, dice = self._position["board"], self._position["dice"]
        codes, outcomes = self._engine.choose(boards, dice, self._plies)
        return f"Hint: {self._written(codes[0])}, worth {equities(outcomes)[0]:+.2f} points."

    def _codes(self) -> Codes:
        return legal_plays(self._position["board"], self._position["dice"]).codes

    def _written(self, code: int) -> str:
        return play_notation(self._position["board"][0], code)


def draw(board: Boards) -> str:
    """`board` is from the person's side."""

    def cell(point: int, height: int) -> str:
        count = abs(int(board[point]))
        if height == _HEIGHT < count:
            return str(count)
        return "XO"[int(board[point] < 0)] if count >= height else "." if height == 1 else ""

    def row(cells: list[str], edge: str) -> str:
        halves = ("".join(f"{text:>3}" for text in half) for half in (cells[:6], cells[6:]))
        return f"  {edge}{f' {edge}'.join(halves)} {edge}".rstrip()

    def half(points: range) -> list[str]:
        stacks = ([cell(point, height) for point in points] for height in range(1, _HEIGHT + 1))
        edge = "  +" + ("-" * 19 + "+") * 2
        return [row(list(map(str, points)), " "), edge, *(row(cells, "|") for cells in stacks)]

    def tally(name: str, view: Boards) -> str:
        pips = view[: BAR + 1].clip(min=0) @ np.arange(BAR + 1)
        return f"  {name}: {pips} pips, {view[BAR]} on the bar, {view[OFF]} off"

    top, bottom = half(range(13, BAR)), half(range(12, OFF, -1))
    lines = [tally("O, the model", turned(board[None])[0]), *top, row([""] * 12, "|")]
    return "\n".join([*lines, *reversed(bottom), tally("X, you", board)])
