"""The replay buffer: a preallocated ring of records that limits how often they are sampled."""

from collections import deque
from collections.abc import Hashable

import numpy as np
from pydantic import Field

from selfplay_common.settings import Settings

REMEMBERED_JOBS = 4096


class BufferSettings(Settings):
    capacity: int = Field(default=500_000, ge=1, le=1_000_000_000)
    """The most records that the buffer holds. The oldest are overwritten."""
    first_window: int | None = Field(default=None, ge=1)
    """If set, samples come from only the newest records: so many at first, and more as they come.

    Early records soon go stale, since the network that labelled them was weak.
    """
    window_growth: float = Field(default=0.05, ge=0, le=1)
    """What each new record adds to that window."""
    samples_per_record: float = Field(default=8.0, gt=0, le=1000)
    """The most samples that the learner may draw for each new record."""
    least_samples_per_record: float = Field(default=3.0, ge=0, le=1000)
    """Workers wait while the learner has drawn fewer samples than this for each record.

    That leaves their cores to the learner.
    """

    @property
    def lockstep_samples(self) -> float:
        """The samples drawn for each record in lockstep, where that does not follow the clock."""
        return min(
            self.least_samples_per_record or self.samples_per_record, self.samples_per_record
        )


class ReplayBuffer:
    def __init__(self, settings: BufferSettings, record: np.dtype, seed: list[int]) -> None:
        self._settings, self._record = settings, record
        # The ring holds bytes, because NumPy copies structured rows a field at a time.
        self._ring = np.zeros((settings.capacity, record.itemsize), np.uint8)
        self._rng = np.random.default_rng(seed)
        self._jobs: deque[Hashable] = deque(maxlen=REMEMBERED_JOBS)
        self._next = self.size = 0
        self.added = self.drawn = 0
        self.repeats = 0
        """The number of deliveries refused because their job had already delivered."""

    def add(self, job: Hashable, records: np.ndarray) -> bool:
        """Store a job's records, unless that job has already delivered."""
        if job in self._jobs:
            self.repeats += 1
            return False
        self._jobs.append(job)
        rows = np.ascontiguousarray(records).view(np.uint8)
        self._write(rows.reshape(len(records), self._record.itemsize))
        self.added += len(records)
        return True

    def sample(self, count: int) -> np.ndarray | None:
        """Draw `count` records uniformly, or give None if that exceeds `samples_per_record`."""
        if self.drawn + count > self._settings.samples_per_record * self.added:
            return None
        return self.draw(count, self._rng)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw by age, so that `rng` picks the same records from a buffer that was restored."""
        self.drawn += count
        settings = self._settings
        window = (settings.first_window or self.size) + int(settings.window_growth * self.added)
        places = rng.integers(self._next - min(window, self.size), self._next, size=count)
        return self._ring.take(places, axis=0).view(self._record)[:, 0]

    def state(self, since: int = 0) -> dict[str, np.ndarray]:
        """Return the counters, and the records added after the first `since`, oldest first.

        Records that have been overwritten are left out.
        """
        first = self._next - min(self.added - since, self.size)
        wrapped = self._ring[first:] if first < 0 else self._ring[:0]
        rows = np.concatenate([wrapped, self._ring[max(first, 0) : self._next]])
        counters = ("size", "added", "drawn", "repeats")
        return {"records": rows} | {name: np.array(getattr(self, name)) for name in counters}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        """Restore a saved `state`, keeping its newest records if this buffer is smaller."""
        self._next = self.size = 0
        self._write(state["records"])
        self.added, self.repeats = int(state["added"]), int(state.get("repeats", 0))
        # If `samples_per_record` has been lowered since, the learner must not be left in debt.
        self.drawn = min(int(state["drawn"]), int(self._settings.samples_per_record * self.added))

    def _write(self, rows: np.ndarray) -> None:
        capacity = len(self._ring)
        rows = rows[-capacity:]
        fitting = min(len(rows), capacity - self._next)
        self._ring[self._next : self._next + fitting] = rows[:fitting]
        self._ring[: len(rows) - fitting] = rows[fitting:]
        self._next = (self._next + len(rows)) % capacity
        self.size = min(self.size + len(rows), capacity)
