"""A user's files that travel inside a config, and running those that are Python."""

import ast
import builtins
import hashlib
import json
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, ValidationError

from selfplay_common.errors import InputError
from selfplay_common.files import cache_dir, write_atomically
from selfplay_common.python_source import absolute, imports_of, modules_beside, without_words
from selfplay_common.reading import naming, read_file
from selfplay_common.settings import Settings

SIZE_LIMIT = 4 * 2**20
STORED = "stored"
"""The answer to `--rules` that allows the code stored with a model or a run to be run."""


class UserFile(Settings):
    """A text file as it was when a config named it, so that it reaches every node and is stored."""

    name: str
    text: str
    modules: tuple[tuple[Annotated[str, Field(pattern=r"^\w+(/\w+)*\.py$")], str], ...] = Field(
        default=(), exclude_if=lambda modules: not modules
    )
    """The path and the text of each module beside a Python file that it imports."""

    @classmethod
    def read(cls, path: str | Path, name: str | None = None) -> Self:
        with naming(path):
            file = cls.of(name or Path(path).name, read_file(Path(path), SIZE_LIMIT))
            if Path(path).suffix.lower() != ".py":
                return file
            texts = modules_beside(
                Path(path), file.text, lambda other: cls.of("", read_file(other, SIZE_LIMIT)).text
            )
            if sum(map(len, texts.values())) > SIZE_LIMIT:
                raise InputError(f"the modules beside it take over {SIZE_LIMIT >> 20} MiB")
            return cls(name=file.name, text=file.text, modules=tuple(sorted(texts.items())))

    @classmethod
    def of(cls, name: str, data: bytes) -> Self:
        try:
            return cls(name=name, text=data.decode("utf-8-sig").replace("\r\n", "\n"))
        except UnicodeDecodeError as error:
            raise InputError("not UTF-8 text") from error

    @property
    def digest(self) -> str:
        return _digest(self.text, self.modules)

    @property
    def texts(self) -> dict[str, str]:
        """Its own and its modules', by their paths from its folder."""
        return {Path(self.name).name: self.text, **dict(self.modules)}

    @property
    def code(self) -> list[str]:
        """What is left of those without their comments, docstrings and layout."""
        return [without_words(text) for text in self.texts.values()]

    @property
    def outside_imports(self) -> set[str]:
        """The top-level modules that must be installed."""
        names = {name for path, text in self.texts.items() for name in imports_of(text, path)}
        own = {re.split(r"[./]", path)[0] for path, _ in self.modules}
        return {name.partition(".")[0] for name in names} - own

    @property
    def folder(self) -> str:
        """The folder in the paths that Python and Numba give its lines."""
        return self.digest[:16]

    def holds(self, path: str) -> bool:
        return f"{self.folder}/" in path

    def name_at(self, path: str) -> str:
        """Which of its `texts` is at such a path."""
        return path.rpartition(f"{self.folder}/")[2]

    @property
    def module_name(self) -> str:
        return f"selfplay_file_{self.folder}"

    def __str__(self) -> str:
        return f"{self.name} (sha256 {self.digest[:12]})"


@cache
def _digest(text: str, modules: tuple[tuple[str, str], ...]) -> str:
    return hashlib.sha256((text + (json.dumps(modules) if modules else "")).encode()).hexdigest()


def attached(given: Any) -> Any:
    """A config's value as a `UserFile`: a path is read, and an empty one means none."""
    if isinstance(given, str):
        return UserFile.read(given) if given else None
    if isinstance(given, dict):
        with suppress(ValidationError, TypeError):
            return UserFile.model_validate_json(json.dumps(given), strict=True)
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
    loaded, texts = dict[str, ModuleType](), file.texts
    paths = {
        path.removesuffix(".py").removesuffix("/__init__").replace("/", "."): path
        for path, _ in file.modules
    }
    own = {name.partition(".")[0] for name in paths}

    def run(module: ModuleType, name: str) -> ModuleType:
        path = cache_dir() / "files" / file.folder / name
        with suppress(
            OSError
        ):  # Only tools that look for the source need it, such as Numba's cache.
            if name in texts and not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, texts[name].encode())
        module.__file__, sys.modules[module.__name__] = str(path), module
        if own:
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_}
        tree = ast.parse(texts.get(name, ""), path)
        if rewrite:
            rewrite(tree, vars(module))
        exec(compile(tree, path, "exec"), vars(module))
        return module

    def load(name: str) -> ModuleType:
        package, _, last = name.rpartition(".")
        above = load(package) if package else None
        if name not in loaded:
            if not any(f"{other}.".startswith(f"{name}.") for other in paths):
                raise ModuleNotFoundError(f"No module named {name!r}")
            loaded[name] = ModuleType(f"{file.module_name}_{name.replace('.', '_')}")
            if above:
                setattr(above, last, loaded[name])
            run(loaded[name], paths.get(name, f"{name.replace('.', '/')}/__init__.py"))
        return loaded[name]

    def import_(
        name: str, names: Any = None, _: Any = None, wanted: Any = (), level: int = 0
    ) -> Any:
        name = absolute(name, level, file.name_at(names["__file__"])) if level else name
        if (top := name.partition(".")[0]) not in own:
            return builtins.__import__(name, names, None, wanted)
        for other in (name, *(f"{name}.{one}" for one in wanted or () if f"{name}.{one}" in paths)):
            load(other)
        return load(name if wanted else top)

    with blamed_on(file):
        return run(ModuleType(file.module_name), Path(file.name).name)


@contextmanager
def blamed_on(file: UserFile) -> Iterator[None]:
    """Report an exception of the block as an InputError that names the file's line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        places = [(frame.filename, frame.lineno) for frame in frames]
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        if isinstance(error, SyntaxError) and file.holds(str(error.filename)):
            places, cause = [(str(error.filename), error.lineno)], f"SyntaxError: {error.msg}"
        lines = [f"{file.name_at(path)}, line {line}" for path, line in places if file.holds(path)]
        place = lines[-1] if lines else file.name
        raise InputError(" ".join(f"{place}: {cause}".split())) from error
