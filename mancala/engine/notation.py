"""Boards as people type and see them. Pits count from 1 for people, and from 0 as actions."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mancala.engine import rules
from mancala.engine.engine import KalahEngine
from mancala.engine.rules import Positions, from_absolute
from mancala.engine.variant import Variant
from selfplay_common.arrays import Floats
from selfplay_common.errors import InputError
from selfplay_common.numbers import split_numbers, whole_number
from selfplay_rules.engine.engine import Mask
from selfplay_rules.engine.notation import STARTS_VERSION, Notation

RULES = """\
Sow a pit of your row, the lower one: its stones go anticlockwise, one a pocket, through your store
on the right and never the model's. End in your store and you go again. End in an empty pit of
yours and that stone takes any stones facing it. When a row is empty, the larger store wins."""
EMPTY_CAPTURE = "In this variant you bank that stone even if nothing faces it."


def check_board(counts: Sequence[int], variant: Variant) -> None:
    """Raise InputError unless `counts`, in either side's view, could be a board of `variant`."""
    if len(counts) != variant.pockets:
        raise InputError(
            f"the board has {len(counts)} counts; {variant.name} needs {variant.pockets}: "
            f"{variant.pits} pits and a store for each side"
        )
    if min(counts) < 0:
        raise InputError(f"the board has a negative count, {min(counts)!s:.20}")
    if sum(counts) != variant.total:
        raise InputError(
            f"the board holds {sum(counts)!s:.20} stones; {variant.name} has {variant.total}"
        )
    if any(counts[: variant.pits]) != any(counts[variant.pits + 1 : -1]):
        raise InputError(
            "one row is empty and the other is not: the game would have ended, "
            "with the remaining stones in their owner's store"
        )


def parse_position(text: str, side: int, variant: Variant) -> Positions:
    """One position, (1, pockets + 1), from counts in the client's order: side 0's row first.

    Commas, semicolons or white space separate the counts. A finished board is valid.
    """
    if side not in (0, 1):
        raise InputError(f"the side is {side!r}, expected 0 or 1")
    most = 16 * variant.pockets
    words = split_numbers(text, most)
    if len(words) > most:
        raise InputError(
            f"the board has over {most} counts; {variant.name} needs {variant.pockets}"
        )
    counts = [whole_number(word, f"count {at} of the board") for at, word in enumerate(words, 1)]
    check_board(counts, variant)
    return from_absolute(np.array([counts]), np.array([side], np.int64))


def draw(board: list[int]) -> str:
    """`board` is in the person's view."""
    pits = len(board) // 2 - 1
    own, other, numbers = board[:pits], board[-2:pits:-1], range(1, pits + 1)
    edge, inner = "+-----" + "+----" * pits + "+-----+", "+----" * pits + "+"

    def row(counts: list[int]) -> str:
        return "|     |" + "".join(f"{count or '.':>3} |" for count in counts) + "     |"

    lines = [
        " model " + "".join(f"{number:3}  " for number in reversed(numbers)).rstrip(),
        edge,
        row(other),
        f"|{board[-1]:4} {inner}{board[pits]:4} |",
        row(own),
        edge,
        "       " + "".join(f"{number:3}  " for number in numbers) + " you",
    ]
    return "\n".join(f"  {line}" for line in lines)


class KalahNotation(Notation):
    engine: KalahEngine

    def __init__(self, engine: KalahEngine) -> None:
        self.engine, self.variant = engine, engine.variant
        self.instructions = RULES + f"\n{EMPTY_CAPTURE}" * self.variant.empty_capture

    def read(self, positions: Any, side: int = 0) -> Positions:
        """Boards in the client's order. In a row of numbers, the side to move may follow."""
        variant = self.variant
        if isinstance(positions, str):
            return parse_position(positions, side, variant)
        states = [variant.start(0)]
        for row in np.atleast_2d(np.asarray(positions, object)).tolist():
            own = row.pop() if len(row) == variant.pockets + 1 else side
            states.append(parse_position(",".join(map(str, row)), own, variant))
        return np.concatenate(states)

    def inputs(self, positions: Any) -> tuple[Floats, Mask]:
        """A row may also be the network's features, which begin with the mover's own pits."""
        try:
            table = np.atleast_2d(np.asarray(positions, np.float32))
        except (TypeError, ValueError) as error:
            raise InputError(f"expected rows of numbers: {error}") from error
        if not np.isfinite(table).all():
            raise InputError("a position holds a number that is not finite")
        if table.ndim != 2:
            raise InputError(f"expected a row for each position, not the shape {table.shape}")
        pockets, width, inputs = self.variant.pockets, table.shape[1], self.engine.sizes.inputs
        if width not in (pockets, pockets + 1, inputs):
            raise InputError(
                f"a row has {width} numbers; expected {pockets} counts, those and the side, "
                f"or {inputs} features"
            )
        return (
            (table, table[:, : self.variant.pits] > 0) if width == inputs else super().inputs(table)
        )

    def arrays(self, states: Positions) -> Positions:
        return np.column_stack([rules.to_absolute(states), states[:, -1]])

    def read_row(self, row: Mapping[str, Any]) -> Positions:
        variant, pockets, side = self.variant, row.get("pockets"), row.get("side", 0)
        if row.get("variant", variant.name) != variant.name:
            raise InputError(f"the position is for {row['variant']!a:.40}, not {variant.name}")
        if side != 0 and "format_version" not in row:
            raise InputError("'side' must be 0 or absent: a suite's 'pockets' are the mover's view")
        if not isinstance(pockets, list):
            raise InputError(f"expected 'pockets', a list of {variant.pockets} counts")
        return parse_position(json.dumps(pockets), side, variant)

    def row(self, state: Positions) -> dict[str, Any]:
        return {"pockets": rules.to_absolute(state)[0].tolist(), "side": int(state[0, -1])}

    def start_row(self, state: Positions) -> dict[str, Any]:
        return {"format_version": STARTS_VERSION, "variant": self.variant.name} | self.row(state)

    def brief(self, state: Positions) -> str:
        """Each side's pits and, in brackets, its store. `read` takes it as it is."""
        rows = np.reshape(self.row(state)["pockets"], (2, -1)).tolist()
        return "  ".join(f"{' '.join(map(str, pits))} [{store}]" for *pits, store in rows)

    def show(self, state: Positions, seat: int) -> str:
        return draw(self._seen_by(state, seat))

    def _seen_by(self, state: Positions, seat: int) -> list[int]:
        return list(from_absolute(state[:, :-1], state[:, -1] != seat)[0, :-1].tolist())

    def tell(self, before: Positions, action: int, after: Positions) -> str:
        pits, text = rules.pits_of(before), f"sowed pit {action + 1}"
        if rules.finished(after)[0]:
            return f"{text}, which ended the game"
        if after[0, -1] == before[0, -1]:
            return f"{text} and earned another move"
        dropped = (action + int(before[0, action]) - pits) // (2 * pits + 1) + 1
        captured = int(after[0, -2]) - int(before[0, pits]) - dropped
        if captured == 1:
            return f"{text} and banked its last stone"
        return f"{text} and captured {captured} stones" if captured else text

    def stores(self, state: Positions, seat: int) -> tuple[int, int]:
        """That seat's store, and then the other."""
        board = self._seen_by(state, seat)
        return board[self.variant.pits], board[-1]

    def ending(self, final: Positions, seat: int) -> str:
        own, other = self.stores(final, seat)
        if own == other:
            return f"A draw, {own} each."
        return (
            f"You win, {own} to {other}." if own > other else f"The model wins, {other} to {own}."
        )
