"""Where a table keeps what: its titles, an index, named columns, and labels in a second file."""

import csv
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
_TITLES = [
    [name.replace("_", "") for name in NAMES],
    *([str(first + at) for at in range(LENGTH + 1)] for first in (0, 1)),
]
_WIDEST = 2**16
_MOST_TITLES = 100
_MOST_VALUES = 20
"""No position has as many different numbers, so a row with more numbers the columns."""


def plain(text: str) -> str:
    """The text in lower case, with nothing but spaces between its fields."""
    return text.lower().translate(_SPACES).replace("cannot move", "cannot/move")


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
    delimiter: str = ""
    """What parts the cells, if their titles name them. Otherwise any separator does."""
    coloured: bool = False
    """Whether the titles name the colours, in which case `order` puts White first."""

    @classmethod
    def of(cls, lines: list[str]) -> Self:
        """The columns of a table that begins with these lines."""
        rows = list(islice(_rows(lines), 2 * _MOST_TITLES))
        if not rows:
            raise InputError("the file is empty")
        first = next((at for at, (_, row) in enumerate(rows[:_MOST_TITLES]) if _is_data(row)), None)
        if first is None:
            raise InputError(
                f"not a match file, SGF or a table of {LENGTH} numbers and a label, in UTF-8"
            )
        start, heading = rows[first][0], lines[rows[first - 1][0]] if first else ""
        named = (cls._named(start, heading, lines[start], mark) for mark in ",;\t| ")
        return next(filter(None, named), None) or cls._plain(
            start, [row for _, row in rows[first:]]
        )

    @classmethod
    def _named(cls, start: int, heading: str, row: str, delimiter: str) -> Self | None:
        titles = [re.sub(r"[\W_]", "", cell.lower()) for cell in _cells(heading, delimiter)]
        if any(_cells(row, delimiter)[len(titles) :]):
            return None
        for names in _TITLES:
            if set(titles) >= set(names[:LENGTH]):
                order = [titles.index(name) for name in names if name in titles]
                last = max(at for at, title in enumerate(titles) if title)
                order += [last] * (len(order) == LENGTH and last not in order)
                return cls(start, len(titles), tuple(order), delimiter, names is _TITLES[0])
        return None

    @classmethod
    def _plain(cls, start: int, rows: list[list[str]]) -> Self:
        """The inputs in order, perhaps after an index, and perhaps with no label."""
        width, lasts = mode(map(len, rows)), {row[-1].removesuffix(".0") for row in rows}
        index = width == LENGTH + 2 or (width == LENGTH + 1 and lasts == {"1", "-1"})
        width = width if index or width == LENGTH else LENGTH + 1
        return cls(start, width, tuple(range(index, width)))

    @property
    def labelled(self) -> bool:
        return len(self.order) > LENGTH

    @property
    def usual(self) -> bool:
        return self.order == tuple(range(LENGTH + 1)) and self.width == LENGTH + 1

    def picked(self, line: str) -> list[str] | None:
        """A row's cells in `order`, or None if it does not have these columns."""
        if self.delimiter:
            fits = len(cells := _cells(line, self.delimiter)) > max(self.order)
        else:
            fits = len(cells := plain(line).split(maxsplit=self.width)) == self.width
        return [cells[at] for at in self.order] if fits else None


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[:_WIDEST]], delimiter=delimiter, skipinitialspace=True))


def _rows(lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    split = (plain(line).split(maxsplit=4 * LENGTH) for line in lines)
    return ((place, words) for place, words in enumerate(split) if words)


def _is_data(words: list[str]) -> bool:
    numbers = list(filter(_NUMBER.fullmatch, words))
    return len(numbers) > LENGTH // 2 and len(set(numbers)) <= _MOST_VALUES
