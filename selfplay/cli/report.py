"""`report`."""

from pathlib import Path
from typing import Annotated

import typer

import selfplay
from selfplay.cli.options import Rules


def _html(path: Path | None) -> Path | None:
    """This also keeps a slip from replacing a journal or a model."""
    if path is not None and path.suffix.lower() not in (".html", ".htm"):
        raise typer.BadParameter(f"expected a file that ends in .html, not {path}")
    return path


def report(
    directories: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Run directories. Several are compared.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            callback=_html,
            help="Default: report.html in DIR, or comparison.html in the first of several.",
        ),
    ] = None,
    pairs: Annotated[
        int, typer.Option(min=1, max=20_000, help="Pairs of games for each champion of several.")
    ] = 500,
    rules: Rules = None,
) -> None:
    """Write one HTML page of plots about a run, and log it to MLflow."""
    from cluster.display import Display

    written, display = selfplay.report(*directories, out=out, pairs=pairs, rules=rules), Display()
    display.say(f"Wrote {written.path}")
    for warning in written.warnings:
        display.warn(warning)
    for run in written.logged_to:
        display.say(f"Logged it as {written.name} to the MLflow run of {run}")
