"""Numba compilation with a disk cache that notices damage, and an edit to any kernel."""

import hashlib
import inspect
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from types import FunctionType
from typing import Any, Self, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import caching, ccallback, serialize
from numba.extending import intrinsic, overload_method

from selfplay_common.cache import find, needing_room, store
from selfplay_common.files import cache_dir

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)
_INLINED: dict[str, Any] = {
    "error_model": "numpy",
    "forceinline": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
}

int64 = cast(Callable[[Any], int], np.int64)
"""Widens an argument, so that Numba compiles a helper once and not for every kind of integer."""


def _counting_zeros(instruction: str) -> Any:
    """For kernels: an integer's zero bits at one end, by LLVM's instruction for that."""

    @intrinsic
    def count(_: Any, word: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
            return getattr(builder, instruction)(given[0], ir.IntType(1)(0))

        return word(word), emit

    return count


leading_zeros, trailing_zeros = _counting_zeros("ctlz"), _counting_zeros("cttz")


@cache
def _cache_for(package: Path) -> str:
    """The folder for the compiled kernels of a top-level package, named for all of its source.

    Numba stamps a cached function with its own file alone, so it would go on running the old code
    of a callee, or the old value of a constant, from another file.
    """
    sources = sorted(package.rglob("*.py")) if package.is_dir() else [package]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in [Path(__file__), *sources]))
    return str(cache_dir() / "kernels" / digest.hexdigest()[:16])


def source_digest(definition: type) -> str:
    """A digest of the whole package that defines a class."""
    return Path(_cache_for(_top_package(Path(inspect.getfile(definition))))).name


def _top_package(file: Path) -> Path:
    """The outermost package that holds `file`, or the file itself if it is in none."""
    while (file.parent / "__init__.py").exists() and file.parent != file:
        file = file.parent
    return file


class Locator(caching.UserProvidedCacheLocator):
    """Finds compiled code by its source's contents, wherever Ray has unpacked that source."""

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        super().__init__(function, file)
        self._folder = _cache_for(_top_package(Path(file)))

    def get_cache_path(self) -> str:
        return self._folder

    def get_source_stamp(self) -> str:
        return hashlib.sha256(Path(self._py_file).read_bytes()).hexdigest()

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> Self | None:
        locator = cls(function, file)
        try:
            locator.ensure_cache_path()
        except OSError:
            return None
        return locator


class _Overloads:
    """Stores each compiled form of a kernel in a file of its own, with a checksum.

    Numba's own index and data files have no checksum, and damaged machine code would be run.
    """

    def __init__(self, stem: Path, stamp: object) -> None:
        self._stem, self._build = stem, f"{numba.__version__} {stamp}"

    def _entry(self, key: object) -> Path:
        digest = hashlib.sha256(f"{self._build} {key}".encode()).hexdigest()[:16]
        return Path(f"{self._stem}-{digest}.kernel")

    def load(self, key: object) -> Any:
        if path := find(self._entry(key)):
            stored_key, compiled = pickle.loads(path.read_bytes())
            if stored_key == key:  # Two types can print alike.
                return compiled
            with suppress(OSError):
                path.unlink()
        return None

    def save(self, key: object, compiled: Any) -> None:
        store(self._entry(key), serialize.dumps((key, compiled)))


class _Cache(caching.FunctionCache):
    class _impl_class(caching.CompileResultCacheImpl):
        _locator_classes = (Locator, caching.InTreeCacheLocator, caching.UserWideCacheLocator)

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stem = Path(self.cache_path) / self._impl.filename_base
        self._cache_file = _Overloads(stem, self._impl.locator.get_source_stamp())

    def _index_key(self, signature: Any, codegen: Any) -> object:
        """Numba's own key pickles a closure, whose compiled functions differ in every process."""
        return signature, codegen.magic_tuple()

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with needing_room(Path(self.cache_path)):
            super().save_overload(signature, compiled)


def stamped(function: Function, stamp: str) -> Function:
    """A copy of `function`, named for a `stamp` of whatever it calls outside its own package.

    The name keeps it apart from other copies, both in the cache and among a process's symbols.
    """
    copy = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    copy.__qualname__ = f"{function.__name__}_{hashlib.sha256(stamp.encode()).hexdigest()[:16]}"
    return cast(Function, copy)


def kernel(function: Function, *, stamp: str = "") -> Function:
    """Compile `function`, which Python may call. It cannot allocate: pass it scratch arrays.

    Without allocation Numba needs no reference counts, which cost more than a Kalah move does.
    """
    function = stamped(function, stamp) if stamp else function
    compiled = numba.njit(nogil=True, error_model="numpy", _nrt=False)(function)
    if numba.config.OPT:  # An export compiles with none, which must not meet the cache.
        compiled._cache = _Cache(function)
    return cast(Function, compiled)


def helper(function: Function) -> Function:
    """Compile `function` into the kernels that call it. Python cannot call it."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_INLINED)(function))


def summing(function: Function) -> Function:
    """A `helper` whose sums may be taken in any order, and so by vector instructions."""
    options = _INLINED | {"fastmath": {"reassoc", "contract"}}
    return cast(Function, numba.njit(no_cpython_wrapper=True, **options)(function))


def compiled_methods(protocol: Class) -> Class:
    """Let kernels call the methods of `protocol` on any NamedTuple that has them, as helpers."""

    def register(name: str) -> None:
        @overload_method(numba.types.BaseNamedTuple, name, jit_options=_INLINED, strict=False)
        @wraps(getattr(protocol, name))  # Numba reads the arguments' names from this signature.
        def method(owner: Any, *arguments: Any) -> Any:
            return getattr(owner.instance_class, name)

    for name in vars(protocol):
        if not name.startswith("_"):
            register(name)
    return protocol


def c_function(function: Callable[[int, int, int], int], *, stamp: str, cached: bool) -> Any:
    """Compile `function` as C's `int f(int64_t, int64_t, int64_t)`. The result has an `address`."""
    function, word = stamped(function, stamp), numba.types.int64
    compiled: Any = ccallback.CFunc(function, ((word,) * 3, numba.types.int32), {}, {})
    if cached and numba.config.OPT:
        compiled._cache = _Cache(function)
    compiled.compile()
    return compiled
