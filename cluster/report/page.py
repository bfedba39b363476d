"""Filling in the page's template."""

import base64
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from cluster.report.charts import Chart, Series, svg
from cluster.report.history import History
from cluster.report.plots import Plots, colour, in_order, phrase, under
from cluster.run.directory import RunDirectory
from gate.gate import COMPOSITE, battery_shares
from gate.statistics import points_per_game

MOST_INCIDENTS = 200
WORTHWHILE_ELO = 30
"""A judgement, not a measurement: a falling learning rate gains something even at a wall."""
FIRST_ROWS = 12
"""The rows of a long table that are shown until the reader asks for all."""
_GROUPS = {
    "agreement": "agreement with known results on test positions",
    "battery": "of the points against fixed opponents",
    "tactics": "on tactics",
}


Judge = Callable[[Mapping[str, RunDirectory]], Any]
"""Has the champions of these runs play, and gives a `selfplay.Tournament`, or why it cannot."""


def render(runs: Sequence[RunDirectory], judge: Judge | None = None) -> str:
    """The page for one run, or for several compared. It only reads, and any thread may call it."""
    names = distinct_names([Path(os.path.realpath(run.path)) for run in runs])
    named, games = dict(zip(names, runs, strict=True)), defaultdict(list)
    for history in map(History, runs, names):
        games[history.game].append(history)
    parts = [
        {
            "game": game,
            "runs": histories,
            "plots": Plots(histories),
            "opponents": _opponents(histories),
            "parts": in_order(history.cpu_seconds for history in histories),
            "settings": _settings(histories),
            "verdict": judge
            and histories[1:]
            and judge({one.name: named[one.name] for one in histories}),
        }
        for game, histories in games.items()
    ]
    environment = Environment(
        loader=FileSystemLoader(folder := Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "colour": colour,
        "differing": lambda settings: [key for key in settings if len(set(settings[key])) > 1],
        "duration": duration,
        "headline": _headline,
        "legend": _legend,
        "outlook": _outlook,
        "percent": "{:.1%}".format,
        "period": _period,
        "phrase": phrase,
        "picture": _picture,
        "result": _result,
        "whole": "{:,.0f}".format,
        "wrappable": lambda name: Markup("<wbr>").join(re.split(r"(?<=[./])", name)),
    }
    page = environment.get_template("page.html").render(
        style=(folder / "page.css").read_text("utf-8"),
        names=names,
        games=parts,
        first_rows=FIRST_ROWS,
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


def _result(share: float, stakes: int) -> str:
    """A share of the points, in the unit of the game's results."""
    share = min(max(share, 0), 1)
    return f"{share:.1%}" if stakes == 1 else f"{points_per_game(share, 0, stakes)[0]:+.2f}"


def _headline(history: History) -> tuple[dict[str, str], str]:
    """The champion's figures by their labels, the gate's first, and what they mean."""
    if not ((champion := history.champion()) and champion.promoted):
        return {}, "It has no champion yet." if champion else "No candidate has met the gate yet."
    found, stakes, figures = champion.measurements, history.stakes, {}
    notes = ["The gate promotes a candidate by its match against the champion alone."]
    if history.gate_compares_scores and "score" in found:
        figures["Composite score"], notes = f"{found['score']:.2%}", [_parts_of_the_score(found)]
    if "mean_score" in found:
        figures["Mean score"] = f"{found['mean_score']:,.6g}"
    if match := champion.match:
        result = _with_error(match.score, match.margin_of_error, stakes)
        figures["Against its predecessor"] = result
    else:
        notes = ["The champion is the first candidate, which needs to pass no test."]
    for name, share in battery_shares(found).items():
        figures[f"Against {name}"] = _result(share, stakes)
        if points := under(f"points/{name}/", found):
            figures[f"Against {name}"] = "{mean:+.2f} ± {error:.2f}".format_map(points)
    unit = "shares of the points" if stakes == 1 else "points per game"
    notes.append(f"Results against a player are {unit}, and ± gives a 95% interval.")
    return figures, " ".join(notes)


def _outlook(histories: Sequence[History]) -> str:
    """Whether more training would help each run."""
    sentences = []
    for history in histories:
        whose = f"{history.name}'s" if histories[1:] else "the run's"
        if (gain := history.last_doubling) is not None:
            advice = "should help" if gain >= WORTHWHILE_ELO else "would gain little by itself"
            sentences.append(
                f"The last doubling of {whose} CPU time gained about {gain:.0f} Elo, so more "
                f"training {advice}."
            )
    return " ".join(sentences) or "There are too few champions yet to say what a doubling gains."


def _with_error(share: float, error: float, stakes: int) -> str:
    if stakes == 1:
        return f"{share:.1%} ± {100 * error:.1f}"
    return "{:+.2f} ± {:.2f}".format(*points_per_game(share, error, stakes))


def _parts_of_the_score(found: Mapping[str, float]) -> str:
    groups = {group: scores for group in _GROUPS if (scores := under(f"{group}/", found))}
    total = sum(COMPOSITE[group] for group in groups)
    terms = (
        f"{fmean(scores.values()):.1%} {_GROUPS[group]} (weight {COMPOSITE[group] / total:.2g})"
        for group, scores in groups.items()
    )
    return f"The score is a weighted mean: {', '.join(terms)}. It is not a share of games won."


def _period(history: History) -> str:
    """When a run began and was last heard of. A damaged journal may not say."""
    with suppress(OSError, OverflowError, ValueError):
        first, last = (datetime.fromtimestamp(moment, UTC) for moment in history.dates or ())
        day = "" if first.date() == last.date() else f"{last:%Y-%m-%d} "
        return f"{first:%Y-%m-%d %H:%M} to {day}{last:%H:%M} UTC"
    return ""


def _picture(chart: Chart) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg(chart)).decode()}"


def _legend(chart: Chart) -> list[tuple[Series, str]]:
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
    """Each run's value of each key."""
    return {
        key: [
            json.dumps(history.config[key], ensure_ascii=False) if key in history.config else ""
            for history in histories
        ]
        for key in in_order(history.config for history in histories)
    }
