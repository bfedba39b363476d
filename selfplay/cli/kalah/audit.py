"""`audit`."""

import json
import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from selfplay.cli.options import (
    Depth,
    Json,
    Milliseconds,
    Model,
    Overrides,
    Search,
    Simulations,
    positive,
)
from selfplay_common.console import print_result

if TYPE_CHECKING:
    from mancala.playing.audit import Line
    from selfplay.kalah.audits import Audit


def audit(
    model: Model = None,
    search: Search = None,
    milliseconds: Milliseconds = None,
    depth: Depth = None,
    simulations: Simulations = None,
    minutes: Annotated[
        float, typer.Option(callback=positive, max=525_600, help="The most time to look for.")
    ] = 10,
    lines: Annotated[
        int, typer.Option(min=1, max=100_000, metavar="N", help="Stop a seat after N lines.")
    ] = 5,
    side: Annotated[
        int | None, typer.Option(min=0, max=1, help="The model's seat. Default: each in turn.")
    ] = None,
    save_starts: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the lines' positions, for selfplay.start_file."),
    ] = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Look for a way to beat a Kalah model in the client. Default: under PUCT-200."""
    from selfplay.kalah import audits
    from selfplay.kalah.model import load_kalah
    from selfplay.kalah.reviews import check_starts_file

    player = load_kalah(model)
    if save_starts:
        check_starts_file(save_starts, player.weights.variant)  # Before the work, not after it.
    found = audits.audit(
        player,
        minutes=minutes,
        lines=lines,
        side=side,
        search=search,
        milliseconds=milliseconds,
        depth=depth,
        simulations=simulations,
        overrides=overrides,
        on_progress=lambda text: print(text, file=sys.stderr, flush=True),
    )
    print_result(_as_json(found, model) if as_json else _described(found, model))
    if save_starts:
        told = f"No line was found, so nothing was written to {save_starts}"
        if count := found.save_starts(save_starts):
            told = f"Start positions written to {save_starts}: {count:,}"
        print(told, file=sys.stderr)


def _replay(found: "Audit", line: "Line", model: str | None) -> str:
    options = {"model": model} if model else {}
    options |= {key: str(value).removesuffix(".0") for key, value in found.search.given.items()}
    options["side"] = str(1 - line.model_side)
    options["moves"] = ",".join(str(action + 1) for action in line.moves)
    return shlex.join(["selfplay", "play", *(f"--{key}={options[key]}" for key in options)])


def _as_json(found: "Audit", model: str | None) -> str:
    lines = [asdict(line) | {"replay": _replay(found, line, model)} for line in found.lines]
    seats = [asdict(seat) | {"lines": len(seat.lines)} for seat in found.seats]
    whole = {"plays": found.plays, "from_won_positions": found.from_won_positions}
    return json.dumps(whole | {"seats": seats, "lines": lines})


def _described(found: "Audit", model: str | None) -> str:
    text = [f"The model plays {found.plays}."]
    for seat in found.seats:
        moving = ("Moving first", "Moving second")[seat.model_side]
        if seat.model_side and found.from_won_positions:
            moving += ", after a losing first move"
        reach = "every line" if seat.exhaustive else f"up to {seat.width:,} positions a move"
        reach = reach if seat.width else "no search to its end, for lack of time"
        text.append(
            f"\n{moving}, games found that it does not win: {len(seat.lines) or 'none'}. "
            f"It was asked for {seat.positions:,} moves, and the adversary followed {reach}."
        )
        for line in seat.lines:
            result = "Drawn" if line.model_stones == line.adversary_stones else "Lost"
            stones = f"{line.model_stones}-{line.adversary_stones}"
            text.append(f"{result} {stones}: {_replay(found, line, model)}")
    if not found.from_won_positions:
        text.append(
            f"\nWho wins {found.variant.name} is not known here, so a loss may be no mistake."
        )
    return "\n".join(text)
