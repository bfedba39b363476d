"""Arrays at raw addresses, by functions that Python and compiled code can both call."""

import ctypes
import math
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic, overload

from selfplay_common.errors import InputError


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
