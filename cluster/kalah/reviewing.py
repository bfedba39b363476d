"""`selfplay review`: its progress bar, and its findings as JSON or as text."""

import json
import signal
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from rich import progress as bars

from cluster.display import Screen
from cluster.games import make_compiler
from cluster.kalah.studying import game_of
from cluster.signals import handlers_restored
from common.errors import InputError
from common.files import write_atomically
from common.reading import naming, read_file
from mancala import rules
from mancala.endgames import built_table
from mancala.game import runnable
from mancala.logs import SIZE_LIMIT, Log, read_log
from mancala.model import Model
from mancala.review import Mistake, Review, Reviewer
from mancala.settings import KalahSettings
from mancala.starts import encode_starts
from mancala.variant import Variant

OUTCOMES = {1: "win", 0: "draw", -1: "loss"}
QUIET_GAMES = 500
"""Off a terminal, fewer games than this are reviewed without progress lines."""
Findings = dict[str, Any]


def review(
    path: Path, model: Model, solve_stones: int | None, starts: Path | None, top: int, as_json: bool
) -> None:
    game, variant = game_of(model, KalahSettings()), model.variant
    if not model.has_value:
        raise InputError("this model has no value head, so it cannot judge moves")
    log = read_log(path, variant)
    if starts is not None:
        _check_target(starts, variant)
    for problem in log.problems:
        print(f"warning: skipped {problem}", file=sys.stderr)
    with handlers_restored(), _progress(len(log.games)) as report:
        # Python would hold Ctrl-C back until the solver returned, and there is nothing to save.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        network = runnable(model, make_compiler(game))
        table = built_table(variant, game.table_stones)
        found = Reviewer(network, variant, table, solve_stones).review(log, report)
    if starts is not None:
        print(_save_starts(starts, found, variant), file=sys.stderr)
    results = findings(log, found)
    print(json.dumps(results) if as_json else describe(results, top), flush=True)


def _save_starts(starts: Path, found: Review, variant: Variant) -> str:
    """Returns what to tell the user."""
    if not found.losses:
        return f"There is no position where the model lost, so nothing was written to {starts}"
    positions = np.array([mistake.position for mistake, _ in found.losses], np.uint8)
    with naming(starts):
        write_atomically(starts, encode_starts(positions, variant))
    return f"Start positions written to {starts}: {len(positions):,}"


def _check_target(starts: Path, variant: Variant) -> None:
    """Refuse before the work, not after it."""
    with naming(starts):
        if starts.suffix.lower() != ".jsonl":
            raise InputError("--save-starts takes a file that ends in .jsonl")
        if not starts.parent.is_dir():
            raise InputError("its folder does not exist")
        if starts.exists() and not _holds_only_starts(read_file(starts, SIZE_LIMIT), variant):
            raise InputError("is not a file of start positions: give --save-starts another file")


def _holds_only_starts(data: bytes, variant: Variant) -> bool:
    """By their fields alone: a run may refuse a file that `review` wrote, as for its variant."""
    fields = json.loads(encode_starts(variant.start(), variant)).keys()
    try:
        return all(json.loads(line).keys() == fields for line in data.splitlines() if line.strip())
    except (ValueError, AttributeError, RecursionError):
        return False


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


def findings(log: Log, found: Review) -> Findings:
    """What `--json` prints."""

    def described(mistake: Mistake) -> dict[str, Any]:
        game = log.games[mistake.game]
        return {
            "game": mistake.game + 1,
            "line": game.place.line,
            "game_id": game.game_id,
            "move": mistake.move,
            "by": "model" if mistake.by_model else "human",
            "pockets": rules.to_absolute(np.array([mistake.position], np.uint8))[0].tolist(),
            "side": mistake.position[-1],
            "action": mistake.action,
            "better": mistake.better,
            "before": OUTCOMES[mistake.before],
            "after": OUTCOMES[mistake.after],
            "proven": mistake.proven,
        }

    return {
        "games": len(log.games),
        "solve_stones": found.solve_stones,
        "seats": [
            {"model_side": side, "games": sum(record), **record._asdict()}
            for side, record in enumerate(found.seats)
        ],
        "mistakes": [described(mistake) for mistake in found.mistakes],
        "losses": [described(mistake) | {"games": count} for mistake, count in found.losses],
        "unexplained_losses": found.unexplained,
        "problems": [{**place._asdict(), "cause": cause} for place, cause in log.problems],
    }


def describe(found: Findings, top: int) -> str:
    """Numbers and our own words alone: no text of the log's reaches the terminal."""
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
        ]
        for one in shown
    ]
    if len(shown) < len(mistakes):
        title += f", the first {len(shown):,} of {len(mistakes):,} (--top 0 lists all)"
    return f"{title}:\n{_table([*keys, 'change', 'basis', 'board'], rows)}"


def _table(heads: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """Never wrapped or cut to the terminal's width, so that a board can be copied whole."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(heads, *rows, strict=True)]
    sides = [">" if isinstance(cell, int) else "<" for cell in rows[0]]
    layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    return "\n".join(layout.format(*row).rstrip() for row in (heads, *rows))
