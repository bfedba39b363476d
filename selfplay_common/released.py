"""Keeps the import paths and names of release 0.1 working, by the table in `released_names`.

Nothing is imported for an old name until a program asks for it.
"""

import importlib
import pkgutil
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

from selfplay_common.released_names import ARGUMENTS, MODULES, NAMES

_STILL_THERE = ("cluster.models", "cluster.tracking")
"""Modules that have only lost some of their names."""
_deleted: dict[tuple[str, str], ModuleType] = {}
"""Where a deleted name was. To undo a patch, `unittest.mock` deletes it and then sets it again."""


def install() -> None:
    """Make the old modules importable. Each package that had one calls this as it is imported."""
    if _Importer not in sys.meta_path:
        sys.meta_path.insert(0, _Importer)


def lookup_for(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of a module that is still there, for the names that it has lost."""
    return partial(_lookup, module)


def _homes(module: str) -> list[ModuleType]:
    names = MODULES.get(module, ())
    return [
        importlib.import_module(name) for name in ([names] if isinstance(names, str) else names)
    ]


def _lookup(module: str, name: str) -> Any:
    old = f"{module}.{name}"
    if name == "__all__":
        return [one for one in _names(module) if not one.startswith("_")]
    if old in NAMES:
        found = pkgutil.resolve_name(NAMES[old])
    elif home := _home_of(module, name):
        found = getattr(home, name)
    else:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return _with_old_arguments(old, found) if old in ARGUMENTS else found


def _names(module: str) -> list[str]:
    renamed = (old.rpartition(".") for old in NAMES)
    names = {name for owner, _, name in renamed if owner == module}
    return sorted(names.union(*map(vars, [*_homes(module), sys.modules[module]])))


def _home_of(module: str, name: str) -> ModuleType | None:
    """Find the module that now holds the old `module`'s `name`, or give None.

    A submodule's name gives None: Python asks a package for those while it is still importing them.
    """
    if name.startswith("__") or f"{module}.{name}" in MODULES:
        return None
    package = vars(sys.modules[module]).get("__path__")
    if package and any(child.name == name for child in pkgutil.iter_modules(package)):
        return None
    return next((home for home in _homes(module) if name in vars(home)), None)


@cache
def _with_old_arguments(old: str, new: type) -> type:
    methods = {
        method: _adapted(getattr(new, method), arguments.split())
        for method, arguments in ARGUMENTS[old].items()
    }
    return type(old.rpartition(".")[2], (new,), methods)


def _adapted(method: Callable[..., Any], arguments: Sequence[str]) -> Callable[..., Any]:
    from inspect import Parameter, Signature

    names = {one.partition(":")[0]: one.rpartition(":")[2] for one in ("self", *arguments)}
    signature = Signature([Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names])

    def adapted(*positional: Any, **named: Any) -> Any:
        given = signature.bind(*positional, **named).arguments
        return method(**{names[name]: value for name, value in given.items()})

    adapted.__signature__ = signature  # type: ignore[attr-defined]
    return adapted


class _OldModule(ModuleType):
    """A stand-in for a moved module. Reading or setting a name reaches its present module."""

    def __getattr__(self, name: str) -> Any:
        return _lookup(self.__name__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if home := _deleted.pop((self.__name__, name), None) or _home_of(self.__name__, name):
            setattr(home, name, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if home := _home_of(self.__name__, name):
            _deleted[self.__name__, name] = home
            delattr(home, name)
        else:
            super().__delattr__(name)

    def __reduce__(self) -> tuple[Any, ...]:
        """Ray and others pickle the modules that a user's function names."""
        return importlib.import_module, (self.__name__,)

    def __dir__(self) -> list[str]:
        return _names(self.__name__)


class _Importer:
    """Python's finder and loader for the old modules."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in MODULES or name in _STILL_THERE:
            return None
        loader: Any = cls
        return ModuleSpec(
            name, loader, is_package=any(old.startswith(f"{name}.") for old in MODULES)
        )

    @staticmethod
    def create_module(spec: ModuleSpec) -> ModuleType:
        return _OldModule(spec.name)

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        """There is nothing to run."""

    @staticmethod
    def get_code(name: str) -> CodeType:
        """Return code that runs the new module, so that `python -m` works with the old name."""
        program = f"import runpy; runpy.run_module({MODULES[name]!r}, run_name='__main__')"
        return compile(program, name, "exec")
