"""`backgammon import`."""

from pathlib import Path
from typing import Annotated

import typer

import selfplay
from selfplay.cli.options import Json, Overwrite, show


def import_(
    sources: Annotated[
        list[Path],
        typer.Argument(
            metavar="SOURCE...",
            help="Match files (.mat, .txt, .sgf), tables (.csv, .tsv, .txt), folders or archives.",
        ),
    ],
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="DATASET", help="The dataset to write.")
    ] = Path("backgammon.npz"),
    black_first: Annotated[
        bool | None,
        typer.Option(
            "--black-first/--white-first",
            help="Whose bar and count off come first, in a table whose rows do not show it.",
        ),
    ] = None,
    as_json: Json = False,
    overwrite: Overwrite = False,
) -> None:
    """Turn matches, or tables of BackPolicy's inputs and labels, into a dataset."""
    report = selfplay.backgammon.import_matches(
        *sources, out=out, black_first=black_first, overwrite=overwrite
    )
    if not as_json:
        for message in report.messages():
            print("skipped", message)
    show({"dataset": str(out)} | (report.as_json() if as_json else report.totals()), as_json)
