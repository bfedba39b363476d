"""The rules as C functions on states, so that one compiled search can call those of any game.

Each takes the address of a state, a number, and the address to write to. It gives 0, or 1 if the
rules raised an exception or broke a promise. The same source is compiled with Numba or run as
Python, and running it as Python again explains a failure.
"""

import ast
import ctypes
import hashlib
import re
import sys
import warnings
from collections.abc import Callable
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import cloudpickle
import numba
import numpy as np
from numba.extending import is_jitted

from selfplay_common.errors import InputError, RunError
from selfplay_common.jit import c_function, stamped
from selfplay_rules.rules_file.memory import array_at, write
from selfplay_rules.rules_file.rules import Rules
from selfplay_rules.rules_file.states import HEADER, LEGAL, position_offset, state_type

LONGEST_GAME = 10_000
DESCRIBE = -1
"""The action with which `play` only fills in what the rules say about a position."""
UNCOMPILED = "`--set rules.compile=false` runs the rules as plain Python, slowly"
_BOOL, _FLOAT, _WHOLE = map(np.dtype, (np.bool_, np.float32, np.int64))
_C_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 3)
MOVE_LIMIT = "count the moves in the position, and call a draw at some limit"
_NEVER_ENDS = f"the game never ends: it has gone on for {LONGEST_GAME:,} moves ({MOVE_LIMIT})"

Entry = Callable[[int, int, int], None]


class Entries(NamedTuple):
    play: Any
    """Writes the state after an action."""
    encode: Any
    """Writes the features, as float32."""
    reflect: Any
    """Writes the state with the position's nth image, and then its actions as int64."""


def entries(rules: Rules, functions: Any, decorate: Callable[[Any], Any] = lambda f: f) -> Entries:
    """The entry points of `functions`, which are the rules in plain or in compiled form."""
    legal, move, mover = functions.legal, functions.move, functions.mover
    result, features = functions.result, functions.features
    symmetries: Any = getattr(functions, "symmetries", None)
    shape, kind, feature_shape = rules.start.shape, rules.start.dtype, rules.feature_shape
    actions, stakes, state = rules.actions, rules.stakes, state_type(rules.start, rules.actions)
    offset, size = position_offset(actions), state.itemsize

    def play(source: int, action: int, target: int) -> None:
        before = array_at(source + offset, shape, kind)
        after = array_at(target + offset, shape, kind)
        write(before if action == DESCRIBE else move(before, action), after, "move")
        header = array_at(target, (1,), HEADER)[0]
        allowed = array_at(target + LEGAL, (actions,), _BOOL)
        header["moves"] = array_at(source, (1,), HEADER)[0]["moves"] + (action != DESCRIBE)
        score = result(after)
        if score is not None:
            if not abs(score) <= stakes:
                raise InputError("result is beyond STAKES, which is 1 unless the rules set it")
            header["value"], header["mover"], header["over"] = score / stakes, 0, True
            allowed.fill(False)
            return
        seat = mover(after)
        if seat != 0 and seat != 1:
            raise InputError("mover must give 0 or 1")
        header["value"], header["mover"], header["over"] = 0, seat, False
        write(legal(after), allowed, "legal")
        if not allowed.any():
            raise InputError("no action is legal, yet result says that the game goes on")
        if header["moves"] >= LONGEST_GAME:
            raise InputError(_NEVER_ENDS)

    def encode(source: int, _: int, target: int) -> None:
        found = features(array_at(source + offset, shape, kind))
        write(found, array_at(target, feature_shape, _FLOAT), "features")

    def reflect(source: int, number: int, target: int) -> None:
        for image, order in symmetries(array_at(source + offset, shape, kind)):
            if number == 0:
                write(image, array_at(target + offset, shape, kind), "symmetries")
                write(order, array_at(target + size, (actions,), _WHOLE), "symmetries")
                return
            number -= 1
        raise InputError("symmetries gave fewer images than it does at the start")

    return Entries(decorate(play), decorate(encode), decorate(reflect) if symmetries else None)


def interpreted(rules: Rules, caught: list[BaseException]) -> Entries:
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

    return entries(rules, rules.functions, callback)


def compiled(rules: Rules) -> Entries:
    """C functions that Numba compiles, or loads from the cache."""
    stamp, cached = _stamp(rules), _stands_alone(rules.file.text)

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
            return entries(rules, _with_numba(rules.functions), compile_entry)
    except RunError:
        raise
    except Exception as error:  # Numba's errors have no common base.
        raise InputError(_explain(error, rules)) from error


def _with_numba(module: ModuleType) -> SimpleNamespace:
    """A copy of the module in which each of its functions is compiled when it is first called."""
    copy = SimpleNamespace(**vars(module))
    for name, found in vars(module).items():
        found = found.py_func if is_jitted(found) else found
        if isinstance(found, FunctionType) and found.__globals__ is vars(module):
            twin = FunctionType(
                found.__code__, vars(copy), None, found.__defaults__, found.__closure__
            )
            # A wrong index must be an error, and not a write to someone else's memory. Inlined,
            # a function sees its arrays' shapes as constants, which doubles its speed.
            setattr(copy, name, numba.njit(twin, boundscheck=True, forceinline=True))
    return copy


def _stamp(rules: Rules) -> str:
    """A digest of what gets compiled in: the text, and constants that may come from elsewhere."""
    kinds = int, float, str, tuple, np.generic, np.ndarray
    names = (name for name in vars(rules.functions) if not name.startswith("__"))
    constants = [one for name in names if isinstance(one := getattr(rules.functions, name), kinds)]
    sizes = rules.start, rules.actions, rules.feature_shape
    return hashlib.sha256(cloudpickle.dumps((rules.file.digest, sizes, constants))).hexdigest()


def _stands_alone(text: str) -> bool:
    """Whether a file imports nothing that could change without changing the cache's key."""
    names = set()
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names.add(node.module or "")
    return {name.partition(".")[0] for name in names} <= {
        "numpy",
        "numba",
        *sys.stdlib_module_names,
    }


def _explain(error: Exception, rules: Rules) -> str:
    """Numba's report runs to pages. Its innermost cause comes first."""
    report = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    lines = (line.strip() for line in report.splitlines())
    cause = next((line for line in lines if line and not line.startswith("Failed in")), "")
    found = re.search(rf"{re.escape(rules.file.label)}\W+(?:line )?(\d+)", report)
    place = f"{rules.file.name}, line {found[1]}" if found else rules.file.name
    return f"{place}: Numba cannot compile this ({cause.rstrip('.:'):.200}); {UNCOMPILED}"
