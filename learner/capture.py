"""Records work as a CUDA graph, and checks a recording against the work itself."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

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
    """Gives copies of the tensors. Afterwards it restores them, and torch's random generators."""
    copies = [tensor.detach().clone() for tensor in tensors]
    with torch.random.fork_rng({tensor.device for tensor in tensors if tensor.is_cuda}):
        try:
            yield copies
        finally:
            for tensor, copy in zip(tensors, copies, strict=True):
                tensor.detach().copy_(copy)


@contextmanager
def buffers_kept(network: nn.Module) -> Iterator[None]:
    """If the block gives a buffer's name to a new tensor, undo that and raise RunError.

    A replay runs no Python, so it would go on reading the old tensor.
    """
    buffers = dict(network.named_buffers())
    try:
        yield
    finally:
        replaced = [name for name in buffers if network.get_buffer(name) is not buffers[name]]
        for name in replaced:
            owner, _, attribute = name.rpartition(".")
            setattr(network.get_submodule(owner), attribute, buffers[name])
    if replaced:
        raise RunError(f"the buffer {replaced[0]} is replaced, and not changed in place")


def check(work: Work, replay: Work, tensors: Sequence[Tensor]) -> None:
    """Raise RunError unless `work` and `replay` change `tensors` alike. Keeps `replay`'s change.

    Both draw the same random numbers, so dropout drops the same units.
    """
    with preserved(tensors) as before:
        work()
        expected = [tensor.detach().clone() for tensor in tensors]
    replay()
    for old, wanted, found in zip(before, expected, tensors, strict=True):
        if torch.equal(found, wanted):  # A buffer may be a mask, with infinities.
            continue
        error, change = (
            (part.detach().float() - wanted.float()).norm().item() for part in (found, old)
        )
        # The gradient of a parameter that has no effect is all rounding, and about this small.
        if not error <= TOLERANCE * change + 1e-6:
            raise RunError(f"it is off by {error:.3g} where a step makes a change of {change:.3g}")
