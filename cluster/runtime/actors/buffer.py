"""The actor that holds the replay buffer."""

import numpy as np

from actors.buffer import ReplayBuffer
from cluster.run.config import Config
from cluster.runtime.actors.storage import SavedState, State
from cluster.runtime.handles import ObjectHandle, opened

BUFFER_SECONDS = 10
"""How long a worker or the learner waits for the buffer before going on without it."""


class BufferRole:
    def start(self, config: Config, record: np.dtype, seed: list[int], state: SavedState) -> None:
        self._buffer = ReplayBuffer(config.buffer, record, seed)
        if saved := opened(state):
            self._buffer.restore(saved)

    def add(self, job: tuple[int, ...], records: np.ndarray) -> bool:
        return self._buffer.add(job, records)

    def sample(self, count: int) -> np.ndarray | None:
        return self._buffer.sample(count)

    def collect(self, job: tuple[int, ...], records: ObjectHandle[np.ndarray], most: int) -> None:
        """In lockstep, add up to `most` of the records that a worker has left."""
        self._buffer.add(job, records.open()[:most])

    def draw(self, count: int, seeds: list[list[int]]) -> list[np.ndarray]:
        """In lockstep, draw `count` records for each seed."""
        return [self._buffer.draw(count, np.random.default_rng(seed)) for seed in seeds]

    def size(self) -> int:
        return self._buffer.size

    def send_state(self, since: int) -> tuple[None, State]:
        return None, self._buffer.state(since)
