"""What Kalah's kernels need and Numba lacks. Python cannot call it."""

from typing import Any

from numba import types
from numba.extending import intrinsic


@intrinsic
def fixed_length(_: Any, items: Any) -> Any:
    """`len` of a tuple, as a constant that helpers are compiled for.

    A helper is optimised before it is inlined, so it keeps loops of any length for a plain `len`.
    """

    def emit(context: Any, *_: Any) -> Any:
        return context.get_constant(types.intp, len(items))

    return types.literal(len(items))(items), emit
