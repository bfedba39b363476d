"""`opponents`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import selfplay
from selfplay.cli.options import Json, Model, Rules
from selfplay_common.console import print_result


def opponents(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the models.")],
    model: Model = None,
    pairs: Annotated[
        int, typer.Option(min=1, max=20_000, help="Pairs of games between each two, to rate them.")
    ] = 200,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives other models.")] = 0,
    rules: Rules = None,
    as_json: Json = False,
) -> None:
    """Make small easy, medium and hard models for a game's client, and rate them."""
    for one in selfplay.opponents(model, out=out, pairs=pairs, seed=seed, rules=rules):
        scores = ", ".join(f"{share:.0%} against {name}" for name, share in one.scores.items())
        rating = (
            f"{one.elo:+.0f} Elo from {next(iter(one.scores))} ({one.low:+.0f} to {one.high:+.0f})"
        )
        words = f"{out / one.file}: {rating}\n  It scores {scores}.\n  Its search: {one.setting}"
        print_result(json.dumps(asdict(one)) if as_json else words)
