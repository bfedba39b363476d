"""Files with a position on each line: suites, and lists to start from or to hold out."""

import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from selfplay_common.errors import InputError
from selfplay_common.files import write_atomically
from selfplay_common.reading import gunzip, naming, read_file
from selfplay_rules.engine.engine import Mask, States
from selfplay_rules.engine.notation import STARTS_VERSION, Notation
from selfplay_rules.engine.suite import Suite

Row = TypeVar("Row")
SIZE_LIMIT = 64 * 2**20
"""The most bytes in a file, compressed or not."""
LINE_LIMIT = 2**16


def read_suite(notation: Notation, path: str | Path) -> Suite:
    """JSON lines, each with a position, its `outcomes`, and perhaps its `set`."""
    engine = notation.engine

    def solved(line: str) -> tuple[States, list[float], str]:
        state = _unfinished(notation, row := _object(line))
        outcomes = _outcomes(row.get("outcomes"), engine.legal(state)[0], engine.stakes)
        return state[0], outcomes, str(row.get("set") or "all")

    with naming(path):
        data = read_file(Path(path), SIZE_LIMIT)
        data = gunzip(data, SIZE_LIMIT) if str(path).lower().endswith(".gz") else data
        states, outcomes, sets = zip(*_each_line(data, solved), strict=True)
    return Suite(np.array(states), np.array(outcomes, np.float32), np.array(sets))


def read_positions(notation: Notation, data: bytes) -> States:
    """Unfinished positions, each on a line as text or as a JSON object."""

    def position(line: str) -> States:
        return _unfinished(notation, _object(line) if line.startswith("{") else {"position": line})

    return np.concatenate(_each_line(data, position))


def encode_starts(notation: Notation, states: States) -> bytes:
    """Each line stands alone, so files can be joined end to end."""
    rows = (notation.start_row(state[None]) for state in states)
    return "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows).encode()


def write_starts(notation: Notation, states: States, path: Path) -> int:
    """Write the positions for `selfplay.start_file`, if there are any, and count them."""
    check_starts_file(notation, path)
    if len(states):
        with naming(path):
            write_atomically(path, encode_starts(notation, states))
    return len(states)


def check_starts_file(notation: Notation, path: Path) -> None:
    """Raise InputError unless `path` can be written without losing a file of another kind."""
    with naming(path):
        if path.suffix.lower() != ".jsonl":
            raise InputError("--save-starts takes a file that ends in .jsonl")
        if not path.parent.is_dir():
            raise InputError("its folder does not exist")
        lines = read_file(path, SIZE_LIMIT).splitlines() if path.exists() else []
        fields = notation.start_row(notation.engine.start()).keys()
        try:
            holds_starts = all(json.loads(line).keys() == fields for line in lines if line.strip())
        except (ValueError, AttributeError, RecursionError):
            holds_starts = False
        if not holds_starts:
            raise InputError("is not a file of start positions: give --save-starts another file")


def _each_line(data: bytes, read: Callable[[str], Row]) -> list[Row]:
    rows = []
    for number, line in enumerate(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace"), 1):
        if line.strip(" \t\n,;"):
            with naming(f"line {number}"):
                if len(line.rstrip("\n")) > LINE_LIMIT:
                    raise InputError(f"longer than the limit of {LINE_LIMIT} characters")
                rows.append(read(line.strip()))
    if not rows:
        raise InputError("holds no positions")
    return rows


def _object(line: str) -> dict[str, Any]:
    try:
        row = json.loads(line, parse_constant=str)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not one JSON object in UTF-8 ({error})") from error
    if not isinstance(row, dict):
        raise InputError("expected a JSON object")
    return {key.strip().lower(): value for key, value in row.items()}


def _unfinished(notation: Notation, row: dict[str, Any]) -> States:
    if (version := row.get("format_version", STARTS_VERSION)) != STARTS_VERSION:
        raise InputError(
            f"format_version is {version!a:.20}, and this release reads only {STARTS_VERSION}"
        )
    if notation.engine.finished(state := notation.read_row(row))[0]:
        raise InputError("the game is over, so there is no move to make")
    notation.check_rolled(state)
    return state


def _outcomes(given: object, legal: Mask, stakes: int) -> list[float]:
    if not (isinstance(given, list) and len(given) == len(legal)):
        raise InputError(
            f"'outcomes' must be a list with an entry for each of {len(legal)} actions"
        )
    for action, (outcome, allowed) in enumerate(zip(given, legal.tolist(), strict=True)):
        is_a_result = type(outcome) in (int, float) and abs(outcome) <= stakes
        if not (is_a_result if allowed else outcome is None):
            wanted = f"a number from {-stakes} to {stakes}" if allowed else "null, as it is illegal"
            raise InputError(f"the outcome of action {action} must be {wanted}")
    return [np.nan if outcome is None else outcome for outcome in given]
