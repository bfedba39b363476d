"""Tables of BackPolicy's 31 inputs and a label, a row for each step."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from backgammon.engine.lines import LENGTH, fault, from_lines, valid
from backgammon.engine.notation import LABELS
from backgammon.engine.plays import Indices
from backgammon.engine.rules import START
from backgammon.importing.labels import steps_named
from backgammon.importing.report import LISTED, FileReport
from backgammon.training.dataset import Dataset
from selfplay_common.errors import InputError
from selfplay_common.numbers import PLAIN, whole_number

SHORTEST, LONGEST = 10, 1000
"""A table has no matches, so it is cut into runs of about this many rows that stand in for them."""
_BLOCK = 2**21
"""The number of characters that are read together."""
_SPACES = PLAIN | dict.fromkeys(map(ord, ",;|"), " ")
_INDICES = {label.lower(): index for index, label in enumerate(LABELS)}
_NUMBER = re.compile(r"[+-]?[0-9.][0-9.e+-]*")
_MOST_TITLES = 100


def read_table(text: str, black_first: bool, report: FileReport) -> list[Dataset]:
    """The good rows, in runs that stand in for matches. Their `matches` column is left 0."""
    parts, titles = [], None
    for first, lines in _blocks(text):
        if titles is None:
            titles = _count_titles(lines)
            first, lines = first + titles, lines[titles:]
        places, table, labels = _parse(lines, first, report)
        if len(table):
            parts.append(_check(places, table, labels, black_first, report))
    if titles is None:
        raise InputError("the file is empty")
    rows = Dataset.joined(parts)
    return [rows[start:end] for start, end in pairwise(_boundaries(rows))]


def _blocks(text: str) -> Iterator[tuple[int, list[str]]]:
    """Lines with nothing but spaces between their fields, and the number of the first."""
    start, first = 0, 1
    while start < len(text):
        end = text.find("\n", start + _BLOCK) + 1 or len(text)
        block = text[start:end].lower().translate(_SPACES).replace("cannot move", "cannot/move")
        lines = block.split("\n")
        yield first, lines
        start, first = end, first + len(lines) - 1


def _count_titles(lines: list[str]) -> int:
    """The lines before the first that is mostly numbers, other than numbered columns."""
    written = (place for place, line in enumerate(lines) if line.strip())
    for place, _ in zip(written, range(_MOST_TITLES), strict=False):
        words = lines[place].split(maxsplit=LENGTH)[:LENGTH]
        numbers = list(filter(_NUMBER.fullmatch, words))
        if len(numbers) > LENGTH // 2 and numbers[-2:] not in (["29", "30"], ["30", "31"]):
            return place
    raise InputError(f"not a match file, SGF or a table of {LENGTH} numbers and a label, in UTF-8")


def _parse(
    lines: list[str], first: int, report: FileReport
) -> tuple[Indices, NDArray[np.float64], Indices]:
    """The line number, the inputs and the label of each row that has them."""
    split = [(at, line.rsplit(None, 1)) for at, line in enumerate(lines, start=first)]
    rows = [(at, words[0], _label(words[-1]) if words[1:] else -1) for at, words in split if words]
    good = [row for row in rows if row[2] >= 0]
    if (table := _numbers([row[1] for row in good])) is None:
        good = [row for row in good if _numbers([row[1]]) is not None]
        table = _numbers([row[1] for row in good])
    assert table is not None
    places, labels = (np.array([row[at] for row in good], np.int64) for at in (0, 2))
    for at in np.setdiff1d([row[0] for row in rows], places):
        report.skip(at, _unreadable(lines[at - first]) if report.skipped < LISTED else "")
    return places, table, labels


def _numbers(lines: list[str]) -> NDArray[np.float64] | None:
    try:
        table = np.loadtxt(lines, comments=None, ndmin=2) if lines else np.empty((0, LENGTH))
    except ValueError:
        return None
    return table if table.shape == (len(lines), LENGTH) else None


@lru_cache(2**12)
def _label(word: str) -> int:
    """Return the index in `LABELS` of a label given by number or by name, or -1 if unknown."""
    try:
        index = whole_number(word, "the label")
    except InputError:
        return _INDICES.get(word.removesuffix("*"), -1)
    return index if 0 <= index < len(LABELS) else -1


def _unreadable(line: str) -> str:
    words = line.split(maxsplit=4 * LENGTH)
    if len(words) != LENGTH + 1:
        count = f"over {4 * LENGTH}" if len(words) > 4 * LENGTH else len(words)
        return f"the row has {count} filled cells; it needs {LENGTH} numbers and a label"
    for place, word in enumerate(words[:-1], start=1):
        try:
            whole_number(word, f"number {place}")
        except InputError as error:
            return str(error)
    return f"the label is {words[-1]!r:.40}, expected a step such as 24/18, or 0 to 600"


def _check(
    places: Indices,
    table: NDArray[np.float64],
    labels: Indices,
    black_first: bool,
    report: FileReport,
) -> Dataset:
    fine = valid(table, black_first)
    for row in np.flatnonzero(~fine):
        report.skip(places[row], fault(table[row], black_first) if report.skipped < LISTED else "")
    turns, places, labels = from_lines(table[fine], black_first), places[fine], labels[fine]
    turns = turns._replace(dice=np.sort(turns.dice)[:, ::-1])
    codes, legal = steps_named(turns, labels)
    for row in np.flatnonzero(~legal):
        high, low = turns.dice[row]
        reason = f"{LABELS[labels[row]]} does not begin a legal play with dice {high} and {low}"
        report.skip(places[row], reason)
    whole, matches = np.zeros(len(codes), np.bool_), np.zeros(len(codes), np.uint64)
    return Dataset(*turns, codes, whole, matches)[legal]


def _boundaries(rows: Dataset) -> list[int]:
    """Return the rows at which to cut a table into runs.

    A run begins at an opening position, so that a game is seldom both trained on and held out.
    """
    found = [0]
    for opening in [*np.flatnonzero((rows.boards == START).all(axis=1)).tolist(), len(rows)]:
        found += range(found[-1] + LONGEST, opening, LONGEST)
        if opening - found[-1] >= (1 if opening == len(rows) else SHORTEST):
            found.append(opening)
    return found
