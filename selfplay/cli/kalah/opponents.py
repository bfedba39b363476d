"""`opponents`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from selfplay.cli.options import Json, Model
from selfplay_common.console import print_result


def opponents(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the models.")],
    model: Model = None,
    pairs: Annotated[
        int, typer.Option(min=1, max=20_000, help="Pairs of games between each two, to rate them.")
    ] = 200,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives other models.")] = 0,
    as_json: Json = False,
) -> None:
    """Make small easy, medium and hard Kalah models for the game client, and rate them."""
    from selfplay.kalah import difficulties

    for one in difficulties.opponents(model, out=out, pairs=pairs, seed=seed):
        scores = ", ".join(f"{share:.0%} against {name}" for name, share in one.scores.items())
        rating = f"{one.elo:+.0f} Elo from greedy ({one.low:+.0f} to {one.high:+.0f})"
        words = f"{out / one.file}: {rating}\n  It scores {scores}.\n  aiMode = {one.setting}"
        print_result(json.dumps(asdict(one)) if as_json else words)
