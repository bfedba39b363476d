"""A user's files that travel inside a config, and running those that are Python."""

import ast
import hashlib
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, Self

from pydantic import BeforeValidator

from selfplay_common.errors import InputError
from selfplay_common.files import cache_dir, write_atomically
from selfplay_common.reading import naming, read_file
from selfplay_common.settings import Settings

SIZE_LIMIT = 4 * 2**20
STORED = "stored"
"""The answer to `--rules` that allows the code stored with a model or a run to be run."""


class UserFile(Settings):
    """A text file as it was when a config named it, so that it reaches every node and is stored."""

    name: str
    text: str

    @classmethod
    def read(cls, path: str | Path, name: str | None = None) -> Self:
        with naming(path):
            return cls.of(name or Path(path).name, read_file(Path(path), SIZE_LIMIT))

    @classmethod
    def of(cls, name: str, data: bytes) -> Self:
        try:
            return cls(name=name, text=data.decode("utf-8-sig").replace("\r\n", "\n"))
        except UnicodeDecodeError as error:
            raise InputError("not UTF-8 text") from error

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()

    @property
    def label(self) -> str:
        """The end of the path that Python and Numba give its lines."""
        return f"{self.digest[:16]}/{Path(self.name).name}"

    @property
    def module_name(self) -> str:
        return f"selfplay_file_{self.digest[:16]}"

    def __str__(self) -> str:
        return f"{self.name} (sha256 {self.digest[:12]})"


def attached(given: Any) -> Any:
    """A config's value as a `UserFile`: a path is read, and an empty one means none."""
    if isinstance(given, str):
        return UserFile.read(given) if given else None
    if (
        isinstance(given, dict)
        and [*map(type, given.values())] == [str, str]
        and given.keys() == {"name", "text"}
    ):
        return UserFile(**given)
    if given is None or isinstance(given, UserFile):
        return given
    raise InputError("it should be the path of a file")


OptionalFile = Annotated[UserFile | None, BeforeValidator(attached)]


def check_allowed(code: Iterable[UserFile], rules: str | None) -> None:
    """Raise InputError unless the user has asked for this stored code to be run.

    They have if `rules` is "stored" or a file with the same text, or if this process has run it.
    """
    for file in code:
        if rules == STORED or file.module_name in sys.modules:
            continue
        if not (rules and Path(rules).is_file() and UserFile.read(rules).digest == file.digest):
            raise InputError(
                f"it needs {file.name}, a user's Python code: --rules FILE names your own copy, "
                f"and --rules {STORED} runs the stored one, if you trust that"
            )


@cache
def imported(
    file: UserFile, rewrite: Callable[[ast.Module, dict[str, Any]], None] | None = None
) -> ModuleType:
    """Run a Python file, once in a process, as a module that nothing else can be confused with.

    `rewrite` may first change its syntax tree and its global names.
    """
    module = ModuleType(file.module_name)
    path = cache_dir() / "files" / file.label
    with suppress(OSError):  # Only tools that look for the source need it, such as Numba's cache.
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, file.text.encode())
    module.__file__, sys.modules[module.__name__] = str(path), module
    with blamed_on(file):
        tree = ast.parse(file.text, path)
        if rewrite:
            rewrite(tree, vars(module))
        exec(compile(tree, path, "exec"), vars(module))
    return module


@contextmanager
def blamed_on(file: UserFile) -> Iterator[None]:
    """Report an exception of the block as an InputError that names the file's line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename.endswith(file.label)]
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        if isinstance(error, SyntaxError) and str(error.filename).endswith(file.label):
            lines, cause = [error.lineno], f"SyntaxError: {error.msg}"
        place = f"{file.name}, line {lines[-1]}" if lines else file.name
        raise InputError(" ".join(f"{place}: {cause}".split())) from error
