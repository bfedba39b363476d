"""What a GPU does to torch's operations, acted out on the CPU: graphs, and TF32."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten


class Tape(TorchDispatchMode):
    """Notes each operation that computes something, with its very tensors and numbers."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operation is aten._fused_adamw_.tensor_lr and kwargs["lr"].is_meta:
            # Torch has a meta kernel only for the form whose rate is a number.
            result = aten._fused_adamw_.default(*args, **kwargs | {"lr": 1.0})
        else:
            result = operation(*args, **kwargs)
        if not operation.is_view:
            self.calls.append((operation, args, kwargs, result))
        return result


def taped(work):
    """A recorder that, like a CUDA graph, runs no Python again and writes to the same memory."""
    with Tape() as tape:
        work()
    if any(call[0] is aten._local_scalar_dense.default for call in tape.calls):
        raise RuntimeError("operation not permitted when stream is capturing\nSome advice.")

    @torch.no_grad()
    def replay():
        for operation, args, kwargs, result in tape.calls:
            fresh = operation(*args, **kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                if old is not new:
                    old.copy_(new)

    return replay


class ForcedTF32(TorchDispatchMode):
    """Rounds the factors of every float32 product to 11 bits, whatever torch's settings."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        products = aten.mm, aten.addmm, aten.bmm, aten.baddbmm_, aten.mv
        if operation.overloadpacket in products and args[-1].dtype == torch.float32:
            rounded = ((part.view(torch.int32) + 2**12) & -(2**13) for part in args[-2:])
            args = (*args[:-2], *(part.view(torch.float32) for part in rounded))
        return operation(*args, **(kwargs or {}))
