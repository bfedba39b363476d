"""`play`."""

from pathlib import Path
from typing import Annotated

import typer

import selfplay
from selfplay.cli.options import Depth, Milliseconds, Model, Rules, Search, Simulations
from selfplay_common.errors import InputError


def play(
    model: Model = None,
    side: Annotated[
        int | None, typer.Option(min=0, help="Your seat, counted from 0. Default: 0.")
    ] = None,
    level: Annotated[
        int | None, typer.Option(min=1, max=5, help="The model's strength. Default: 3.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, help="Makes the model's moves repeat, below level 5.")
    ] = None,
    web: Annotated[bool, typer.Option("--web", help="Play in a browser, on loopback.")] = False,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, metavar="N", help="For --web. Default: any free port."),
    ] = None,
    export: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write the web page as static files, for any host."),
    ] = None,
    rules: Rules = None,
    moves: Annotated[
        str | None,
        typer.Option(metavar="NAMES", help="Both sides' first moves, such as 3,6,2."),
    ] = None,
    search: Search = None,
    milliseconds: Milliseconds = None,
    depth: Depth = None,
    simulations: Simulations = None,
) -> None:
    """Play a game against a model, in the terminal or the browser."""
    if web and export is not None:
        raise InputError("--web serves the page and --export writes it: give one of them")
    if port is not None and not web:
        raise InputError("--port goes with --web")
    if (web or export is not None) and (side, level, seed) != (None, None, None):
        raise InputError("--side, --level and --seed are for the terminal: the page has controls")
    by_search = any([moves, search, milliseconds, depth, simulations])
    if (web or export is not None) and by_search:
        raise InputError("--moves and a search are for the terminal")
    found = selfplay.load_model(model, rules=rules)
    if export is not None:
        found.export_page(export)
        print(f"Wrote the page to {export}. Any static host can serve that folder.")
    elif web:
        found.serve(port or 0, lambda url: print(f"Play at {url} (Ctrl-C stops)", flush=True))
    elif by_search:
        from selfplay.models import load_rules_model

        load_rules_model(found, rules).play(
            side=side,
            level=level,
            seed=seed,
            moves=moves or "",
            search=search,
            milliseconds=milliseconds,
            depth=depth,
            simulations=simulations,
        )
    else:
        found.play(side=side, level=level, seed=seed)
