"""`solve`, and adding it to the program."""

import json
from typing import Annotated

import typer

from selfplay.cli.options import Json, Overrides, positive
from selfplay_common.console import answer_given


def add_to(program: typer.Typer) -> None:
    program.command()(solve)


def solve(
    board: Annotated[
        str | None,
        typer.Option(help="Side 0's pits and store, then side 1's. Default: each line of input."),
    ] = None,
    side: Annotated[int, typer.Option(min=0, max=1, help="The side to move.")] = 0,
    seconds: Annotated[
        float, typer.Option(callback=positive, max=1e6, help="The most time for a board.")
    ] = 1800,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Give the mover's exact final margin after each action of a Kalah board."""
    from cluster.run.config import load_config
    from mancala.solving import ExactSolver

    solver = ExactSolver(load_config("default", overrides or []))

    def answer(line: str) -> str:
        margins = solver.margins(line, side=side, seconds=seconds)
        if as_json:
            return json.dumps({"margins": margins})
        legal = (f"action {at}: {one:+}" for at, one in enumerate(margins) if one is not None)
        return "  ".join(legal) or "The game is over."

    answer_given(board, answer)
