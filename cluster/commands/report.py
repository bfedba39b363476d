"""`report`."""

import os
from pathlib import Path
from typing import Annotated

import typer


def _html(path: Path | None) -> Path | None:
    """This also keeps a slip from replacing a journal or a model."""
    if path is not None and path.suffix.lower() not in (".html", ".htm"):
        raise typer.BadParameter(f"expected a file that ends in .html, not {path}")
    return path


def report(
    directories: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Run directories. Several are overlaid.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            callback=_html,
            help="Default: report.html in DIR, or comparison.html in the first of several.",
        ),
    ] = None,
) -> None:
    """Write one HTML page of plots about a run, and log it to MLflow."""
    from cluster.display import Display
    from cluster.report import render
    from cluster.report.upload import upload
    from cluster.rundir import RunDirectory
    from common.files import write_atomically
    from common.reading import naming

    runs = list({os.path.realpath(path): RunDirectory(path) for path in directories}.values())
    name = "report.html" if len(runs) == 1 else "comparison.html"
    page, out, display = render(runs), out or runs[0].path / name, Display()
    with naming(f"cannot write {out}"):
        out.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(out, page.encode())
    display.say(f"Wrote {out}")
    for run in upload(page, name, runs, display.warn):
        display.say(f"Logged it as {name} to the MLflow run of {run.path}")
