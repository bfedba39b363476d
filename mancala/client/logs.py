"""The client's game logs, read and replayed.

The desktop writes a JSON object a line. The browser posts the same objects with no newline, so
they may come run together or as one array. An entry that is not a whole, legal game becomes a
`Problem`, and the rest are read.
"""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mancala.engine import rules
from mancala.engine.rules import Positions
from mancala.engine.variant import Variant
from selfplay_common.errors import InputError
from selfplay_common.reading import naming, read_file

SIZE_LIMIT = 32 * 2**20
"""The most bytes in a log, which is about 130,000 games."""
ENTRY_LIMIT = 2**14
"""The most characters in one game's JSON object."""
MOST_PROBLEMS = 50_000
"""A file with more bad entries than this is refused, which bounds the work on a wrong file."""
DRAW = -1
"""The client's `winner` of a drawn game."""

_TELEMETRY = "this is the client's search telemetry, not a game"
_BETWEEN = re.compile(r"[\s,\[\]\ufeff]*")
# After a broken entry: the next object, or the next line that is not the inside of an indented one.
_RESUME = re.compile(r'\{\s*"|^(?=[^\s}\]])', re.MULTILINE)
# All numbers as floats: 4.0 is what a data frame makes of 4, and true must not pass for 1.
_DECODER = json.JSONDecoder(parse_int=float, parse_constant=str)


class Place(NamedTuple):
    """Where an entry begins, both counted from 1."""

    line: int
    column: int

    def __str__(self) -> str:
        return f"line {self.line}" + f", column {self.column}" * (self.column > 1)


class Problem(NamedTuple):
    place: Place
    cause: str
    """What is wrong with the entry, in printable ASCII whatever the log holds."""

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"


class LoggedGame(NamedTuple):
    place: Place
    moves: list[int]
    """Both sides' actions from the start position."""
    human: int
    """The person's seat. The model had the other."""
    winner: int
    """The winner's seat, or DRAW."""
    game_id: str | None
    """The game's id exactly as the log gives it, so it is not safe to print."""


@dataclass(frozen=True)
class Log:
    """Whole, legal games, and what else the file held, each in the file's order."""

    games: list[LoggedGame]
    problems: list[Problem]
    positions: Positions
    """The positions of each game in turn: the one before every move, then the finished board."""
    bounds: NDArray[np.int64]
    """Game `g` has the rows from `bounds[g]` up to `bounds[g + 1]`."""


def read_log(path: Path, variant: Variant) -> Log:
    with naming(path):
        return parse_log(read_file(path, SIZE_LIMIT), variant)


def parse_log(data: bytes, variant: Variant) -> Log:
    """Read and replay the games of a log. Raises InputError if `data` holds no game at all."""
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace").read()
    games, problems = list[LoggedGame](), list[Problem]()
    for place, entry in _entries(text):
        try:
            games.append(_game(place, entry, variant))
        except InputError as error:
            problems.append(Problem(place, str(error)))
            if len(problems) > MOST_PROBLEMS:
                raise _refusal(f"over {MOST_PROBLEMS:,} entries are not games", problems) from error
    lengths = np.array([len(game.moves) + 1 for game in games], np.int64)
    positions, faults = _replay(games, lengths, variant)
    problems = sorted(problems + [Problem(games[game].place, faults[game]) for game in faults])
    whole = np.isin(np.arange(len(games)), list(faults), invert=True)
    if not whole.any():
        raise _refusal(f"holds no game of {variant.name}", problems)
    return Log(
        [game for game, kept in zip(games, whole, strict=True) if kept],
        problems,
        positions[np.repeat(whole, lengths)],
        np.cumsum([0, *lengths[whole]]),
    )


def _refusal(cause: str, problems: list[Problem]) -> InputError:
    if any(problem.cause == _TELEMETRY for problem in problems):
        return InputError(f"{_TELEMETRY} log: the games are in mancala_games.jsonl")
    return InputError(f"{cause} ({problems[0]})" if problems else cause)


def _entries(text: str) -> Iterator[tuple[Place, dict[str, object] | str]]:
    """Each object of `text`, or the reason why what stands there is not one."""
    at = counted = line_start = 0
    line = 1
    while (gap := _BETWEEN.match(text, at)) and (at := gap.end()) < len(text):
        line += text.count("\n", counted, at)
        line_start, counted = max(line_start, text.rfind("\n", counted, at) + 1), at
        place = Place(line, at - line_start + 1)
        if text[at] != "{":
            yield place, "not a JSON object in UTF-8"
        else:
            try:
                # A slice, since an error costs the decoder a pass over all the text before it.
                entry, length = _DECODER.raw_decode(text[at : at + ENTRY_LIMIT])
            except json.JSONDecodeError as error:
                yield place, _broken(error)
            except RecursionError:
                yield place, "the JSON is nested too deeply"
            else:
                yield place, entry
                at += length
                continue
        resumed = _RESUME.search(text, at + 1)
        at = resumed.start() if resumed else len(text)


def _broken(error: json.JSONDecodeError) -> str:
    if len(error.doc) == ENTRY_LIMIT and "}" not in error.doc:
        return f"cut off, or longer than the limit of {ENTRY_LIMIT} characters"
    return f"cut off, or not valid JSON ({error.msg.removesuffix(' at').removesuffix(' starting')})"


def _game(place: Place, entry: dict[str, object] | str, variant: Variant) -> LoggedGame:
    if isinstance(entry, str):
        raise InputError(entry)
    if "move" in entry and "moves" not in entry:
        raise InputError(_TELEMETRY)
    for key in ("moves", "human_player", "winner"):
        if key not in entry:
            raise InputError(f"{key!r} is missing")
    moves, name = entry["moves"], entry.get("game_id")
    if not isinstance(moves, list):
        raise InputError("'moves' must be a list of actions")
    actions = range(variant.pits)
    return LoggedGame(
        place,
        [_one_of(actions, move, f"move {number}") for number, move in enumerate(moves, start=1)],
        _one_of(range(2), entry["human_player"], "'human_player'"),
        _one_of(range(DRAW, 2), entry["winner"], "'winner'"),
        name if isinstance(name, str) else None,
    )


def _one_of(allowed: range, value: object, what: str) -> int:
    if isinstance(value, float) and value.is_integer() and int(value) in allowed:
        return int(value)
    if isinstance(value, list | dict):
        shown = "a list" if isinstance(value, list) else "an object"
    else:
        shown = f"{value:g}" if isinstance(value, float) else f"{json.dumps(value):.40}"
    raise InputError(f"{what} is {shown}, expected a number from {allowed[0]} to {allowed[-1]}")


def _replay(
    games: list[LoggedGame], lengths: NDArray[np.int64], variant: Variant
) -> tuple[Positions, dict[int, str]]:
    """Every game's `lengths` positions, and the fault of each game that breaks the rules."""
    positions, faults = variant.start(int(lengths.sum())), dict[int, str]()
    actions = np.array([action for game in games for action in (*game.moves, 0)], np.int64)
    firsts, live = np.cumsum(lengths) - lengths, np.arange(len(games))
    played = 0
    while len(live := live[lengths[live] > played + 1]):
        rows = firsts[live] + played
        allowed, played = positions[rows, actions[rows]] > 0, played + 1
        for game, row in zip(live[~allowed], rows[~allowed], strict=True):
            why = "the game is over" if rules.finished(positions[[row]])[0] else "that pit is empty"
            faults[int(game)] = f"move {played}, action {actions[row]}, is illegal: {why}"
        live, rows = live[allowed], rows[allowed]
        positions[rows + 1] = rules.play(positions[rows], actions[rows], variant)
    finals = positions[firsts + lengths - 1]
    leads = rules.margins(finals)
    winners = np.where(leads == 0, DRAW, finals[:, -1].astype(int) ^ (leads < 0))
    for number, (game, over) in enumerate(zip(games, rules.finished(finals), strict=True)):
        if not over:
            faults.setdefault(number, f"the game is not over after its {len(game.moves)} moves")
        elif game.winner != winners[number]:
            cause = f"'winner' is {game.winner}, but the moves make it {winners[number]}"
            faults.setdefault(number, cause)
    return positions, faults
