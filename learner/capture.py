"""Records work as a CUDA graph, and checks a recording against the work itself."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from selfplay_common.errors import RunError

Work = Callable[[], None]
"""A function that reads its inputs from tensors that outlive it, and writes results to others."""
Recorder = Callable[[Work], Work]
"""A function that records some work and returns a replay of it. It may run the work many times."""

REHEARSALS = 3
TOLERANCE = 0.02
"""How far a replay may be off, as a share of the norm of the change that the work makes.

A GPU sums in no fixed order, and bfloat16 magnifies the difference.
"""


def cuda_graph(device: torch.device, work: Work) -> Work:
    """Record `work` as a CUDA graph and return its replay. With `device` bound, a `Recorder`."""
    # A thread's current device is the first, whichever was chosen on another thread.
    with torch.cuda.device(device):
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        try:
            # A capture that fails would otherwise leave its stream as the current one.
            with torch.cuda.stream(stream):
                # Libraries set themselves up on first use, which a capture forbids.
                for _ in range(REHEARSALS):
                    work()
                # In the default mode, a thread that pinned memory meanwhile would spoil it.
                with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                    work()
        finally:
            torch.cuda.current_stream().wait_stream(stream)
    return graph.replay


@contextmanager
def preserved(tensors: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """Gives copies of the tensors, and puts their values back afterwards."""
    copies = [tensor.detach().clone() for tensor in tensors]
    try:
        yield copies
    finally:
        for tensor, copy in zip(tensors, copies, strict=True):
            tensor.detach().copy_(copy)


def check(work: Work, replay: Work, tensors: Sequence[Tensor]) -> None:
    """Raise RunError unless `work` and `replay` change `tensors` alike. Keeps `replay`'s change."""
    with preserved(tensors) as before:
        work()
        expected = [tensor.detach().clone() for tensor in tensors]
    replay()
    for old, wanted, found in zip(before, expected, tensors, strict=True):
        error, change = ((part.detach() - wanted).norm().item() for part in (found, old))
        # The gradient of a parameter that has no effect is all rounding, and about this small.
        if not error <= TOLERANCE * change + 1e-6:
            raise RunError(f"it is off by {error:.3g} where a step makes a change of {change:.3g}")
