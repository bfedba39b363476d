"""The `selfplay` command. Each subcommand imports what it needs, so `--help` is quick."""

import json
import math
import os
import sys
import time
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from common.errors import InputError, RunError

app = typer.Typer(
    help="Train board-game models by self-play, on a laptop or a Ray cluster.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _positive(value: float | None) -> float | None:
    if value is not None and not (value > 0 and math.isfinite(value)):
        raise typer.BadParameter(f"{value:g} is not a number above 0")
    return value


Model = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="MODEL",
        help="A weights file, a run directory or models:/NAME@ALIAS. Default: the shipped model.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON, one object a line.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a config key. May be repeated."),
]
Board = Annotated[
    str | None,
    typer.Option(help="Side 0's pits and store, then side 1's. Default: each line of the input."),
]
Side = Annotated[int, typer.Option(min=0, max=1, help="The side to move.")]
Seconds = Annotated[
    float, typer.Option(callback=_positive, max=1e6, help="The most time for a board.")
]


@app.command()
def train(
    config: Annotated[
        str | None,
        typer.Argument(help="A preset (default, smoke, classic, champion) or a TOML file."),
    ] = None,
    run_dir: Annotated[Path | None, typer.Option(help="Default: runs/PRESET.")] = None,
    minutes: Annotated[
        float | None,
        typer.Option(callback=_positive, max=525_600, help="This invocation's wall-clock budget."),
    ] = None,
    address: Annotated[str | None, typer.Option(help="A Ray cluster to join: HOST:PORT.")] = None,
    overrides: Overrides = None,
) -> None:
    """Train a model, or resume the run in the run directory."""
    import psutil

    # Starting Python and importing are part of the budget.
    began = time.monotonic() - min(max(time.time() - psutil.Process().create_time(), 0), 5)
    from cluster.train import train

    train(config, run_dir, minutes, address, overrides, began)


@app.command()
def status(directory: Path, as_json: Json = False) -> None:
    """Show how a live or finished run stands."""
    from cluster.display import summary
    from cluster.rundir import RunDirectory

    found = RunDirectory(directory).status()
    counts = ("state", "nodes", "workers", "records", "promotions", "restarts", "last_error")
    _show(found if as_json else {name: found[name] for name in counts} | summary(found), as_json)


@app.command()
def evaluate(
    model: Model = None,
    suite: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Solved positions: a file, solved or openings."),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="PLAYER", help="An opponent, such as minimax:6 or a weights file."),
    ] = None,
    pairs: Annotated[
        int, typer.Option(min=1, max=20_000, help="Pairs of games for --against.")
    ] = 200,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Give the gate's measurements of a model, or score it on a suite or in a match."""
    from cluster.config import load_config
    from cluster.evaluating import evaluate
    from cluster.models import find_model

    config = load_config("default", overrides or [])
    _show(evaluate(find_model(model), config, suite, against, pairs), as_json)


@app.command()
def analyse(
    model: Model = None,
    board: Board = None,
    side: Side = 0,
    seconds: Seconds = 0.05,
    as_json: Json = False,
) -> None:
    """Give a network's view of a board, and the best move that search finds."""
    from cluster.models import find_model
    from cluster.studying import analyse

    analyse(find_model(model), board, side, seconds, as_json)


@app.command()
def solve(
    board: Board = None,
    side: Side = 0,
    seconds: Seconds = 1800,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Give the mover's exact final margin after each action."""
    from cluster.config import load_config
    from cluster.studying import solve

    solve(load_config("default", overrides or []), board, side, seconds, as_json)


@app.command()
def convert(
    source: Annotated[str, typer.Argument(metavar="IN")],
    target: Annotated[Path, typer.Argument(metavar="OUT")],
) -> None:
    """Convert weights between .npz, .bin, .bin.gz and .safetensors, by extension."""
    from cluster.models import find_model

    find_model(source).save(target)


def _show(found: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(found), flush=True)
        return
    width = max(map(len, found))
    for name, value in found.items():
        text = f"{value:.2%}" if isinstance(value, float) else "-" if value is None else value
        print(f"{name:{width}}  {text}")


def _fail(message: str, code: int) -> NoReturn:
    print("error:", *message.split(), file=sys.stderr)
    sys.exit(code)


def main() -> None:
    """Exit 2 for bad input, 1 when work on good input fails."""
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], "selfplay", standalone_mode=False))
    except InputError as error:
        _fail(str(error), 2)
    except typer.TyperException as error:
        _fail(error.format_message(), 2)
    except typer.Abort:
        sys.exit(130)
    except BrokenPipeError:
        os._exit(1)  # The reader has gone, and flushing at exit would complain again.
    except (RunError, OSError) as error:
        _fail(str(error), 1)
