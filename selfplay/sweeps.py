"""Sweeps: a grid of settings, trained with several seeds each and rated by games between them."""

import json
import threading
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from cluster.display import Display
from cluster.run.config import LONGEST_MINUTES
from cluster.subprocesses import call_in_subprocess
from selfplay.runs import Run
from selfplay.training import cluster_at
from selfplay_common.errors import InputError, RunError
from selfplay_common.files import write_atomically
from selfplay_common.signals import Stopped, handlers_restored, stop_at_once
from selfplay_common.terminal import printable
from selfplay_common.user_files import STORED
from selfplay_rules.arguments import (
    Overrides,
    PathLike,
    as_path,
    as_settings,
    as_text,
    as_toml,
    check_positive,
    check_whole,
)
from selfplay_rules.models.base import MOST_PAIRS

if TYPE_CHECKING:
    from cluster.sweep.plan import SweepPlan, Trial

FORMAT_VERSION = 1


@dataclass(frozen=True)
class SettingResult:
    settings: Mapping[str, Any]
    """The values of the varied keys."""
    label: str
    runs: tuple[str, ...]
    """The directories of its trials that finished."""
    elo: float
    """The mean rating of their champions, above the mean of all settings."""
    low: float
    high: float
    """With `low`, its 95% interval, from the games and from the spread across seeds."""
    elos: tuple[float, ...]
    """The rating of each of `runs`."""
    cpu_seconds: float
    """What one of its trials cost, on average. Equal records need not cost the same."""


@dataclass(frozen=True)
class FailedTrial:
    settings: Mapping[str, Any]
    seed: int
    run: str
    error: str


@dataclass(frozen=True)
class SweepResult:
    results: tuple[SettingResult, ...]
    """Best first. A setting whose trials all failed is left out."""
    failed: tuple[FailedTrial, ...]
    clear: bool
    """Whether the first is above each of the others, with 95% confidence for each."""
    verdict: str
    records: int
    """The budget of each trial, or 0 if that was `cpu_seconds`."""
    plot: str
    cpu_seconds: float = 0

    def __str__(self) -> str:
        width = max(len(one.label) for one in self.results)
        lines = [f"{'':{width}}{'Elo':>7}{'95% interval':>18}{'runs':>6}{'CPU s a run':>13}"]
        for one in self.results:
            interval = f"{one.low:+.0f} to {one.high:+.0f}"
            cost = f"{len(one.runs):6}{one.cpu_seconds:13,.0f}"
            lines.append(f"{one.label:{width}}{one.elo:+7.0f}{interval:>18}{cost}")
        lines += [f"Failed: {one.run}: {one.error}" for one in self.failed]
        return "\n".join([*lines, self.verdict])


def sweep(
    config: PathLike,
    *,
    vary: Mapping[str, Iterable[Any]],
    run_dir: PathLike,
    seeds: int = 3,
    minutes: float | None = None,
    overrides: Overrides | None = None,
    address: str | None = None,
    pairs: int = 1000,
    rules: PathLike | None = None,
    quiet: bool = False,
    stop: threading.Event | None = None,
) -> SweepResult | None:
    """Train every combination of the values in `vary` with each of `seeds` seeds, and rate them.

    Trials get equal CPU time: the config's `cpu_seconds`, or else what their cores give in about
    `minutes`. If the config has `records`, they run in lockstep to that budget instead. Each
    champion then plays about `pairs` pairs of games.

    The other arguments are as in `train`. If it is interrupted it returns None, and the same call
    resumes. It raises RunError only if every trial fails.
    """
    if not isinstance(vary, Mapping) or any(
        isinstance(values, str | Mapping) or not isinstance(values, Iterable)
        for values in vary.values()
    ):
        raise InputError("vary should be a dictionary of config keys, each with a list of values")
    grid = {str(key): [as_toml(key, value) for value in values] for key, values in vary.items()}
    arguments = str(as_text(config)), grid, as_path(run_dir).absolute(), seeds, minutes
    options = as_settings(overrides), cluster_at(address), pairs
    allowed = as_text(rules)
    return call_in_subprocess(
        lambda display: run_sweep(*arguments, *options, display, allowed), quiet=quiet, stop=stop
    )


def run_sweep(
    source: str,
    grid: Mapping[str, list[str]],
    folder: Path,
    seeds: int,
    minutes: float | None,
    overrides: list[str],
    address: str | None,
    pairs: int,
    display: Display,
    rules: str | None = None,
) -> SweepResult | None:
    """`sweep`, in a process that it has to itself. `grid` has values as `--set` takes them."""
    from cluster.sweep.parent import ParentRun
    from cluster.sweep.plan import SweepPlan
    from cluster.sweep.training import train_trials

    check_whole("seeds", seeds, 1)
    check_whole("pairs", pairs, 1, MOST_PAIRS)
    if not (grid and all(grid.values())):
        raise InputError("a sweep needs a key to vary, and values for each")
    if minutes is not None:
        check_positive("minutes", minutes, LONGEST_MINUTES)
        overrides = [*overrides, f"minutes={minutes}"]
    plan = SweepPlan(source, grid, seeds, overrides, folder, display.warn, rules, bool(address))
    parent, state = ParentRun(plan, display), "FAILED"
    with handlers_restored(), plan.claimed():
        try:
            stop_at_once()
            plan.store()
            failures = train_trials(plan, address, parent.begin(), display)
            if len(failures) == len(plan.trials):
                parent.record({}, failures, [])
                raise RunError(
                    f"every trial failed, the first because {next(iter(failures.values()))}"
                )
            display.say("The champions are playing each other.")
            result, elos = _rated(plan, failures, pairs)
            parent.record(elos, failures, _written(result, folder))
            state = "FINISHED"
        except Stopped:
            display.say("Stopped. The same command resumes the sweep.")
            state, result = "KILLED", None
        finally:
            if plan.stored.budget:
                parent.end(state)
    return result


def _rated(
    plan: "SweepPlan", failures: "Mapping[Trial, str]", pairs: int
) -> "tuple[SweepResult, dict[Trial, float]]":
    from selfplay.matches import Field

    trials = [trial for trial in plan.trials if trial not in failures]
    groups = {
        setting: numbers
        for setting in plan.settings
        if (numbers := [number for number, one in enumerate(trials) if one.setting is setting])
    }
    # The sweep has run their code already, at the caller's request.
    field = Field([Run(trial.run.path, STORED) for trial in trials])
    played, members = field.round_robin(-(-pairs // max(len(trials) - 1, 1))), list(groups.values())
    standings = played.standings(members)
    elos = (played.elos - played.elos[members[0]].mean() + standings[0].elo).tolist()
    results = [
        SettingResult(
            settings=setting.values,
            label=setting.label,
            runs=tuple(str(trials[number].run.path) for number in numbers),
            elo=elo,
            low=elo - error,
            high=elo + error,
            elos=tuple(elos[number] for number in numbers),
            cpu_seconds=fmean(sum(trials[n].run.status()["cpu_seconds"].values()) for n in numbers),
        )
        for (setting, numbers), (elo, error) in zip(groups.items(), standings, strict=True)
    ]
    best = max(range(len(results)), key=lambda number: results[number].elo)
    leads = zip(results, played.leads(best, members), strict=True)
    close = [
        one.label for one, (lead, error) in leads if one is not results[best] and lead <= error
    ]
    clear, verdict = _verdict(results[best].label, close, len(results), len(trials))
    failed = (
        FailedTrial(one.setting.values, one.seed, str(one.run.path), failures[one])
        for one in failures
    )
    result = SweepResult(
        results=tuple(sorted(results, key=lambda one: -one.elo)),
        failed=tuple(failed),
        clear=clear,
        verdict=verdict,
        records=plan.stored.records or 0,
        cpu_seconds=plan.stored.cpu_seconds or 0,
        plot=str(plan.folder / "ratings.svg"),
    )
    return result, dict(zip(trials, elos, strict=True))


def _verdict(best: str, close: list[str], settings: int, trials: int) -> tuple[bool, str]:
    if settings == 1:
        return False, f"Only {best} has a result, so there is nothing to compare it with."
    if trials == settings:
        cause = "with one seed each, the intervals leave out the luck of a seed"
        return False, f"{best} leads, but is not clearly best: {cause}."
    if close:
        cause = f"luck could explain its lead over {'; '.join(close)}"
        return (
            False,
            f"{best} leads, but is not clearly best: {cause}.",
        )
    return True, f"{best} is clearly best."


def _written(result: SweepResult, folder: Path) -> list[Path]:
    from cluster.report.charts import ratings_svg

    rows = [(printable(one.label), one.elo, one.low, one.high, one.elos) for one in result.results]
    files = {
        Path(result.plot): ratings_svg(rows),
        folder / "results.txt": f"{printable(str(result))}\n".encode(),
        folder / "results.json": json.dumps(
            {"format_version": FORMAT_VERSION, **asdict(result)}
        ).encode(),
    }
    for path, data in files.items():
        write_atomically(path, data)
    return list(files)
