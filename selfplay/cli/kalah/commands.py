"""`solve`, and adding all of Kalah's commands to the program."""

import typer

from selfplay.cli.kalah.audit import audit
from selfplay.cli.kalah.opponents import opponents
from selfplay.cli.kalah.publish import publish
from selfplay.cli.kalah.review import review
from selfplay.cli.options import Board, Json, Overrides, Seconds, Side


def add_to(program: typer.Typer) -> None:
    for command in (solve, publish, review, audit, opponents):
        program.command()(command)


def solve(
    board: Board = None,
    side: Side = 0,
    seconds: Seconds = 1800,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Give the mover's exact final margin after each action."""
    from cluster.run.config import load_config
    from selfplay.cli.kalah.boards import solve

    solve(load_config("default", overrides or []), board, side, seconds, as_json)
