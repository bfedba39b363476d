"""Finding a board in a game's features, from the positions of a few random games."""

from functools import cache

import numpy as np

from selfplay_common.arrays import Floats
from selfplay_common.patterns import MOST_CELLS
from selfplay_common.seam import Board
from selfplay_rules.engine.engine import States
from selfplay_rules.rules_file.engine import FileEngine

_GAMES, _MOST_MOVES, _IMAGED = 8, 100, 32
_MOST_MARKS = 20


@cache
def board_of(engine: FileEngine) -> Board | None:
    if not (shape := _shape_of(engine.rules.feature_shape)):
        return None
    states = _positions(engine)
    planes = engine.features(states).reshape(len(states), shape[0], -1)
    if not (marks := _marks(planes)):
        return None
    ones = planes.mean(axis=2)
    is_a_switch = np.isin(ones, (0, 1)).all(axis=0) & ones.any(axis=0) & ~ones.all(axis=0)
    is_a_switch &= ~np.ptp(planes, axis=2).any(axis=0)
    some = states[:: -(-len(states) // _IMAGED)]
    symmetries = _symmetries(engine, some, shape, sorted({plane for plane, _ in marks}))
    switch, peaks = np.flatnonzero(is_a_switch)[:1].tolist(), np.abs(planes).max(axis=(0, 2))
    return Board(shape, marks, switch, symmetries, peaks.tolist())


def _shape_of(features: tuple[int, ...]) -> tuple[int, int, int] | None:
    """They must be (planes, rows, columns), or one plane that is nearly square."""
    if len(features) not in (2, 3):
        return None
    planes, rows, columns = (1, *features)[-3:]
    fits = min(rows, columns) >= 3 and rows * columns <= MOST_CELLS
    is_a_list = len(features) == 2 and max(rows, columns) >= 2 * min(rows, columns)
    has_planes_last = planes == rows != columns or 1.5 * columns <= min(planes, rows)
    return (planes, rows, columns) if fits and not (is_a_list or has_planes_last) else None


def _positions(engine: FileEngine) -> States:
    rng = np.random.default_rng(0)
    met = [states := engine.wander(np.zeros(_GAMES, np.int64), rng)]
    while len(states) and len(met) < _MOST_MOVES:
        states = engine.advance(states, engine.best_actions(states, 0, rng))
        met.append(states := states[~engine.finished(states)])
    return np.concatenate(met)


def _marks(planes: Floats) -> list[tuple[int, float]]:
    """A plane shows pieces if it has a few numbers that move, where no earlier plane has any.

    One that is always empty is taken to be for a piece that only good play brings about.
    """
    marks, taken = list[tuple[int, float]](), np.zeros_like(planes[:, 0], np.bool_)
    for plane, seen in enumerate(planes.swapaxes(0, 1)):
        numbers = np.unique(seen[seen != 0]).tolist()
        moves = np.ptp(seen, axis=0).any() and np.ptp(seen, axis=1).any()
        shows_pieces = (moves and not seen[taken].any()) or not numbers
        if shows_pieces and len(marks) + len(numbers or [1]) <= _MOST_MARKS:
            marks += [(plane, number) for number in numbers or [1.0]]
            taken |= seen != 0
    return marks[bool(taken.all()) :] if taken.any() else []  # Then one can stand for none.


def _symmetries(
    engine: FileEngine, states: States, shape: tuple[int, int, int], marking: list[int]
) -> list[np.ndarray]:
    def pieces(of: States) -> Floats:
        return engine.features(of).reshape(len(of), shape[0], -1)[:, marking]

    grid, own = np.arange(shape[1] * shape[2]).reshape(shape[1:]), pieces(states)
    images = [own, *(pieces(engine.images(states, one)[0]) for one in range(engine.symmetry_count))]
    turned = (np.rot90(side, turns) for side in (grid, grid.T) for turns in range(4))
    return [
        one
        for one in turned
        if one.shape == grid.shape
        and any(np.array_equal(own[:, :, one.ravel()], image) for image in images)
    ]
