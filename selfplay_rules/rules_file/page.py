"""The optional lines of a file of rules that give its page a board."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from selfplay_common.errors import InputError
from selfplay_common.user_files import blamed_on
from selfplay_rules.compiling.memory import array_at, write
from selfplay_rules.engine.portable import WHOLE_BOARD
from selfplay_rules.rules_file.rules import Rules
from selfplay_rules.rules_file.states import offset, state_type

MOST_SIDE = 32
_WHOLE = np.dtype(np.int32)
Text = Annotated[str, Field(max_length=64)]


class Page(BaseModel):
    """The rules' `PAGE`. `docs/guides/page.md` says what each key does."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    title: Text | None = None
    help: Annotated[str, Field(max_length=4000)] = ""
    colour: Text | None = None
    pieces: Annotated[list[Text], Field(max_length=256)] = []
    squares: list[Text] = []
    style: Literal["squares", "hexagons", "columns"] = "squares"


def page_of(rules: Rules) -> dict[str, Any]:
    """What the page's scripts are told: the `PAGE`, and which of the two functions there are."""
    with blamed_on(rules.file):
        try:
            page = Page.model_validate(getattr(rules.functions, "PAGE", {}))
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(f"PAGE{[*fault['loc'][:1]] or ''}: {fault['msg']}") from error
        shape, has_cells = _shape_of(rules), hasattr(rules.functions, "page_cells")
        if not shape and (has_cells or page.squares):
            raise InputError("page_cells and the squares of PAGE need a page_board")
        if page.squares and [len(row) for row in page.squares] != [shape[-1]] * shape[-2]:
            raise InputError(
                f"the squares of PAGE must be {shape[-2]} strings of {shape[-1]} marks"
            )
    return page.model_dump(exclude_none=True) | {"shape": shape or None, "hasCells": has_cells}


def _shape_of(rules: Rules) -> tuple[int, ...]:
    if not hasattr(rules.functions, "page_board"):
        return ()
    board = np.asarray(rules.functions.page_board(rules.start.copy()))
    is_shaped = board.ndim == 2 or (board.ndim == 3 and len(board) == 2)
    fits = is_shaped and 0 < min(board.shape) <= max(board.shape) <= MOST_SIDE
    if not (fits and board.dtype.kind in "biu"):
        raise InputError(
            "page_board must give whole numbers as (rows, columns) or (2, rows, columns), with at "
            f"most {MOST_SIDE} a side, and not {board.dtype} as {board.shape}"
        )
    return board.shape


def drawing(rules: Rules, listed: bool, functions: Any, decorate: Callable[[Any], Any]) -> Any:
    """An entry point that writes the board, or else the two cells of an action, as int32."""
    page_board, page_cells = functions.page_board, getattr(functions, "page_cells", None)
    shape, kind, drawn = rules.start.shape, rules.start.dtype, _shape_of(rules)
    at, count = offset(state_type(rules, listed), "position"), drawn[-2] * drawn[-1]

    def board(source: int, action: int, target: int) -> None:
        found = page_board(array_at(source + at, shape, kind))
        write(found, array_at(target, drawn, _WHOLE), "page_board")

    def cells(source: int, action: int, target: int) -> None:
        assert page_cells is not None
        found = np.asarray(page_cells(array_at(source + at, shape, kind), action))
        pair = array_at(target, (2,), _WHOLE)
        pair.fill(-1)
        for place, cell in enumerate(found.flat):
            if place > 1 or not -1 <= cell < count:
                raise InputError("page_cells must give the number of a cell, two of them, or -1")
            pair[place] = cell

    return decorate(board), page_cells and decorate(cells)


def drawn(rules: Rules, listed: bool, state: np.ndarray, action: int) -> np.ndarray:
    """What those entry points write for one state, by plain Python."""
    is_board = action == WHOLE_BOARD
    found, state = np.zeros(_shape_of(rules) if is_board else 2, _WHOLE), state.copy()
    position = state.view(state_type(rules, listed))["position"][0]
    with rules.about(position, None if is_board else action):
        entry = drawing(rules, listed, rules.functions, lambda entry: entry)[not is_board]
        entry(state.ctypes.data, action, found.ctypes.data)
    return found
