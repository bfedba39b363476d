"""`evaluate` and `convert`."""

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
    Overwrite,
    Pairs,
    Rules,
    Search,
    Simulations,
    show,
)
from selfplay_common.errors import InputError


def evaluate(
    model: Model = None,
    suite: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Solved positions: a file, solved, openings or solved_6_6."
        ),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="PLAYER", help="An opponent, such as minimax:6 or any model."),
    ] = None,
    pairs: Pairs = 200,
    depth: Depth = None,
    overrides: Overrides = None,
    as_json: Json = False,
    simulations: Simulations = None,
    rules: Rules = None,
    search: Search = None,
    milliseconds: Milliseconds = None,
) -> None:
    """Give the gate's measurements of a model, or score it on a suite or in a match."""
    if depth is not None and not (suite or search or milliseconds):
        raise InputError("--depth goes with --suite, or with --search alphabeta")
    found = selfplay.evaluate(
        selfplay.load_model(model, rules=rules),
        suite=suite,
        against=against,
        pairs=pairs,
        depth=depth,
        search=search,
        milliseconds=milliseconds,
        simulations=simulations,
        overrides=overrides,
    )
    if found.sentence and not as_json:
        print(found.sentence)
    else:
        show(dict(found.measurements), as_json)


def convert(
    source: Annotated[str, typer.Argument(metavar="IN")],
    target: Annotated[Path, typer.Argument(metavar="OUT")],
    overwrite: Overwrite = False,
) -> None:
    """Convert weights between .npz, .bin, .bin.gz and .safetensors, by extension."""
    selfplay.convert(source, target, overwrite=overwrite)
