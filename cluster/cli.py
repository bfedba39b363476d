"""The `selfplay` command: its subcommands, and how it ends."""

import os
import sys
from typing import NoReturn

import typer

from cluster.commands import backgammon
from cluster.commands.models import analyse, convert, evaluate, solve
from cluster.commands.play import play
from cluster.commands.publish import publish
from cluster.commands.report import report
from cluster.commands.review import review
from cluster.commands.runs import doctor, status, train
from cluster.terminal import guarded_output
from common.errors import InputError, RunError
from common.machine import cores

app = typer.Typer(
    help="Train board-game models by self-play, on a laptop or a Ray cluster.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
ABOUT_RUNS = train, status, doctor
for command in (*ABOUT_RUNS, evaluate, analyse, solve, convert, publish, play, review, report):
    app.command()(command)
app.add_typer(backgammon.app, name="backgammon")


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
    except (RunError, OSError) as error:
        _fail(str(error), 1)
