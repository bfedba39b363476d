"""Tables of BackPolicy's 31 inputs and a label, a row for each step."""

from collections.abc import Iterator
from itertools import dropwhile, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from backgammon.engine.lines import LENGTH, fault, from_lines, valid
from backgammon.engine.notation import LABELS
from backgammon.engine.plays import Indices
from backgammon.engine.rules import START
from backgammon.importing.columns import Columns, label_index, plain
from backgammon.importing.labels import steps_named
from backgammon.importing.report import LISTED, FileReport
from backgammon.training.dataset import Dataset
from selfplay_common.errors import InputError
from selfplay_common.numbers import whole_number

SHORTEST, LONGEST = 10, 1000
"""A table has no matches, so it is cut into runs of about this many rows that stand in for them."""
MOST_STRAYS = 0.05
"""Of the rows that show an order of the bars, the share that may be mistyped to show the other."""
_BLOCK = 2**21
"""The number of characters that are read together."""


class _Rows(NamedTuple):
    places: Indices
    """The number of each row's line."""
    table: NDArray[np.int8]
    labels: Indices
    fits: NDArray[np.bool_]
    """(n, 2): whether a row is a turn with White's bar and count off first, and with Black's."""


def head(text: str) -> list[str]:
    """The first lines, which show what kind of table this is."""
    return next(_blocks(text), (1, []))[1]


def read_table(
    text: str, black_first: bool | None, report: FileReport, labels: str | None = None
) -> list[Dataset]:
    """The good rows, in runs that stand in for matches. Their `matches` column is left 0.

    `black_first` is the order of the bars, if neither the rows nor the titles show it. `labels` is
    the text of a second table, with the label of each row.
    """
    columns, blocks = Columns.of(head(text)), []
    told = False if columns.coloured else black_first
    given = iter(() if labels is None else _matching(labels, text, columns))
    for first, lines in _blocks(text, columns.titles):
        if not columns.usual:
            lines = list(_arranged(lines, first, columns, given, report))
        parsed = _parse(plain("\n".join(lines)).split("\n"), first, report)
        blocks.append(_valid_rows(*parsed, bool(told), report))
    order = _black_is_first(blocks, told)
    rows = Dataset.joined([_check(block, order, report) for block in blocks if len(block.places)])
    return [rows[start:end] for start, end in pairwise(_boundaries(rows))]


def _blocks(text: str, titles: int = 0) -> Iterator[tuple[int, list[str]]]:
    """The lines after the titles, a block at a time, and the number of its first."""
    start, first = 0, 1
    while start < len(text):
        end = text.find("\n", start + _BLOCK) + 1 or len(text)
        lines = text[start:end].split("\n")
        yield first + titles, lines[titles:]
        start, first, titles = end, first + len(lines) - 1, 0


def _matching(labels: str, text: str, columns: Columns) -> list[str]:
    """The words of a table of labels, which must be one for each row of `text`."""
    rows = [at for at, _ in _last_words(text, columns.titles)]
    found = list(dropwhile(lambda one: label_index(one[1]) < 0, _last_words(labels)))
    if columns.titles and len(found) == len(rows) + 1 and found[0][1] == "0":
        del found[0]  # It is the title that pandas gives to a column without a name.
    if len(found) != len(rows):
        raise InputError(f"it has {len(rows)} rows, but the file of its labels has {len(found)}")
    ours, theirs = np.diff(rows) > 1, np.diff([at for at, _ in found]) > 1
    if ours.any() and theirs.any() and (ours != theirs).any():
        raise InputError("it and the file of its labels have empty rows in different places")
    return [word for _, word in found]


def _last_words(text: str, titles: int = 0) -> Iterator[tuple[int, str]]:
    for first, lines in _blocks(text, titles):
        for at, line in enumerate(plain("\n".join(lines)).split("\n"), start=first):
            yield from ((at, word) for word in line.rsplit(maxsplit=1)[-1:])


def _arranged(
    lines: list[str], first: int, columns: Columns, labels: Iterator[str], report: FileReport
) -> Iterator[str]:
    """The lines as 31 inputs and a label. One that does not fit is skipped, and becomes empty."""
    for at, line in enumerate(lines, start=first):
        filled, cells = plain(line).strip(), columns.picked(line)
        label = next(labels, "") if filled else ""
        if filled and not cells:
            report.skip(at, f"the row does not have {columns.width} cells, as the others do")
        yield " ".join([*cells, label]) if cells else ""


def _parse(
    lines: list[str], first: int, report: FileReport
) -> tuple[Indices, NDArray[np.float64], Indices]:
    """The line number, the inputs and the label of each row that has them."""
    split = [(at, line.rsplit(None, 1)) for at, line in enumerate(lines, start=first)]
    rows = [(at, row[0], label_index(row[-1]) if row[1:] else -1) for at, row in split if row]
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


def _valid_rows(
    places: Indices,
    table: NDArray[np.float64],
    labels: Indices,
    black_first: bool,
    report: FileReport,
) -> _Rows:
    """Skip the rows that are a turn in neither order. `black_first` is for the reasons given."""
    fits = np.column_stack([valid(table, order) for order in (False, True)])
    fine = fits.any(axis=1)
    for row in np.flatnonzero(~fine):
        report.skip(places[row], fault(table[row], black_first) if report.skipped < LISTED else "")
    return _Rows(places[fine], table[fine].astype(np.int8), labels[fine], fits[fine])


def _black_is_first(blocks: list[_Rows], told: bool | None) -> bool:
    """The order of a whole table, from the rows that give each side 15 checkers in only one."""
    black, white = np.sum([(~block.fits).sum(axis=0) for block in blocks], axis=0)
    if min(white, black) > MOST_STRAYS * (white + black):
        raise InputError(
            f"the order of its bars and counts off is ambiguous: {white:,} rows are valid only "
            f"with White's first, and {black:,} only with Black's; give each order its own file"
        )
    if white or black:
        return bool(black > white)
    if told is None and any((one.table[:, 24] != one.table[:, 25]).any() for one in blocks):
        raise InputError(
            "the order of its bars and counts off is ambiguous, since every row is valid in both: "
            "give --white-first or --black-first"
        )
    return bool(told)


def _check(rows: _Rows, black_first: bool, report: FileReport) -> Dataset:
    fine = rows.fits[:, int(black_first)]
    for place in rows.places[~fine]:
        report.skip(place, "its bars and counts off are not in the order of the other rows")
    turns = from_lines(rows.table[fine], black_first)
    places, labels = rows.places[fine], rows.labels[fine]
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
