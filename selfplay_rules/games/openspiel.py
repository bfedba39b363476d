"""An OpenSpiel game behind the rules interface. It runs uncompiled.

A position is the actions and the outcomes of chance so far, and -1 for those still to come.
"""

import importlib
import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from selfplay_common.errors import InputError
from selfplay_rules.settings import MOST_PLAYERS

_KEPT_STATES = 2**15
_MOST_MOVES = 2048
"""In a game with dice, with those of chance. So many fill a position."""
_LARGEST_SCORE = 1e9
_ONE_MORE = 2**14
"""Added to the last action of a full position, when the only legal action there was played too.

Hex with the swap rule can last a move longer than its `max_game_length`.
"""


class OpenSpielRules:
    def __init__(self, name: str) -> None:
        self.warnings: list[str] = []
        """What OpenSpiel said as it loaded the game."""
        with _noting_errors(self.warnings):
            self._game = game = _load(name)
        self._state = lru_cache(_KEPT_STATES)(self._replay)
        self.PLAYERS, total = game.num_players(), game.utility_sum()
        # A game for two whose scores sum to a constant is made zero-sum.
        self._even = total / 2 if self.PLAYERS == 2 and total is not None else None
        extremes = np.subtract([game.min_utility(), game.max_utility()], self._even or 0)
        self.STAKES = max(math.ceil(min(np.abs(extremes).max(), _LARGEST_SCORE)), 1)
        self._moves = game.max_game_length()
        if game.max_chance_outcomes():
            self.chances, self._moves = self._chances, min(game.max_history_length(), _MOST_MOVES)

    def start(self) -> np.ndarray:
        return np.full(self._moves, -1, np.int16)

    def mover(self, position: np.ndarray) -> int:
        state = self._at(position)
        return -1 if state.is_chance_node() else max(state.current_player(), 0)

    def _chances(self, position: np.ndarray) -> np.ndarray:
        odds, state = np.zeros(self._game.max_chance_outcomes()), self._at(position)
        for outcome, chance in state.chance_outcomes() if state.is_chance_node() else ():
            odds[outcome] += chance
        return odds

    def legal(self, position: np.ndarray) -> np.ndarray:
        allowed = np.zeros(self._game.num_distinct_actions(), np.bool_)
        allowed[self._at(position).legal_actions()] = True
        return allowed

    def move(self, position: np.ndarray, action: int) -> np.ndarray:
        after = position.copy()
        if position[-1] < 0:
            after[position.argmin()] = action
        elif position[-1] < _ONE_MORE and self._at(position).legal_actions() == [action]:
            after[-1] += _ONE_MORE
        else:
            raise InputError(f"the game outlasts its max_game_length of {len(position):,} moves")
        return after

    def result(self, position: np.ndarray) -> float | np.ndarray | None:
        """A game with dice is scored as it stands once its position is full."""
        state = self._at(position)
        if not (state.is_terminal() or (hasattr(self, "chances") and position[-1] >= 0)):
            return None
        if self._even is None:
            return np.array(state.returns())
        return state.player_return(0) - self._even if state.is_terminal() else 0

    def features(self, position: np.ndarray) -> np.ndarray:
        """The mover's observation, and planes for the mover, which some games leave out."""
        seat, shape = max(self.mover(position), 0), self._game.observation_tensor_shape()
        planes = np.zeros((shape[0] + self.PLAYERS - 1, *shape[1:]), np.float32)
        planes[shape[0] + seat - 1] = seat > 0
        planes[: shape[0]].flat[:] = self._at(position).observation_tensor(seat)
        return planes

    def show(self, position: np.ndarray) -> str:
        state = self._at(position)
        moves = (f"{action}: {state.action_to_string(action)}" for action in state.legal_actions())
        return f"{str(state).rstrip()}\n{'  '.join(moves)}".rstrip()

    def _at(self, position: np.ndarray) -> Any:
        return self._state(position.tobytes())

    def _replay(self, position: bytes) -> Any:
        actions = np.frombuffer(position, np.int16).copy()
        if not (played := np.count_nonzero(actions >= 0)):
            return self._game.new_initial_state()
        if actions[-1] >= _ONE_MORE:
            actions[-1] -= _ONE_MORE
            return self._at(actions).child(*self._at(actions).legal_actions())
        last, actions[played - 1] = int(actions[played - 1]), -1
        if played % 100 == 0:  # A game may be longer than Python's stack is deep.
            state = self._game.new_initial_state()
            for action in actions[: played - 1].tolist():
                state.apply_action(action)
            return state.child(last)
        return self._at(actions).child(last)


def _load(name: str) -> Any:
    """The game, unless the rules interface cannot describe it."""
    try:
        import pyspiel
    except ImportError as error:
        raise InputError(
            "OpenSpiel is not installed: in a checkout, run pip install '.[openspiel]'"
        ) from error
    if (short := name.partition("(")[0]) not in pyspiel.registered_names():
        importlib.import_module("open_spiel.python.games")  # These register as they are imported.
    if short not in pyspiel.registered_names():
        raise InputError(f"OpenSpiel has no game named {short!r:.60}")
    try:
        game = pyspiel.load_game(name)
    except Exception as error:  # Its C++ raises several unrelated types.
        raise InputError(f"OpenSpiel cannot load {name}: {error}".splitlines()[0]) from error
    kind, kinds = game.get_type(), pyspiel.GameType
    faults = {
        f"it has {game.num_players()} players": game.num_players() > MOST_PLAYERS,
        "its players do not take turns": kind.dynamics != kinds.Dynamics.SEQUENTIAL,
        "it rolls its own dice": kind.chance_mode == kinds.ChanceMode.SAMPLED_STOCHASTIC,
        "it has hidden information": kind.information != kinds.Information.PERFECT_INFORMATION,
        "it has no observation tensor": not kind.provides_observation_tensor,
    }
    if reasons := [reason for reason, applies in faults.items() if applies]:
        raise InputError(f"OpenSpiel's {name} cannot be trained: {', and '.join(reasons)}")
    return game


@contextmanager
def _noting_errors(lines: list[str]) -> Iterator[None]:
    """Add to `lines` what the block writes to standard error, unless it raises an exception.

    OpenSpiel's C++ writes its warnings there, and also each error before it raises it.
    """
    with open(os.dup(2), "w") as kept, tempfile.TemporaryFile("w+", errors="replace") as written:
        os.dup2(written.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept.fileno(), 2)
        written.seek(0)
        lines += (f"OpenSpiel says: {line.strip()}" for line in written if line.strip())
