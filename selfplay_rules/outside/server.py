"""`selfplay gtp`: a model as an engine, which answers a controller's commands one at a time."""

import inspect
from collections.abc import Callable
from itertools import compress

from selfplay_common import packages
from selfplay_common.errors import InputError
from selfplay_rules.engine.engine import States
from selfplay_rules.engine.notation import Notation
from selfplay_rules.outside.protocol import COLOURS, PASS, board_size, check_suits


class GtpServer:
    """Each method that begins with `on_` is a command, and takes that command's words."""

    def __init__(self, notation: Notation, choose: Callable[[States], int]) -> None:
        check_suits(notation.engine)
        self._notation, self._engine, self._choose = notation, notation.engine, choose
        self._states, self.has_quit = [self._engine.start()], False
        self._commands = {
            name.removeprefix("on_"): method
            for name, method in inspect.getmembers(self, inspect.ismethod)
            if name.startswith("on_")
        }

    def answer(self, line: str) -> str:
        """The whole response with its closing empty line, or nothing if the line has no command."""
        if not (words := line.partition("#")[0].split()):
            return ""
        number = words.pop(0) if words[0].isascii() and words[0].isdigit() else ""
        try:
            if not (command := self._commands.get("".join(words[:1]).lower())):
                raise InputError("unknown command")
            if len(words[1:]) != len(inspect.signature(command).parameters):
                raise InputError("syntax error")
            return f"={number} {command(*words[1:]) or ''}".rstrip() + "\n\n"
        except InputError as error:
            return f"?{number} {' '.join(str(error).split())}\n\n"

    def on_protocol_version(self) -> str:
        return "2"

    def on_name(self) -> str:
        return f"selfplay {self._engine.name}"

    def on_version(self) -> str:
        return packages.VERSION

    def on_known_command(self, name: str) -> str:
        return str(name.lower() in self._commands).lower()

    def on_list_commands(self) -> str:
        return "\n".join(self._commands)

    def on_quit(self) -> None:
        self.has_quit = True

    def on_boardsize(self, size: str) -> None:
        if (own := board_size(self._engine)) and size != str(own):
            raise InputError("unacceptable size")
        self.on_clear_board()

    def on_clear_board(self) -> None:
        del self._states[1:]

    def on_komi(self, _: str) -> None:
        """The rules decide the score, and the protocol lets no engine refuse this."""

    def on_play(self, colour: str, name: str) -> None:
        state = self._turn_of(colour)
        if state is None and name.lower() == PASS:  # The rules have skipped that turn.
            self._states.append(self._states[-1])
            return
        try:
            if state is None:
                raise InputError("it is not that colour's turn")
            self._notation.check_legal(state, action := self._notation.action(name))
        except InputError as error:
            raise InputError("illegal move") from error
        self._states.append(self._engine.play(state, action))

    def on_genmove(self, colour: str) -> str:
        state = self._turn_of(colour)
        name = PASS if state is None else self._engine.action_names[self._choose(state)]
        self.on_play(colour, name)
        return name

    def on_undo(self) -> None:
        if not self._states[1:]:
            raise InputError("cannot undo")
        self._states.pop()

    def on_showboard(self) -> str:
        lines = self._notation.show(self._states[-1], 0).splitlines()
        return "".join(f"\n{line}" for line in lines if line.strip())  # An empty one would end it.

    def on_final_score(self) -> str:
        if not self._engine.finished(state := self._states[-1])[0]:
            raise InputError("cannot score")
        score = self._engine.stakes * float(self._engine.results(state)[0])
        return f"{'B' if score > 0 else 'W'}+{abs(score):.4g}" if score else "0"

    def _turn_of(self, colour: str) -> States | None:
        """The state in which that colour is to move, after any pass that the other is forced to."""
        seats = {name: seat for seat, full in enumerate(COLOURS) for name in (full, full[0])}
        if (seat := seats.get(colour.lower())) is None:
            raise InputError("syntax error")
        engine, state = self._engine, self._states[-1]
        names = [name.lower() for name in compress(engine.action_names, engine.legal(state)[0])]
        if engine.movers(state)[0] != seat and names == [PASS]:
            state = engine.play(state, engine.legal(state).argmax())
        return state if engine.movers(state)[0] == seat and not engine.finished(state)[0] else None
