"""`selfplay play` in the terminal. The person sits below the board, and pits count from 1."""

import sys
from collections.abc import Callable, Sequence

import numpy as np

from cluster.games import make_compiler
from mancala.client.model import Model
from mancala.client.player import ClientPlayer
from mancala.engine import rules
from mancala.engine.endgames import built_table
from mancala.engine.rules import Positions
from mancala.engine.variant import Variant
from mancala.playing.analysis import Analysis
from mancala.playing.levels import LEVELS, Engine, valuing_by_stores
from mancala.settings import ClientSearch, KalahSettings
from mancala.training.game import game_of, runnable
from selfplay_common.console import Ask, conversation
from selfplay_common.errors import InputError

RULES = """\
Sow a pit of your row, the lower one: its stones go anticlockwise, one a pocket, through your store
on the right and never the model's. End in your store and you go again. End in an empty pit of
yours and that stone takes any stones facing it. When a row is empty, the larger store wins."""
EMPTY_CAPTURE = "In this variant you bank that stone even if nothing faces it."
COMMANDS = "h hint, u undo, l N level, n new game, s new game in the other seat, ? help, q quit"


def play(
    model: Model,
    side: int,
    level: int,
    seed: int | None,
    moves: Sequence[int] = (),
    search: ClientSearch | None = None,
) -> None:
    game, variant = game_of(model, KalahSettings()), model.variant
    check_moves(moves, variant)
    if sys.stderr.isatty():
        print("Loading. The first time on a machine, this compiles the search.", file=sys.stderr)
    network = runnable(model, make_compiler(game))
    if not model.has_value:
        network = valuing_by_stores(network, variant)
    table, rng = built_table(variant, game.table_stones), np.random.default_rng(seed)
    engine = Engine(network, variant, table, rng, margin_weight=model.margin_weight)
    session = TerminalSession(engine, variant, side, level, lambda text: print(text, flush=True))
    if search and search.given:
        # In the client's own precision, as in an audit.
        session.client = ClientPlayer(
            model, runnable(model, make_compiler(game, "float32")), search
        )
    with conversation() as ask:
        session.run(ask, moves)


def check_moves(moves: Sequence[int], variant: Variant) -> None:
    position = variant.start()
    for number, action in enumerate(moves, start=1):
        if action not in np.flatnonzero(rules.legal(position)[0]):
            why = (
                "the game is over" if rules.finished(position)[0] else "its pit is empty or missing"
            )
            raise InputError(f"move {number} of those given is illegal: {why}")
        position = rules.play(position, np.array([action]), variant)


class TerminalSession:
    """One person's games against an engine."""

    def __init__(
        self, engine: Engine, variant: Variant, side: int, level: int, say: Callable[[str], None]
    ) -> None:
        self._engine, self._variant, self._say = engine, variant, say
        self._side, self._level = side, level
        self._position = variant.start()
        self._earlier: list[Positions] = []
        """The position before each of the person's moves."""
        self.client: ClientPlayer | None = None
        """If set, it makes the model's moves until the person chooses a level."""

    def run(self, ask: Ask, moves: Sequence[int] = ()) -> None:
        """Make both sides' `moves`, and then play until the person quits."""
        self._say(f"Type a pit's number, or: {COMMANDS}.")
        self._begin(moves)
        while (line := ask(self._prompt())) and self._obey(line.lower().split()):
            pass

    @property
    def _over(self) -> bool:
        return bool(rules.finished(self._position)[0])

    def _prompt(self) -> str:
        if self._over:
            return "u undo, n new game, s other seat, anything else quits:"
        return f"Your move (1-{self._variant.pits}):"

    def _obey(self, words: list[str]) -> bool:
        """Whether to go on."""
        match words:
            case ["q" | "quit" | "exit"]:
                return False
            case ["u" | "undo"]:
                self._undo()
            case ["n" | "new"]:
                self._begin()
            case ["s" | "seat"]:
                self._side = 1 - self._side
                self._begin()
            case ["l" | "level", *rest]:
                self._choose_level(" ".join(rest))
            case ["?" | "help"]:
                rule = f"\n{EMPTY_CAPTURE}" * self._variant.empty_capture
                self._say(f"{RULES}{rule}\nBesides a pit's number: {COMMANDS}.")
            case _ if self._over:
                return False
            case ["h" | "hint"]:
                self._say(describe_hint(self._engine.advise(self._position)))
            case []:
                pass
            case _:
                self._sow(" ".join(words))
        return True

    def _begin(self, moves: Sequence[int] = ()) -> None:
        self._position, self._earlier = self._variant.start(), []
        turn = "second" if self._side else "first"
        way = f"at {self._named_level()}"
        if self.client:
            way = f"against a model that plays {self.client.manner}"
        self._say(f"New game of {self._variant.name} {way}. You move {turn}.")
        for action in moves:
            self._show()
            self._move(action)
        self._answer()

    def _sow(self, text: str) -> None:
        pits = self._variant.pits
        action = {str(action + 1): action for action in range(pits)}.get(text)
        if action is None:
            self._say(f"{text!a:.40} is not a pit from 1 to {pits}, nor a command: ? lists them.")
        elif not self._position[0, action]:
            self._say(f"Pit {text} is empty.")
        else:
            self._move(action)
            self._answer()

    def _answer(self) -> None:
        """Show the board, and again after each move that the model has to make."""
        self._show()
        while not self._over and self._position[0, -1] != self._side:
            if self.client:
                self._move(int(self.client.actions(self._position)[0]))
            else:
                self._move(self._engine.move(self._position, LEVELS[self._level]))
            self._show()
        if self._over:
            self._say(describe_result(self._view()))

    def _move(self, action: int) -> None:
        before = self._position
        if by_person := before[0, -1] == self._side:
            self._earlier.append(before)
        self._position = rules.play(before, np.array([action]), self._variant)
        who = "You" if by_person else "The model"
        self._say(f"{who} {describe_move(before, action, self._position)}.")

    def _undo(self) -> None:
        if not self._earlier:
            self._say("There is no move of yours to take back.")
            return
        self._position = self._earlier.pop()
        self._say("Took back your last move.")
        self._show()

    def _choose_level(self, text: str) -> None:
        if text in map(str, LEVELS):
            self._level, self.client = int(text), None
            self._say(f"The model now plays at {self._named_level()}.")
        else:
            levels = ", ".join(f"{number} {level.name}" for number, level in LEVELS.items())
            self._say(f"This is {self._named_level()}. Type l and one of: {levels}.")

    def _named_level(self) -> str:
        return f"level {self._level} ({LEVELS[self._level].name})"

    def _view(self) -> list[int]:
        """The board in the person's view."""
        turned = self._position[:, -1] != self._side
        return list(rules.from_absolute(self._position[:, :-1], turned)[0, :-1].tolist())

    def _show(self) -> None:
        self._say(f"\n{draw(self._view())}\n")


def draw(board: list[int]) -> str:
    """`board` is in the person's view."""
    pits = len(board) // 2 - 1
    own, other, numbers = board[:pits], board[-2:pits:-1], range(1, pits + 1)
    edge, inner = "+-----" + "+----" * pits + "+-----+", "+----" * pits + "+"

    def row(counts: list[int]) -> str:
        return "|     |" + "".join(f"{count or '.':>3} |" for count in counts) + "     |"

    lines = [
        " model " + "".join(f"{number:3}  " for number in reversed(numbers)).rstrip(),
        edge,
        row(other),
        f"|{board[-1]:4} {inner}{board[pits]:4} |",
        row(own),
        edge,
        "       " + "".join(f"{number:3}  " for number in numbers) + " you",
    ]
    return "\n".join(f"  {line}" for line in lines)


def describe_move(before: Positions, action: int, after: Positions) -> str:
    pits, text = rules.pits_of(before), f"sowed pit {action + 1}"
    if rules.finished(after)[0]:
        return f"{text}, which ended the game"
    if after[0, -1] == before[0, -1]:
        return f"{text} and earned another move"
    dropped = (action + int(before[0, action]) - pits) // (2 * pits + 1) + 1
    captured = int(after[0, -2]) - int(before[0, pits]) - dropped
    if captured == 1:
        return f"{text} and banked its last stone"
    return f"{text} and captured {captured} stones" if captured else text


def describe_result(board: list[int]) -> str:
    own, other = board[len(board) // 2 - 1], board[-1]
    if own == other:
        return f"A draw, {own} each."
    return f"You win, {own} to {other}." if own > other else f"The model wins, {other} to {own}."


def describe_hint(analysis: Analysis) -> str:
    assert analysis.action is not None
    lines = [f"Hint: sow pit {analysis.action + 1}."]
    for action, (value, outcome) in enumerate(zip(analysis.values, analysis.outcomes, strict=True)):
        if outcome is not None:
            lines.append(f"  pit {action + 1}: a proven {('draw', 'win', 'loss')[outcome]}")
        elif value is not None:
            lines.append(f"  pit {action + 1}: about {value:+.2f}, where -1 loses and +1 wins")
    return "\n".join(lines)
