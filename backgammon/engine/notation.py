"""Plays in standard notation, from the mover's side, and steps as BackPolicy's 601 labels."""

from collections import Counter

import numpy as np

from backgammon.engine.lines import BLACK, WHITE
from backgammon.engine.rules import BAR, OFF, Boards, steps_of

NO_MOVE = "Cannot/move"
LABELS = [
    *(f"bar/{point}" for point in range(1, BAR)),
    *(f"{point}/off" for point in range(1, BAR)),
    *(
        f"{source}/{target}"
        for source in range(1, BAR)
        for target in (*range(source - 1, 0, -1), *range(source + 1, BAR))
    ),
    NO_MOVE,
]
"""The 601 labels, in absolute point numbers, which are Black's. Many can never be a single step."""


def point_name(point: int) -> str:
    return {BAR: "bar", OFF: "off"}.get(point, str(point))


def label_move(label: int, side: int) -> tuple[int, int]:
    """The source and target, from the mover's side, of any label but `NO_MOVE`."""
    ends = {"bar": BAR, "off": OFF}
    source, target = (
        ends[word] if word in ends else int(word) if side == BLACK else BAR - int(word)
        for word in LABELS[label].split("/")
    )
    return source, target


def _label_table() -> np.ndarray:
    table = np.full((2, BAR + 1, BAR + 1), len(LABELS) - 1)
    for label in range(len(LABELS) - 1):
        for side in (BLACK, WHITE):
            table[(int(side == WHITE), *label_move(label, side))] = label
    return table


LABEL_OF = _label_table()
"""The label of a step, as [whether White moves, source, target]. From 0 to 0 is `NO_MOVE`."""


def label_notation(board: Boards, label: int, side: int) -> str:
    if LABELS[label] == NO_MOVE:
        return NO_MOVE
    source, target = label_move(label, side)
    return f"{point_name(source)}/{point_name(target)}" + "*" * int(board[target] == -1)


def step_notation(board: Boards, code: int) -> str:
    """Write a play a die at a time, as `25/20* 6/0`, which every program reads."""
    words, blots = [], set(np.flatnonzero(board == -1).tolist())
    for source, die in steps_of(code):
        words.append(f"{source}/{(target := max(source - die, OFF))}" + "*" * (target in blots))
        blots.discard(target)
    return " ".join(words)


def play_notation(board: Boards, code: int) -> str:
    """Write a play as `24/13`, `24/18*/13`, `8/5(2)` or `bar/20 6/off`.

    A checker's stop on the way is shown only if it hits.
    """
    paths: list[list[int]] = []
    for source, die in steps_of(code):
        path = next((path for path in reversed(paths) if path[-1] == source), None)
        if path is None:
            paths.append(path := [source])
        path.append(max(source - die, OFF))
    blots = {point for path in paths for point in path if board[point] == -1}
    ends = {path[-1] for path in paths}
    routes: Counter[tuple[int, ...]] = Counter()
    passed = set(ends)
    for first, *stops, last in sorted(paths, reverse=True):
        routes[(first, *(stop for stop in stops if stop in blots - passed), last)] += 1
        passed.update(stops)
    words = []
    for route, count in routes.items():
        names = (point_name(point) + "*" * (point in blots) for point in route)
        words.append("/".join(names) + f"({count})" * (count > 1))
        blots -= set(route)
    return " ".join(words) or NO_MOVE
