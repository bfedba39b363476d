"""Filling in the page's template."""

import base64
import json
import os
from collections import defaultdict
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from cluster.report.charts import Chart, Line, svg
from cluster.report.history import History
from cluster.report.plots import Plots, colour, in_order, phrase, under
from cluster.run.directory import RunDirectory

MOST_INCIDENTS = 200


def render(runs: Sequence[RunDirectory]) -> str:
    """The page for one run, or for several overlaid. It only reads, and any thread may call it."""
    names = distinct_names([Path(os.path.realpath(run.path)) for run in runs])
    histories = [History(run, name) for run, name in zip(runs, names, strict=True)]
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "colour": colour,
        "duration": duration,
        "legend": _legend,
        "percent": "{:.1%}".format,
        "phrase": phrase,
        "picture": _picture,
        "whole": "{:,.0f}".format,
    }
    folder = resources.files(__package__)
    page = environment.from_string((folder / "page.html").read_text("utf-8")).render(
        style=(folder / "page.css").read_text("utf-8"),
        runs=histories,
        plots=Plots(histories),
        opponents=_opponents(histories),
        parts=in_order(history.cpu_seconds for history in histories),
        settings=_settings(histories),
        most_incidents=MOST_INCIDENTS,
    )
    # A file's name may hold bytes that are not text.
    return page.encode(errors="replace").decode()


def distinct_names(paths: Sequence[Path]) -> list[str]:
    """The shortest endings that tell the paths apart."""
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(set(paths)):
        depth += 1
    return [str(Path(*path.parts[-depth:])) for path in paths]


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours:,} h {minutes:02} min"
    return f"{minutes} min {rest:02} s" if minutes else f"{rest} s"


def _picture(chart: Chart) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg(chart)).decode()}"


def _legend(chart: Chart) -> list[tuple[Line, str]]:
    """A line for each label, and its colour: neutral if the label is shared between runs."""
    labelled = defaultdict(list)
    for line in chart.lines:
        if line.label:
            labelled[line.label].append(line)
    return [
        (lines[0], lines[0].colour if len(lines) == 1 else "currentColor")
        for lines in labelled.values()
    ]


def _opponents(histories: Sequence[History]) -> dict[str, dict[str, dict[int, float]]]:
    """Each champion's share of the points, by opponent, seat and the index of its run."""
    table: dict[str, dict[str, dict[int, float]]] = {}
    for index, history in enumerate(histories):
        if champion := history.champion("battery/"):
            for name, share in under("battery/", champion.measurements).items():
                opponent, _, seat = name.rpartition("/")  # An opponent's name may be a path.
                table.setdefault(opponent, {}).setdefault(seat, {})[index] = share
    return table


def _settings(histories: Sequence[History]) -> dict[str, list[str]]:
    """Each run's value of each key, with the keys on which the runs differ first."""
    keys = in_order(history.config for history in histories)
    keys.sort(
        key=lambda key: all(
            one.config.get(key) == histories[0].config.get(key) for one in histories
        )
    )
    return {
        key: [
            json.dumps(history.config[key], ensure_ascii=False) if key in history.config else ""
            for history in histories
        ]
        for key in keys
    }
