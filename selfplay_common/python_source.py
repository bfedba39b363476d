"""Reading a user's Python without running it: what it imports, and what it says."""

import ast
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from selfplay_common import packages

_UNREADABLE = SyntaxError, ValueError, RecursionError, MemoryError
"""Such a file's fault is reported when it is run."""


def absolute(name: str, level: int, path: str) -> str:
    """The module that a relative import names, in the file at this path from the top folder."""
    return ".".join(filter(None, [*path.split("/")[:-level], name]))


def imports_of(text: str, path: str) -> set[str]:
    """The modules that a file imports, and what it imports from them, which may be modules too."""
    names = set()
    with suppress(*_UNREADABLE):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                base = absolute(node.module or "", node.level, path) if node.level else node.module
                names |= {f"{base}.{alias.name}".lstrip(".") for alias in node.names}
    return names


def modules_beside(path: Path, text: str, read: Callable[[Path], str]) -> dict[str, str]:
    """The texts of the modules in a file's folder that it needs, by their paths from there.

    A module that is installed under the same name is used as it is.
    """
    found, waiting = dict[str, str](), [(path.name, text)]
    while waiting:
        at, text = waiting.pop()
        for parts in (name.split(".") for name in imports_of(text, at)):
            stems = ("/".join(parts[:count]) for count in range(1, len(parts) + 1))
            for name in (f"{stem}{end}" for stem in stems for end in (".py", "/__init__.py")):
                is_new = name not in found and name != path.name and "*" not in name
                if is_new and (path.parent / name).is_file() and not _is_installed(parts[0]):
                    found[name] = read(path.parent / name)
                    waiting.append((name, found[name]))
    return found


def _is_installed(name: str) -> bool:
    known = {*sys.stdlib_module_names, *packages.SHARED, *packages.GAMES}
    return name in known or name in metadata.packages_distributions()


def without_words(text: str) -> str:
    """A form of the code that no comment, docstring or change of layout affects."""
    with suppress(*_UNREADABLE):
        for node in ast.walk(tree := ast.parse(text)):
            if isinstance(node, ast.Module | ast.FunctionDef | ast.ClassDef):
                node.body = [one for one in node.body if not _is_a_string(one)]
        return ast.dump(tree)
    return text


def _is_a_string(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
