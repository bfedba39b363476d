"""A copy of a user's modules in which Numba compiles each function when it is first called."""

import hashlib
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import numba
import numpy as np
from numba.extending import is_jitted, overload

from selfplay_common.user_files import UserFile

_LONGEST_TUPLE = 32
"""A constant list of more numbers than this becomes an array, since long tuples compile slowly."""


class Twins:
    def __init__(self, file: UserFile, module: ModuleType) -> None:
        self._file, self._modules, self._functions = file, dict[int, ModuleType](), dict[Any, Any]()
        self._constants: list[Any] = []
        self.main = self._module(vars(module))

    @cached_property
    def digest(self) -> str:
        """Of what gets compiled in: the file, and constants that may come from elsewhere.

        Its comments count too, since compiled code names its module, which is named for its text.
        """
        return hashlib.sha256(cloudpickle.dumps((self._file.digest, self._constants))).hexdigest()

    def of(self, function: FunctionType) -> Any:
        names = vars(self._module(function.__globals__))
        if function not in self._functions:
            parts = function.__code__, names, None, function.__defaults__, function.__closure__
            # A wrong index must be an error, and not a write to someone else's memory. Inlined,
            # a function sees its arrays' shapes as constants, which doubles its speed.
            compiled = numba.njit(FunctionType(*parts), boundscheck=True, forceinline=True)
            self._functions[function] = compiled
        return self._functions[function]

    @property
    def functions(self) -> list[Any]:
        return [*self._functions.values()]

    def replace(self, function: Any, other: Any) -> None:
        """Have the functions that are not compiled yet call `other` in place of this twin."""
        for module in self._modules.values():
            vars(module).update(
                {name: other for name, one in vars(module).items() if one is function}
            )

    def _module(self, names: dict[str, Any]) -> ModuleType:
        if id(names) not in self._modules:
            twin = self._modules[id(names)] = ModuleType(names["__name__"])
            vars(twin).update({"any": _any, "all": _all} | names)
            for name in [name for name in names if not name.startswith("__")]:
                setattr(twin, name, self._value(names[name]))
        return self._modules[id(names)]

    def _value(self, found: Any) -> Any:
        found = found.py_func if is_jitted(found) else found
        if isinstance(found, FunctionType) and self._file.holds(found.__code__.co_filename):
            return self.of(found)
        if isinstance(found, ModuleType) and self._file.holds(vars(found).get("__file__") or ""):
            return self._module(vars(found))
        if found is np:
            return _NUMPY
        if isinstance(found, list | range | set | frozenset):
            found = _frozen(
                sorted(found, key=repr) if isinstance(found, set | frozenset) else found
            )
        if isinstance(found, int | float | str | tuple | np.generic | np.ndarray):
            self._constants.append(found)
        return found


def _frozen(items: Any) -> Any:
    """A list of numbers, or of lists of them, in a form that Numba takes as a constant."""
    with suppress(ValueError, TypeError, OverflowError):
        if (array := np.array(items)).dtype.kind in "biuf":
            return (
                array if array.size > _LONGEST_TUPLE or not array.size else _tuples(array.tolist())
            )
    with suppress(ValueError, TypeError, OverflowError):  # Rows of different lengths.
        rows = [np.array(row) for row in items]
        if (whole := np.concatenate([row for row in rows if row.size])).dtype.kind in "biuf":
            return tuple(row.astype(whole.dtype).reshape(-1, *whole.shape[1:]) for row in rows)
    return items


def _tuples(item: Any) -> Any:
    return tuple(map(_tuples, item)) if isinstance(item, list) else item


@numba.njit(forceinline=True)
def _any(items: Iterable[Any]) -> bool:
    found = False
    for item in items:
        found |= bool(item)
    return found


@numba.njit(forceinline=True)
def _all(items: Iterable[Any]) -> bool:
    found = True
    for item in items:
        found &= bool(item)
    return found


def _stack(arrays: Any, axis: int = 0) -> Any:
    """`np.stack`, which Numba has only for a tuple."""
    return np.stack(arrays, axis)


@overload(_stack, strict=False)
def _compiled_stack(arrays: Any, *_: Any, **__: Any) -> Any:
    def of_a_list(arrays: Any, axis: int = 0) -> Any:
        if axis:
            raise ValueError("a list can be stacked only along the first axis")
        stacked = np.empty((len(arrays), *arrays[0].shape), arrays[0].dtype)
        for at, array in enumerate(arrays):
            stacked[at] = array
        return stacked

    is_a_list = isinstance(arrays, numba.types.List)
    return of_a_list if is_a_list else lambda arrays, axis=0: np.stack(arrays, axis)


class _Numpy(ModuleType):
    stack = staticmethod(_stack)

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


_NUMPY = _Numpy("numpy")


def stands_alone(file: UserFile) -> bool:
    """Whether a file imports nothing that could change without changing the cache's key."""
    return file.outside_imports <= {"numpy", "numba", *sys.stdlib_module_names}
