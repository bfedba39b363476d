"""The options that several commands share, and how they print results."""

import json
import math
from typing import Annotated, Any

import typer

from selfplay_common.console import only_results, print_result
from selfplay_common.serving import MOST_SIMULATIONS


def positive(value: float | None) -> float | None:
    if value is not None and not (value > 0 and math.isfinite(value)):
        raise typer.BadParameter(f"{value:g} is not a number above 0")
    return value


def _only_json(context: typer.Context, as_json: bool) -> bool:
    if as_json:
        context.with_resource(only_results())
    return as_json


Model = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="MODEL",
        help="A weights file, a run, a checkpoint or models:/NAME@ALIAS. Default: the shipped one.",
    ),
]
Rules = Annotated[
    str | None,
    typer.Option(
        "--rules",
        metavar="FILE",
        help="For a model of a user's game: its Python file, or `stored` to run the model's copy.",
    ),
]
Simulations = Annotated[
    int | None,
    typer.Option(min=1, max=MOST_SIMULATIONS, metavar="N", help="Of the search for a move."),
]
Search = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The game client's search: alphabeta, puct or none."),
]
Milliseconds = Annotated[
    float | None,
    typer.Option(callback=positive, max=60_000, metavar="MS", help="The client's time for a move."),
]
Depth = Annotated[
    int | None,
    typer.Option(min=1, max=8, metavar="N", help="The depth limit of the client's alpha-beta."),
]
Json = Annotated[
    bool, typer.Option("--json", callback=_only_json, help="Print only JSON, one object a line.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the file, if it exists.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a config key. May be repeated."),
]
Pairs = Annotated[int, typer.Option(min=1, max=20_000, help="Pairs of games for --against.")]


def show(found: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_result(json.dumps(found))
        return
    width = max(map(len, found))
    for name, value in found.items():
        text = f"{value:.2%}" if isinstance(value, float) else "-" if value is None else value
        print(f"{name:{width}}  {text}")
