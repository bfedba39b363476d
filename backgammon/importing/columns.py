"""Where a table keeps what: its titles, an index, named columns, and labels in a second file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from statistics import mode
from typing import Self

from backgammon.engine.lines import LENGTH
from backgammon.engine.notation import LABELS
from selfplay_common.errors import InputError
from selfplay_common.numbers import PLAIN, whole_number

NAMES = (
    *(f"point_{point}" for point in range(1, 25)),
    *("white_bar", "black_bar", "white_off", "black_off", "die_1", "die_2", "side", "label"),
)
_SPACES = PLAIN | dict.fromkeys(map(ord, ",;|"), " ")
_INDICES = {label.lower(): index for index, label in enumerate(LABELS)}
_NUMBER = re.compile(r"[+-]?[0-9.][0-9.e+-]*")
_SPLIT_TITLE = re.compile(r"\b(point|die|white|black|unnamed:)[ _-]?(?=[0-9]|bar|off)")
_MOST_TITLES = 100
_MOST_VALUES = 20
"""No position has as many different numbers, so a row with more numbers the columns."""


def plain_lines(text: str) -> list[str]:
    """Lines in lower case, with nothing but spaces between their fields."""
    return text.lower().translate(_SPACES).replace("cannot move", "cannot/move").split("\n")


@lru_cache(2**12)
def label_index(word: str) -> int:
    """Return the index in `LABELS` of a label given by number or by name, or -1 if unknown."""
    try:
        index = whole_number(word, "the label")
    except InputError:
        return _INDICES.get(word.removesuffix("*"), -1)
    return index if 0 <= index < len(LABELS) else -1


def only_labels(lines: list[str]) -> bool:
    """Whether a table that begins with these lines has only labels, perhaps after an index."""
    rows = list(islice(_rows(lines), _MOST_TITLES))
    return 2 * sum(len(words) <= 2 and label_index(words[-1]) >= 0 for _, words in rows) > len(rows)


@dataclass(frozen=True)
class Columns:
    titles: int
    """The number of lines before the first row."""
    width: int
    order: tuple[int, ...]
    """The column of each of the 31 inputs, and of the label if there is one."""
    coloured: bool = False
    """Whether titles name the colours, in which case `order` puts White first."""

    @classmethod
    def of(cls, lines: list[str]) -> Self:
        """The columns of a table that begins with these `plain_lines`."""
        rows = list(islice(_rows(lines), 2 * _MOST_TITLES))
        if not rows:
            raise InputError("the file is empty")
        first = next((at for at, (_, row) in enumerate(rows[:_MOST_TITLES]) if _is_data(row)), None)
        if first is None:
            raise InputError(
                f"not a match file, SGF or a table of {LENGTH} numbers and a label, in UTF-8"
            )
        start, width = rows[first][0], mode(len(words) for _, words in rows[first:])
        heading = " ".join(rows[first - 1][1] if first else [])
        titles = _SPLIT_TITLE.sub(r"\1_", heading).split()
        if not LENGTH <= len(titles) <= width:
            titles = []
        # pandas gives its index no title, so titles are counted from the right.
        column = {title: at for at, title in enumerate(titles, start=width - len(titles))}
        for names in (NAMES, *([str(at + one) for at in range(LENGTH + 1)] for one in (0, 1))):
            if column.keys() >= set(names[:LENGTH]):
                order = [column[name] for name in names[:LENGTH]]
                last = [] if width - 1 in order else [width - 1]
                order += [column[names[-1]]] if names[-1] in column else last
                return cls(start, width, tuple(order), names is NAMES)
        index = width == LENGTH + 2 or (width, len(titles)) == (LENGTH + 1, LENGTH)
        if not index and width != LENGTH:
            width = LENGTH + 1
        return cls(start, width, tuple(range(index, width)))

    @property
    def labelled(self) -> bool:
        return len(self.order) > LENGTH

    @property
    def usual(self) -> bool:
        return self.order == tuple(range(LENGTH + 1)) and self.width == LENGTH + 1


def _rows(lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    split = (line.split(maxsplit=4 * LENGTH) for line in lines)
    return ((place, words) for place, words in enumerate(split) if words)


def _is_data(words: list[str]) -> bool:
    numbers = list(filter(_NUMBER.fullmatch, words))
    return len(numbers) > LENGTH // 2 and len(set(numbers)) <= _MOST_VALUES
