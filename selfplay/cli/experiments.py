"""`match`, `sweep` and `games`."""

import json
import tomllib
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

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
from selfplay.cli.runs import Address
from selfplay_common.console import print_result
from selfplay_common.errors import InputError
from selfplay_rules.arguments import as_toml


def match(
    players: Annotated[
        list[str],
        typer.Argument(metavar="PLAYER...", help="Models, or fixed opponents such as minimax:4."),
    ],
    pairs: Annotated[
        int, typer.Option(min=1, max=20_000, help="Pairs of games between each two players.")
    ] = 200,
    simulations: Simulations = None,
    search: Search = None,
    milliseconds: Milliseconds = None,
    depth: Depth = None,
    game: Annotated[
        str | None,
        typer.Option(metavar="CONFIG", help="The game, if no player is a model."),
    ] = None,
    overrides: Overrides = None,
    rules: Rules = None,
    as_json: Json = False,
) -> None:
    """Play a match, or a round robin of three or more, with the same search for all models."""
    if len(players) < 2:
        raise InputError("a match needs two players or more")
    found = selfplay.match(
        *players,
        pairs=pairs,
        simulations=simulations,
        overrides=overrides,
        rules=rules,
        game=game,
        search=search,
        milliseconds=milliseconds,
        depth=depth,
    )
    print_result(json.dumps(asdict(found)) if as_json else found)


def sweep(
    config: Annotated[str, typer.Argument(help="What every trial begins from, as for train.")],
    vary: Annotated[
        list[str],
        typer.Option(metavar="KEY=A,B,...", help="A config key and its values. May be repeated."),
    ],
    run_dir: Annotated[Path, typer.Option(help="Where the trials and the results go.")],
    seeds: Annotated[int, typer.Option(min=1, help="The trials of each setting.")] = 3,
    minutes: Annotated[
        float | None,
        typer.Option(
            callback=positive,
            max=525_600,
            help="About how long one trial trains. All get the same CPU time.",
        ),
    ] = None,
    address: Address = None,
    pairs: Annotated[
        int, typer.Option(min=1, max=20_000, help="Pairs of games for each champion, at the end.")
    ] = 1000,
    overrides: Overrides = None,
    rules: Rules = None,
    as_json: Json = False,
) -> None:
    """Train a grid of settings with several seeds each, and rate them by games between them."""
    from cluster.display import Display
    from selfplay.sweeps import run_sweep

    grid = dict(map(read_values, vary))
    if len(grid) < len(vary):
        raise InputError("--vary names a key twice: give all of its values together")
    found = run_sweep(
        config, grid, run_dir, seeds, minutes, overrides or [], address, pairs, Display(), rules
    )
    if found:
        print_result(json.dumps(asdict(found)) if as_json else f"{found}\nThe plot: {found.plot}")


def read_values(text: str) -> tuple[str, list[str]]:
    """`KEY=A,B`, where a value may be a list or a table with commas of its own."""
    key, _, values = (part.strip() for part in text.partition("="))
    try:
        found = [as_toml(key, one) for one in tomllib.loads(f"all = [{values}]")["all"]]
    except (tomllib.TOMLDecodeError, RecursionError, InputError):  # Bare words, as in cpu,cuda.
        found = [word.strip() for word in values.split(",") if word.strip()]
    if not (key and found):
        raise InputError(f"--vary takes KEY=A,B,..., not {text!r}")
    return key, found


def games(
    count: Annotated[int, typer.Option(min=1, metavar="N", help="The number of games.")],
    out: Annotated[Path, typer.Option(metavar="FILE.parquet")],
    model: Model = None,
    overrides: Overrides = None,
    rules: Rules = None,
    as_json: Json = False,
) -> None:
    """Write a model's games of self-play to a Parquet file, with a row for each move."""
    player = selfplay.load_model(model, rules=rules)
    found = selfplay.games(player, count=count, out=out, overrides=overrides)
    sentence = f"Wrote {found.rows:,} moves of {found.games:,} games to {found.path}"
    print_result(json.dumps(asdict(found), default=str) if as_json else sentence)
