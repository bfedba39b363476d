"""`export` and `publish`."""

import json
import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import selfplay
from selfplay.cli.options import Depth, Json, Milliseconds, Model, Rules, Search, Simulations
from selfplay_common.console import print_result
from selfplay_common.errors import InputError, RunError

if TYPE_CHECKING:
    from selfplay_rules.publishing.client import Client
    from selfplay_rules.publishing.install import Publication


def export(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    model: Model = None,
    rules: Rules = None,
    target: Annotated[
        str, typer.Option(metavar="NAME", help="web, or c for native clients.")
    ] = "web",
    platform: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="For c, such as android-arm64 or all. May be repeated."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a model as a player that needs no Python, for the web or for native clients."""
    from selfplay_rules.exporting.toolchain import this_platform

    done = selfplay.export(model, out=out, target=target, platforms=platform or (), rules=rules)
    if as_json:
        levels = {name: level._asdict() for name, level in done.levels.items()}
        print_result(json.dumps(asdict(done) | {"folder": str(done.folder), "levels": levels}))
        return
    print(f"Wrote the player to {done.folder}. On random games it agrees with Python's.")
    for name, (simulations, temperature, elo) in done.levels.items():
        rating = "not rated, for lack of time" if elo is None else f"{elo:+,.0f} Elo"
        print(f"  {name:6}  {simulations:3} simulations, temperature {temperature:<4g}  {rating}")
    if not done.platforms:
        print(f"To play: python -m http.server -b 127.0.0.1 -d {shlex.quote(str(done.folder))}")
    elif unchecked := [name for name in done.platforms if name != this_platform()]:
        print(f"These were only cross-compiled, and have not been run: {', '.join(unchecked)}.")


def publish(
    to: Annotated[
        Path, typer.Option(metavar="DIR", help="A folder that export wrote, or the Kotlin client.")
    ],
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
    rules: Rules = None,
) -> None:
    """Replace the model in an exported folder, or in a checkout of the Kotlin client."""
    if rollback and any([model, force, if_better, search, milliseconds, depth, simulations]):
        raise InputError(
            "--rollback restores what was replaced, so it takes no --model or --force, "
            "and plays no match"
        )

    from selfplay import publications as publishing
    from selfplay_rules.publishing.client import client_at

    client = client_at(to)
    if rollback:
        source, done = None, publishing.roll_back(to, dry_run=dry_run, record=False, rules=rules)
    else:
        source = (found := selfplay.load_model(model, rules=rules)).source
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
        print(*_describe(done, client, dry_run), sep="\n", flush=True)
    registered = None
    if record and not dry_run:
        try:
            registered = publishing.record_in_registry(done, model)
        except RunError as error:
            print(f"warning: not recorded in the registry: {error}", file=sys.stderr)
    if as_json:
        more = {
            "model": source,
            "dry_run": dry_run,
            "registered": registered,
            "rebuild": client.rebuild,
        }
        match = {"match": done.match and done.match._asdict()}
        print_result(json.dumps(asdict(done) | match | more))
    elif registered:
        print(f"The registry's alias `published` names {registered}.")


def _describe(done: "Publication", client: "Client", dry_run: bool) -> list[str]:
    def did(past: str, verb: str) -> str:
        return f"Would {verb}" if dry_run else past

    lines = []
    if done.repaired:
        lines.append(f"{did('Finished', 'finish')} an interrupted {done.repaired}.")
    if done.action == "none":
        lines.append("This model is installed already.")
    elif done.action == "publish":
        lines.append(client.checked)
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
    if not client.rebuild or (done.action == "none" and not done.repaired):
        return lines
    return [
        *lines,
        f"Rebuild the client, or browsers will keep their cached model: run `{client.rebuild}` "
        f"in {done.directory}",
    ]
