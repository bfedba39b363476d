"""A game's rules as plain Python functions on one position, and what they say of the game."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from selfplay_common.errors import InputError
from selfplay_common.user_files import UserFile, blamed_on, imported
from selfplay_rules.compiling.idioms import for_numba
from selfplay_rules.compiling.loops import with_timed_loops
from selfplay_rules.rules_file.survey import Survey
from selfplay_rules.settings import BUILT_IN, MOST_PLAYERS, OPENSPIEL, Source, game_name

REQUIRED = ("start", "legal", "move", "mover", "result", "features")
MOST_ACTIONS = 32_000
MOST_POSITION_BYTES = 4096
MOST_FEATURES = 16384


class Rules:
    """`functions` holds the rules as attributes: it is the module of `file`, or an adapter."""

    def __init__(
        self, name: str, file: UserFile, functions: Any, warnings: Sequence[str] = ()
    ) -> None:
        """`warnings` are for the check before training to pass on."""
        self.name, self.file, self.functions, self.warnings = name, file, functions, warnings
        with blamed_on(file):
            if missing := [one for one in REQUIRED if not callable(getattr(functions, one, None))]:
                raise InputError(f"the rules lack these functions: {', '.join(missing)}")
            self.start = _checked_start(functions.start())
            if functions.result(self.start.copy()) is not None:
                raise InputError("result must give None while the game goes on, as at its start")
            self.seats = _checked_seats(getattr(functions, "PLAYERS", 2))
            has_dice = callable(getattr(functions, "chances", None))
            glance = self.survey if has_dice else Survey().play(functions, games=1, moves=1)
            if (first := glance.decision) is None:
                raise InputError("no seat ever has a move to make, so there is nothing to learn")
            self.decision = first
            """The first position of a random game that has a seat to move."""
            self.actions = _action_count(np.asarray(functions.legal(first.copy())))
            self.outcomes = glance.outcomes
            if has_dice and not self.outcomes:
                self.outcomes = len(functions.chances(first.copy()))
            if self.outcomes > MOST_ACTIONS:
                raise InputError(
                    f"chance has {self.outcomes:,} outcomes; the limit is {MOST_ACTIONS:,}"
                )
            each_scores = self.seats > 2 or any(result.ndim for result in glance.results)
            self.values = self.seats if each_scores else 1
            """The numbers in a result."""
            self.feature_shape = _feature_shape(np.asarray(functions.features(first.copy())))
            self.symmetry_count = len(self.symmetries(first.copy()))
            self.stakes = _checked_stakes(getattr(functions, "STAKES", 1))
            self.action_names = _checked_names(functions, "ACTION_NAMES", self.actions)
            self.outcome_names = _checked_names(functions, "CHANCE_NAMES", self.outcomes)

    @property
    def is_duel(self) -> bool:
        return (self.seats, self.values, self.outcomes) == (2, 1, 0)

    @cached_property
    def survey(self) -> Survey:
        return Survey().play(self.functions, games=32, moves=6000)

    @cached_property
    def score_entry(self) -> int | None:
        """The entry of a solo game's position that holds its score so far, if any does."""
        return self.survey.score_entry if self.seats == 1 else None

    def symmetries(self, position: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        pairs = list(getattr(self.functions, "symmetries", lambda _: ())(position))
        if not all(
            isinstance(pair, tuple) and len(pair) == 2 and np.asarray(pair[1]).dtype.kind in "iu"
            for pair in pairs
        ):
            raise InputError("symmetries must give a list of pairs: a position, and whole numbers")
        return [(image, np.asarray(order)) for image, order in pairs]

    def exercise(self) -> None:
        """Call each function in plain Python, on the positions of a random game."""
        Survey().play(self.functions, games=2, moves=200)
        self.functions.features(self.decision.copy())
        self.symmetries(self.decision.copy())
        if page_board := getattr(self.functions, "page_board", None):
            page_board(self.decision.copy())
        if page_cells := getattr(self.functions, "page_cells", None):
            page_cells(
                self.decision.copy(), int(self.functions.legal(self.decision.copy()).argmax())
            )

    @contextmanager
    def about(self, position: np.ndarray, action: int | None = None) -> Iterator[None]:
        """Report an exception of the block with the user's line, and with the position at fault."""
        before = position.copy()
        try:
            with blamed_on(self.file):
                yield
        except InputError as error:
            playing = "" if action is None else f"with action {action} "
            raise InputError(
                f"{error}, {playing}in the position {before.tolist()!s:.600}"
            ) from error


@cache
def load_rules(source: Source) -> Rules:
    """Run a file of rules, or find those that are built in."""
    if isinstance(source, UserFile):
        return load_rules_afresh(source)
    if source in BUILT_IN:
        return load_rules(UserFile.read(Path(__file__).parents[1] / "games" / f"{source}.py"))
    from selfplay_rules.games.openspiel import OpenSpielRules

    adapter = OpenSpielRules(source.removeprefix(OPENSPIEL))
    return Rules(game_name(source), UserFile(name=source, text=""), adapter, adapter.warnings)


def load_rules_afresh(file: UserFile) -> Rules:
    """Run a file of rules, even if this process has run it before."""
    return Rules(game_name(file), file, imported.__wrapped__(file, _rewrite))


def _rewrite(module: ast.Module, names: dict[str, Any]) -> None:
    for_numba(module)
    with_timed_loops(module, names)


def _checked_start(start: object) -> np.ndarray:
    if not (isinstance(start, np.ndarray) and start.ndim and start.dtype.kind in "biuf"):
        raise InputError(f"start must give a NumPy array of numbers, not {start!r:.60}")
    if not 0 < start.nbytes <= MOST_POSITION_BYTES:
        raise InputError(
            f"a position has {start.nbytes:,} bytes; the limit is 1 to {MOST_POSITION_BYTES:,}"
        )
    return start.copy()


def _action_count(legal: np.ndarray) -> int:
    if legal.dtype != np.bool_ or legal.ndim != 1:
        raise InputError(
            f"legal must give one True or False for each action, not {legal.tolist()!s:.60}"
        )
    if not 0 < len(legal) <= MOST_ACTIONS:
        raise InputError(f"the game has {len(legal):,} actions; the limit is 1 to {MOST_ACTIONS:,}")
    return len(legal)


def _feature_shape(features: np.ndarray) -> tuple[int, ...]:
    if not (features.ndim and features.dtype.kind in "biuf"):
        raise InputError(f"features must give an array of numbers, not {features.tolist()!r:.60}")
    if not 0 < features.size <= MOST_FEATURES:
        raise InputError(
            f"there are {features.size:,} features; the limit is 1 to {MOST_FEATURES:,}"
        )
    return features.shape


def _checked_stakes(stakes: object) -> int:
    if not (isinstance(stakes, Integral) and int(stakes) >= 1):
        raise InputError(f"STAKES must be a whole number from 1, not {stakes!r:.60}")
    return int(stakes)


def _checked_seats(players: object) -> int:
    if not (isinstance(players, Integral) and 1 <= int(players) <= MOST_PLAYERS):
        raise InputError(
            f"PLAYERS must be a whole number from 1 to {MOST_PLAYERS}, not {players!r:.60}"
        )
    return int(players)


def _checked_names(functions: Any, constant: str, count: int) -> list[str]:
    names = [str(name) for name in getattr(functions, constant, range(count))]
    plain = all(name and not any(mark.isspace() or mark in ",;" for mark in name) for name in names)
    if not (plain and len(set(names)) == len(names) == count):
        raise InputError(
            f"{constant} must be {count} different names, with no space, comma or semicolon"
        )
    return names
