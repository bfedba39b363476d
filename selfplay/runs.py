"""Reading a run, live or finished: its status, its metrics, its champions and its report."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cluster.run.config import Config
from cluster.run.directory import RunDirectory
from cluster.run.journal import Event
from selfplay.models import Model, load_model
from selfplay_common.errors import InputError
from selfplay_common.files import write_atomically
from selfplay_common.reading import naming
from selfplay_rules.arguments import PathLike, as_path, as_text, check_whole, environment_kept
from selfplay_rules.models.base import MOST_PAIRS

if TYPE_CHECKING:
    import pandas

    from selfplay.matches import Tournament


@dataclass(frozen=True)
class Status:
    """How a run stands. The counts are totals over all of its invocations."""

    state: str
    """`starting`, `training`, `closing`, `finished`, `interrupted`, `failed` or `crashed`."""
    games: int
    records: int
    steps: int
    samples: int
    promotions: int
    restarts: int
    """Of actors and nodes that were lost."""
    nodes: int
    workers: int
    seconds: float
    seconds_left: float
    losses: Mapping[str, float]
    """The latest, by head."""
    rates: Mapping[str, float]
    """Games, records and samples a second."""
    last_error: str | None
    bottleneck: str | None
    """A sentence on what limits the run."""
    details: Mapping[str, Any] = field(repr=False)
    """Everything that `selfplay status --json` prints."""


@dataclass(frozen=True)
class Run:
    """A run directory. It is read afresh on every use, so it follows a run that is training."""

    path: Path
    rules: str | None = field(default=None, compare=False, repr=False)
    """The user's code that its models may run, as for `load_model`."""

    def __fspath__(self) -> str:
        """So a `Run` serves wherever its path does, as it does for its champion."""
        return os.fspath(self.path)

    @property
    def config(self) -> Config:
        """That of the latest invocation."""
        return RunDirectory(as_path(self.path)).config()

    @property
    def champion(self) -> Model:
        """The latest model that passed the gate. Raises InputError if there is none yet."""
        RunDirectory(as_path(self.path)).description()
        return load_model(self)

    def status(self) -> Status:
        found = RunDirectory(as_path(self.path)).status()
        named: dict[str, Any] = {one.name: found.get(one.name) for one in fields(Status)}
        named["details"] = found
        return Status(**named)

    def metrics(self) -> "pandas.DataFrame":
        """A row for each report of the training, about five seconds apart.

        The columns are `time`, `steps`, and the metrics under the names that MLflow has.
        """
        return self._table("metrics", lambda event: event["values"])

    def candidates(self) -> "pandas.DataFrame":
        """A row for each decision of the gate: `promoted`, its `reason`, and the measurements."""
        return self._table(
            "gate",
            lambda event: (
                {key: event[key] for key in ("promoted", "reason")} | event["measurements"]
            ),
        )

    def buffer(self) -> "pandas.DataFrame":
        """A row for each record of the last checkpoint, oldest first, with its game's columns."""
        from selfplay.tables import buffer_of

        return buffer_of(RunDirectory(as_path(self.path)), self.rules)

    def _table(self, kind: str, columns: Callable[[Event], Event]) -> "pandas.DataFrame":
        import pandas

        (run := RunDirectory(as_path(self.path))).description()
        with naming(self.path):
            events = [event for event, _ in run.journal.read() if event["kind"] == kind]
        table = pandas.DataFrame([columns(event) for event in events])
        table.insert(0, "steps", [event["steps"] for event in events])
        table.insert(
            0, "time", pandas.to_datetime([one["time"] for one in events], unit="s", utc=True)
        )
        return table


def open_run(path: PathLike, *, rules: PathLike | None = None) -> Run:
    """Raises InputError unless `path` is a run directory. `rules` is as for `load_model`."""
    RunDirectory(as_path(path)).description()
    return Run(as_path(path).absolute(), as_text(rules))


@dataclass(frozen=True)
class Report:
    path: Path
    """Of the page."""
    name: str
    """Of the page among the artifacts in MLflow."""
    logged_to: tuple[Path, ...]
    """The runs that MLflow now has it for."""
    warnings: tuple[str, ...]
    """Why it lacks it for the others."""


@environment_kept()
def report(
    *runs: Run | PathLike,
    out: PathLike | None = None,
    pairs: int = 500,
    rules: PathLike | None = None,
) -> Report:
    """Write one HTML page of plots about a run, or a comparison of several, and log it to MLflow.

    `out` is by default `report.html` in the run, or `comparison.html` in the first of several. To
    compare runs, each champion plays about `pairs` pairs of games. `rules` is as for `load_model`.
    """
    from cluster.report import render
    from cluster.report.upload import upload

    if not runs:
        raise InputError("a report needs at least one run")
    if out is not None and as_path(out).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"expected a file that ends in .html, not {out}")
    check_whole("pairs", pairs, 1, MOST_PAIRS)
    paths = map(as_path, runs)
    distinct = list({os.path.realpath(path): RunDirectory(path) for path in paths}.values())
    name = "report.html" if len(distinct) == 1 else "comparison.html"
    allowed = {os.path.realpath(run): as_text(rules or getattr(run, "rules", None)) for run in runs}
    page = render(distinct, partial(_which_is_stronger, pairs, allowed))
    target, warnings = as_path(out or distinct[0].path / name), list[str]()
    with naming(f"cannot write {target}"):
        target.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(target, page.encode())
    logged = upload(page, name, distinct, warnings.append)
    return Report(target, name, tuple(run.path for run in logged), tuple(warnings))


def _which_is_stronger(
    pairs: int, rules: Mapping[str, str | None], runs: Mapping[str, RunDirectory]
) -> "Tournament | str":
    from selfplay.matches import Field

    ready = {name: run.path for name, run in runs.items() if run.promotions()}
    if len(ready) < 2:
        return "Fewer than two of these runs have a champion."
    try:
        field = Field([Run(path, rules[os.path.realpath(path)]) for path in ready.values()])
        field.names = list(ready)
        return field.tournament(-(-pairs // (len(ready) - 1)))
    except InputError as error:
        return f"Their champions could not play: {error}."
