"""Finding positions in what players paste: whole boards, analyses, links, or one on each line."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import chain
from urllib.parse import unquote

from selfplay_common.console import Silence
from selfplay_common.errors import InputError
from selfplay_common.numbers import PLAIN, split_numbers

NO_POSITION = (
    "found no position: expected an XGID, GNU Backgammon's position ID and match ID, an OGID, "
    "a FIBS board or a line of 31 numbers"
)


class IdFormat(Enum):
    XGID = auto()
    OGID = auto()
    FIBS = auto()
    GNU = auto()
    NUMBERS = auto()
    NONE = auto()
    """Text that came with no position."""


@dataclass(frozen=True)
class Written:
    """The part of a line that is meant as a position, though it may be a damaged one."""

    notation: IdFormat
    text: str = ""
    line: str = ""
    number: int = 0
    """The number of that line."""
    may_repeat: bool = False
    """Whether it stands where a second ID of the position before it would."""


Events = Iterator[Written | Silence]
_IDS = IdFormat.XGID, IdFormat.OGID, IdFormat.FIBS, IdFormat.GNU
_PATTERNS = [
    (IdFormat.FIBS, re.compile(r"(?<!\w)(board:\S.*:.*[^\s,;])", re.IGNORECASE)),
    (IdFormat.XGID, re.compile(r"(?<![\w-])([a-p-]{26}:[0-9-][\w:-]*)", re.IGNORECASE)),
    (IdFormat.XGID, re.compile(r"xgid\s*[=:]\s*(\S+)", re.IGNORECASE)),
    (IdFormat.OGID, re.compile(r"(?<!\w)(\w*:\w*:[WBND?][0-9]+[NOTP][\w:-]*)", re.IGNORECASE)),
    (IdFormat.OGID, re.compile(r"ogid\s*[=:]\s*(\S+)", re.IGNORECASE)),
]
_GNU_LABEL = re.compile(r"(?:gnu ?bg|backgammon|position|match)[ -]?id\b[^\w+/]*", re.IGNORECASE)
_BASE64 = re.compile(r"[A-Za-z0-9+/]{8,}")
# Each ID's last letters hold bits that are nearly always 0, which tells it from a word or a name.
_POSITION_ID = re.compile(r"(?=(?:[a-z]*[^a-z]){4}).{13}[AQgw]")
_MATCH_ID = re.compile(r".{9}A[AE][A-H]")
_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]+(\.0*)?|[+-]?[0-9.]+e\+[0-9]+", re.IGNORECASE)
_POINTS_IN_A_ROW = 12


def positions_in(text: str) -> list[Written]:
    """The positions in a whole text, where a line of numbers may be wrapped."""
    found = [one for one in positions_among(text.splitlines()) if one.notation in _IDS]
    return found or [Written(IdFormat.NUMBERS if _is_numbers(text) else IdFormat.NONE, text)]


def positions_among(lines: Iterable[str | Silence], typed: bool = False) -> Iterator[Written]:
    """Each position as soon as it is whole. The text around an ID is passed over."""
    return _without_surroundings(_paired(_by_line(lines), typed))


def _by_line(lines: Iterable[str | Silence]) -> Events:
    number = 1
    try:
        for line in lines:
            if isinstance(line, Silence):
                yield line
            elif line.strip(" \t,;"):
                yield Written(*_find(line), line, number)
            number += isinstance(line, str)
    except InputError as error:
        raise InputError(f"line {number}: {error}") from error


def _paired(events: Events, typed: bool) -> Events:
    """Join a position ID and a match ID that have a line each.

    A position ID is also a position by itself. If it is all that its line holds, it does not wait
    for more to be sent. If it has a label, it waits for one long silence, or for two in a terminal,
    which holds back the last line of a paste until Enter. A match ID that comes later than that
    still completes it.
    """
    half, patience, is_waiting = Written(IdFormat.NONE), 0, False
    for event in events:
        if isinstance(event, Silence):
            patience -= event is Silence.LONG
            if is_waiting and patience > 0:
                continue
        elif _is_half(half) and _is_half(event) and (len(half.text) > 12) != (len(event.text) > 12):
            event, is_waiting = replace(event, text=f"{half.text}:{event.text}"), False
        if is_waiting:
            yield half
        if is_waiting := isinstance(event, Written) and _is_half(event):
            patience = 0 if event.line.strip() == event.text else 1 + typed
        else:
            yield event
        half = event if isinstance(event, Written) else half
    if is_waiting:
        yield half


def _is_half(written: Written) -> bool:
    return written.notation is IdFormat.GNU and ":" not in written.text


def _without_surroundings(events: Events) -> Iterator[Written]:
    """Drop the text that arrives together with an ID. Of any other text, give the first line."""
    stray, follows_id = None, False
    before = last = Written(IdFormat.XGID)
    for event in chain(events, [Silence.LONG]):
        if isinstance(event, Silence):
            if stray and event is Silence.LONG:
                yield stray
                stray = None
            follows_id = False
            continue
        if event.notation is IdFormat.NONE:
            stray = stray if stray or follows_id else event
            before, last = last, event
            continue
        if stray and event.notation is IdFormat.NUMBERS:
            yield stray
        # BGBlitz, whose labels have hyphens, and our own commands write two IDs under a board.
        is_second = {last.notation, event.notation} == {IdFormat.GNU, IdFormat.XGID}
        has_board = before.notation is IdFormat.NONE or "-ID" in last.line
        yield replace(event, may_repeat=is_second and has_board)
        stray, follows_id, before, last = None, event.notation in _IDS, last, event


def _find(line: str) -> tuple[IdFormat, str]:
    """The position on a line, or either one of GNU Backgammon's two IDs."""
    text = unquote(line).translate(PLAIN)
    for notation, pattern in _PATTERNS:
        if found := pattern.search(text):
            return notation, found[1]
    if _is_numbers(line):
        return IdFormat.NUMBERS, line
    ids = _gnu_ids(text)
    return IdFormat.GNU if ids else IdFormat.NONE, ":".join(ids)


def _is_numbers(line: str) -> bool:
    """Whether it is numbers, or mostly so, other than the points along the edge of a board."""
    words = split_numbers(line, 200)
    count = sum(bool(_WHOLE_NUMBER.fullmatch(word)) for word in words)
    return (
        count > max(_POINTS_IN_A_ROW, len(words) / 2) or 1 < count == len(words) < _POINTS_IN_A_ROW
    )


def _gnu_ids(text: str) -> list[str]:
    """The words with an ID's shape, and those in an ID's place, which may be damaged IDs."""
    places = {label.end() for label in _GNU_LABEL.finditer(text)}
    is_alone = bool(re.fullmatch(r"[\s,;]*[\w+/]{10,}(?:[:\s,;]+[\w+/]{8,})?[\s,;]*", text))
    found = []
    for word in _BASE64.finditer(text):
        is_placed = word.start() in places or (is_alone and not re.fullmatch(".[a-z]*", word[0]))
        is_shaped = _POSITION_ID.fullmatch(word[0]) or _MATCH_ID.fullmatch(word[0])
        if is_shaped or (is_placed and not word[0].isdigit()):
            found.append(word[0])
            places.add(word.end() + text.startswith(":", word.end()))
    return found
