"""Who began an invocation, how, with which code and on what machine."""

import getpass
import os
import platform
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from selfplay_common import packages
from selfplay_common.machine import cores, memory_bytes
from selfplay_common.secrets import without_password


def origin() -> dict[str, str]:
    """The facts that can be found, by name. None of them holds a password."""
    memory = f"{memory_bytes() / 1e9:.0f} GB"
    own_checkout = (packages.ROOT / ".git").exists()
    facts = {
        "user": _user(),
        "command": shlex.join(map(without_password, sys.orig_argv)),
        "version": packages.VERSION,
        **_git(Path.cwd(), "commit"),
        **(_git(packages.ROOT, "package_commit") if own_checkout else {}),
        "host": platform.node(),
        "hardware": f"{_processor()}, {cores()} cores, {memory}",
        "software": f"Python {platform.python_version()} on {platform.platform()}",
    }
    # A file's name may hold bytes that are not text.
    return {name: fact.encode(errors="replace").decode() for name, fact in facts.items()}


def _user() -> str:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return getpass.getuser()
    return str(os.getuid())


def _git(folder: Path, name: str) -> dict[str, str]:
    """The commit of the checkout that holds `folder`, with `-dirty` if tracked files differ."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=5, check=True)
        return {name: done.stdout.decode().strip()}
    return {}


def _processor() -> str:
    """Its name, and the instructions that decide how the network's arithmetic rounds."""
    with suppress(OSError):
        text = Path("/proc/cpuinfo").read_text()
        if named := re.search(r"^model name\s*: (.+)", text, re.MULTILINE):
            vectors = re.findall(
                r"\b(?:avx2|avx512f|avx_vnni|avx512_vnni|avx512_bf16|amx_bf16)\b", text
            )
            return f"{named[1]} ({' '.join(dict.fromkeys(vectors)) or platform.machine()})"
    return platform.machine()
