"""`selfplay backgammon play`. The board is shown from the person's side, who is player 0."""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.random import Generator

from backgammon.cube.analyst import Analyst
from backgammon.cube.stakes import CENTRED, CUBELESS, MONEY, Stakes
from backgammon.engine.lines import BLACK
from backgammon.engine.notation import play_notation
from backgammon.engine.positions import openings
from backgammon.engine.search import Engine
from backgammon.engine.written import MOST_HOPS, Verdict, judge, read_hops
from backgammon.keras import KerasModel
from backgammon.lookup import engine_of
from backgammon.model import Model
from backgammon.playing.drawing import draw
from backgammon.playing.games import Choice, GameInPlay, match_text
from selfplay_common.console import Ask, conversation
from selfplay_common.errors import InputError
from selfplay_common.files import write_atomically
from selfplay_common.reading import naming

HELP = """\
You are X and move from 24 down to 1.
Type a play, such as 24/18 13/11, 8/5(2), bar/20 or 6/off, or its number in the list.
l list the choices, h hint, u undo, n new game, s FILE save as .mat, ? help, q quit"""
_FAULTS = {
    Verdict.ILLEGAL: "is not a legal play for this roll",
    Verdict.IMPOSSIBLE: "moves a checker that is not there, or onto a held point",
    Verdict.AMBIGUOUS: "could hit either of two blots, so name the point on the way",
}
_WORDS = {
    "cube": {"": "roll", "r": "roll", "d": "double"},
    "answer": {"t": "take", "accept": "take", "p": "pass", "drop": "pass"},
}
_DONE = {"double": "doubled", "take": "took", "pass": "passed"}
_NAMES = "You", "The model"


def play(
    model: Model | KerasModel,
    plies: int,
    seed: int | None,
    *,
    cube: bool = True,
    length: int = 0,
    save: Path | None = None,
) -> None:
    if sys.stderr.isatty():
        print("Loading. The first time on a machine, this compiles the search.", file=sys.stderr)
    engine, rng = engine_of(model), np.random.default_rng(seed)
    session = TerminalSession(engine, plies, rng, _print, cube=cube, length=length)
    if save:
        session.save_as(save)
    with conversation() as ask:
        session.run(ask)


class TerminalSession:
    """One person's games against an engine: for money, or a match to `length` points."""

    def __init__(
        self,
        engine: Engine,
        plies: int,
        rng: Generator,
        say: Callable[[str], None],
        *,
        cube: bool = False,
        length: int = 0,
    ) -> None:
        self._analyst, self._rng, self._say = Analyst(engine, plies), rng, say
        stakes = replace(MONEY if cube else CUBELESS, length=length)
        self._game = GameInPlay(openings(1, rng), stakes, 0)
        self._past: list[GameInPlay] = []
        """The games before this one, whether finished or abandoned."""
        self._earlier: list[GameInPlay] = []
        """The game before each choice that the person made in it."""
        self._file: Path | None = None

    def run(self, ask: Ask) -> None:
        """Play until the person quits."""
        self._say(HELP)
        self._begin()
        while (line := ask(self._prompt())) and self._obey(line.strip()):
            pass

    def save_as(self, path: Path) -> None:
        """Write the games so far to a new file, and keep it up to date."""
        with naming(path):
            if path != self._file and path.exists():
                raise InputError("it exists already: choose another name")
            write_atomically(path, self._text())
        self._file = path

    def _text(self) -> bytes:
        return match_text([*self._past, self._game], ("You", "Model")).encode()

    @property
    def _next_stakes(self) -> Stakes:
        """From the person's side. A game that is given up unfinished is played again."""
        game = self._game
        stakes, points = game.stakes_of(0), abs(game.points) * (1 - 2 * game.winner)
        return stakes.next_game(points) if points else replace(stakes, cube=1, owner=CENTRED)

    @property
    def _match_is_over(self) -> bool:
        return 0 < self._game.stakes.length <= max(self._next_stakes.score)

    def _prompt(self) -> str:
        game = self._game
        return {
            "play": "You rolled {}-{}:".format(*game.situation.dice),
            "cube": "Enter rolls, d doubles:",
            "answer": f"t takes the cube at {2 * game.stakes.cube}, p passes:",
            "over": f"u undo, {'n new game, ' * (not self._match_is_over)}anything else quits:",
        }[game.stage]

    def _obey(self, line: str) -> bool:
        """Whether to go on."""
        match (text := line.lower()).split():
            case ["q" | "quit" | "exit"]:
                return False
            case ["u" | "undo"] if self._earlier:
                self._game = self._earlier.pop()
                self._answer()
            case ["u" | "undo"]:
                self._say("There is no play of yours to take back.")
            case ["n" | "new"] if not self._match_is_over:
                self._begin()
            case ["s" | "save", *_]:
                self._save(*line.split(maxsplit=1)[1:])
            case ["?" | "help"]:
                self._say(HELP)
            case _ if self._game.stage == "over":
                return False
            case ["h" | "hint"]:
                choice, equity = self._game.best(self._analyst)
                self._say(f"Hint: {self._written(choice)}, worth {equity:+.2f} points.")
            case ["l" | "list"]:
                choices = enumerate(map(self._written, self._game.choices), start=1)
                self._say("\n".join(f"{number:3}. {choice}" for number, choice in choices))
            case _ if meant := self._meant(text):
                self._earlier.append(self._game)
                self._make(meant)
                self._answer()
        return True

    def _save(self, name: str = "") -> None:
        try:
            self.save_as(Path(os.path.expanduser(name)) if name else self._file or Path("game.mat"))
            self._say(f"Saved in {self._file}, which will follow the rest of your play.")
        except ValueError as error:  # An InputError, or a name that no file can have.
            self._say(f"Not saved. {error}")

    def _begin(self) -> None:
        stakes = self._next_stakes
        self._past += [self._game] * bool(self._game.entries)
        position, first = openings(1, self._rng), int(self._rng.integers(2))
        stakes = stakes.turned() if first else stakes
        self._game, self._earlier = GameInPlay(position, stakes, first), []
        self._say(f"\nNew game. {'The model has' if first else 'You have'} the first roll.")
        self._answer()

    def _answer(self) -> None:
        """Make the model's choices, and the person's forced ones, and then show the board."""
        while (game := self._game).stage != "over" and (game.decider or len(game.choices) == 1):
            self._make(game.best(self._analyst)[0] if game.decider else game.choices[0])
        board, stakes = game.situation.seen_by(BLACK)
        facts = f"\n  {stakes}\n  {game.situation.gnu_id}" * (game.stage != "over")
        self._say(f"\n{draw(board)}{facts}\n")
        if game.stage == "over":
            self._say(self._result())
        if self._file:
            with naming(self._file):
                write_atomically(self._file, self._text())

    def _result(self) -> str:
        game, points = self._game, abs(self._game.points)
        kind = ("", "", "a gammon, ", "a backgammon, ")[points // game.stakes.cube]
        won = f"{kind}{points} point{'s' * (points > 1)}{', and the match' * self._match_is_over}"
        return f"{'The model wins' if game.winner else 'You win'} {won}."

    def _make(self, choice: Choice) -> None:
        game, who = self._game, _NAMES[self._game.decider]
        if isinstance(choice, int):
            done = f"played {self._written(choice)}" if choice else "could not move"
            self._say("{} rolled {}-{} and {}.".format(who, *game.situation.dice, done))
        elif choice in _DONE:
            self._say(f"{who} {_DONE[choice]}.")
        self._game = game.after(choice)

    def _meant(self, text: str) -> Choice:
        """The choice that the person typed, or 0 after saying why it is none."""
        game, words = self._game, _WORDS.get(self._game.stage, {})
        names = {str(at): choice for at, choice in enumerate(game.choices, start=1)} | words
        if text in names or text in words.values():
            return names.get(text, text)
        fault = "is neither a play nor a command: ? explains"
        if game.stage != "play":
            fault = "is neither {} nor {}".format(*game.choices)
        elif (hops := read_hops(text)) is not None:
            written = np.frombuffer(hops, np.uint8).reshape(1, MOST_HOPS, 2)
            codes, verdicts, _ = judge(game.position["board"], game.position["dice"], written)
            if verdicts[0] == Verdict.LEGAL:
                return int(codes[0])
            fault = f"{_FAULTS[verdicts[0]]}: l lists the plays"
        if text:
            self._say(f"{text!a:.40} {fault}.")
        return 0

    def _written(self, choice: Choice) -> str:
        board = self._game.situation.board
        return choice if isinstance(choice, str) else play_notation(board, choice)


def _print(text: str) -> None:
    print(text, flush=True)
