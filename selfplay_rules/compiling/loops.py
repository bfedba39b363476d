"""A time limit on every loop in a file of rules.

Nothing can interrupt compiled code from outside, not even Ctrl-C. So the file is rewritten as it is
loaded, and a loop that goes on and on raises an error by itself, compiled or not.
"""

import ast
import time
from typing import Any

import numba
from numba.extending import overload

from selfplay_common.errors import InputError

LOOP_SECONDS = 10
_FREE_TURNS = 20_000
"""A loop looks at the clock only after this many turns. A compiler that can see that a loop is
shorter, as most over a board are, removes the counting too."""
_BEFORE = "{turns} = {began} = 0"
_EACH_TURN = f"""
{{turns}} += 1
if {{turns}} > {_FREE_TURNS}:
    {{began}} = _selfplay_in_time({{began}}, {{function!r}})
"""
_clock = numba.types.ExternalFunction("clock", numba.types.long_())
"""C's count of this process's time on a processor, in microseconds."""


def in_time(began: int, function: str) -> int:
    """When a loop first looked at the clock, given that or 0. Raises if that was too long ago."""
    now = time.process_time_ns() // 1000
    if began and now - began > LOOP_SECONDS * 10**6:
        raise InputError(
            f"{function} never returns: this loop is still going after {LOOP_SECONDS} seconds"
        )
    return began or now


@overload(in_time, strict=False)
def _in_time(*_: Any) -> Any:
    def compiled(began: int, function: str) -> int:
        now = _clock()
        if began and now - began > LOOP_SECONDS * 10**6:
            raise InputError
        return began or now

    return compiled


class _Timed(ast.NodeTransformer):
    def __init__(self) -> None:
        self._function: str | None = None

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        outer, self._function = self._function, node.name
        self.generic_visit(node)
        self._function = outer
        return node

    def _timed(self, loop: ast.While | ast.For) -> list[ast.stmt]:
        self.generic_visit(loop)
        if self._function is None:
            return [loop]
        names = {name: f"_{name}_{loop.lineno}" for name in ("turns", "began")}
        loop.body[:0] = _at(loop, _EACH_TURN.format(**names, function=self._function))
        return [*_at(loop, _BEFORE.format(**names)), loop]

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        return self._timed(node)

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        return self._timed(node)


def _at(loop: ast.stmt, source: str) -> list[ast.stmt]:
    """Statements that an error places on the loop's own line."""
    module = ast.parse(source)
    for node in ast.walk(module):
        ast.copy_location(node, loop)
    return module.body


def with_timed_loops(module: ast.Module, names: dict[str, Any]) -> None:
    """Rewrite a file's functions in place, and add what they then need to its global `names`."""
    names["_selfplay_in_time"] = in_time
    _Timed().visit(module)
