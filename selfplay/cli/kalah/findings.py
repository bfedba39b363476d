"""`selfplay review`: its progress bar, and its findings as JSON or as text."""

import json
import signal
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any

from rich import progress as bars

from cluster.display import Screen
from mancala.client.model import Model
from selfplay.kalah import reviews
from selfplay.kalah.model import KalahModel
from selfplay_common.console import print_result
from selfplay_common.errors import InputError
from selfplay_common.signals import handlers_restored

QUIET_GAMES = 500
"""Off a terminal, fewer games than this are reviewed without progress lines."""
Findings = dict[str, Any]


def review(
    path: Path | Sequence[Path],
    model: Model | None,
    solve_stones: int | None,
    starts: Path | None,
    top: int,
    as_json: bool,
) -> None:
    if model and not model.has_value:
        raise InputError("this model has no value head, so it cannot judge moves")
    log, model = reviews.games_and_judge(path, model)
    if starts is not None:
        reviews.check_starts_file(starts, model.variant)  # Before the work, not after it.
    for problem, file in zip_longest(log.problems, log.problem_files):
        print(f"warning: skipped {f'{file!r}, ' if file else ''}{problem}", file=sys.stderr)
    with handlers_restored(), _progress(len(log.games)) as report:
        # Python would hold Ctrl-C back until the solver returned, and there is nothing to save.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        found = reviews.review(
            log, KalahModel(model), solve_stones=solve_stones, on_progress=report
        )
    if starts is not None:
        told = f"There is no position where the model lost, so nothing was written to {starts}"
        if count := found.save_starts(starts):
            told = f"Start positions written to {starts}: {count:,}"
        print(told, file=sys.stderr)
    results = found.as_json()
    print_result(json.dumps(results) if as_json else describe(results, top))


@contextmanager
def _progress(games: int) -> Iterator[Callable[[int], None]]:
    """On standard error: a live bar on a terminal, and elsewhere a line for each tenth."""
    console, shown = Screen(stderr=True), 0
    if console.is_terminal:
        columns = *bars.Progress.get_default_columns(), bars.MofNCompleteColumn()
        with bars.Progress(*columns, console=console, transient=True) as bar:
            console.show_cursor()  # Ctrl-C leaves no chance to bring it back.
            task = bar.add_task("Reviewing games", total=games)
            yield lambda done: bar.update(task, completed=done)
        return

    def report(done: int) -> None:
        nonlocal shown
        if games >= QUIET_GAMES and (tenths := 10 * done // games) > shown:
            shown = tenths
            line = f"Reviewing games [{'#' * tenths:10}] {done / games:4.0%} {done:,}/{games:,}"
            print(line, file=sys.stderr, flush=True)

    yield report


def describe(found: Findings, top: int) -> str:
    """Numbers, quoted file names and our own words: no text of the log's reaches the terminal."""
    seats = [
        [("first", "second")[seat["model_side"]], *map(seat.get, ("games", "won", "drawn", "lost"))]
        for seat in found["seats"]
    ]
    counts = Counter((one["by"], one["before"], one["proven"]) for one in found["mistakes"])
    thrown = [
        [f"{by}, a {before}", counts[by, before, True], counts[by, before, False]]
        for by in ("model", "human")
        for before in ("win", "draw")
    ]
    parts = [
        f"Games read: {found['games']:,}. Entries skipped: {len(found['problems']):,}.",
        _table(["the model moving", "games", "won", "drawn", "lost"], seats),
        _table(["thrown away by the", "proven", "estimated"], thrown),
        f"Moves with at most {found['solve_stones']} stones in play are proven. "
        "Earlier ones are estimated by search, and may be wrong.",
        "Sides and actions count from 0: action 0 is the pit that the games call 1.",
        _listing("Mistakes", found["mistakes"], ["line", "game", "move", "by"], top),
        _listing("Positions where the model lost", found["losses"], ["games", "line", "game"], top),
    ]
    if unexplained := found["unexplained_losses"]:
        parts.append(f"Games that the model lost with no mistake found: {unexplained:,}.")
    return "\n\n".join(parts)


def _listing(title: str, mistakes: list[dict[str, Any]], keys: list[str], top: int) -> str:
    if not mistakes:
        return f"{title}: none."
    shown, keys = mistakes[: top or None], [*keys, "side", "action", "better"]
    rows = [
        [
            *(one[key] for key in keys),
            f"{one['before']} to {one['after']}",
            "proven" if one["proven"] else "estimated",
            ",".join(map(str, one["pockets"])),
            repr(one["file"]) if one.get("file") else "",
        ]
        for one in shown
    ]
    if len(shown) < len(mistakes):
        title += f", the first {len(shown):,} of {len(mistakes):,} (--top 0 lists all)"
    heads = [*keys, "change", "basis", "board", "file" if shown[0].get("file") else ""]
    return f"{title}:\n{_table(heads, rows)}"


def _table(heads: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """Never wrapped or cut to the terminal's width, so that a board can be copied whole."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(heads, *rows, strict=True)]
    sides = [">" if isinstance(cell, int) else "<" for cell in rows[0]]
    layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    return "\n".join(layout.format(*row).rstrip() for row in (heads, *rows))
