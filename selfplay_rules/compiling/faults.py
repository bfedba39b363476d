"""Why some rules do not compile: every fault at once, each with its line and what to write instead.

Numba stops at its first fault, and reports it over several pages. So each function is compiled by
itself, for the arguments that it gets in plain Python, with a stand-in for any other that fails.
"""

import ast
import re
import sys
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numba
from numba.core.registry import cpu_target
from numba.extending import intrinsic, overload

from selfplay_common.user_files import UserFile
from selfplay_rules.compiling.twins import Twins

UNCOMPILED = "`--set rules.compile=false` runs the rules as plain Python, slowly"
COMPILED = "legal", "move", "mover", "result", "features", "chances", "symmetries"
_LOOP = "write it as a loop over arrays and numbers"
_ADVICE = {
    r"list\(undefined\)|imprecise type": (
        "Numba cannot tell what an empty list will hold: append to it somewhere, or fill an array"
    ),
    r"Can't unify return type|Cannot unify": (
        "one name or one result has values of two types here: give them all one type, as with "
        "`int`, `float` or `.astype`"
    ),
    r"yield in a closure": "Numba has no generator here: use a list in square brackets, or a loop",
    r"(?i)unsupported (bytecode|opcode|use of op)": f"Numba lacks this kind of statement: {_LOOP}",
    r"getitem\((Tuple|Literal)": (
        "a tuple or a list that mixes types can be indexed only by a constant: use an array"
    ),
    r"Unknown attribute '(\w+)' of type (\w+)": "Numba's {1} has no `{0}`: " + _LOOP,
    r"No implementation of function Function\(<[\w -]*?(?:function|class|ufunc) '?([\w.]+)": (
        "Numba cannot do `{0}` with these arguments: leave out keywords such as `axis`, give it "
        "arrays or numbers of one type, or " + _LOOP
    ),
}
"""By what Numba's report says."""


class Fault(NamedTuple):
    path: str
    line: int
    advice: str


def explain(
    file: UserFile, module: ModuleType, exercise: Callable[[], None], error: Exception
) -> str:
    """`exercise` calls the module's functions. `error` is Numba's, for all of them together."""
    twins, (arguments, returns) = Twins(file, module), _types_in(file, exercise)
    by_code = {twin.py_func.__code__: twin for twin in twins.functions}
    called: list[Any] = [getattr(twins.main, name, None) for name in COMPILED]
    roots = [one.py_func for one in called if hasattr(one, "py_func")]
    faults = [*_unknown_names(file, roots, set())]
    with warnings.catch_warnings(action="ignore"):
        for code in [code for code in returns if code in arguments and code in by_code]:
            try:
                by_code[code].compile(arguments[code])
            except Exception as failure:
                twins.replace(by_code[code], _stand_in(returns[code]))
                if _STAND_IN not in str(failure):
                    faults += _reported(file, failure)
    places = {fault[:2]: fault for fault in reversed(faults or _reported(file, error))}
    lines = [f"  {path}, line {line}: {advice}" for path, line, advice in sorted(places.values())]
    lines = lines or [f"  {_cause(error)}"]
    return "\n".join(
        [f"{file.name}: Numba cannot compile this. Mend these, or {UNCOMPILED}.", *lines]
    )


def _types_in(
    file: UserFile, exercise: Callable[[], None]
) -> tuple[dict[CodeType, tuple[Any, ...]], dict[CodeType, set[Any]]]:
    """The types of each function's arguments, and of its results, with callees before callers."""
    arguments, returns = dict[CodeType, tuple[Any, ...]](), defaultdict[CodeType, set[Any]](set)
    seen, depth = defaultdict[CodeType, int](int), dict[CodeType, int]()

    def note(frame: FrameType, event: str, value: Any) -> None:
        if not file.holds((code := frame.f_code).co_filename) or code.co_name == "start":
            return
        with suppress(ValueError, TypeError, numba.NumbaError):  # Such as for an empty list.
            if event == "call":
                above = depth.get(frame.f_back.f_code, 0) if frame.f_back else 0
                depth[code] = max(depth.get(code, 0), above + 1)
                if code not in arguments:
                    names = code.co_varnames[: code.co_argcount]
                    arguments[code] = tuple(numba.typeof(frame.f_locals[name]) for name in names)
            elif event == "return" and seen[code] < 2000:
                seen[code], kinds = seen[code] + 1, returns[code]
                kinds.add(numba.typeof(value))

    sys.setprofile(note)
    try:
        with suppress(Exception):
            exercise()
    finally:
        sys.setprofile(None)
    return arguments, dict(sorted(returns.items(), key=lambda item: -depth[item[0]]))


_STAND_IN = "a stand-in whose result has no type"


def _stand_in(kinds: set[Any]) -> Any:
    """A function that compiles for any arguments, gives one of these types, and is never run."""
    kind: Any = cpu_target.typing_context.unify_types(*kinds) if kinds else None

    @intrinsic
    def anything(_: Any) -> Any:
        return kind(), lambda context, *_: context.get_constant_null(kind)

    def stand_in(*arguments: Any) -> None: ...

    @overload(stand_in, strict=False)
    def compiled(*_: Any) -> Any:
        if kind is None:
            raise numba.TypingError(_STAND_IN)
        return lambda *arguments: anything()

    return stand_in


def _unknown_names(
    file: UserFile, functions: list[FunctionType], seen: set[CodeType]
) -> Iterator[Fault]:
    """Each use of a global that Numba does not know, in these functions and their callees."""
    cpu_target.typing_context.refresh()
    for function in (one for one in functions if one.__code__ not in seen):
        seen.add(code := function.__code__)
        tree, names = ast.parse(file.texts[file.name_at(code.co_filename)]), function.__globals__
        own = {name for one in _codes_in(code) for name in one.co_varnames + one.co_cellvars}
        lines = {line for one in _codes_in(code) for *_, line in one.co_lines()}
        callees = []
        for node in ast.walk(tree):
            if isinstance(node, ast.Name | ast.Attribute) and node.lineno in lines:
                first, *rest = ast.unparse(node).split(".")
                if first in own or first not in names or node.lineno == code.co_firstlineno:
                    continue
                value = names[first]
                for name in rest:
                    value = getattr(value, name, None) if isinstance(value, ModuleType) else None
                if hasattr(value, "py_func") and file.holds(value.py_func.__code__.co_filename):
                    callees.append(value.py_func)
                elif advice := _advice_for(ast.unparse(node), value):
                    yield Fault(file.name_at(code.co_filename), node.lineno, advice)
        callees += [
            names[name].py_func
            for name in code.co_names
            if re.fullmatch(r"_(any|all)_\d+_\d+", name)
        ]
        yield from _unknown_names(file, callees, seen)


def _codes_in(code: CodeType) -> list[CodeType]:
    inner = (_codes_in(one) for one in code.co_consts if isinstance(one, CodeType))
    return [code, *(one for codes in inner for one in codes)]


def _advice_for(name: str, value: Any) -> str | None:
    if isinstance(value, dict):
        return f"Numba cannot read the dictionary `{name}`: use an array, indexed by number"
    if isinstance(value, list):
        return f"Numba cannot read the list `{name}` of more than numbers: use arrays of numbers"
    try:
        cpu_target.typing_context.resolve_value_type(value)
    except (ValueError, TypeError, numba.NumbaError):
        if isinstance(value, type) and "." not in name:
            return f"Numba cannot use the class `{name}`: keep its data in the position's array"
        return f"Numba has no `{name}`: {_LOOP}"
    return None


def _reported(file: UserFile, error: Exception) -> list[Fault]:
    """Numba names the innermost place first."""
    report = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    place = re.search(
        rf"{re.escape(file.folder)}/([^\n\"]+?\.py)\W+(?:line )?(\d+)", report, re.IGNORECASE
    )
    if not place:
        return []
    known = ((re.search(pattern, report), advice) for pattern, advice in _ADVICE.items())
    advice = next((advice.format(*found.groups()) for found, advice in known if found), None)
    return [Fault(place[1], int(place[2]), advice or f"{_cause(error)}: {_LOOP}")]


def _cause(error: Exception) -> str:
    lines = (line.strip() for line in re.sub(r"\x1b\[[0-9;]*m", "", str(error)).splitlines())
    cause = next((line for line in lines if line and not line.startswith("Failed in")), "")
    return textwrap.shorten(cause.rstrip(".:"), 200, placeholder=" ...")
