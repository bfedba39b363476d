"""A file of rules, as an export compiles it."""

from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from selfplay_common.errors import InputError
from selfplay_common.jit import int64
from selfplay_common.user_files import UserFile
from selfplay_rules.compiling.faults import explain
from selfplay_rules.compiling.twins import Twins, stands_alone
from selfplay_rules.engine.engine import States
from selfplay_rules.engine.portable import WHOLE_BOARD, EntryPoint, Portable
from selfplay_rules.rules_file import entry_points, page
from selfplay_rules.rules_file.calls import Calls, call
from selfplay_rules.rules_file.entry_points import DESCRIBE, CompileError
from selfplay_rules.rules_file.rules import Rules, load_rules
from selfplay_rules.rules_file.states import offset, state_type
from selfplay_rules.search.tree import copy_into

_NAMES = "play", "encode", "offer", "board", "cells"


class _FileRules(NamedTuple):
    calls: Calls
    board: int
    cells: int
    """With `board`, the page's entry points, or 0."""
    position_at: int
    bare: States
    """Room for a state that has only its position."""

    def read_into(self, position: States, state: States) -> bool:
        copy_into(position, self.bare[self.position_at :])
        return call(self.calls, self.calls.play, self.bare, int64(DESCRIBE), state)

    def write_into(self, state: States, position: States) -> None:
        copy_into(state[self.position_at :][: len(position)], position)

    def step_into(self, state: States, action: int, after: States) -> None:
        self.calls.play_into(state, action, after)

    def options_into(self, state: States, options: np.ndarray) -> int:
        return self.calls.list_into(state, options)

    def mover_of(self, state: States) -> int:
        return self.calls.seat_of(state)

    def result_of(self, state: States, seat: int) -> float:
        return self.calls.score_of(state, seat)

    def draw_into(self, state: States, action: int, cells: NDArray[np.int32]) -> None:
        entry = self.board if action == WHOLE_BOARD else self.cells
        if entry:
            call(self.calls, entry, state, action, cells)

    def have_failed(self) -> bool:
        failed, self.calls.failed[0] = self.calls.failed[0], 0
        return bool(failed)


def portable(rules: Rules, listed: bool) -> Portable:
    if not isinstance(rules.functions, ModuleType):
        raise InputError(
            f"the rules of {rules.name} are OpenSpiel's own program, which cannot be exported: "
            "write them as a file of rules"
        )
    told, state = page.page_of(rules), state_type(rules, listed)
    present = True, True, True, told["shape"], told["hasCells"]
    addresses: list[Any] = [
        EntryPoint(partial(_compiled, rules.file, listed, name)) if has else 0
        for name, has in zip(_NAMES, present, strict=True)
    ]
    play, encode, offer, board, cells = addresses
    scores = offset(state, "scores") if rules.values > 1 else 0
    failed_state, bare = np.zeros((2, state.itemsize), np.uint8)
    calls = Calls(play, encode, offer, scores, np.zeros(2, np.int64), failed_state)
    return Portable(
        _FileRules(calls, board, cells, offset(state, "position"), bare),
        calls,
        stamp=entry_points.stamp_of(rules, listed, Twins(rules.file, rules.functions)),
        cached=stands_alone(rules.file),
        page=told,
        drawn=partial(page.drawn, rules, listed) if told["shape"] else None,
    )


def _entries(rules: Rules, listed: bool, functions: Any, decorate: Any) -> dict[str, Any]:
    """All but the symmetries, which only training needs."""
    plain = entry_points.entries(rules, listed, functions)[:3]
    drawing = (
        page.drawing(rules, listed, functions, decorate) if hasattr(functions, "page_board") else ()
    )
    return dict(zip(_NAMES, [*map(decorate, plain), *drawing], strict=False))


def _compiled(file: UserFile, listed: bool, name: str) -> Any:
    rules = load_rules(file)
    try:
        return entry_points.compiled(rules, listed, _entries)[name]
    except CompileError as error:
        cause = explain(file, rules.functions, rules.exercise, error)
        raise InputError(f"an export must compile the rules, but {cause}") from error
