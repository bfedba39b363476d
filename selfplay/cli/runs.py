"""`train`, `status` and `doctor`.

The library runs `train` and `doctor` in a child process. A command has a process to itself, so it
calls what that child would.
"""

import time
from pathlib import Path
from typing import Annotated

import typer

import selfplay
from cluster.run.config import presets
from selfplay.cli.options import Json, Overrides, positive, show

Source = Annotated[
    str | None,
    typer.Argument(
        help="A TOML file, runs:/ID, a game's rules (FILE.py, an installed game or "
        f"openspiel:NAME), or a preset: {', '.join(presets())}."
    ),
]
Address = Annotated[str | None, typer.Option(help="A Ray cluster to join: HOST:PORT or auto.")]


def train(
    config: Source = None,
    run_dir: Annotated[Path | None, typer.Option(help="Default: runs/PRESET.")] = None,
    minutes: Annotated[
        float | None,
        typer.Option(callback=positive, max=525_600, help="This invocation's wall-clock budget."),
    ] = None,
    address: Address = None,
    init: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Begin from the weights of this model."),
    ] = None,
    overrides: Overrides = None,
    rules: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="For runs:/ID of a user's game: its Python file, or `stored` to run the copy.",
        ),
    ] = None,
) -> None:
    """Train a model, or resume the run in the run directory."""
    import psutil

    # Starting Python and importing are part of the budget.
    began = time.monotonic() - min(max(time.time() - psutil.Process().create_time(), 0), 5)
    from cluster.runtime.train import train

    train(config, run_dir, minutes, address, overrides, began, init, rules=rules)


def status(directory: Path, as_json: Json = False) -> None:
    """Show how a live or finished run stands."""
    from cluster.display import machines, summary

    found = dict(selfplay.open_run(directory).status().details)
    counts = ("state", "nodes", "workers", "records", "promotions", "restarts", "last_error")
    rows = {name: found[name] for name in counts} | summary(found) | machines(found)
    rows |= {"bottleneck": found.get("bottleneck")}
    show(found if as_json else rows, as_json)


def doctor(
    config: Source = None,
    address: Address = None,
    seconds: Annotated[
        float, typer.Option(callback=positive, max=600, help="Of timing, for each rate.")
    ] = 10,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Check and time this machine, or each kind of node, and say what limits a config."""
    from cluster.doctor.diagnosis import diagnose

    for number, found in enumerate(diagnose(config, address, overrides or [], seconds)):
        if number and not as_json:
            print()
        show(found.fields() if as_json else found.rows(), as_json)
