"""`publish`."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from selfplay.cli.options import Depth, Json, Milliseconds, Model, Search, Simulations
from selfplay_common.console import print_result
from selfplay_common.errors import InputError, RunError

if TYPE_CHECKING:
    from mancala.publishing.install import Publication

REBUILD = "./gradlew compressWeights build"


def publish(
    to: Annotated[Path, typer.Option(metavar="DIR", help="A checkout of the game client.")],
    model: Model = None,
    force: Annotated[
        bool, typer.Option("--force", help="Play no match against the installed model.")
    ] = False,
    rollback: Annotated[
        bool, typer.Option("--rollback", help="Restore what the last publish replaced.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Run the checks and show the plan; change nothing.")
    ] = False,
    as_json: Json = False,
    # For a run, whose mirror records its publications.
    record: Annotated[bool, typer.Option(hidden=True)] = True,
    if_better: Annotated[
        bool, typer.Option("--if-better", help="Refuse a model that is not clearly stronger.")
    ] = False,
    search: Search = None,
    milliseconds: Milliseconds = None,
    depth: Depth = None,
    simulations: Simulations = None,
) -> None:
    """Install a model in a checkout of the game client."""
    if rollback and any([model, force, if_better, search, milliseconds, depth, simulations]):
        raise InputError(
            "--rollback restores what was replaced, so it takes no --model or --force, "
            "and plays no match"
        )

    from cluster.models import locate
    from mancala.model import KalahModel
    from mancala.publishing import api as publishing
    from mancala.publishing.install import check_client

    check_client(to)
    if rollback:
        source, done = None, publishing.roll_back(to, dry_run=dry_run, record=False)
    else:
        found = KalahModel(source := locate(model))
        done = publishing.publish(
            found,
            to=to,
            force=force,
            dry_run=dry_run,
            record=False,
            if_better=if_better,
            search=search,
            milliseconds=milliseconds,
            depth=depth,
            simulations=simulations,
        )
    if not as_json:
        if source:
            print(f"Model: {'the shipped champion' if model is None else source}")
        print(*_describe(done, dry_run), sep="\n", flush=True)
    registered = None
    if record and not dry_run:
        try:
            registered = publishing.record_in_registry(done, model)
        except RunError as error:
            print(f"warning: not recorded in the registry: {error}", file=sys.stderr)
    if as_json:
        more = {"model": source, "dry_run": dry_run, "registered": registered, "rebuild": REBUILD}
        match = {"match": done.match and done.match._asdict()}
        print_result(json.dumps(asdict(done) | match | more))
    elif registered:
        print(f"The registry's alias `published` names {registered}.")


def _describe(done: "Publication", dry_run: bool) -> list[str]:
    def did(past: str, verb: str) -> str:
        return f"Would {verb}" if dry_run else past

    lines = []
    if done.repaired:
        lines.append(f"{did('Finished', 'finish')} an interrupted {done.repaired}.")
    if done.action == "none":
        lines.append("This model is installed already.")
    elif done.action == "publish":
        lines.append("The client can load the model, and it passes the regression position.")
    if done.match:
        lines.append(f"Against the installed model {done.match}, playing {done.plays}.")
    elif done.unmatched:
        lines.append(f"No match was played: {done.unmatched}.")
    lines += [f"{did('Wrote', 'write')} {place}" for place in done.written]
    lines += [f"{did('Removed', 'remove')} {place}" for place in done.removed]
    if done.kept:
        lines.append(f"{did('Kept', 'keep')} the old files in {done.kept}")
    was = f" (was {done.replaced})" if done.replaced not in (None, done.version) else ""
    lines.append(f"Client version: {done.version or 'none, as there is no model'}{was}")
    if dry_run:
        return [*lines, "This was a dry run, and nothing was changed."]
    if done.action == "none" and not done.repaired:
        return lines
    return [
        *lines,
        f"Rebuild the client, or browsers will keep their cached model: run `{REBUILD}` "
        f"in {done.directory}",
    ]
