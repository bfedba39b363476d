"""`backgammon import`."""

from pathlib import Path
from typing import Annotated

import typer

import selfplay
from selfplay.cli.options import Json, show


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
        bool,
        typer.Option("--black-first", help="Tables give Black's bar and count off before White's."),
    ] = False,
    as_json: Json = False,
) -> None:
    """Turn matches, or tables of BackPolicy's inputs and labels, into a dataset."""
    report = selfplay.backgammon.import_matches(*sources, out=out, black_first=black_first)
    if not as_json:
        for message in report.messages():
            print("skipped", message)
    show({"dataset": str(out)} | (report.as_json() if as_json else report.totals()), as_json)
