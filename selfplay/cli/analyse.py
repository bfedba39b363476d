"""`analyse`."""

import inspect
import json
from dataclasses import asdict
from typing import Annotated, Any

import typer

import selfplay
from selfplay.cli.options import Json, Model, Rules, Simulations, positive
from selfplay_common.console import answer_given
from selfplay_common.errors import InputError


def analyse(
    model: Model = None,
    board: Annotated[
        str | None,
        typer.Option(
            "--board",
            "--position",
            help="A position in its game's notation. Default: each line of the input.",
        ),
    ] = None,
    side: Annotated[
        int | None, typer.Option(min=0, max=1, help="The side to move, if a board lacks it.")
    ] = None,
    seconds: Annotated[
        float | None,
        typer.Option(callback=positive, max=1e6, help="The most time for a position."),
    ] = None,
    as_json: Json = False,
    simulations: Simulations = None,
    rules: Rules = None,
) -> None:
    """Give each move's value, proven or estimated, and the main line."""
    if simulations and seconds:
        raise InputError("--simulations and --seconds both limit the search: give one of them")
    given = {"simulations": simulations, "side": side, "seconds": seconds}
    options = {name: value for name, value in given.items() if value is not None}
    analyst = selfplay.load_model(model, rules=rules)
    for name in options.keys() - inspect.signature(analyst.analyse).parameters:
        raise InputError(f"--{name} does not apply to {analyst.game}")
    analyst.warm_up()

    def answer(line: str) -> str:
        found = analyst.analyse(line, **options)
        return _strict_json(asdict(found)) if as_json else str(found)

    answer_given(board, answer)


def _strict_json(fields: dict[str, Any]) -> str:
    """JSON has no infinity, so an illegal action's logit becomes null."""
    return json.dumps(json.loads(json.dumps(fields), parse_constant=lambda _: None))
