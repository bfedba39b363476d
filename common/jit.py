"""Numba compilation with a disk cache that notices an edit to any kernel."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import UserProvidedCacheLocator

from common.files import cache_dir

Function = TypeVar("Function", bound=Callable[..., Any])
_LOCATORS = f"{__name__}.Locator, InTreeCacheLocator, UserWideCacheLocator"

int64 = cast(Callable[[Any], int], np.int64)
"""Widens an argument, so that Numba compiles a helper once and not for every kind of integer."""


@cache
def _cache_for(package: Path) -> str:
    # Numba stamps a cached function with its own file alone, so it would go on running the old
    # code of a callee from another file.
    sources = (path.read_bytes() for path in sorted(package.glob("*.py")))
    digest = hashlib.sha256(b"".join(text for text in sources if b"common.jit" in text))
    return str(cache_dir() / "kernels" / digest.hexdigest()[:16])


class Locator(UserProvidedCacheLocator):
    """Finds compiled code by its source's contents, wherever Ray has unpacked that source."""

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        super().__init__(function, file)
        self._folder = _cache_for(Path(file).parent)

    def get_cache_path(self) -> str:
        return self._folder

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> Self | None:
        locator = cls(function, file)
        try:
            locator.ensure_cache_path()
        except OSError:
            return None
        return locator


def kernel(function: Function) -> Function:
    """Compile `function`, which Python may call. It cannot allocate: pass it scratch arrays.

    Without allocation Numba needs no reference counts, which cost more than a Kalah move does.
    """
    previous = numba.config.CACHE_LOCATOR_CLASSES
    numba.config.CACHE_LOCATOR_CLASSES = _LOCATORS
    try:
        compiler = numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
        return cast(Function, compiler(function))
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = previous


def helper(function: Function) -> Function:
    """Compile `function` into the kernels that call it. Python cannot call it."""
    compiler = numba.njit(
        error_model="numpy",
        forceinline=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        _nrt=False,
    )
    return cast(Function, compiler(function))
