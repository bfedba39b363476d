"""Finding what a network gets wrong, so that training dwells on it."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from selfplay_common.arrays import Evaluator, Floats
from selfplay_common.seam import Batch, Layout

_TINY = np.float32(1e-9)


def outputs_by_head(layout: Layout, outputs: Floats) -> dict[str, Floats]:
    ends = np.cumsum([head.size for head in layout.heads if head.helps is None])
    return dict(zip(layout.head_names, np.split(outputs, ends, axis=1), strict=False))


def disagreement(layout: Layout, evaluator: Evaluator, batch: Batch) -> Floats:
    """For each row, the loss of the values' and `cross_entropy` heads above the least possible."""
    outputs = outputs_by_head(layout, evaluator(batch.features))
    total = np.zeros(len(batch.features), np.float32)
    for head in layout.heads:
        if head.name in outputs and (measure := _EXCESS_LOSS.get(head.loss)):
            excess = measure(outputs[head.name], batch.targets[head.name])
            total += head.weight * batch.weights[head.name][:, 0] * excess
    return np.maximum(np.nan_to_num(total), _TINY)


def _squared_error(outputs: Floats, targets: Floats) -> Floats:
    return np.asarray(np.square(np.tanh(outputs) - targets).mean(axis=1))


def _relative_error(outputs: Floats, targets: Floats) -> Floats:
    return np.asarray(np.square(outputs - np.arcsinh(targets)).mean(axis=1))


def _divergence(logits: Floats, targets: Floats) -> Floats:
    """Kullback and Leibler's, over the entries whose target is not negative."""
    logits, shares = np.where(targets < 0, np.float32(-1e9), logits), np.maximum(targets, 0)
    logits -= logits.max(axis=1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return np.asarray((shares * (np.log(shares + _TINY) - logits)).sum(axis=1))


_EXCESS_LOSS = {"tanh": _squared_error, "sinh": _relative_error, "cross_entropy": _divergence}


def in_proportion(weights: Floats, count: int, rng: Generator) -> NDArray[np.int64]:
    """Draw `count` rows, each as nearly in proportion to its weight as whole numbers allow."""
    ends = np.cumsum(weights, dtype=np.float64)
    return np.searchsorted(ends, (np.arange(count) + rng.random()) / count * ends[-1])
