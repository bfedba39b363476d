"""The opponent `gtp:COMMAND`: another program, which is told each game and asked for its move."""

import shlex
import subprocess
import tempfile
import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from selfplay_common.arrays import Floats
from selfplay_common.errors import InputError
from selfplay_common.reading import naming
from selfplay_rules.engine.engine import Actions, Engine, States
from selfplay_rules.engine.names import Names
from selfplay_rules.outside.protocol import COLOURS, PASS, board_size, check_suits

MOVE_SECONDS = 600
REMEMBERED = 500_000
"""The most positions whose games are kept. Those that were last met longest ago go first."""
_LONGEST_LINE = 4096


class Program:
    """A running engine. It is killed when this object goes."""

    def __init__(self, command: str) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                shlex.split(command),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                encoding="utf-8",
                errors="replace",
            )
        except (OSError, ValueError, IndexError) as error:
            raise InputError(f"it cannot be started: {error}") from error
        weakref.finalize(self, _end, self._process)

    @contextmanager
    def timed(self) -> Iterator[None]:
        """End it if the block takes more than MOVE_SECONDS."""
        timer = threading.Timer(MOVE_SECONDS, self._process.kill)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def ask(self, command: str) -> tuple[bool, str]:
        """Whether it obeyed, and the first line of its answer."""
        assert self._process.stdin and self._process.stdout
        with suppress(OSError):
            print(command, file=self._process.stdin, flush=True)
        answer = ""
        while line := self._process.stdout.readline(_LONGEST_LINE):
            if answer and line.isspace():
                return answer[0] == "=", answer[1:].strip()
            if (answer := answer or line.strip()) and answer[0] not in "=?":
                raise InputError(f"it answered {command} with {answer!r:.80}, which is not GTP")
        self._errors.seek(0)
        last = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        said = f" ({last:.200})" if last else ""
        raise InputError(f"it ended, or hung and was ended, before it answered {command}{said}")

    def order(self, command: str) -> str:
        obeyed, answer = self.ask(command)
        if not obeyed:
            raise InputError(f"it refused {command}: {answer:.200}")
        return answer


def _end(process: subprocess.Popen[str]) -> None:
    process.kill()
    with suppress(OSError, ValueError, subprocess.TimeoutExpired):
        process.communicate(timeout=1)


class _Played(NamedTuple):
    before: "_Played | None"
    seat: int
    action: int


class Rival:
    """Scores each legal action 1 if the program plays it. One that resigns plays on at random.

    GTP cannot set up a position, so it overhears every move of this process to learn the games.
    """

    def __init__(self, engine: Engine, command: str) -> None:
        check_suits(engine)
        self._engine, self._command = engine, command
        self._names = Names(engine.action_names, "action")
        self._start, self._games = engine.start().tobytes(), OrderedDict[bytes, _Played]()
        with naming(f"gtp:{command}"), (program := Program(command)).timed():
            program.order(f"boardsize {size}" if (size := board_size(engine)) else "name")
        self._program = program
        Engine.listeners.add(self)

    def overhear(self, engine: Engine, states: States, actions: Actions, after: States) -> None:
        moves = zip(states, engine.movers(states).tolist(), actions.tolist(), after, strict=True)
        for state, seat, action, reached in moves if engine.name == self._engine.name else ():
            if (key := state.tobytes()) == self._start or key in self._games:
                self._games[key := reached.tobytes()] = _Played(self._game(state), seat, action)
                self._games.move_to_end(key)
        while len(self._games) > REMEMBERED:
            self._games.popitem(last=False)

    def _game(self, state: States) -> _Played | None:
        if (key := state.tobytes()) == self._start:
            return None
        if key not in self._games:
            raise InputError("it can play only games whose moves from the start are known")
        self._games.move_to_end(key)
        return self._games[key]

    def __call__(self, states: States, _: Generator) -> Floats:
        legal, seats = self._engine.legal(states), self._engine.movers(states)
        scores = np.zeros(legal.shape, np.float32)
        for row in np.flatnonzero(legal.sum(axis=1) > 1):
            with naming(f"gtp:{self._command}"), self._program.timed():
                line = self._tell(self._game(states[row]))
                if (
                    word := self._program.order(f"genmove {COLOURS[seats[row]]}")
                ).lower() == "resign":
                    continue
                if not (self._names.knows(word) and legal[row, self._names.number(word)]):
                    raise InputError(
                        f"it played {word!r:.40}, which is not legal after: {line:.600}"
                    )
                scores[row, self._names.number(word)] = 1
        return scores

    def _tell(self, game: _Played | None) -> str:
        moves = []
        while game:
            moves.append((COLOURS[game.seat], self._engine.action_names[game.action]))
            game = game.before
        self._program.order("clear_board")
        for colour, name in reversed(moves):
            # Some programs make a forced pass by themselves, and refuse to be told of it.
            (self._program.ask if name.lower() == PASS else self._program.order)(
                f"play {colour} {name}"
            )
        return " ".join(name for _, name in reversed(moves))
