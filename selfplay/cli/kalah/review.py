"""`review`."""

from pathlib import Path
from typing import Annotated

import typer

from selfplay.cli.options import Json, Model


def review(
    log: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="The client's game logs, or folders of them."),
    ],
    model: Model = None,
    solve_stones: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=128,
            metavar="N",
            help="Prove moves with up to N stones in play. Default: as many as is quick.",
        ),
    ] = None,
    save_starts: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Write the positions where the model lost, for selfplay.start_file.",
        ),
    ] = None,
    top: Annotated[
        int, typer.Option(min=0, metavar="N", help="Rows of each list; 0 is all, as is --json.")
    ] = 100,
    as_json: Json = False,
) -> None:
    """Find the mistakes in games that people played against the client."""
    from mancala.lookup import find_model
    from selfplay.cli.kalah.findings import review

    review(
        log, None if model is None else find_model(model), solve_stones, save_starts, top, as_json
    )
