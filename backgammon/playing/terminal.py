"""`selfplay backgammon play`. The board is shown from the person's side, who is player 0."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.random import Generator

from backgammon.cube.analyst import CubeAnalyst
from backgammon.cube.stakes import CENTRED, CUBELESS, MONEY, Stakes
from backgammon.engine.lines import BLACK
from backgammon.engine.notation import play_notation
from backgammon.engine.positions import openings
from backgammon.engine.search import Expectimax
from backgammon.engine.written import MOST_HOPS, Legality, judge, read_hops
from backgammon.playing.drawing import draw
from backgammon.playing.games import Choice, GameInPlay, match_text
from selfplay_common.errors import InputError
from selfplay_common.files import write_atomically
from selfplay_common.reading import naming
from selfplay_rules.playing.session import Session

HELP = """\
You are X and move from 24 down to 1.
Type a play, such as 24/18 13/11, 8/5(2), bar/20 or 6/off, or its number in the list.
l list the choices, h hint, u undo, n new game, s FILE save as .mat, ? help, q quit"""
_FAULTS = {
    Legality.ILLEGAL: "is not a legal play for this roll",
    Legality.IMPOSSIBLE: "moves a checker that is not there, or onto a held point",
    Legality.AMBIGUOUS: "could hit either of two blots, so name the point on the way",
}
_WORDS = {
    "cube": {"": "roll", "r": "roll", "d": "double"},
    "answer": {"t": "take", "accept": "take", "p": "pass", "drop": "pass"},
}
_DONE = {"double": "doubled", "take": "took", "pass": "passed"}
_NAMES = "You", "The model"


class BackgammonSession(Session[GameInPlay]):
    """The games are for money, or a match to `length` points."""

    help = HELP

    def __init__(
        self, engine: Expectimax, plies: int, rng: Generator, *, cube: bool = False, length: int = 0
    ) -> None:
        self._analyst, self._rng = CubeAnalyst(engine, plies), rng
        stakes = replace(MONEY if cube else CUBELESS, length=length)
        self.state = GameInPlay(openings(1, rng), stakes, 0)
        self._past: list[GameInPlay] = []
        """The games before this one, whether finished or abandoned."""
        self._file: Path | None = None

    def save_as(self, path: Path) -> None:
        """Write the games so far to a new file, and keep it up to date."""
        with naming(path):
            if path != self._file and path.exists():
                raise InputError("it exists already: choose another name")
            write_atomically(path, self._text())
        self._file = path

    def _text(self) -> bytes:
        return match_text([*self._past, self.state], ("You", "BackgammonWeights")).encode()

    @property
    def _next_stakes(self) -> Stakes:
        """From the person's side. A game that is given up unfinished is played again."""
        game = self.state
        stakes, points = game.stakes_of(0), abs(game.points) * (1 - 2 * game.winner)
        return stakes.next_game(points) if points else replace(stakes, cube=1, owner=CENTRED)

    @property
    def _match_is_over(self) -> bool:
        return 0 < self.state.stakes.length <= max(self._next_stakes.score)

    @property
    def may_begin(self) -> bool:
        return not self._match_is_over

    @property
    def is_over(self) -> bool:
        return self.state.stage == "over"

    def prompt(self) -> str:
        game = self.state
        return {
            "play": "You rolled {}-{}:".format(*game.situation.dice),
            "cube": "Enter rolls, d doubles:",
            "answer": f"t takes the cube at {2 * game.stakes.cube}, p passes:",
            "over": f"u undo, {'n new game, ' * (not self._match_is_over)}anything else quits:",
        }[game.stage]

    def obeys(self, command: str, rest: str) -> bool:
        if command in ("s", "save"):
            self._save(rest)
        elif command in ("l", "list") and not self.is_over:
            choices = enumerate(map(self._written, self.state.choices), start=1)
            self.say("\n".join(f"{number:3}. {choice}" for number, choice in choices))
        else:
            return False
        return True

    def hint(self) -> str:
        choice, equity = self.state.best(self._analyst)
        return f"Hint: {self._written(choice)}, worth {equity:+.2f} points."

    def take(self, line: str) -> bool:
        if meant := self._meant(line.lower()):
            self._make(meant)
        return bool(meant)

    def _save(self, name: str) -> None:
        try:
            self.save_as(Path(os.path.expanduser(name)) if name else self._file or Path("game.mat"))
            self.say(f"Saved in {self._file}, which will follow the rest of your play.")
        except ValueError as error:  # An InputError, or a name that no file can have.
            self.say(f"Not saved. {error}")

    def begin(self) -> None:
        stakes = self._next_stakes
        self._past += [self.state] * bool(self.state.entries)
        position, first = openings(1, self._rng), int(self._rng.integers(2))
        stakes = stakes.turned() if first else stakes
        self.state = GameInPlay(position, stakes, first)
        self.say(f"\nNew game. {'The model has' if first else 'You have'} the first roll.")

    def answer(self) -> None:
        """Make the model's choices, and the person's forced ones, and then show the board."""
        while (game := self.state).stage != "over" and (game.decider or len(game.choices) == 1):
            self._make(game.best(self._analyst)[0] if game.decider else game.choices[0])
        board, stakes = game.situation.seen_by(BLACK)
        facts = f"\n  {stakes}\n  {game.situation.gnu_id}" * (game.stage != "over")
        self.say(f"\n{draw(board)}{facts}\n")
        if game.stage == "over":
            self.say(self._result())
        if self._file:
            with naming(self._file):
                write_atomically(self._file, self._text())

    def _result(self) -> str:
        game, points = self.state, abs(self.state.points)
        kind = ("", "", "a gammon, ", "a backgammon, ")[points // game.stakes.cube]
        won = f"{kind}{points} point{'s' * (points > 1)}{', and the match' * self._match_is_over}"
        return f"{'The model wins' if game.winner else 'You win'} {won}."

    def _make(self, choice: Choice) -> None:
        game, who = self.state, _NAMES[self.state.decider]
        if isinstance(choice, int):
            done = f"played {self._written(choice)}" if choice else "could not move"
            self.say("{} rolled {}-{} and {}.".format(who, *game.situation.dice, done))
        elif choice in _DONE:
            self.say(f"{who} {_DONE[choice]}.")
        self.state = game.after(choice)

    def _meant(self, text: str) -> Choice:
        """The choice that the person typed, or 0 after saying why it is none."""
        game, words = self.state, _WORDS.get(self.state.stage, {})
        names = {str(at): choice for at, choice in enumerate(game.choices, start=1)} | words
        if text in names or text in words.values():
            return names.get(text, text)
        fault = "is neither a play nor a command: ? explains"
        if game.stage != "play":
            fault = "is neither {} nor {}".format(*game.choices)
        elif (hops := read_hops(text)) is not None:
            written = np.frombuffer(hops, np.uint8).reshape(1, MOST_HOPS, 2)
            codes, verdicts, _ = judge(game.position["board"], game.position["dice"], written)
            if verdicts[0] == Legality.LEGAL:
                return int(codes[0])
            fault = f"{_FAULTS[verdicts[0]]}: l lists the plays"
        if text:
            self.say(f"{text!a:.40} {fault}.")
        return 0

    def _written(self, choice: Choice) -> str:
        board = self.state.situation.board
        return choice if isinstance(choice, str) else play_notation(board, choice)
