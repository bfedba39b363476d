"""Files of people's games, read and replayed.

A plain file has a game on each line, as the names of its actions and of any dice. A client's log
has JSON objects, one a line, run together or in an array. An entry that is not a legal game becomes
a `Problem`, and the rest are read.
"""

import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from selfplay_common.errors import InputError
from selfplay_rules.engine.engine import Engine, States
from selfplay_rules.engine.notation import Notation

SIZE_LIMIT = 32 * 2**20
"""The most bytes in the files of one review."""
ENTRY_LIMIT = 2**14
"""The most characters in one game's JSON object."""
MOST_PROBLEMS = 50_000
"""A file with more bad entries than this is refused, which bounds the work on a wrong file."""
DRAW = -1
"""The `winner` of a drawn game."""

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
    """Every side's actions from the start position, and the outcomes of any dice."""
    human: int | None = None
    """The person's seat, if a model had the other."""
    winner: int | None = None
    """The winner's seat or DRAW, if the entry says that the game was finished."""
    game_id: str | None = None
    """The game's id exactly as the log gives it, so it is not safe to print."""


@dataclass(frozen=True)
class Log:
    """Legal games, and what else the file held, each in the file's order."""

    games: list[LoggedGame]
    problems: list[Problem]
    positions: States
    """The positions of each game in turn: the one before every move, and then the last."""
    bounds: NDArray[np.int64]
    """Game `g` has the rows from `bounds[g]` up to `bounds[g + 1]`."""
    game_files: Sequence[str] = ()
    problem_files: Sequence[str] = ()
    """With `game_files`, the file that each came from, where several were read."""


Entry = dict[str, object]


class LogReader:
    """A game whose client has more to say about an entry overrides the public methods."""

    def __init__(self, notation: Notation) -> None:
        self._notation, self._engine = notation, notation.engine

    def read(self, files: Mapping[str, bytes]) -> Log:
        """Raises InputError if there is no game. Of several files, one with none is one problem."""
        games, problems = list[tuple[str, LoggedGame]](), list[tuple[str, Problem]]()
        several = len(files) > 1
        for name, data in files.items():
            found, faults = self._games_in(data)
            if len(faults) > MOST_PROBLEMS and not several:
                raise self.refusal(f"over {MOST_PROBLEMS:,} entries are not games", faults)
            if several and (not found or len(faults) > MOST_PROBLEMS):
                found, faults = [], faults[:1] or [Problem(Place(1, 1), "the file is empty")]
            games += [(name, game) for game in found]
            problems += [(name, problem) for problem in faults]
        positions, lengths, broken = replay(self._engine, [game for _, game in games])
        broken |= self.explain({number: games[number][1] for number in broken})
        problems += [(games[at][0], Problem(games[at][1].place, broken[at])) for at in broken]
        problems.sort()
        legal = np.isin(np.arange(len(games)), list(broken), invert=True)
        if not (games := [game for game, kept in zip(games, legal, strict=True) if kept]):
            file = f"{problems[0][0]!r}, " if several else ""
            raise self.refusal(
                f"holds no game of {self._engine.name}", [p for _, p in problems], file
            )
        return Log(
            [game for _, game in games],
            [problem for _, problem in problems],
            positions[np.repeat(legal, lengths)],
            np.cumsum([0, *lengths[legal]]),
            [name for name, _ in games if several],
            [name for name, _ in problems if several],
        )

    def check(self, entry: Entry) -> None:
        for key in ("moves", "human_player", "winner"):
            if key not in entry:
                raise InputError(f"{key!r} is missing")

    def explain(self, broken: Mapping[int, LoggedGame]) -> dict[int, str]:
        """Better causes for any of these games that break the rules."""
        return {}

    def refusal(self, cause: str, problems: Sequence[Problem], file: str = "") -> InputError:
        return InputError(f"{cause} ({file}{problems[0]})" if problems else cause)

    def _games_in(self, data: bytes) -> tuple[list[LoggedGame], list[Problem]]:
        """The entries that have the form of a game, and the others until they are too many."""
        games, problems = list[LoggedGame](), list[Problem]()
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace").read()
        lines = ((Place(at, 1), line) for at, line in enumerate(text.split("\n"), 1))
        is_json = "{" in text
        for place, entry in _entries(text) if is_json else lines:
            try:
                if is_json:
                    games.append(self._logged(place, entry))
                elif moves := self._notation.actions(str(entry)):
                    games.append(LoggedGame(place, moves))
            except InputError as error:
                problems.append(Problem(place, str(error)))
                if len(problems) > MOST_PROBLEMS:
                    break
        return games, problems

    def _logged(self, place: Place, entry: Entry | str) -> LoggedGame:
        if isinstance(entry, str):
            raise InputError(entry)
        self.check(entry)
        moves, name = entry["moves"], entry.get("game_id")
        if not isinstance(moves, list):
            raise InputError("'moves' must be a list of actions")
        sizes = self._engine.sizes
        actions = range(max(sizes.actions, sizes.outcomes))
        return LoggedGame(
            place,
            [_one_of(actions, move, f"move {number}") for number, move in enumerate(moves, 1)],
            _one_of(range(sizes.seats), entry["human_player"], "'human_player'"),
            _one_of(range(DRAW, sizes.seats), entry["winner"], "'winner'"),
            name if isinstance(name, str) else None,
        )


def _entries(text: str) -> Iterator[tuple[Place, Entry | str]]:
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


def _one_of(allowed: range, value: object, what: str) -> int:
    if isinstance(value, float) and value.is_integer() and int(value) in allowed:
        return int(value)
    if isinstance(value, list | dict):
        shown = "a list" if isinstance(value, list) else "an object"
    else:
        shown = f"{value:g}" if isinstance(value, float) else f"{json.dumps(value):.40}"
    raise InputError(f"{what} is {shown}, expected a number from {allowed[0]} to {allowed[-1]}")


def replay(
    engine: Engine, games: Sequence[LoggedGame]
) -> tuple[States, NDArray[np.int64], dict[int, str]]:
    """Every game's positions, how many each has, and the fault of each that breaks the rules."""
    lengths = np.array([len(game.moves) + 1 for game in games], np.int64)
    positions, faults = engine.start(int(lengths.sum())), dict[int, str]()
    actions = np.array([action for game in games for action in (*game.moves, 0)], np.int64)
    firsts, live = np.cumsum(lengths) - lengths, np.arange(len(games))
    played = 0
    while len(live := live[lengths[live] > played + 1]):
        rows = firsts[live] + played
        allowed, played = engine.allows(positions[rows], actions[rows]), played + 1
        for row, game in zip(rows[~allowed], live[~allowed].tolist(), strict=True):
            state, action = positions[row, None], actions[row]
            names = engine.outcome_names if engine.at_chance(state)[0] else engine.action_names
            name = names[action] if action < len(names) else "unknown"
            over = engine.finished(state)[0]
            why = "comes after the end of the game" if over else "is not legal there"
            faults[game] = f"move {played}, {name} (action {action}), {why}"
        live, rows = live[allowed], rows[allowed]
        positions[rows + 1] = engine.play(positions[rows], actions[rows])
    finals = positions[firsts + lengths - 1]
    best = (scores := engine.scores(finals)) == scores.max(axis=1, keepdims=True)
    winners = np.where(best.sum(axis=1) > 1, DRAW, best.argmax(axis=1))
    for number, (game, over) in enumerate(zip(games, engine.finished(finals), strict=True)):
        if game.winner is not None and not over:
            faults.setdefault(number, f"the game is not over after its {len(game.moves)} moves")
        elif game.winner not in (None, winners[number]):
            cause = f"'winner' is {game.winner}, but the moves make it {winners[number]}"
            faults.setdefault(number, cause)
    return positions, lengths, faults
