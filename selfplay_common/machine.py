"""The cores and memory that this process may use, which in a container are not the host's.

psutil reports the host. joblib and Ray read only the top control group, and so miss the limits
that systemd, Slurm and nested containers set.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

_PROCESS = Path("/proc/self")


def cores() -> int:
    """Count the cores that may be used: at least one.

    A CPU quota is rounded down, because going over it stalls every thread.
    """
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(min([allowed or 1, *_limits("cpu", _quota)]), 1)


def memory_bytes() -> int:
    """All the memory that may be used, whether or not it is free now. Swap does not count."""
    return min([psutil.virtual_memory().total, *_limits("memory", _memory)])


def _quota(group: Path, version: int) -> int:
    files = ["cpu.max"] if version == 2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
    quota, period = (int(word) for name in files for word in (group / name).read_text().split())
    return quota // period


def _memory(group: Path, version: int) -> int:
    if version == 2:
        return int((group / "memory.max").read_text())
    # Unlike memory.limit_in_bytes, this counts the ancestors that a container cannot see.
    words = (group / "memory.stat").read_text().split()
    return int(words[words.index("hierarchical_memory_limit") + 1])


def _limits(controller: str, read: Callable[[Path, int], int]) -> Iterator[int]:
    for group, version in _groups(controller):
        # A group with no limit lacks the file, or says "max" or -1.
        with suppress(OSError, ValueError):
            if (limit := read(group, version)) >= 0:
                yield limit


def _groups(controller: str) -> Iterator[tuple[Path, int]]:
    """The folders of this process's control group and its ancestors, with their cgroup version."""
    for line in _lines("cgroup"):
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        version, own = 1 if controllers else 2, PurePosixPath(path)
        for root, folder in _mounts(controller, version):
            # A group outside this process's cgroup namespace is shown as /../name.
            if own.is_relative_to(root) and ".." not in (below := own.relative_to(root)).parts:
                yield from ((folder / group, version) for group in (below, *below.parents))


def _mounts(controller: str, version: int) -> Iterator[tuple[str, Path]]:
    """For each mount of a hierarchy, the group that it shows and the folder where it shows it."""
    for line in _lines("mountinfo"):
        mount, _, system = (part.split(" ") for part in line.partition(" - "))
        if version == 2:
            wanted = system[0] == "cgroup2"
        else:
            wanted = system[0] == "cgroup" and controller in system[-1].split(",")
        if wanted:
            yield _unescaped(mount[3]), Path(_unescaped(mount[4]))


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)


def _lines(name: str) -> list[str]:
    try:
        return [os.fsdecode(line) for line in (_PROCESS / name).read_bytes().splitlines()]
    except OSError:  # Only Linux has these files.
        return []
