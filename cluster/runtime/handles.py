"""Large values on their way between actors. The driver passes them on, and never opens one."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import ray
from ray.exceptions import RayError

Contents = TypeVar("Contents", covariant=True)


class Undelivered(Exception):
    """The node that holds a value is gone or silent, through no fault of the actor that asked."""


@dataclass(frozen=True)
class ObjectHandle(Generic[Contents]):
    """What an actor returned, left in its node's object store.

    The driver made the call and so owns it: it outlives the actor, though not the node. Ray copies
    it to another node once, however many actors there open it.
    """

    reference: Any
    seconds: float
    """The most seconds that `open` waits for the contents to arrive."""

    def open(self) -> Contents:
        try:
            return ray.get(self.reference, timeout=self.seconds)
        except RayError:
            raise Undelivered("what another actor sent it did not arrive") from None


def opened(value: ObjectHandle[Contents] | Contents) -> Contents:
    """The contents of a handle, or a value that was passed directly."""
    return value.open() if isinstance(value, ObjectHandle) else value
