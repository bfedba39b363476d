"""Which charts the page has. They follow the names of the measurements, and so fit any game."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial, wraps
from operator import attrgetter
from statistics import fmean
from typing import Any

import numpy as np

from cluster.report.charts import (
    DASHES,
    MOST_POINTS,
    Chart,
    Numbers,
    Scale,
    Series,
    averaged,
    sampled,
)
from cluster.report.history import Decision, History
from gate.gate import battery_shares

COLOURS = ("#3b7ddd", "#e8833a", "#2aa57c", "#c75fb0", "#8a6fe0", "#c9a227", "#d9534f", "#3fb0c9")
RATE_POINTS = 50
"""The most points in a rate's curve. Games arrive a job at a time, so rates need more averaging."""
_BAND = re.compile(r"by_([^/]+)/([^/]+)/([0-9]{1,9})-([0-9]{1,9})")
Shares = Callable[[Mapping[str, float]], Mapping[str, float]]
"""Picks, from a candidate's measurements, a value for each curve of a chart."""


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def phrase(name: str) -> str:
    return name.replace("_", " ")


def under(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): values[name] for name in values if name.startswith(prefix)}


def in_order(names: Iterable[Iterable[str]]) -> list[str]:
    """Each name once, in the order first met."""
    return list(dict.fromkeys(name for some in names for name in some))


Draw = Callable[["Plots"], list[Chart]]


def _shared_by(scale: Callable[[History], object]) -> Callable[[Draw], Draw]:
    """Make a method draw runs on one axis only if they have the same `scale`."""

    def decorate(draw: Draw) -> Draw:
        return wraps(draw)(lambda plots: [one for part in plots.apart(scale) for one in draw(part)])

    return decorate


class Plots:
    """The page's charts. With several runs each run has a colour; with one, each curve has."""

    def __init__(self, histories: Sequence[History]) -> None:
        self._runs, self._alone = dict(enumerate(histories)), len(histories) == 1
        """The runs to draw, by the number of their colour."""
        self._whose = ""
        longest = max(history.seconds for history in histories)
        units = [(4 * 86400, 86400, "days"), (3 * 3600, 3600, "hours"), (120, 60, "minutes")]
        self._unit, self._unit_name = next(
            ((unit, name) for least, unit, name in units if longest >= least), (1, "seconds")
        )
        self._end = longest / self._unit

    def apart(self, scale: Callable[[History], object]) -> list["Plots"]:
        """The same plots for each set of runs that share a `scale`, named in the titles."""
        sets: dict[object, dict[int, History]] = defaultdict(dict)
        for index, history in self._runs.items():
            sets[scale(history)][index] = history
        parts = [copy(self) for _ in sets]
        for part, runs in zip(parts, sets.values(), strict=True):
            part._runs = runs
            if len(sets) > 1:
                part._whose = ": " + ", ".join(history.name for history in runs.values())
        return parts

    @property
    def _histories(self) -> list[History]:
        return list(self._runs.values())

    def strength(self) -> list[Chart]:
        """What the gate goes by comes first."""
        return self._composite() + self.ladder() + self._points_per_game() + self._battery()

    @_shared_by(attrgetter("tests"))
    def _composite(self) -> list[Chart]:
        if not any(history.gate_compares_scores for history in self._histories):
            return []
        scores = self._measured(lambda found: {"": found["score"]} if "score" in found else {})
        promotions = self._decided(True, lambda one: [one.measurements.get("score", np.nan)])
        return self._timed("Composite score", scores + promotions, "share")

    @_shared_by(attrgetter("tests"))
    def probes(self) -> list[Chart]:
        agreement = self._measured(lambda found: under("agreement/", found))
        tactics = self._measured(lambda found: under("tactics/", found))
        return [
            *self._timed("Agreement with known results", agreement, "share"),
            *self._timed("Tactics", tactics, "share"),
        ]

    @_shared_by(lambda history: history.settings("gate.battery"))
    def _battery(self) -> list[Chart]:
        def own_score(found: Mapping[str, float]) -> Mapping[str, float]:
            return {"score": found["mean_score"]} if "mean_score" in found else {}

        def shares(found: Mapping[str, float]) -> Mapping[str, float]:
            each = battery_shares(found)
            return each if self._alone or not each else {"mean": fmean(each.values())}

        if scores := self._timed("Mean score", self._measured(own_score), "points"):
            return scores  # A solo game's fixed opponents are soon left far behind.
        if self._histories[0].stakes > 1:  # Such a game charts points per game instead.
            return []
        return self._timed("Points against fixed opponents", self._measured(shares), "share")

    @_shared_by(History.settings)
    def _points_per_game(self) -> list[Chart]:
        """Chart the points per game against each opponent, with intervals, if there are stakes."""
        decisions = (one for history in self._histories for one in history.decisions)
        names = in_order(under("points/", one.measurements) for one in decisions)
        charts = []
        for name in (name.removesuffix("/mean") for name in names if name.endswith("/mean")):

            def interval(one: Decision, name: str = name) -> list[float]:
                keys = f"points/{name}/mean", f"points/{name}/error"
                return [one.measurements.get(key, np.nan) for key in keys]

            lines = self._decided(True, interval) + self._decided(False, interval)
            charts += self._timed(f"Points per game against {name}", lines, "points")
        return [replace(chart, level=0) for chart in charts]

    @_shared_by(id)  # Each run meets its own champion.
    def matches(self) -> list[Chart]:
        def interval(one: Decision) -> list[float]:
            return [one.match.score, one.match.margin_of_error] if one.match else [np.nan, np.nan]

        lines = self._decided(True, interval) + self._decided(False, interval)
        charts = self._timed("Match against the champion", lines, "share")
        return [self._in_points(replace(chart, level=0.5)) for chart in charts]

    def _in_points(self, chart: Chart) -> Chart:
        """A chart of shares of the points, as points per game if the game has stakes."""
        if (stakes := self._histories[0].stakes) == 1:
            return chart
        lines = []
        for line in chart.lines:
            columns = line.points.shape[1]
            points = line.points * [1, 2 * stakes, 2 * stakes][:columns] - [0, stakes, 0][:columns]
            lines.append(replace(line, points=points))
        return replace(chart, lines=lines, scale="points", level=0)

    @_shared_by(id)  # Each run counts from its own first champion.
    def ladder(self) -> list[Chart]:
        lines = []
        for index, history in self._runs.items():
            times, ratings = history.promoted_at, history.ratings
            if rows := [[times[name], *ratings[name][:2]] for name in times if name in ratings]:
                points = self._unjoined(history, self._points(rows, 3), sampled)
                lines.append(Series("", points, colour(index), marks="dots"))
        return [replace(chart, level=0) for chart in self._timed("Champions' Elo", lines, "elo")]

    @_shared_by(id)
    def growth(self) -> list[Chart]:
        charts = []
        for index, history in self._runs.items():
            if len(points := history.growth) > 1:
                powers = range(int(points[0, 0]), int(points[-1, 0]) + 2)
                ticks = {float(power): f"{2**power:,}" for power in powers}
                line = Series("", sampled(points), colour(index), marks="dots")
                title = f"Elo against CPU time{self._whose}"
                charts.append(Chart(title, [line], "elo", "CPU seconds", x_ticks=ticks))
        return charts

    @_shared_by(lambda history: history.settings("gate.battery"))
    def seats(self) -> list[Chart]:
        by_seat = partial(battery_shares, by="seat")
        charts = self._timed("Mean over the opponents", self._measured(by_seat), "share")
        return list(map(self._in_points, charts))

    def bands(self) -> dict[str, list[Chart]]:
        """By quantity, the charts of the measurements `by_QUANTITY/CHART/FIRST-LAST`."""
        charts = defaultdict(list)
        for part in self.apart(attrgetter("tests")):
            for chart in part._bands():
                charts[chart.x_label].append(chart)
        return charts

    def _bands(self) -> Iterator[Chart]:
        lines: dict[tuple[str, str], list[Series]] = defaultdict(list)
        ticks: dict[str, dict[float, str]] = defaultdict(dict)
        for index, history in self._runs.items():
            for decision, label, tint in self._compared(history, index):
                points = defaultdict(list)
                for band in filter(None, map(_BAND.fullmatch, decision.measurements)):
                    first, last = int(band[3]), int(band[4])
                    ticks[band[1]][first] = f"{first}\N{EN DASH}{last}"
                    points[band[1], band[2]].append((first, decision.measurements[band[0]]))
                for key, some in points.items():
                    lines[key].append(Series(label, np.array(sorted(some)), tint, marks="dots"))
        for (quantity, name), curves in lines.items():
            title = phrase(name).capitalize() + self._whose
            yield Chart(title, curves, "share", phrase(quantity), x_ticks=ticks[quantity])

    def held_out(self) -> list[Chart]:
        charts = []
        for name in in_order(under("held_out/", each.metrics) for each in self._histories):
            lines = [replace(line, marks="dots") for line in self._read(f"held_out/{name}")]
            charts += self._timed(phrase(name).capitalize(), lines, "share")
        return charts

    @_shared_by(History.settings)  # A game's settings decide what its labels mean.
    def losses(self) -> list[Chart]:
        return [
            chart
            for name in in_order(under("loss/", history.metrics) for history in self._histories)
            for chart in self._timed(phrase(name).capitalize(), self._read(f"loss/{name}"), "loss")
        ]

    def throughput(self) -> list[Chart]:
        charts = []
        for name in in_order(under("throughput/", each.metrics) for each in self._histories):
            lines = self._read(f"throughput/{name}", RATE_POINTS)
            scale: Scale = "share" if name.endswith("waiting") else "count"
            charts += self._timed(phrase(name).capitalize(), lines, scale)
        return charts + self._timed("Workers", self._read("workers"), "count")

    def _compared(self, history: History, index: int) -> list[tuple[Decision, str, str]]:
        """The champion, with a label and a colour. A lone run also shows an earlier candidate."""
        champion = history.champion("by_")
        if champion is None:
            return []
        role = "champion" if champion.promoted else "candidate"
        if not self._alone:
            return [(champion, f"{history.name}: {role}", colour(index))]
        compared = [(champion, f"{role}, step {champion.steps:,}", colour(0))]
        for one in reversed(history.decisions):
            if one.seconds <= champion.seconds / 4 and under("by_", one.measurements):
                return [*compared, (one, f"step {one.steps:,}", colour(1))]
        return compared

    def _timed(self, title: str, lines: list[Series], scale: Scale) -> list[Chart]:
        """One chart against time, or none if it would be empty."""
        rules = [moment / self._unit for moment in self._histories[0].resumed if self._alone]
        return [
            Chart(title + self._whose, lines, scale, self._unit_name, self._end, rules=rules)
        ] * bool(lines)

    def _points(self, rows: Any, columns: int = 2) -> Numbers:
        points = np.array(rows, np.float64).reshape(-1, columns)
        points[:, 0] /= self._unit
        return points[np.isfinite(points).all(axis=1)]

    def _unjoined(
        self,
        history: History,
        points: Numbers,
        thin: Callable[[Numbers, int], Numbers],
        most: int = MOST_POINTS,
    ) -> Numbers:
        """About `most` points, with a row of NaN between invocations to leave a gap in the line."""
        ends = np.searchsorted(points[:, 0], np.divide(history.resumed, self._unit), side="right")
        gap, rows = np.full((1, points.shape[1]), np.nan), []
        for part in filter(len, np.split(points, ends)):
            rows += [gap, thin(part, max(most * len(part) // len(points), 2))]
        return np.concatenate(rows[1:]) if rows else points

    def _read(self, metric: str, most: int = MOST_POINTS) -> list[Series]:
        """Draw a metric's line for each run. The longest gets up to `most` points, others fewer."""
        lines = []
        for index, history in self._runs.items():
            if metric in history.metrics:
                share = max(history.seconds / self._unit / (self._end or 1), 0.1)
                points = self._points(history.metrics[metric])
                thinned = self._unjoined(history, points, averaged, round(most * share))
                lines.append(Series("", thinned, colour(index)))
        return lines

    def _measured(self, pick: Shares) -> list[Series]:
        curves: dict[str, dict[int, list[tuple[float, float]]]] = defaultdict(dict)
        for index, history in self._runs.items():
            for decision in history.decisions:
                for name, share in pick(decision.measurements).items():
                    curves[name].setdefault(index, []).append((decision.seconds, share))
        return [
            Series(
                phrase(name),
                self._unjoined(self._runs[index], self._points(rows), sampled),
                colour(number if self._alone else index),
                "solid" if self._alone else list(DASHES)[number % len(DASHES)],
                "dots",
            )
            for number, (name, runs) in enumerate(curves.items())
            for index, rows in runs.items()
        ]

    def _decided(self, promoted: bool, values: Callable[[Decision], list[float]]) -> list[Series]:
        """A mark for each candidate that was, or was not, promoted."""
        label, lines = "promoted" if promoted else "not promoted", []
        for index, history in self._runs.items():
            rows = [[d.seconds, *values(d)] for d in history.decisions if d.promoted == promoted]
            if rows and len(points := sampled(self._points(rows, len(rows[0])))):
                lines.append(
                    Series(label, points, colour(index), marks="filled" if promoted else "hollow")
                )
        return lines
