"""An external player for GNU Backgammon, which sends a FIBS board and reads a line in reply."""

import socketserver
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from backgammon.cube.analyst import Analyst
from backgammon.engine.notation import step_notation
from backgammon.engine.plays import Codes
from backgammon.engine.rules import BAR, START, legal_plays, pips, turned
from backgammon.engine.steps import lengths
from backgammon.playing.ids import Situation, read_situation
from backgammon.policies import Policy
from selfplay_common.console import LINE_LIMIT
from selfplay_common.errors import InputError

_LONGEST_OPENING = 11


class Opinions(Protocol):
    def plays(self, now: Situation) -> Codes:
        """Legal plays, best first."""

    def doubles(self, now: Situation) -> bool: ...

    def takes(self, now: Situation) -> bool: ...


@dataclass(frozen=True)
class Searching:
    analyst: Analyst

    def plays(self, now: Situation) -> Codes:
        return self.analyst.plays(now.board, np.array(now.dice), now.stakes, least=2).codes

    def doubles(self, now: Situation) -> bool:
        return now.stakes.may_double and self.analyst.cube(now.board, now.stakes).double

    def takes(self, now: Situation) -> bool:
        return self.analyst.cube(now.board, now.stakes, offered=True).take


@dataclass(frozen=True)
class Imitating:
    """A model that only ranks moves has no values, so it never doubles and always takes."""

    policy: Policy

    def plays(self, now: Situation) -> Codes:
        plays = legal_plays(now.turn.boards, now.turn.dice)
        return plays.codes[np.argsort(-self.policy.plays(now.turn, plays), kind="stable")]

    def doubles(self, now: Situation) -> bool:
        return False

    def takes(self, now: Situation) -> bool:
        return True


def reply(opinions: Opinions, now: Situation) -> str:
    if now.doubled:
        return "take" if opinions.takes(now) else "drop"
    if not any(now.dice):
        return "double" if opinions.doubles(now) else "roll"
    # A last checker may come off with one die here, but gnubg wants both used if they can be.
    codes = opinions.plays(now)
    return step_notation(now.board, codes[lengths(codes).argmax()])


def begins_a_game(now: Situation) -> bool:
    """Whether nothing but the opponent's opening play can have gone before. No message says so."""
    board = now.board[None]
    unmoved = (board[0, : BAR + 1].clip(min=0) == START[: BAR + 1].clip(min=0)).all()
    return bool(unmoved and pips(board)[0] - pips(turned(board))[0] <= _LONGEST_OPENING)


class Server(socketserver.ThreadingTCPServer):
    """Each connection is one seat. `latest` gives the model for a game that is beginning."""

    allow_reuse_address = daemon_threads = True

    def __init__(
        self, host: str, port: int, latest: Callable[[], Opinions], warn: Callable[[str], None]
    ) -> None:
        super().__init__((host, port), _Seat)
        self.latest, self.warn, self.turn = latest, warn, threading.Lock()


class _Seat(socketserver.StreamRequestHandler):
    server: Server
    disable_nagle_algorithm = True

    def handle(self) -> None:
        try:
            self._answer()
        except InputError as error:
            # Any reply that gnubg cannot parse would crash it. Hanging up only halts the game.
            self.server.warn(f"closed a connection that sent no position to play: {error}")
        except ConnectionError:
            pass

    def _answer(self) -> None:
        opinions = None
        while line := self.rfile.readline(LINE_LIMIT):
            if text := line.decode(errors="replace").strip("\0 \r\n"):
                now = read_situation(text)
                with self.server.turn:  # A network has one set of buffers.
                    if opinions is None or begins_a_game(now):
                        opinions = self.server.latest()
                    answer = reply(opinions, now)
                self.wfile.write(f"{answer}\n".encode())
