"""`audit`."""

import json
import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import selfplay
from selfplay.cli.options import (
    Depth,
    Json,
    Milliseconds,
    Model,
    Overrides,
    Rules,
    Search,
    Simulations,
    positive,
)
from selfplay_common.console import print_result

if TYPE_CHECKING:
    from selfplay.audits import Audit
    from selfplay_rules.playing.audit import Line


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
    rules: Rules = None,
    as_json: Json = False,
) -> None:
    """Look for a way to beat a model. Default: at 200 simulations."""
    from selfplay.models import load_rules_model
    from selfplay_rules.engine.position_files import check_starts_file

    player = load_rules_model(model, rules)
    if save_starts:
        check_starts_file(player._game.notation, save_starts)  # Before the work, not after it.
    found = selfplay.audit(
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
    named = {key: value for key, value in {"model": model, "rules": rules}.items() if value}
    print_result(_as_json(found, named) if as_json else _described(found, named))
    if save_starts:
        told = f"No line was found, so nothing was written to {save_starts}"
        if count := found.save_starts(save_starts):
            told = f"Start positions written to {save_starts}: {count:,}"
        print(told, file=sys.stderr)


def _replay(found: "Audit", line: "Line", named: dict[str, str]) -> str:
    options = named | {key: str(value).removesuffix(".0") for key, value in found.options.items()}
    options["side"] = str(1 - line.model_side)
    options["moves"] = ",".join(found.notation.engine.action_names[action] for action in line.moves)
    return shlex.join(["selfplay", "play", *(f"--{key}={options[key]}" for key in options)])


def _as_json(found: "Audit", named: dict[str, str]) -> str:
    lines = [asdict(line) | {"replay": _replay(found, line, named)} for line in found.lines]
    seats = [asdict(seat) | {"lines": len(seat.lines)} for seat in found.seats]
    whole = {"plays": found.plays, "from_won_positions": found.from_won_positions}
    return json.dumps(whole | {"seats": seats, "lines": lines})


def _described(found: "Audit", named: dict[str, str]) -> str:
    text = [f"The model plays {found.plays}."]
    for seat in found.seats:
        moving = ("Moving first", "Moving second")[seat.model_side]
        if seat.model_side and found.from_won_positions:
            moving += ", after a losing first move"
        reach = "every line" if seat.exhaustive else f"up to {seat.width:,} positions a move"
        if not (seat.width or seat.lines):
            text.append(f"\n{moving}, there is no result: no search ended. Give it more --minutes.")
            continue
        reach = reach if seat.width else "no search to its end, for lack of time"
        text.append(
            f"\n{moving}, games found that it does not win: {len(seat.lines) or 'none'}. "
            f"It was asked for {seat.positions:,} moves, and the adversary followed {reach}."
        )
        for line in seat.lines:
            basis = "a proven" if line.mistake_proven else "an estimated"
            mistake = f", with {basis} mistake at move {line.mistake}" if line.mistake else ""
            text.append(f"{line.verdict}{mistake}: {_replay(found, line, named)}")
    if not found.from_won_positions:
        text.append("\nWho wins this game is not known here, so only games with a mistake count.")
    return "\n".join(text)
