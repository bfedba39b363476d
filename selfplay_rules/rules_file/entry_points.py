"""The rules as C functions on states, so that one compiled search can call those of any game.

Each takes the address of a state, a number, and the address to write to. It gives 0, or 1 if the
rules raised an exception or broke a promise. The same source is compiled with Numba or run as
Python, and running it as Python again explains a failure.
"""

import ctypes
import warnings
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numba
import numpy as np

from selfplay_common.errors import InputError, RunError
from selfplay_common.jit import c_function, stamped
from selfplay_rules.compiling.memory import array_at, write, write_nonzero, write_scores
from selfplay_rules.compiling.twins import Twins, stands_alone
from selfplay_rules.rules_file.rules import Rules
from selfplay_rules.rules_file.states import HEADER, LEGAL, offset, state_type
from selfplay_rules.rules_file.survey import LONGEST_GAME, NO_CHANCES
from selfplay_rules.search.moves import CHANCE, OPTION

DESCRIBE = -1
"""The action with which `play` only fills in what the rules say about a position."""
_BOOL, _FLOAT, _WHOLE = map(np.dtype, (np.bool_, np.float32, np.int64))
_C_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 3)
MOVE_LIMIT = "count the moves in the position, and call a draw at some limit"
NEVER_ENDS = f"the game never ends: it has gone on for {LONGEST_GAME:,} moves ({MOVE_LIMIT})"
_STUCK = "no action is legal, yet result says that the game goes on"

Entry = Callable[[int, int, int], None]


class Entries(NamedTuple):
    play: Any
    """Writes the state after an action, or after an outcome of chance."""
    encode: Any
    """Writes the features, as float32."""
    offer: Any
    """Writes up to n of the state's `OPTION`s. The `action` of the one after those is the count."""
    reflect: Any
    """Writes the state with the position's nth image.

    After that stand a count and so many actions, as int64, each of which it replaces by its image.
    """


class CompileError(Exception):
    """Numba's own errors have no common base."""


def entries(
    rules: Rules, listed: bool, functions: Any, decorate: Callable[[Any], Any] = lambda f: f
) -> Entries:
    """The entry points of `functions`, which are the rules in plain or in compiled form."""
    legal, move, mover = functions.legal, functions.move, functions.mover
    result, features = functions.result, functions.features
    symmetries: Any = getattr(functions, "symmetries", None)
    chances: Any = getattr(functions, "chances", None)
    shape, kind, feature_shape = rules.start.shape, rules.start.dtype, rules.feature_shape
    actions, outcomes, seats, values = rules.actions, rules.outcomes, rules.seats, rules.values
    stakes, has_dice, state = rules.stakes, outcomes > 0, state_type(rules, listed)
    at, size = offset(state, "position"), state.itemsize
    scores_at = offset(state, "scores" if values > 1 else "value")
    score_entry = -1 if rules.score_entry is None else rules.score_entry
    no_seat = f"mover must give {'0 or 1' if seats == 2 else f'a seat from 0 to {seats - 1}'}"
    no_seat += ", or -1 for chance" if has_dice else ", unless the rules set PLAYERS"

    def play(source: int, action: int, target: int) -> None:
        before, after = array_at(source + at, shape, kind), array_at(target + at, shape, kind)
        write(before if action == DESCRIBE else move(before, action), after, "move")
        header = array_at(target, (1,), HEADER)[0]
        allowed = array_at(target + LEGAL, (0 if listed else actions,), _BOOL)
        header["moves"] = array_at(source, (1,), HEADER)[0]["moves"] + (action != DESCRIBE)
        scores = array_at(target + scores_at, (values,), _FLOAT)
        score = result(after)
        if score is not None:
            write_scores(score, scores, stakes)
            header["mover"], header["over"] = 0, True
            allowed.fill(False)
            return
        seat = mover(after)
        if seat == CHANCE and not has_dice:
            raise InputError(NO_CHANCES)
        if not (CHANCE <= seat < seats and seat == int(seat)):
            raise InputError(no_seat)
        header["mover"], header["over"] = seat, False
        scores.fill(after.ravel()[score_entry] / stakes if score_entry >= 0 else 0)
        if not listed:
            write(legal(after), allowed, "legal")
            if not allowed.any():
                raise InputError(_STUCK)
        if header["moves"] >= LONGEST_GAME and not has_dice:
            raise InputError(NEVER_ENDS)

    def encode(source: int, _: int, target: int) -> None:
        found = features(array_at(source + at, shape, kind))
        write(found, array_at(target, feature_shape, _FLOAT), "features")

    def offer(source: int, room: int, target: int) -> None:
        header, position = array_at(source, (1,), HEADER)[0], array_at(source + at, shape, kind)
        options, count = array_at(target, (room + 1,), OPTION), 0
        if has_dice and header["mover"] == CHANCE:
            count, total = write_nonzero(chances(position), outcomes, options[:room], "chances")
            if not abs(total - 1) < 1e-3:
                raise InputError("chances must give probabilities that add up to 1")
        elif not listed:
            allowed = array_at(source + LEGAL, (actions,), _BOOL)
            count, _ = write_nonzero(allowed, actions, options[:room], "legal")
        elif not header["over"]:
            count, _ = write_nonzero(legal(position), actions, options[:room], "legal")
            if not count:
                raise InputError(_STUCK)
        options[room]["action"] = count

    def reflect(source: int, number: int, target: int) -> None:
        count = array_at(target + size, (1,), _WHOLE)[0]
        some = array_at(target + size + 8, (count,), _WHOLE)
        for image, order in symmetries(array_at(source + at, shape, kind)):
            if number == 0:
                write(image, array_at(target + at, shape, kind), "symmetries")
                if len(order) != actions:
                    raise InputError("symmetries must list each action once")
                for place in range(count):
                    some[place] = order[some[place]] if some[place] >= 0 else -1
                return
            number -= 1
        raise InputError("symmetries gave fewer images than it does at the start")

    return Entries(
        *(one and decorate(one) for one in (play, encode, offer, symmetries and reflect))
    )


def interpreted(rules: Rules, listed: bool, caught: list[BaseException]) -> Entries:
    """C functions that run the rules in Python, and add any exception to `caught`."""

    def callback(entry: Entry) -> Any:
        def guarded(source: int, number: int, target: int) -> int:
            try:
                entry(source, number, target)
            except BaseException as error:  # Even Ctrl-C cannot pass through compiled code.
                caught.append(error)
                return 1
            return 0

        function = _C_FUNCTION(guarded)
        return SimpleNamespace(address=ctypes.cast(function, ctypes.c_void_p).value, of=function)

    return entries(rules, listed, rules.functions, callback)


def stamp_of(rules: Rules, listed: bool, twins: Twins) -> str:
    """Tells apart all that is compiled into the entry points."""
    sizes = rules.start.shape, rules.start.dtype, rules.feature_shape, rules.actions
    return f"{twins.digest} {sizes} {rules.outcomes} {rules.values} {rules.score_entry} {listed}"


@cache
def compiled(rules: Rules, listed: bool, making: Callable[..., Any] = entries) -> Any:
    """The C functions of `making`, which Numba compiles or loads. Raises CompileError."""
    twins, cached = Twins(rules.file, rules.functions), stands_alone(rules.file)
    stamp = stamp_of(rules, listed, twins)

    def compile_entry(entry: Entry) -> Any:
        inner = numba.njit(stamped(entry, stamp), no_cpython_wrapper=True, no_cfunc_wrapper=True)

        def guarded(source: int, number: int, target: int) -> int:
            try:
                inner(source, number, target)
            except Exception:
                return 1
            return 0

        return c_function(guarded, stamp=f"{stamp} {entry.__name__}", cached=cached)

    try:
        with warnings.catch_warnings(action="ignore"):
            return making(rules, listed, twins.main, compile_entry)
    except RunError:
        raise
    except Exception as error:
        raise CompileError(str(error)) from error
