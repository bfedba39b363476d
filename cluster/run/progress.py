"""What a run has done so far, as counters, rates and the latest measurements."""

import time
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

SMOOTHING = 0.1
"""The weight of the latest second in the moving averages of the time spent waiting."""
NOTABLE_WAIT = 0.15


@dataclass
class Counters:
    """Totals over all of a run's invocations. They are saved in each checkpoint."""

    games: int = 0
    records: int = 0
    steps: int = 0
    samples: int = 0
    candidates: int = 0
    restarts: int = 0
    seconds: float = 0.0
    games_by_opponent: dict[str, int] = field(default_factory=dict)
    cpu_seconds: dict[str, float] = field(default_factory=dict)

    def add_games(self, games: dict[str, int], records: int) -> None:
        self.games_by_opponent = dict(Counter(self.games_by_opponent) + Counter(games))
        self.games += sum(games.values())
        self.records += records

    def go_back_to(self, earlier: "Counters") -> None:
        """Forget the work done since. What it cost, in time and restarts, stays counted."""
        for name in ("games", "records", "steps", "samples", "candidates", "games_by_opponent"):
            setattr(self, name, getattr(earlier, name))

    @property
    def cpu(self) -> float:
        return sum(self.cpu_seconds.values())

    def add_cpu(self, part: str, seconds: float) -> None:
        self.cpu_seconds[part] = self.cpu_seconds.get(part, 0.0) + seconds


@dataclass
class Progress:
    counters: Counters
    state: str = "starting"
    """One of starting, training and closing, and at the end finished, interrupted or failed."""
    nodes: int = 0
    workers: int = 0
    machines: list[dict[str, Any]] = field(default_factory=list)
    """Each node's address, cpus, gpus, state, workers, other roles, and what is reserved."""
    buffered: int = 0
    seconds_left: float = 0.0
    learner: str = ""
    """The device that the learner trains on."""
    inference: str = ""
    last_error: str | None = None
    learner_waiting: float = 0.0
    """The share of its time that the learner has lately had no batch."""
    losses: dict[str, float] = field(default_factory=dict)
    rates: dict[str, float] = field(default_factory=dict)
    """The games, records and samples per second, under those names."""
    gate: dict[str, float] = field(default_factory=dict)
    """The last candidate's measurements."""
    champion: dict[str, Any] | None = None
    replicas: int = 0
    training: str = ""
    """How the learner's steps run."""
    learner_rationed: float = 0.0
    """The part of `learner_waiting` in which the buffer had too few new records for it."""
    workers_waiting: float = 0.0
    """The share of their time that the workers have lately been held back for the learner."""

    def __post_init__(self) -> None:
        counts = {name: getattr(self.counters, name) for name in ("games", "records", "samples")}
        self._arrivals = {name: (time.monotonic(), count, 0) for name, count in counts.items()}
        """When each count was last seen to rise, to what, and by how much."""

    def note_learner(self, waiting: float, rationed: bool) -> None:
        self.learner_waiting += SMOOTHING * (waiting - self.learner_waiting)
        self.learner_rationed += SMOOTHING * (waiting * rationed - self.learner_rationed)

    def note_workers(self, waiting: float) -> None:
        self.workers_waiting += SMOOTHING * (waiting - self.workers_waiting)

    @property
    def bottleneck(self) -> str | None:
        """A sentence on what limits the run, once it has trained for a few seconds."""
        if not (self.rates and self.replicas):
            return None
        unfed = self.learner_waiting - self.learner_rationed
        most = max(self.learner_rationed, unfed, self.workers_waiting)
        if most < NOTABLE_WAIT:
            return "Neither side waits, so self-play and the learner limit the run alike."
        if most == self.learner_rationed:
            return f"Self-play is the limit: the learner waits for records {most:.0%} of the time."
        if most == unfed:
            return (
                f"Preparing samples is the limit: the learner waits for them {most:.0%} of the "
                "time, though the buffer has records. Raise cluster.learner_threads."
            )
        return f"The learner is the limit: workers wait for it {most:.0%} of the time."

    def update_rates(self) -> None:
        """Games arrive a job at a time, so until more do, the last arrival still sets the rate."""
        for name, (since, before, rise) in self._arrivals.items():
            now, count = time.monotonic(), getattr(self.counters, name)
            if count == before:
                self.rates[name] = min(self.rates.get(name, 0), rise / (now - since))
            else:
                self.rates[name] = max(count - before, 0) / (now - since)
                self._arrivals[name] = now, count, max(count - before, 0)

    def status(self) -> dict[str, Any]:
        fields = asdict(self)
        return fields.pop("counters") | fields | {"bottleneck": self.bottleneck}

    def metrics(self) -> dict[str, float]:
        counters = self.counters
        return {
            **{f"loss/{name}": loss for name, loss in self.losses.items()},
            **{f"throughput/{name}_per_second": rate for name, rate in self.rates.items()},
            **{f"cpu_seconds/{part}": spent for part, spent in counters.cpu_seconds.items()},
            "throughput/learner_waiting": self.learner_waiting,
            "throughput/workers_waiting": self.workers_waiting,
            "games": counters.games,
            "records": counters.records,
            "seconds": counters.seconds,
            "workers": self.workers,
            "nodes": self.nodes,
            "restarts": counters.restarts,
        }
