"""How an invocation's wall-clock budget is divided."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

CLOSING_SECONDS = 5.0
"""The seconds kept at the end of the budget for the last checkpoint, MLflow and stopping Ray."""
FIRST_CANDIDATE_SECONDS = 15.0


class Schedule:
    """Divides the budget into start-up, training, the last gate and closing, in that order.

    Times are values of `time.monotonic`.
    """

    def __init__(self, began: float, seconds: float) -> None:
        self.deadline, self._budget = began + seconds, seconds
        self._training_began = began
        self._slowest_gate = 0.0

    def extend(self, seconds: float) -> None:
        self.deadline += seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the time that the block takes out of the budget."""
        began = time.monotonic()
        yield
        self.extend(time.monotonic() - began)

    def begin_training(self, earlier_seconds: float) -> None:
        """Earlier invocations count, so the learning rate goes on as that of one long run would."""
        self._training_began = time.monotonic() - earlier_seconds

    def note_gate(self, seconds: float) -> None:
        self._slowest_gate = max(self._slowest_gate, seconds)

    @property
    def used(self) -> float:
        """The seconds of the budget that are gone, which leave out the pauses."""
        return self._budget - self.left

    @property
    def left(self) -> float:
        return self.deadline - time.monotonic()

    @property
    def gate_left(self) -> float:
        """Seconds until the last gate must be over."""
        return self.left - min(CLOSING_SECONDS, 0.15 * self._budget)

    @property
    def training_left(self) -> float:
        # The last candidate is the closest to its champion, so its match is the longest.
        wanted = max(1.5 * self._slowest_gate, min(0.015 * self._budget, 600), 3)
        return self.gate_left - min(wanted, 0.2 * self._budget)

    def progress(self, work: float) -> tuple[float, float]:
        """Return the share of the training that is done, and how much that rises each second.

        `work` is the share that is spent of any budget of records or of CPU time.
        """
        gone = time.monotonic() - self._training_began
        whole = max(gone + self.training_left, 1e-3)
        return max((gone / whole, 1 / whole), (work, 0))

    def expected_left(self, work: float) -> float:
        """The seconds of training that are left, if the `work` goes on at its pace so far."""
        gone = time.monotonic() - self._training_began
        return min(self.training_left, gone * max(1 - work, 0) / max(work, 1e-9))
