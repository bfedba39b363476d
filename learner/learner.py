"""The learner: trains in short stretches on batches that a thread fetches ahead."""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass

import numpy as np
import torch

from common.seam import Batch
from learner.training import Tensors, Trainer

CHUNK_ROWS = 8192
"""Rows fetched at a time, so that the cost of a fetch is spread over several steps."""
PATIENCE_SECONDS = 0.05

Source = Callable[[int], Batch | None]
"""Gives that many rows, or None while there is too little new data."""


@dataclass(frozen=True)
class Stretch:
    steps: int
    seconds: float
    waited: float
    """Of those seconds, how many were spent with no batch to train on."""
    losses: dict[str, float]
    """The mean by head; empty if no step was taken."""

    @property
    def diverged(self) -> bool:
        return not np.isfinite(list(self.losses.values())).all()


class Learner:
    def __init__(self, trainer: Trainer, source: Source) -> None:
        self.trainer, self._source = trainer, source
        self._batch = trainer.settings.batch
        self._rows = self._batch * max(CHUNK_ROWS // self._batch, 4 if self._on_gpu else 1)
        self._fetcher = ThreadPoolExecutor(1)
        self._coming = self._fetcher.submit(self._fetch)
        self._ready: list[Tensors] = []

    @property
    def _on_gpu(self) -> bool:
        return self.trainer.device.type == "cuda"

    def train(
        self, seconds: float, progress: Callable[[], float], last_step: float = math.inf
    ) -> Stretch:
        """Take steps for about `seconds`. `progress` says how much of the run is done, 0 to 1."""
        began, waited, losses = time.monotonic(), 0.0, []
        while (now := time.monotonic()) < began + seconds and self.trainer.steps < last_step:
            if self._ready:
                losses.append(self.trainer.step(self._ready.pop(), progress()))
            else:
                self._take_chunk(began + seconds - now)
                waited += time.monotonic() - now
        names = [head.name for head in self.trainer.network.layout.heads]
        means = (
            dict(zip(names, torch.stack(losses).mean(dim=0).tolist(), strict=True))
            if losses
            else {}
        )
        return Stretch(len(losses), time.monotonic() - began, waited, means)

    def _take_chunk(self, timeout: float) -> None:
        if not wait([self._coming], timeout).done:
            return
        arrived, self._coming = self._coming, self._fetcher.submit(self._fetch)
        if (chunk := arrived.result()) is None:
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
