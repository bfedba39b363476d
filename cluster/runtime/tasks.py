"""Running coroutines side by side, and against the clock."""

import asyncio
from collections.abc import Awaitable, Coroutine
from typing import Any, TypeVar

Result = TypeVar("Result")


async def race(*works: Coroutine[Any, Any, Any]) -> None:
    """Run these until one returns or raises, and then cancel the others."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


async def all_of(*works: Coroutine[Any, Any, Any]) -> list[Any]:
    """Like `asyncio.gather`, but when one raises the others are cancelled."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def within(seconds: float, work: Awaitable[Result]) -> Result:
    """Like `asyncio.wait_for`, which in Python 3.11 can swallow a cancellation.

    It waits in thirds, so that a pause of this process is not blamed on `work`.
    """
    task = asyncio.ensure_future(work)
    try:
        for _ in range(3):
            if (await asyncio.wait([task], timeout=seconds / 3))[0]:
                return task.result()
        raise TimeoutError
    finally:
        if not task.cancel() and not task.cancelled():
            task.exception()  # asyncio would print an error that nobody has read.
