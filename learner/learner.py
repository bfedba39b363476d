"""The learner: trains in short stretches on batches that threads prepare ahead."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass

import numpy as np
import torch

from learner.replicas import Replicas
from learner.training import Tensors, Trainer
from selfplay_common.seam import Batch

CHUNK_ROWS, CHUNK_STEPS = 8192, 2
"""A fetch brings at least this much, because asking the buffer costs as much as 10,000 rows do."""
CHUNK_FEATURES = 2**23
"""A game with many features gets fewer rows, so that they hold no more than this many: 32 MB."""
GPU_STEPS = 4
"""A GPU's steps are short, so it fetches at least this many at once, and takes them together."""
PATIENCE_SECONDS = 0.05
REALIGN_STEPS = 100
"""The steps between copies of the first replica's weights to the others.

Replicas on different processors round differently, and would otherwise drift apart.
"""

Source = Callable[[int], Batch | None]
"""A function that gives a batch of that many rows, or None while there is too little new data."""


@dataclass(frozen=True)
class Stretch:
    steps: int
    seconds: float
    waited: float
    """The part of `seconds` that was spent with no batch to train on."""
    losses: dict[str, float]
    """The mean loss of each head, by its name. It is empty if no step was taken."""

    @property
    def diverged(self) -> bool:
        return not np.isfinite(list(self.losses.values())).all()

    def __add__(self, other: "Stretch") -> "Stretch":
        steps = self.steps + other.steps
        losses = {
            name: sum(one.steps * one.losses.get(name, 0) for one in (self, other)) / steps
            for name in self.losses | other.losses
        }
        return Stretch(steps, self.seconds + other.seconds, self.waited + other.waited, losses)


class Learner:
    def __init__(
        self, trainer: Trainer, source: Source, threads: int = 1, replicas: Replicas | None = None
    ) -> None:
        """`threads` call `source` at once. Each of the `replicas` takes its part of every batch."""
        self.trainer, self._source, self._replicas = trainer, source, replicas or Replicas()
        self._on_gpu = trainer.device.type == "cuda"
        self._together = GPU_STEPS if self._on_gpu else 1
        self._batch = -(-trainer.settings.batch // self._replicas.count)
        steps = max(_chunk_rows(trainer) // self._batch, CHUNK_STEPS, self._together)
        self._rows = self._batch * steps
        self._fetchers = ThreadPoolExecutor(threads)
        self._coming = deque(self._fetchers.submit(self._fetch) for _ in range(threads + 1))
        self._ready: list[Tensors] = []

    def train(
        self, seconds: float, progress: Callable[[], float], last_step: float = math.inf
    ) -> Stretch:
        """Take steps for about `seconds`. `progress` says how much of the run is done, 0 to 1.

        All replicas must call this together. They take the same steps at the same rate.
        """
        began, waited, trainer = time.monotonic(), 0.0, self.trainer
        losses: list[torch.Tensor] = []
        while True:
            if self._on_gpu and not self._ready and not self._coming[0].done():
                torch.cuda.synchronize(trainer.device)  # A GPU with steps in hand is not waiting.
            idle_from = time.monotonic()
            left = began + seconds - idle_from if trainer.steps < last_step else 0
            if left > 0 and not self._ready:
                self._take_chunk(min(left, PATIENCE_SECONDS))
            steps = min(len(self._ready), self._together, last_step - trainer.steps)
            left, steps, share = self._replicas.least(left, steps, progress())
            waited += time.monotonic() - idle_from
            if left <= 0:
                break
            losses += [self._step(share) for _ in range(int(steps))]
        return Stretch(len(losses), time.monotonic() - began, waited, _by_head(trainer, losses))

    def _step(self, progress: float) -> torch.Tensor:
        if self.trainer.steps % REALIGN_STEPS == 0:
            self._replicas.follow_first(self.trainer.network.state_dict().values())
        return self.trainer.step(self._ready.pop(), progress)

    def _take_chunk(self, timeout: float) -> None:
        if not wait([self._coming[0]], timeout).done:
            return
        self._coming.append(self._fetchers.submit(self._fetch))
        if (chunk := self._coming.popleft().result()) is None:
            return
        device = self.trainer.device
        if self.trainer.steps == 0:
            self.trainer.network.adapt_to(chunk.features.to(device))
        starts = range(0, self._rows, self._batch)
        self._ready = [chunk.rows(slice(first, first + self._batch), device) for first in starts]

    def _fetch(self) -> Tensors | None:
        if (batch := self._source(self._rows)) is None:
            time.sleep(PATIENCE_SECONDS)
            return None
        return as_tensors(batch, pinned=self._on_gpu)


def seeded_steps(
    trainer: Trainer,
    draw: Callable[[int, list[list[int]]], list[np.ndarray]],
    label: Callable[[np.ndarray, np.random.Generator], Batch],
    steps: range,
    *,
    whole: int,
    seed: int,
    seconds: float = 1.0,
) -> Stretch:
    """Take `steps` for about `seconds`. What each does follows from `seed` and its number alone.

    `draw` gives that many records for each of some seeds. The run has `whole` steps in all.
    """
    began, rows, losses = time.monotonic(), trainer.settings.batch, list[torch.Tensor]()

    def batches(count: int, numbers: Sequence[int]) -> Iterator[Tensors]:
        drawn = draw(count, [[seed, 0, 1, number] for number in numbers])
        for number, records in zip(numbers, drawn, strict=True):
            (for_dropout,) = np.random.SeedSequence([seed, 0, 3, number]).generate_state(1)
            torch.default_generator.manual_seed(int(for_dropout))
            batch = label(records, np.random.default_rng([seed, 0, 2, number]))
            yield as_tensors(batch).rows(slice(None), trainer.device)

    if 0 in steps:
        trainer.network.adapt_to(next(batches(_chunk_rows(trainer), [whole])).features)
    while steps and (not losses or time.monotonic() - began < seconds):
        at_once = max(_chunk_rows(trainer) // rows, CHUNK_STEPS)
        some, steps = steps[:at_once], steps[at_once:]
        losses += [trainer.step(batch, trainer.steps / whole) for batch in batches(rows, some)]
    return Stretch(len(losses), time.monotonic() - began, 0, _by_head(trainer, losses))


def _chunk_rows(trainer: Trainer) -> int:
    return min(CHUNK_ROWS, CHUNK_FEATURES // trainer.network.layout.inputs)


def _by_head(trainer: Trainer, losses: list[torch.Tensor]) -> dict[str, float]:
    names = [head.name for head in trainer.network.layout.heads]
    means = torch.stack(losses).mean(dim=0).tolist() if losses else []
    return dict(zip(names, means, strict=False))


def as_tensors(batch: Batch, pinned: bool = False) -> Tensors:
    def tensor(array: np.ndarray) -> torch.Tensor:
        plain = torch.as_tensor(array, dtype=torch.float32)
        return plain.pin_memory() if pinned else plain

    return Tensors(
        tensor(batch.features),
        {name: tensor(array) for name, array in batch.targets.items()},
        {name: tensor(array) for name, array in batch.weights.items()},
        None if batch.options is None else torch.as_tensor(batch.options),
    )
