"""`review`: its progress bar, and its findings as JSON or as text."""

import json
import signal
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer
from rich import progress as bars

from cluster.display import Screen
from selfplay.cli.options import Json, Model, Rules
from selfplay_common.console import print_result
from selfplay_common.signals import handlers_restored

if TYPE_CHECKING:
    from selfplay.reviews import Findings
    from selfplay_rules.playing.review import GameReview

DRAWN = 10
"""The most mistakes whose boards are drawn."""
QUIET_GAMES = 500
"""Off a terminal, fewer games than this are reviewed without progress lines."""


def review(
    log: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Files of games, or folders of them.")
    ],
    model: Model = None,
    solve_stones: Annotated[
        int | None,
        typer.Option(min=0, max=128, metavar="N", help="The most that a game's solver is given."),
    ] = None,
    save_starts: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the lost positions, for selfplay.start_file."),
    ] = None,
    top: Annotated[
        int, typer.Option(min=0, metavar="N", help="Rows of each list; 0 is all, as is --json.")
    ] = 100,
    rules: Rules = None,
    as_json: Json = False,
) -> None:
    """Find the mistakes in people's games."""
    from selfplay import reviews
    from selfplay_rules.engine.position_files import check_starts_file

    games, judge = reviews.games_and_judge(log, model, rules)
    if save_starts:
        check_starts_file(judge._game.notation, save_starts)  # Before the work, not after it.
    for problem, file in zip_longest(games.problems, games.problem_files):
        print(f"warning: skipped {f'{file!r}, ' if file else ''}{problem}", file=sys.stderr)
    with handlers_restored(), _progress(len(games.games)) as report:
        # Python would hold Ctrl-C back until the solver returned, and there is nothing to save.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        found = reviews.review(games, judge, solve_stones=solve_stones, on_progress=report)
    if save_starts:
        told = f"There is no lost position, so nothing was written to {save_starts}"
        if count := found.save_starts(save_starts):
            told = f"Start positions written to {save_starts}: {count:,}"
        print(told, file=sys.stderr)
    print_result(json.dumps(found.as_json()) if as_json else describe(found, top))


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


def describe(findings: "Findings", top: int) -> str:
    """Numbers, quoted file names and our own words: no text of the log's reaches the terminal."""
    found, notation = findings.as_json(), findings.notation
    is_duel = notation.engine.sizes.is_duel
    mistakes = [*findings.review.mistakes, *(one for one, _ in findings.review.losses)]
    for row, mistake in zip(found["mistakes"] + found["losses"], mistakes, strict=True):
        row["board"] = notation.brief(np.array([mistake.position], np.uint8))
        row |= {key: notation.engine.action_names[row[key]] for key in ("action", "better")}
        if not is_duel:
            row |= {
                key: f"{row[key]:,.0f}" if abs(row[key]) >= 100 else f"{row[key]:+.3f}"
                for key in ("before", "after")
            }
    against_a_model = any(seat["games"] for seat in found["seats"])
    seats = [
        [("first", "second")[seat["model_side"]], *map(seat.get, ("games", "won", "drawn", "lost"))]
        for seat in found["seats"]
    ]
    counts = Counter((one["by"], one["before"], one["proven"]) for one in found["mistakes"])
    thrown = [
        [f"{by}, a {before}", counts[by, before, True], counts[by, before, False]]
        for by in ("model", "human")[not against_a_model :]
        for before in ("win", "draw")
    ]
    most = found["solve_stones"]
    solved = "" if most is None else f"Moves with at most {most} stones in play are proven. "
    lost, unexplained = "Positions where the model lost", found["unexplained_losses"]
    parts = [
        f"Games read: {found['games']:,}. Entries skipped: {len(found['problems']):,}."
        f" They are judged as {notation.engine.name}.",
        against_a_model and _table(["the model moving", "games", "won", "drawn", "lost"], seats),
        is_duel and _table(["thrown away by the", "proven", "estimated"], thrown),
        not is_duel and "A change is in the mover's expected score, so no luck is in it.",
        f"{solved}An estimate is a search's, and may be wrong.",
        _listing("Mistakes", found["mistakes"], ["line", "game", "move", "by"], top),
        *_drawn(findings, found["mistakes"][: min(top or DRAWN, DRAWN)]),
        *_blameless(findings.review),
        against_a_model and _listing(lost, found["losses"], ["games", "line", "game"], top),
        unexplained and f"Games that the model lost with no mistake found: {unexplained:,}.",
    ]
    return "\n\n".join(part for part in parts if part)


def _drawn(findings: "Findings", rows: list[dict[str, Any]]) -> Iterator[str]:
    for row, mistake in zip(rows, findings.review.mistakes, strict=False):
        seat = row["side"] if (human := findings.log.games[mistake.game].human) is None else human
        board = findings.notation.show(np.array([mistake.position], np.uint8), seat)
        told = "Game {game}, move {move}: side {side} played {action}, where {better} was better."
        yield f"{told.format_map(row)}\n{board}"


def _blameless(review: "GameReview") -> Iterator[str]:
    """Says why a game that was lost has no mistake of its loser's."""

    def listed(games: Sequence[int]) -> str:
        more = f" and {len(games) - DRAWN:,} more" * (len(games) > DRAWN)
        return f"game{'s' * (len(games) > 1)} {', '.join(str(x + 1) for x in games[:DRAWN])}{more}"

    if doomed := review.lost_from_start:
        basis = "is proven" if review.start_proven else "the search estimates"
        yield (
            f"Lost from the start: {listed(doomed)}. The loser had the seat that loses with best "
            f"play, as {basis}, and was never found to have a win or a draw to throw away."
        )
    if others := sorted({*review.blameless} - {*doomed}):
        yield f"Lost by steps too small to be called mistakes: {listed(others)}."


def _listing(title: str, mistakes: list[dict[str, Any]], keys: list[str], top: int) -> str:
    if not mistakes:
        return f"{title}: none."
    shown = mistakes[: top or None]
    rows = [
        [
            *(one[key] for key in (*keys, "side", "action", "better")),
            f"{one['before']} to {one['after']}",
            "proven" if one["proven"] else "estimated",
            one["board"],
            repr(one["file"]) if one["file"] else "",
        ]
        for one in shown
    ]
    if len(shown) < len(mistakes):
        title += f", the first {len(shown):,} of {len(mistakes):,} (--top 0 lists all)"
    last = (key * bool(shown[0][key]) for key in ("board", "file"))
    heads = [*keys, "side", "played", "better", "change", "basis", *last]
    return f"{title}:\n{_table(heads, rows)}"


def _table(heads: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """Never wrapped or cut to the terminal's width, so that a board can be copied whole."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(heads, *rows, strict=True)]
    sides = [">" if isinstance(cell, int) else "<" for cell in rows[0]]
    layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    return "\n".join(layout.format(*row).rstrip() for row in (heads, *rows))
