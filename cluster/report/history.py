"""A run's journal, read into curves, decisions and incidents on one clock."""

import json
import math
from array import array
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cluster.registration import registration_of, registrations
from cluster.run import ladder
from cluster.run.directory import RunDirectory
from cluster.run.journal import Event
from gate.gate import why_not_passed
from gate.statistics import SequentialResult
from selfplay_common.errors import InputError
from selfplay_common.reading import naming

_DAMAGE = (AttributeError, KeyError, OverflowError, TypeError, ValueError)
"""What reading an event of the wrong shape raises."""
_CRASH = "the driver ended without stopping"
_TOTALS = ("games", "records", "steps")


@dataclass(frozen=True)
class Decision:
    seconds: float
    steps: int
    measurements: dict[str, float]
    match: SequentialResult | None
    promoted: bool
    reason: str
    number: int | None = None
    """The champion that it became, as the ladder and the registry's tag `promotion` count them."""


@dataclass(frozen=True)
class Incident:
    seconds: float
    kind: str
    text: str


def run_id(run: RunDirectory) -> str:
    """Return a run's id, or raise InputError if there is no run.

    It accepts a `run.json` that is too damaged to resume from, since a report needs less of it.
    """
    run.check_format()
    with suppress(OSError, *_DAMAGE):
        return str(json.loads((run.path / "run.json").read_bytes())["id"])
    return str(run.description()["id"])


class History:
    """What happened in a run. Times follow its counter `seconds`, which stops for pauses.

    The wall clock only places the events that come after a reading, and those of a fit.
    """

    def __init__(self, run: RunDirectory, name: str) -> None:
        run_id(run)
        self.name, self.state, self.seconds = name, "unknown", 0.0
        self.dates: tuple[float, float] | None = None
        """The wall-clock times at which it began and was last heard of."""
        self.config: dict[str, Any] = {}
        """The config of the latest invocation, by dotted key."""
        self.metrics: dict[str, array[float]] = defaultdict(lambda: array("d"))
        """Each metric's readings as a flat array: time, value, time, value and so on.

        They are packed because a run of a week has a million readings.
        """
        self.totals = dict.fromkeys(_TOTALS, 0.0)
        self.cpu_seconds: dict[str, float] = defaultdict(float)
        """The CPU seconds of each part of the run, including work that a crash threw away."""
        self.decisions: list[Decision] = []
        self.incidents: list[Incident] = []
        self.resumed: list[float] = []
        self.ratings = ladder.ratings(run)
        self.promoted_at: dict[str, float] = {}
        """The time of each promotion, by the champion's name on the ladder."""
        self.promoted_after: dict[str, float] = {}
        """The CPU seconds that the run had used by each promotion."""
        self.origin: dict[str, str] = {}
        """Who began the latest invocation, and how."""
        self._run, self._promoted = run, dict[int, int]()
        """The champions' numbers, by their steps."""
        self._named: tuple[str, int] | None = None
        self._cpu_counters: dict[str, float] = {}
        self._steps = self._counter = self._counted = 0.0
        """The last steps and `seconds` read, and the time of that reading on this clock."""
        self._starting = False
        """Whether the invocation has yet to report, and so may be building a table."""
        self._latest: float | None = None
        """The wall-clock time of the last event, while an invocation is open."""

        with naming(run.path), suppress(FileNotFoundError):
            for event, _ in run.journal.read():
                with suppress(*_DAMAGE):
                    self._take(event)
        # The status is fresher than the journal, and alone knows whether the driver lives.
        with suppress(InputError, *_DAMAGE):
            status = run.status()
            self.state = str(status["state"])
            if "driver" in status:
                self.totals |= _numbers({name: status[name] for name in _TOTALS})
                self._count_cpu(_numbers(status["cpu_seconds"]))
                if self._starting:
                    self._count_seconds(_finite(status["seconds"]))
        if self.state == "crashed" and self._latest is not None:
            self._note("crash", _CRASH)

    @property
    def game(self) -> str:
        """The game and variant. Runs of one can be compared."""
        rules = [self.config.get(key) for one in registrations() for key in one.code_keys]
        files = [str(file) for file in rules if "(sha256 " in str(file)]
        return " ".join(files) or self._facts[0]

    @property
    def stakes(self) -> int:
        return self._facts[1]

    @cached_property
    def _facts(self) -> tuple[str, int]:
        """The journal of release 0.1 lacks them."""
        with suppress(InputError):
            if not (self._named or (config := self._run.config()).code):
                game = registration_of(config).make(config)
                return game.name, game.stakes
        return self._named or (str(self.config.get("game")), 1)

    def settings(self, *prefixes: str) -> str:
        """Its game's own settings and those under `prefixes`, as a key to group runs by."""
        own = [f"{one.section}." for one in registrations() if one.name == self.config.get("game")]
        return json.dumps(
            [item for item in self.config.items() if item[0].startswith((*own, *prefixes))]
        )

    @property
    def tests(self) -> str:
        """Runs have the same value here if their gates set the same probes and battery games."""
        return self.settings("seed", "gate.battery", "gate.probes", "cluster.precision")

    @property
    def is_a_fit(self) -> bool:
        """Whether the run learns from a dataset, and so has no games and no gate."""
        return any(
            game.trained_by for game in registrations() if game.name == self.config.get("game")
        )

    @property
    def gate_compares_scores(self) -> bool:
        """Whether a candidate has had to beat the champion's composite score, besides the match."""
        return any(decision.reason.startswith("score ") for decision in self.decisions)

    @property
    def cpu(self) -> float:
        return sum(self.cpu_seconds.values())

    @property
    def growth(self) -> np.ndarray:
        """(champions, 3): the base 2 logarithm of each one's CPU seconds, its Elo and its error."""
        rated = [(name, cpu) for name, cpu in self.promoted_after.items() if name in self.ratings]
        rows = [(math.log2(cpu), *self.ratings[name][:2]) for name, cpu in rated if cpu >= 1]
        return np.array(rows, np.float64).reshape(-1, 3)

    @property
    def last_doubling(self) -> float | None:
        """The Elo that the second half of all its CPU time gained, if the ladder reaches so far."""
        logs, elos, _ = self.growth.T
        half = math.log2(max(self.cpu, 1)) - 1
        if len(logs) < 2 or logs[0] > half:
            return None
        return float(elos[-1] - np.interp(half, logs, elos))

    def champion(self, prefix: str = "") -> Decision | None:
        """The last promoted candidate with measurements under `prefix`, or else the last one."""
        measured = [
            decision
            for decision in reversed(self.decisions)
            if any(name.startswith(prefix) for name in decision.measurements)
        ]
        return max(measured, key=lambda decision: decision.promoted, default=None)

    def _take(self, event: Event) -> None:
        kind, moment = event["kind"], _finite(event["time"])
        if kind == "start":
            self._start(event, moment)
            return
        # Events of other kinds need not come from a running driver, so they do not move the clock.
        if kind in ("metrics", "gate", "promotion", "fault", "stop") and self._latest is not None:
            self._starting &= kind != "metrics"
            if not self._starting:
                self.seconds += max(moment - self._latest, 0)
                self._latest = moment
            self._date(moment)
        if kind == "metrics":
            self._measure(_finite(event["steps"]), _numbers(event["values"]))
        elif kind == "gate":
            number = self._promoted.get(event["steps"]) if event["promoted"] else None
            self.decisions.append(self._decision(event, number))
            self.totals = {name: max(self.totals[name], event[name]) for name in _TOTALS}
        elif kind == "promotion":
            self.promoted_at[ladder.champion_name(event["number"])] = self.seconds
            self.promoted_after[ladder.champion_name(event["number"])] = self.cpu
            self._promoted[event["steps"]] = int(event["number"])
        elif kind == "fault":
            self._note("fault", str(event["cause"]))
        elif kind == "stop":
            self.state, self._latest = str(event["state"]), None
            self._note("stop", self.state)

    def _date(self, moment: float) -> None:
        self.dates = self.dates[0] if self.dates else moment, moment

    def _start(self, event: Event, moment: float) -> None:
        if self._latest is not None:
            self._note("crash", _CRASH)
        self.state, self._latest = "unknown", moment
        if self.incidents:
            self.resumed.append(self.seconds)
            changes = [
                f"{key} from {json.dumps(old)} to {json.dumps(new)}"
                for key, (old, new) in event.get("changes", {}).items()
            ]
            self._note("resume", f"changed {'; '.join(changes)}" if changes else "the same config")
        self.config, self.origin = dict(event["config"]), dict(event.get("origin", {}))
        self._date(min(_finite(event.get("began", moment)), moment))
        self._date(moment)
        self._starting, self._counted = not self.is_a_fit, self.seconds
        if "stakes" in event:
            self._named = str(event["game"]), int(event["stakes"])

    def _measure(self, steps: float, values: dict[str, float]) -> None:
        if "seconds" in values:
            self._count_seconds(values["seconds"])
        if steps < self._steps:
            self._note("rollback", f"from step {self._steps:,.0f} to about {steps:,.0f}")
        self.totals["steps"] = self._steps = steps
        cpu = {}
        for name, value in values.items():
            if name in self.totals:
                self.totals[name] = value
            elif name.startswith("cpu_seconds/"):
                cpu[name.removeprefix("cpu_seconds/")] = value
            else:
                self.metrics[name].extend((self.seconds, value))
        self._count_cpu(cpu)

    def _count_seconds(self, counter: float) -> None:
        self.seconds = self._counted = self._counted + max(counter - self._counter, 0)
        self._counter = counter

    def _count_cpu(self, counters: Mapping[str, float]) -> None:
        """Add up the rises, since a crash sets the counters back to a checkpoint's."""
        for part, counter in counters.items():
            self.cpu_seconds[part] += max(counter - self._cpu_counters.get(part, 0), 0)
            self._cpu_counters[part] = counter

    def _note(self, kind: str, text: str) -> None:
        self.incidents.append(Incident(self.seconds, kind, text))

    def _decision(self, event: Event, number: int | None) -> Decision:
        match, reason = None, str(event["reason"])
        if found := event["match"]:
            score, error = _finite(found["score"]), _finite(found["margin_of_error"])
            match = SequentialResult(int(found["pairs"]), score, error, bool(found["passed"]))
            if not match.passed and reason.endswith(" pairs"):  # Releases up to 0.2 stop there.
                # Only a small game's last openings make a round that is not whole.
                whole_rounds = match.pairs % self.config.get("gate.round_pairs", 1) == 0
                most_pairs = self.config.get("gate.most_pairs", 0) if whole_rounds else 0
                reason += f": {why_not_passed(match, most_pairs)}"
        steps, measurements = int(event["steps"]), _numbers(event["measurements"])
        promoted = bool(event["promoted"])
        return Decision(self.seconds, steps, measurements, match, promoted, reason, number)


def _finite(number: Any) -> float:
    if not math.isfinite(number):
        raise ValueError(f"{number} is not finite")
    return float(number)


def _numbers(values: Mapping[str, Any]) -> dict[str, float]:
    """Keep the values that are finite numbers, and so can be plotted. A loss may have been NaN."""
    return {
        name: value
        for name, value in values.items()
        if isinstance(value, (int, float)) and math.isfinite(value)
    }
