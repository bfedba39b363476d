"""An external player for GNU Backgammon, which sends a FIBS board and reads a line in reply."""

import socketserver
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from backgammon.cube.analyst import CubeAnalyst
from backgammon.cube.stakes import THEIRS, USUAL_LIMIT
from backgammon.engine.notation import step_notation
from backgammon.engine.plays import Codes
from backgammon.engine.rules import BAR, START, legal_plays, pips, turned
from backgammon.engine.steps import lengths
from backgammon.playing.ids import Situation, read_fibs
from backgammon.policies import Policy
from backgammon.settings import GNUBG_BEAVERS
from selfplay_common.console import LINE_LIMIT
from selfplay_common.errors import InputError

_LONGEST_OPENING = 11


@dataclass(frozen=True)
class GnubgRules:
    """The settings of GNU Backgammon that its protocol does not send, at their defaults."""

    cube: bool = True
    jacoby: bool = True
    beavers: int = GNUBG_BEAVERS
    """The most beavers and raccoons that may follow one double."""

    def applied(self, now: Situation) -> Situation:
        limit = USUAL_LIMIT if self.cube else 1
        stakes = replace(now.stakes, jacoby=self.jacoby, beavers=self.beavers > 0, limit=limit)
        return replace(now, stakes=stakes.checked())


class Opinions(Protocol):
    def plays(self, now: Situation) -> Codes:
        """Legal plays, best first."""

    def doubles(self, now: Situation) -> bool: ...

    def answers(self, now: Situation, beavers: int) -> dict[str, float]:
        """As `CubeEquities.answers`."""


@dataclass(frozen=True)
class Searching:
    analyst: CubeAnalyst

    def plays(self, now: Situation) -> Codes:
        return self.analyst.plays(now.board, np.array(now.dice), now.stakes, least=2).codes

    def doubles(self, now: Situation) -> bool:
        return now.stakes.may_double and self.analyst.cube(now.board, now.stakes).double

    def answers(self, now: Situation, beavers: int) -> dict[str, float]:
        return self.analyst.cube(now.board, now.stakes, offered=True).answers(beavers)


@dataclass(frozen=True)
class Imitating:
    """A model that only ranks moves has no values, so it never doubles and always takes."""

    policy: Policy

    def plays(self, now: Situation) -> Codes:
        plays = legal_plays(now.turn.boards, now.turn.dice)
        return plays.codes[np.argsort(-self.policy.plays(now.turn, plays), kind="stable")]

    def doubles(self, now: Situation) -> bool:
        return False

    def answers(self, now: Situation, beavers: int) -> dict[str, float]:
        return {"take": 0}


def reply(opinions: Opinions, now: Situation, beavers: int, most_beavers: int) -> str:
    if now.doubled:
        equities = opinions.answers(now, beavers)
        if beavers >= most_beavers or not now.stakes.may_beaver:
            equities.pop("beaver", None)
        return max(equities, key=equities.__getitem__).replace("pass", "drop")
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
        self,
        host: str,
        port: int,
        latest: Callable[[], Opinions],
        warn: Callable[[str], None],
        rules: GnubgRules | None = None,
    ) -> None:
        super().__init__((host, port), _Seat)
        self.latest, self.warn, self.turn = latest, warn, threading.Lock()
        self.rules = rules or GnubgRules()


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
        opinions, rules, answer, beavers = None, self.server.rules, "", 0
        while line := self.rfile.readline(LINE_LIMIT):
            if text := line.decode(errors="replace").strip("\0 \r\n"):
                now = rules.applied(read_fibs(text, from_gnubg=True))
                now.turn.in_play()
                # A beaver and a raccoon both come as a double of a cube that is not the doubler's.
                # Only this seat's last answer tells which of the two players is being asked.
                if now.doubled and now.stakes.owner == THEIRS:
                    beavers = beavers + 2 if answer == "beaver" else 1
                else:
                    beavers = 0
                with self.server.turn:  # A network has one set of buffers.
                    if opinions is None or begins_a_game(now):
                        opinions = self.server.latest()
                    answer = reply(opinions, now, beavers, rules.beavers)
                self.wfile.write(f"{answer}\n".encode())
