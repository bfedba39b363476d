"""Running an exported player from Python, so that it can be checked before it is written."""

import ctypes
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from selfplay_common.errors import InputError
from selfplay_rules.exporting.compiler import MATHS
from selfplay_rules.search.moves import NOBODY


class Exported(ABC):
    """A loaded player, whose functions are those of `c/selfplay.h` without their prefix."""

    _player: np.ndarray

    def load(self, weights: bytes) -> None:
        self._checked(
            self._call("load", np.frombuffer(weights, np.uint8), len(weights), self._player)
        )

    def __call__(self, name: str, *arguments: Any) -> int:
        """An array is passed by its address, and then holds what the call wrote there."""
        return self._checked(self._call(name, int(self._player[0]), *arguments))

    def close(self) -> None:
        self._call("free", int(self._player[0]))

    def _checked(self, code: int) -> int:
        if code < NOBODY:
            raise InputError(
                f"the exported player differs from Python's: it says that {self._error(code)}"
            )
        return code

    @abstractmethod
    def _call(self, name: str, *arguments: Any) -> int: ...

    @abstractmethod
    def _error(self, code: int) -> str: ...


class Native(Exported):
    def __init__(self, library: bytes) -> None:
        with TemporaryDirectory() as folder:
            (file := Path(folder) / "library").write_bytes(library)
            self._library, self._player = ctypes.CDLL(str(file)), np.zeros(1, np.uintp)
        self._library.selfplay_error.restype = ctypes.c_char_p

    def _call(self, name: str, *arguments: Any) -> int:
        words = (one.ctypes.data if isinstance(one, np.ndarray) else one for one in arguments)
        return int(self._library[f"selfplay_{name}"](*map(ctypes.c_int64, words)))

    def _error(self, code: int) -> str:
        return str(self._library.selfplay_error(code).decode())


class Wasm(Exported):
    def __init__(self, binary: bytes) -> None:
        import wasmtime

        self._store, self._player = wasmtime.Store(), np.zeros(1, np.uint32)
        module = wasmtime.Module(self._store.engine, binary)
        imports = [
            wasmtime.Func(self._store, kind, _imported(one.name or ""))
            for one in module.imports
            if isinstance(kind := one.type, wasmtime.FuncType)
        ]
        self._exports: Any = wasmtime.Instance(self._store, module, imports).exports(self._store)
        self._trap, self._room, self._size = wasmtime.Trap, 0, 0

    def _memory(self) -> np.ndarray:
        return np.frombuffer(self._exports["memory"].get_buffer_ptr(self._store), np.uint8)

    def _call(self, name: str, *arguments: Any) -> int:
        arrays = [(at, one) for at, one in enumerate(arguments) if isinstance(one, np.ndarray)]
        ends = np.cumsum([0, *(-(-one.nbytes // 8) * 8 for _, one in arrays)]).tolist()
        if ends[-1] > self._size:
            self._size = 2 * ends[-1]
            self._room = self._exports["calloc"](self._store, 1, self._size)
        words, memory = [*arguments], self._memory()
        for (at, array), start in zip(arrays, ends, strict=False):
            words[at] = self._room + start
            memory[words[at] :][: array.nbytes] = array.reshape(-1).view(np.uint8)
        try:
            code = self._exports[f"selfplay_{name}"](self._store, *words)
        except self._trap as error:
            raise InputError(f"the exported player differs from Python's: {error}") from error
        memory = self._memory()
        for at, array in arrays:
            if array.flags.writeable:
                array.reshape(-1).view(np.uint8)[:] = memory[words[at] :][: array.nbytes]
        return int(code or 0)

    def _error(self, code: int) -> str:
        text = self._memory()[self._call("error", code) :][:200].tobytes()
        return text.partition(b"\0")[0].decode()


def _imported(name: str) -> Callable[..., float]:
    if name == "now":
        return lambda: 1000 * time.monotonic()
    if not re.fullmatch(MATHS, name):
        raise InputError(f"the rules need the C function {name}, which cannot be exported")
    function, kind = ctypes.CDLL(None)[name], ctypes.c_float if name[-1] == "f" else ctypes.c_double
    function.restype = kind
    return lambda *numbers: float(function(*map(kind, numbers)))
