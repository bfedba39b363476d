"""Files of positions: suites of solved ones, and lists to start from or to hold out."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from selfplay_common.arrays import Floats
from selfplay_common.errors import InputError
from selfplay_common.reading import naming
from selfplay_common.user_files import UserFile
from selfplay_rules.engine.engine import Engine
from selfplay_rules.engine.notation import parse_position, states_from
from selfplay_rules.engine.states import OVER, States

Row = TypeVar("Row")
UNNAMED = "all"


@dataclass(frozen=True)
class Suite:
    states: States
    outcomes: Floats
    """(n, actions): the mover's result with perfect play after each action, or NaN if illegal."""
    sets: NDArray[np.str_]
    """The name of the set that each row belongs to."""

    def mistakes(self, actions: NDArray[np.int64]) -> dict[str, float]:
        """The shares of rows in which an action does worse than the best one.

        `mistakes` is the mean of the sets' shares. `critical_mistakes` counts only the rows whose
        actions differ in outcome.
        """
        best, worst = np.nanmax(self.outcomes, axis=1), np.nanmin(self.outcomes, axis=1)
        wrong, found = self.outcomes[np.arange(len(actions)), actions] < best, dict[str, float]()
        for measure, counted in (("mistakes", True), ("critical_mistakes", worst < best)):
            rows = {name: counted & (self.sets == name) for name in dict.fromkeys(self.sets)}
            shares = {name: float(wrong[some].mean()) for name, some in rows.items() if some.any()}
            found |= {measure: float(np.mean([*shares.values()]))} if shares else {}
            found |= {f"{measure}/{name}": shares[name] for name in shares if len(rows) > 1}
        return found


def read_suite(engine: Engine, path: str | Path) -> Suite:
    """A file of JSON lines, each with a position, its `outcomes`, and perhaps its `set`."""

    def solved(line: str) -> tuple[States, list[float], str]:
        state = _state(engine, row := _object(line))
        outcomes = _outcomes(row.get("outcomes"), engine.fields(state)["legal"][0])
        return state[0], outcomes, str(row.get("set") or UNNAMED)

    text = UserFile.read(path).text
    with naming(path):
        states, outcomes, sets = zip(*_each_line(text, solved), strict=True)
    return Suite(np.array(states), np.array(outcomes, np.float32), np.array(sets))


def read_positions(engine: Engine, text: str) -> States:
    """Unfinished positions, each on a line as text or as a row of a suite."""

    def position(line: str) -> States:
        return _state(engine, _object(line) if line.startswith("{") else {"position": line})

    return np.concatenate(_each_line(text, position))


def _each_line(text: str, read: Callable[[str], Row]) -> list[Row]:
    rows = []
    for number, line in enumerate(text.splitlines(), start=1):
        if line.strip(" \t,;"):
            with naming(f"line {number}"):
                rows.append(read(line.strip()))
    if not rows:
        raise InputError("holds no positions")
    return rows


def _object(line: str) -> dict[str, Any]:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not one JSON object ({error})") from error
    if not isinstance(row, dict):
        raise InputError("expected a JSON object")
    return {key.strip().lower(): value for key, value in row.items()}


def _state(engine: Engine, row: dict[str, Any]) -> States:
    given = row.get("position", row.get("moves"))
    if isinstance(given, list) and "position" in row:
        state = states_from(engine, [given])
    elif isinstance(given, str | int | list):  # A data frame makes a number of "4453".
        state = parse_position(
            engine, " ".join(map(str, given)) if isinstance(given, list) else str(given)
        )
    else:
        raise InputError("expected the position under 'position' or 'moves'")
    if state[0, OVER]:
        raise InputError("the game is over, so there is no move to make")
    return state


def _outcomes(given: object, legal: NDArray[np.bool_]) -> list[float]:
    if not (isinstance(given, list) and len(given) == len(legal)):
        raise InputError(
            f"'outcomes' must be a list with an entry for each of {len(legal)} actions"
        )
    for action, (outcome, allowed) in enumerate(zip(given, legal, strict=True)):
        is_number = type(outcome) in (int, float) and abs(outcome) < 1e30
        if not (is_number if allowed else outcome is None):
            wanted = "a number, since it is legal" if allowed else "null, since it is illegal"
            raise InputError(f"the outcome of action {action} must be {wanted}")
    return [np.nan if outcome is None else outcome for outcome in given]
