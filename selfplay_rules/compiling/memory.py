"""Arrays at raw addresses, by functions that Python and compiled code can both call."""

import ctypes
import math
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic, overload

from selfplay_common.errors import InputError

_RUN = 128
"""So many actions are passed over at once, by vector instructions, if none is legal."""


def array_at(address: int, shape: tuple[int, ...], kind: np.dtype) -> np.ndarray:
    memory = (ctypes.c_char * (math.prod(shape) * kind.itemsize)).from_address(address)
    return np.ndarray(shape, kind, memoryview(memory))


def write(array: Any, target: np.ndarray, function: str) -> None:
    """Copy what one of the rules' functions gave, which must have the shape of `target`."""
    if np.shape(array) != target.shape:
        raise InputError(
            f"{function} gave an array of shape {np.shape(array)}, where the start has "
            f"{target.shape}"
        )
    target[...] = array


def write_scores(result: Any, target: np.ndarray, stakes: int) -> None:
    """Copy a finished game's result, as shares of the stakes."""
    if np.size(result) != len(target) or np.ndim(result) > 1:
        wanted = "one number" if len(target) == 1 else f"a score for each of {len(target)} seats"
        raise InputError(f"result must give None or {wanted}, and not {result!r:.40}")
    if not (np.abs(result) <= stakes).all():
        raise InputError(
            f"result gave {result}: set STAKES, now {stakes}, to the largest score possible"
        )
    target[:] = np.divide(result, stakes)


def write_nonzero(weights: Any, size: int, options: np.ndarray, function: str) -> tuple[int, float]:
    """List as many of the nonzero `weights` as fit in `options`. Gives their count and sum."""
    write(weights, whole := np.empty(size), function)
    places = np.flatnonzero(whole)
    listed = places[: len(options)]
    options["action"][: len(listed)], options["odds"][: len(listed)] = listed, whole[listed]
    return len(places), whole.sum() if (whole >= 0).all() else np.nan


@intrinsic
def _pointer(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.voidptr(numba.types.int64), emit


@overload(array_at, strict=False, jit_options={"forceinline": True})
def _array_at(*_: Any) -> Any:
    return lambda address, shape, kind: numba.carray(_pointer(address), shape, kind)


@overload(write, strict=False, jit_options={"forceinline": True})
def _write(*_: Any) -> Any:
    def compiled(array: Any, target: np.ndarray, function: str) -> None:
        source = np.asarray(array)
        if source.shape != target.shape:
            raise InputError
        for index, item in enumerate(source.flat):
            target.flat[index] = item

    return compiled


@overload(write_scores, strict=False, jit_options={"forceinline": True})
def _write_scores(result: Any, *_: Any) -> Any:
    def one(result: Any, target: np.ndarray, stakes: int) -> None:
        if len(target) != 1 or not abs(result) <= stakes:
            raise InputError
        target[0] = result / stakes

    def several(result: Any, target: np.ndarray, stakes: int) -> None:
        write(result, target, "result")
        for seat in range(len(target)):
            if not abs(target[seat]) <= np.float32(stakes):
                raise InputError
            target[seat] /= stakes

    if isinstance(result, numba.types.Optional):
        return None  # Numba then asks again, for the type inside it.
    return one if isinstance(result, numba.types.Number | numba.types.Boolean) else several


@overload(write_nonzero, strict=False, jit_options={"forceinline": True})
def _write_nonzero(*_: Any) -> Any:
    def compiled(weights: Any, size: int, options: np.ndarray, function: str) -> tuple[int, float]:
        source, count, total = np.asarray(weights), 0, 0.0
        if source.shape != (size,):
            raise InputError
        for first in range(0, size, _RUN):
            run, some = source[first : first + _RUN], False
            for at in range(len(run)):
                some |= run[at] != 0
            for at in range(len(run) * some):
                if run[at] != 0:
                    if count < len(options):
                        options[count].action, options[count].odds = first + at, run[at]
                    count, total = count + 1, total + (run[at] if run[at] > 0 else np.nan)
        return count, total

    return compiled
