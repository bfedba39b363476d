"""Calls on Ray actors that name a role's method itself, so that mypy checks their arguments."""

from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar

from cluster.runtime.handles import ObjectHandle

P = ParamSpec("P")
Result = TypeVar("Result")
Message = TypeVar("Message")
Method: TypeAlias = Callable[Concatenate[Any, P], Result]
"""A method as it stands in a role's class, such as `BufferRole.size`."""


def name_of(method: Callable[..., Any] | str) -> str:
    return method if isinstance(method, str) else method.__name__


def remote(
    actor: Any, method: Method[P, Result], *arguments: P.args, **named: P.kwargs
) -> Awaitable[Result]:
    return getattr(actor, name_of(method)).remote(*arguments, **named)


async def remote_pair(
    actor: Any,
    delivery_seconds: float,
    method: Method[P, tuple[Message, Result]],
    *arguments: P.args,
    **named: P.kwargs,
) -> tuple[Message, ObjectHandle[Result]]:
    """Call a method that returns a pair. The second of it stays in the actor's object store."""
    in_two_parts = getattr(actor, name_of(method)).options(num_returns=2)
    message, contents = in_two_parts.remote(*arguments, **named)
    return await message, ObjectHandle(contents, delivery_seconds)
