"""Serving a model to GNU Backgammon, and following its alias or its run from game to game."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress

from backgammon.api.model import load_backgammon
from backgammon.cube.analyst import CubeAnalyst
from backgammon.engine.rules import START
from backgammon.lookup import engine_of
from backgammon.playing.external import GnubgRules, Imitating, Opinions, Searching, Server
from backgammon.playing.ids import Situation
from backgammon.policies import policy_of
from backgammon.settings import GNUBG_BEAVERS, MOST_PLIES
from backgammon.weights import BackgammonWeights as Weights
from cluster.models import pinned
from selfplay.models import Model
from selfplay_common.errors import InputError
from selfplay_common.reading import naming
from selfplay_rules.arguments import PathLike, check_whole


def serve(
    model: Model | PathLike = "champion",
    *,
    port: int = 0,
    host: str = "127.0.0.1",
    plies: int = 1,
    cube: bool = True,
    jacoby: bool = True,
    beavers: int = GNUBG_BEAVERS,
    announce: Callable[[str], None] = print,
) -> None:
    """Answer GNU Backgammon's external player protocol until Ctrl-C. Port 0 is any free one.

    `cube`, `jacoby` and `beavers` must be as in gnubg's settings, whose defaults they have.
    `announce` gets the command to give gnubg once it may connect, and a line for each new champion.
    """
    check_whole("port", port, 0, 65535)
    check_whole("plies", plies, 0, MOST_PLIES)
    check_whole("beavers", beavers, 0, 100)
    follower = _Follower(model, plies, announce)
    with naming(f"cannot listen on {host}:{port}"):
        server = Server(host, port, follower.latest, _warn, GnubgRules(cube, jacoby, beavers))
    with server, suppress(KeyboardInterrupt):
        announce(f"In GNU Backgammon: set player 0 external {host}:{server.server_address[1]}")
        server.serve_forever()


class _Follower:
    def __init__(self, model: Model | PathLike, plies: int, say: Callable[[str], None]) -> None:
        self._plies, self._say = plies, say
        self._source = None if isinstance(model, Model) else os.fspath(model)
        self._version = self._source and pinned(self._source)
        self._opinions = _opinions(self._version or model, plies)

    def latest(self) -> Opinions:
        try:
            if self._source and (version := pinned(self._source)) != self._version:
                self._opinions = _opinions(version, self._plies)
                self._version = version
                self._say(f"Now playing {version}.")
        except InputError as error:
            _warn(f"still playing {self._version}: {error}")
        return self._opinions


def _opinions(source: Model | PathLike, plies: int) -> Opinions:
    weights = load_backgammon(source).weights
    found: Opinions = Imitating(policy_of(weights))
    if isinstance(weights, Weights) and weights.kind == "value":
        found = Searching(CubeAnalyst(engine_of(weights), plies))
    found.plays(Situation(START, (2, 1)))  # Loads the kernels.
    return found


def _warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr, flush=True)
