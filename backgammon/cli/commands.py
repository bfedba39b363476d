"""The commands under `backgammon`, and their options."""

import json
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import selfplay
from backgammon.cli.importing import import_
from backgammon.cube.stakes import LONGEST_MATCH
from backgammon.settings import CUBE_PLIES, DEFAULT_KEEP, GNUBG_BEAVERS, MOST_PLIES
from selfplay.cli.options import Json, Model, Overrides, Pairs
from selfplay_common.console import print_result
from selfplay_common.errors import InputError

app = typer.Typer(
    help="Backgammon. Self-play is `selfplay train backgammon`.",
    no_args_is_help=False,
    rich_markup_mode=None,
)

PAIRS = 1000
BlackFirst = Annotated[
    bool, typer.Option("--black-first", help="Black's bar and count off come before White's.")
]
Plies = Annotated[int, typer.Option(min=0, max=MOST_PLIES, help="Rolls to look ahead.")]
Keep = Annotated[
    int, typer.Option(min=0, max=4096, metavar="K", help="Plays kept of each roll; 0 is all.")
]


def add_to(program: typer.Typer) -> None:
    program.add_typer(app, name="backgammon")


@app.command()
def moves(
    model: Model = None,
    top: Annotated[int, typer.Option(min=0, metavar="K", help="How many; 0 is all.")] = 10,
    plays: Annotated[bool, typer.Option("--plays", help="Rank distinct whole plays.")] = False,
    black_first: BlackFirst = False,
    as_json: Json = False,
) -> None:
    """Rank the moves as people play them, for each position ID or line of 31 numbers."""
    from backgammon.cli.answers import moves
    from backgammon.lookup import find_backgammon

    moves(find_backgammon(model, "policy"), top, plays, black_first, as_json)


@app.command()
def best(
    model: Model = None,
    plies: Plies = 1,
    keep: Keep = DEFAULT_KEEP,
    black_first: BlackFirst = False,
    as_json: Json = False,
    top: Annotated[
        int | None, typer.Option(min=0, max=4096, metavar="K", help="How many plays; 0 is all.")
    ] = None,
) -> None:
    """Give the best plays and their equities, for each position ID or line of 31 numbers."""
    from backgammon.cli.answers import best
    from backgammon.lookup import find_backgammon

    best(find_backgammon(model), plies, keep, black_first, as_json, top)


@app.command()
def cube(
    model: Model = None,
    plies: Plies = CUBE_PLIES,
    keep: Keep = DEFAULT_KEEP,
    owned: Annotated[
        bool, typer.Option("--owned", help="The side on roll owns a cube that is not given.")
    ] = False,
    black_first: BlackFirst = False,
    as_json: Json = False,
) -> None:
    """Say whether to double and whether to take, for each position ID or line of 31 numbers."""
    from backgammon.cli.answers import cube
    from backgammon.lookup import find_backgammon

    cube(find_backgammon(model), plies, keep, owned, black_first, as_json)


@app.command()
def play(
    model: Model = None,
    plies: Plies = 1,
    seed: Annotated[int | None, typer.Option(min=0, help="Makes the dice repeat.")] = None,
    cube: Annotated[bool, typer.Option(help="Play with the doubling cube.")] = True,
    length: Annotated[
        int, typer.Option(min=0, max=LONGEST_MATCH, metavar="N", help="Of a match; 0 is for money.")
    ] = 0,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new .mat file for the games.")
    ] = None,
) -> None:
    """Play against a model in the terminal."""
    opponent = selfplay.backgammon.load_backgammon(model or "champion")
    opponent.play(seed=seed, plies=plies, cube=cube, length=length, save=save)


@app.command()
def review(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Match files, folders or archives.")
    ],
    model: Model = None,
    plies: Plies = 1,
    worst: Annotated[int, typer.Option(min=0, metavar="K", help="Errors listed of each kind.")] = 5,
    as_json: Json = False,
) -> None:
    """Give each player's error rate, and their worst plays and cube decisions."""
    judge = selfplay.backgammon.load_backgammon(model or "champion")
    found = judge.review(*files, plies=plies, worst=worst)
    print_result(json.dumps(asdict(found)) if as_json else found)


@app.command()
def serve(
    model: Model = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 is any free one.")] = 0,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Whoever reaches it can play.")
    ] = "127.0.0.1",
    plies: Plies = 1,
    cube: Annotated[bool, typer.Option(help="As GNU Backgammon's `set cube use`.")] = True,
    jacoby: Annotated[bool, typer.Option(help="As its `set jacoby`.")] = True,
    beavers: Annotated[
        int, typer.Option(min=0, max=100, metavar="N", help="As its `set beavers`.")
    ] = GNUBG_BEAVERS,
) -> None:
    """Be an external player for GNU Backgammon, until Ctrl-C."""
    announce = partial(print, flush=True)
    selfplay.backgammon.serve(
        model or "champion",
        port=port,
        host=host,
        plies=plies,
        cube=cube,
        jacoby=jacoby,
        beavers=beavers,
        announce=announce,
    )


app.command("import")(import_)


@app.command()
def fit(
    dataset: Annotated[Path, typer.Argument(help="What `backgammon import` wrote.")],
    preset: Annotated[
        str | None, typer.Option(help="policy, backpolicy or a TOML file. Default: policy.")
    ] = None,
    run_dir: Annotated[Path | None, typer.Option(help="Default: runs/PRESET.")] = None,
    overrides: Overrides = None,
) -> None:
    """Train a policy on people's plays, or resume the run in the run directory."""
    from backgammon.training.fitting import fit

    fit(dataset, preset, run_dir, overrides)


@app.command()
def evaluate(
    dataset: Annotated[Path | None, typer.Argument(help="What `backgammon import` wrote.")] = None,
    model: Model = None,
    held_out: Annotated[
        bool, typer.Option("--held-out", help="Only the tenth of the matches that `fit` holds out.")
    ] = False,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="PLAYER", help="Play a match: pubeval, gnubg, heuristic, a file or a run."
        ),
    ] = None,
    pairs: Pairs = PAIRS,
    plies: Plies = 0,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Score a model on a dataset's plays, or in a match."""
    if (dataset is None) == (against is None):
        raise InputError("give either a dataset or --against PLAYER")
    if against is not None and held_out:
        raise InputError("--held-out goes with a dataset")
    if dataset is not None and (pairs != PAIRS or plies or overrides):
        raise InputError("--pairs, --plies and --set go with --against")
    if dataset is not None:
        found = selfplay.backgammon.score_plays(dataset, model or "policy", held_out=held_out)
    else:
        player = selfplay.backgammon.load_backgammon(model or "champion")
        settings = [f"backgammon.plies={plies}", *(overrides or [])]
        found = selfplay.evaluate(player, against=against, pairs=pairs, overrides=settings)
    print_result(json.dumps(found.measurements) if as_json else found.sentence)
