"""Data-parallel learners on `torch.distributed`: NCCL between GPUs, and gloo between CPUs."""

import os
import socket
from collections.abc import Iterable
from datetime import timedelta

import psutil
import torch
from torch import Tensor, distributed

from learner.settings import LOOPBACK


class Replicas:
    """This process's place among the learners. Until it joins others, it is the only one."""

    def __init__(self) -> None:
        self.rank, self.count = 0, 1

    def join(
        self,
        first: socket.socket | tuple[str, int],
        address: str,
        *,
        rank: int,
        count: int,
        device: str,
        seconds: float,
    ) -> None:
        """Meet the others, from this machine's `address`. An exchange fails after `seconds`.

        The `first` replica gives a listening socket, since torch would listen on every interface,
        and the others give its address and port.
        """
        # Between machines the user may know a faster interface. On one machine none is needed.
        choose = os.environ.__setitem__ if address == LOOPBACK else os.environ.setdefault
        for name, found in psutil.net_if_addrs().items():
            if any(one.address == address for one in found):
                choose("GLOO_SOCKET_IFNAME", name)
                choose("NCCL_SOCKET_IFNAME", f"={name}")
        timeout = timedelta(seconds=seconds)
        host, port = first.getsockname()[:2] if isinstance(first, socket.socket) else first
        store = distributed.TCPStore(
            host,
            port,
            world_size=count,
            is_master=rank == 0,
            timeout=timeout,
            master_listen_fd=first.detach() if isinstance(first, socket.socket) else None,
        )
        backend = "cpu:gloo,cuda:nccl" if device == "cuda" else "gloo"
        distributed.init_process_group(
            backend, store=store, rank=rank, world_size=count, timeout=timeout
        )
        self.rank, self.count = rank, count
        self.average(torch.zeros(1, device=device))  # NCCL connects slowly, at its first use.

    def least(self, *values: float) -> list[float]:
        """Return each value's minimum over the replicas, so that they all decide alike."""
        if self.count == 1:
            return list(values)
        found = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(found, distributed.ReduceOp.MIN)
        return found.tolist()

    def average(self, tensor: Tensor) -> None:
        """Replace `tensor` by its mean over the replicas."""
        distributed.all_reduce(tensor)
        tensor.div_(self.count)

    def follow_first(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite `tensors` with those of the first replica."""
        for tensor in tensors if self.count > 1 else ():
            # NCCL refuses some strides that a user's module may have.
            distributed.broadcast(packed := tensor.contiguous(), 0)
            tensor.copy_(packed)
