"""Suites of solved positions, and a network's scores on them. No run reads their labels."""

import io
import json
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mancala.client.alphabeta import client_alphabeta
from mancala.client.forward import Network
from mancala.client.puct import client_puct
from mancala.engine.features import features
from mancala.engine.notation import check_board
from mancala.engine.rules import Positions, legal, stones_left
from mancala.engine.variant import Variant
from selfplay_common.arrays import Floats
from selfplay_common.errors import InputError
from selfplay_common.reading import gunzip, naming, read_file

BUILT_IN = {"solved": Variant(6, 4), "openings": Variant(6, 4), "solved_6_6": Variant(6, 6)}

SIZE_LIMIT = 64 * 2**20
"""The most bytes in a suite, compressed or not, which is about 600,000 rows."""
LINE_LIMIT = 2**16
"""The most characters in one line of a suite."""
BATCH = 4096
SMALL_ENDGAME = 10
"""A long run meets most boards with this few stones in play, so built-in suites leave them out."""


@dataclass(frozen=True)
class Suite:
    """n positions, and what each action leads to for the mover under perfect play."""

    positions: Positions
    outcomes: Floats
    """(n, pits): 1, 0 or -1; NaN for an illegal action."""
    margins: Floats
    """(n, pits): the final margin; NaN for an illegal action, and in rows that give none."""

    def __len__(self) -> int:
        return len(self.positions)

    def above(self, stones: int) -> "Suite":
        """The rows with more than so many stones in play."""
        rows = stones_left(self.positions) > stones
        return Suite(self.positions[rows], self.outcomes[rows], self.margins[rows])

    def critical(self) -> NDArray[np.int64]:
        """The rows whose actions differ in outcome."""
        return np.flatnonzero(np.nanmin(self.outcomes, axis=1) < np.nanmax(self.outcomes, axis=1))

    def is_best(self, rows: NDArray[np.int64], actions: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Whether each action keeps its row's best outcome."""
        return np.asarray(self.outcomes[rows, actions] == np.nanmax(self.outcomes[rows], axis=1))


@dataclass(frozen=True)
class Scores:
    """Shares from 0 to 1, None where there was no row to score, and the rows behind them."""

    value: float | None
    """Of the rows that are not draws, those where the value has the outcome's sign."""
    policy: float | None
    """Of the rows whose actions differ in outcome, those where the top legal logit is a best."""
    puct: float | None
    """Of the same rows, those where the client's PUCT chooses a best action."""
    value_rows: int
    policy_rows: int
    puct_rows: int


def read_suite(name_or_path: Path | str, variant: Variant) -> Suite:
    """A built-in suite by its name, or a file of JSON lines, gzipped if it ends in `.gz`."""
    source = str(name_or_path)
    with naming(source):
        if source in BUILT_IN:
            if variant != BUILT_IN[source]:
                raise InputError(f"this suite is for {BUILT_IN[source].name}, not {variant.name}")
            data = (resources.files("mancala") / "suites" / f"{source}.jsonl.gz").read_bytes()
        elif not Path(source).exists():
            raise InputError(f"no such file; the built-in suites are {', '.join(BUILT_IN)}")
        else:
            data = read_file(Path(source), SIZE_LIMIT)
        if source in BUILT_IN or source.lower().endswith(".gz"):
            data = gunzip(data, SIZE_LIMIT)
        suite = _parse(data, variant)
    return suite.above(SMALL_ENDGAME) if source in BUILT_IN else suite


def score(network: Network, suite: Suite, variant: Variant, simulations: int = 200) -> Scores:
    """Score the network alone, and inside the client's PUCT unless `simulations` is 0."""
    logits = np.empty(suite.outcomes.shape, np.float32)
    values = np.empty(len(suite), np.float32)
    for first in range(0, len(suite), BATCH):
        rows = slice(first, first + BATCH)
        logits[rows], values[rows] = network(features(suite.positions[rows], variant))
    best = np.nanmax(suite.outcomes, axis=1)
    critical = suite.critical()
    top = np.where(legal(suite.positions), logits, -np.inf).argmax(axis=1)
    value = (np.sign(values) == best)[best != 0]
    policy = suite.is_best(critical, top[critical])
    puct = np.zeros(0, np.bool_)
    if simulations:
        chosen = client_puct(network, suite.positions[critical], variant, simulations).actions
        puct = suite.is_best(critical, chosen)
    return Scores(_share(value), _share(policy), _share(puct), len(value), len(policy), len(puct))


def alphabeta_score(network: Network, suite: Suite, variant: Variant, depth: int) -> float | None:
    """Of the critical rows, the share where the client's alpha-beta chooses a best action."""
    critical = suite.critical()
    chosen = client_alphabeta(network, suite.positions[critical], variant, depth).actions
    return _share(suite.is_best(critical, chosen))


def _share(right: NDArray[np.bool_]) -> float | None:
    return float(right.mean()) if len(right) else None


def _parse(data: bytes, variant: Variant) -> Suite:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        number = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {number}: not UTF-8 text") from error
    rows = []
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        if not line.isspace():
            with naming(f"line {number}"):
                rows.append(_parse_row(line, variant))
    if not rows:
        raise InputError("the suite holds no positions")
    boards, outcomes, margins = zip(*rows, strict=True)
    return Suite(
        np.array([[*board, 0] for board in boards], np.uint8),
        np.array(outcomes, np.float32),
        np.array(margins, np.float32),
    )


def _parse_row(line: str, variant: Variant) -> tuple[list[int], list[float], list[float]]:
    if len(line.removesuffix("\n")) > LINE_LIMIT:
        raise InputError(f"longer than the limit of {LINE_LIMIT} characters")
    try:
        # All numbers as floats: 4.0 is what a data frame makes of 4, and true must not pass for 1.
        row = json.loads(line, parse_int=float, parse_constant=str)
    except json.JSONDecodeError as error:
        raise InputError(f"not one JSON object ({error.msg}, column {error.pos + 1})") from error
    except RecursionError as error:
        raise InputError("the JSON is nested too deeply") from error
    if not isinstance(row, dict):
        raise InputError("expected a JSON object with 'pockets' and 'outcomes'")
    board = [_whole(count, "pockets") for count in _list(row, "pockets", variant.pockets)]
    check_board(board, variant)
    own = board[: variant.pits]
    if not any(own):
        raise InputError("the game is over, so there is no move to score")
    if row.get("side", 0) != 0:
        raise InputError("'side' must be 0 or absent: a suite gives 'pockets' in the mover's view")
    outcomes = _labels(row, "outcomes", own, 1)
    if row.get("margins") is None:
        return board, outcomes, [np.nan] * variant.pits
    margins = _labels(row, "margins", own, variant.total)
    if not np.array_equal(np.sign(margins), outcomes, equal_nan=True):
        raise InputError("the signs of 'margins' contradict 'outcomes'")
    return board, outcomes, margins


def _list(row: dict[str, object], key: str, length: int) -> list[object]:
    if key not in row:
        raise InputError(f"{key!r} is missing")
    entries = row[key]
    if not isinstance(entries, list) or len(entries) != length:
        raise InputError(f"{key!r} must be a list of {length} entries")
    return entries


def _whole(entry: object, key: str) -> int:
    if not isinstance(entry, float) or not entry.is_integer() or abs(entry) > 2**53:
        raise InputError(f"{key!r} holds {json.dumps(entry):.40}, expected a whole number")
    return int(entry)


def _labels(row: dict[str, object], key: str, own: list[int], most: int) -> list[float]:
    """One number from -`most` to `most` for each legal action, NaN for the others."""
    labels = []
    for action, entry in enumerate(_list(row, key, len(own))):
        if (entry is None) != (own[action] == 0):
            fault = "null, but legal" if entry is None else "an empty pit, so it must be null"
            raise InputError(f"action {action} of {key!r} is {fault}")
        label = np.nan if entry is None else _whole(entry, key)
        if abs(label) > most:
            raise InputError(f"{key!r} holds {label:g}, expected {-most} to {most}")
        labels.append(label)
    return labels
