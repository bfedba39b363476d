"""The client's game logs, read and replayed.

The desktop writes a JSON object a line. The browser posts the same objects with no newline, so
they may come run together or as one array. An entry that is not a whole, legal game becomes a
`Problem`, and the rest are read.
"""

import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product, starmap
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mancala.engine import rules
from mancala.engine.rules import Positions
from mancala.engine.variant import PITS, STONES, Variant
from selfplay_common.errors import InputError
from selfplay_common.reading import naming, read_file

SIZE_LIMIT = 32 * 2**20
"""The most bytes in a log, which is about 130,000 games."""
ENTRY_LIMIT = 2**14
"""The most characters in one game's JSON object."""
MOST_PROBLEMS = 50_000
"""A file with more bad entries than this is refused, which bounds the work on a wrong file."""
MOST_RETRIED = 100
"""The most illegal games that are tried in the other variants."""
DRAW = -1
"""The client's `winner` of a drawn game."""

_JUDGES = {Variant(6, 4): "champion", Variant(6, 6): "kalah66"}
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
    game_files: Sequence[str] = ()
    problem_files: Sequence[str] = ()
    """With `game_files`, the file that each came from, where several were read."""


def read_log(path: Path, variant: Variant) -> Log:
    with naming(path):
        return parse_log(read_file(path, SIZE_LIMIT), variant)


def parse_log(data: bytes, variant: Variant) -> Log:
    """Read and replay the games of a log. Raises InputError if `data` holds no game at all."""
    return parse_logs({"": data}, variant)


def parse_logs(files: Mapping[str, bytes], variant: Variant) -> Log:
    """As `parse_log`, for the contents of files by name. One that holds no game is one problem."""
    games, problems = list[tuple[str, LoggedGame]](), list[tuple[str, Problem]]()
    several = len(files) > 1
    for name, data in files.items():
        found, faults = _read(data, variant)
        if len(faults) > MOST_PROBLEMS and not several:
            cause = f"over {MOST_PROBLEMS:,} entries are not games"
            raise _refusal(cause, [(name, problem) for problem in faults], several)
        if several and (not found or len(faults) > MOST_PROBLEMS):
            found, faults = [], faults[:1] or [Problem(Place(1, 1), "the file is empty")]
        games += [(name, game) for game in found]
        problems += [(name, problem) for problem in faults]
    positions, lengths, broken = _replay([game for _, game in games], variant)
    fitting = _other_variants({number: games[number][1] for number in broken}, variant)
    for number, cause in broken.items():
        if other := fitting.get(number):
            cause = f"its moves make a whole game of {other.name}, so {_advice(other)}"
        problems.append((games[number][0], Problem(games[number][1].place, cause)))
    problems.sort()
    whole = np.isin(np.arange(len(games)), list(broken), invert=True)
    games = [game for game, kept in zip(games, whole, strict=True) if kept]
    if not games:
        raise _refusal(f"holds no game of {variant.name}", problems, several)
    return Log(
        [game for _, game in games],
        [problem for _, problem in problems],
        positions[np.repeat(whole, lengths)],
        np.cumsum([0, *lengths[whole]]),
        [name for name, _ in games if several],
        [name for name, _ in problems if several],
    )


def _read(data: bytes, variant: Variant) -> tuple[list[LoggedGame], list[Problem]]:
    """The entries that have the form of a game, and the others until they are too many."""
    games, problems = list[LoggedGame](), list[Problem]()
    for place, entry in _entries(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace").read()):
        try:
            games.append(_game(place, entry, variant))
        except InputError as error:
            problems.append(Problem(place, str(error)))
            if len(problems) > MOST_PROBLEMS:
                break
    return games, problems


def _refusal(cause: str, problems: Sequence[tuple[str, Problem]], several: bool) -> InputError:
    """`problems` come with the names of their files."""
    if any(problem.cause == _TELEMETRY for _, problem in problems):
        return InputError(f"{_TELEMETRY} log: the games are in mancala_games.jsonl")
    if not problems:
        return InputError(cause)
    name, first = problems[0]
    return InputError(f"{cause} ({name!r}, {first})" if several else f"{cause} ({first})")


def _advice(variant: Variant) -> str:
    model = _JUDGES.get(variant)
    return f"review it with {f'--model {model}' if model else 'a --model of that variant'}"


def _other_variants(games: Mapping[int, LoggedGame], variant: Variant) -> dict[int, Variant]:
    """For the first few of some games that break the rules, a variant in which they do not."""
    found, some = dict[int, Variant](), dict(islice(games.items(), MOST_RETRIED))
    for other in (*_JUDGES, *starmap(Variant, product(PITS, STONES, (False, True)))):
        left = [n for n in some if n not in found and max(some[n].moves, default=0) < other.pits]
        if left and other != variant:
            broken = _replay([some[number] for number in left], other)[2]
            found |= {number: other for at, number in enumerate(left) if at not in broken}
    return found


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
    if (other := _recorded_variant(entry)) and other != variant:
        raise InputError(f"this is a game of {other.name}, so {_advice(other)}")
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


def _recorded_variant(entry: dict[str, object]) -> Variant | None:
    """A name that is not one of ours says nothing about the game."""
    try:
        return Variant.named(str(entry.get("variant")).strip().lower())
    except InputError:
        return None


def usual_judge(files: Iterable[bytes]) -> str | None:
    """The shipped model for the variant that most games record, or None if most record none."""
    names = Counter[bytes]()
    for data in files:
        names.update(recorded := re.findall(rb'"variant"\s*:\s*"([^"]*)"', data))
        names[b""] += data.count(b'"moves"') - len(recorded)
    commonest = max(names, key=names.__getitem__, default=b"").strip().lower()
    return next((_JUDGES[one] for one in _JUDGES if one.name.encode() == commonest), None)


def _one_of(allowed: range, value: object, what: str) -> int:
    if isinstance(value, float) and value.is_integer() and int(value) in allowed:
        return int(value)
    if isinstance(value, list | dict):
        shown = "a list" if isinstance(value, list) else "an object"
    else:
        shown = f"{value:g}" if isinstance(value, float) else f"{json.dumps(value):.40}"
    raise InputError(f"{what} is {shown}, expected a number from {allowed[0]} to {allowed[-1]}")


def _replay(
    games: list[LoggedGame], variant: Variant
) -> tuple[Positions, NDArray[np.int64], dict[int, str]]:
    """Every game's positions, how many each has, and the fault of each that breaks the rules."""
    lengths = np.array([len(game.moves) + 1 for game in games], np.int64)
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
    return positions, lengths, faults
