"""The `selfplay` command: its subcommands, and how it ends."""

import os
import pkgutil
import sys
from typing import Annotated, NoReturn

import typer

import selfplay
from cluster.registration import registrations
from selfplay.cli.analyse import analyse
from selfplay.cli.audit import audit
from selfplay.cli.experiments import games, match, sweep
from selfplay.cli.gtp import gtp
from selfplay.cli.models import convert, evaluate
from selfplay.cli.opponents import opponents
from selfplay.cli.play import play
from selfplay.cli.publish import export, publish
from selfplay.cli.report import report
from selfplay.cli.review import review
from selfplay.cli.runs import doctor, status, train
from selfplay_common.errors import InputError, RunError
from selfplay_common.machine import cores
from selfplay_common.packages import DISTRIBUTION
from selfplay_common.terminal import guarded_output

app = typer.Typer(
    help="Train board-game models by self-play, on a laptop or a Ray cluster.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    train,
    status,
    doctor,
    sweep,
    evaluate,
    match,
    games,
    convert,
    play,
    export,
    publish,
    report,
    analyse,
    audit,
    review,
    opponents,
    gtp,
):
    app.command()(command)
for game in registrations():
    if game.commands:
        pkgutil.resolve_name(game.commands)(app)


def _print_version(asked: bool) -> None:
    if asked:
        print(DISTRIBUTION, selfplay.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """The options that come before any command."""


def _fail(message: str, code: int) -> NoReturn:
    print("error:", *message.split(), file=sys.stderr)
    sys.exit(code)


@guarded_output()
def main() -> None:
    """Exit 2 for bad input, 1 when work on good input fails."""
    # The libraries of linear algebra would count the host's cores, and not a container's.
    os.environ.setdefault("OMP_NUM_THREADS", str(cores()))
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
    except MemoryError as error:
        _fail(f"out of memory: {error}".rstrip(": "), 1)
    except (RunError, OSError) as error:
        _fail(str(error), 1)
