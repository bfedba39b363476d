"""`evaluate`, `analyse`, `solve` and `convert`."""

from pathlib import Path
from typing import Annotated

import typer

from cluster.commands import backgammon
from cluster.commands.options import Board, Json, Model, Overrides, Pairs, Seconds, Side, show
from common.errors import InputError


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
        typer.Option(metavar="PLAYER", help="An opponent, such as minimax:6 or a weights file."),
    ] = None,
    pairs: Pairs = 200,
    depth: Annotated[
        int | None,
        typer.Option(min=1, max=8, help="Of the client's alpha-beta, for --suite. Default: 2."),
    ] = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Give the gate's measurements of a model, or score it on a suite or in a match."""
    if depth is not None and suite is None:
        raise InputError("--depth goes with --suite")
    from cluster.config import load_config
    from cluster.kalah.evaluating import evaluate
    from cluster.models import find_model, is_backgammon

    if is_backgammon(model):
        if suite is not None:
            raise InputError("--suite is for Kalah: see `selfplay backgammon evaluate`")
        opponent = against or "heuristic"
        backgammon.evaluate(None, model, False, opponent, pairs, 0, overrides, as_json)
        return
    config = load_config("default", overrides or [])
    show(evaluate(find_model(model), config, suite, against, pairs, depth or 2), as_json)


def analyse(
    model: Model = None,
    board: Board = None,
    side: Side = 0,
    seconds: Seconds = 0.05,
    as_json: Json = False,
) -> None:
    """Give each move's value, proven or estimated, and the main line."""
    from cluster.kalah.studying import analyse
    from cluster.models import find_model

    analyse(find_model(model), board, side, seconds, as_json)


def solve(
    board: Board = None,
    side: Side = 0,
    seconds: Seconds = 1800,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Give the mover's exact final margin after each action."""
    from cluster.config import load_config
    from cluster.kalah.studying import solve

    solve(load_config("default", overrides or []), board, side, seconds, as_json)


def convert(
    source: Annotated[str, typer.Argument(metavar="IN")],
    target: Annotated[Path, typer.Argument(metavar="OUT")],
) -> None:
    """Convert weights between .npz, .bin, .bin.gz and .safetensors, by extension."""
    from cluster.models import find_trainable, is_backgammon, read_model

    (find_trainable if is_backgammon(source) else read_model)(source).save(target)
