"""Builds the C sources for this processor with the machine's own C compiler, once."""

import ctypes
import hashlib
import logging
import os
import platform
import shlex
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from selfplay_common.cache import find, store
from selfplay_common.files import cache_dir

_FOLDER = Path(__file__).parent / "c"
_SOURCES = {
    "inference": ("forward.c", "patterns.h", "vectors.h"),
    "tables": ("tables.c", "patterns.h", "vectors.h"),
    "training": ("fused.c", "product.h", "vectors.h"),
}
"""The sources of each library, by its purpose: the file to compile, then its headers."""
_FLAGS = ("-O2", "-ftree-vectorize", "-ffp-contract=fast", "-fno-math-errno", "-fPIC")

_log = logging.getLogger(__name__)


def library(purpose: str = "inference") -> ctypes.CDLL | None:
    """The compiled code for one of the purposes, or None if this machine cannot build it.

    `CC` names the compiler, and `SELFPLAY_CFLAGS` replaces the flag that targets this processor.
    """
    return _library(purpose, os.environ.get("CC") or "cc", os.environ.get("SELFPLAY_CFLAGS"))


@cache
def _library(purpose: str, compiler: str, target: str | None) -> ctypes.CDLL | None:
    files = [_FOLDER / name for name in _SOURCES[purpose]]
    source = files[0]
    try:
        command, macros = _configure(compiler, target)
        # The macros name the compiler and every instruction set that it will use, so machines of
        # different kinds can share one cache folder.
        parts = [*(file.read_bytes() for file in files), shlex.join(command).encode()]
        digest = hashlib.sha256(b"\0".join(parts + sorted(macros.splitlines())))
        name = f"{source.stem}-{digest.hexdigest()[:16]}.so"
        return _load(command, source, cache_dir() / purpose / name)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        _log.warning("Using torch for %s, which is slower: %s", purpose, _cause(compiler, error))
        return None


def _configure(compiler: str, target: str | None) -> tuple[list[str], bytes]:
    """The command that compiles for the target, and the macros that it predefines."""

    def attempt(flags: str) -> tuple[list[str], bytes]:
        command = [*shlex.split(compiler), *_FLAGS, *shlex.split(flags)]
        return command, _run([*command, "-dM", "-E", "-x", "c", os.devnull])

    if target:
        return attempt(target)
    arm = platform.machine().lower() in ("arm64", "aarch64")
    try:
        return attempt("-mcpu=native" if arm else "-march=native")
    except subprocess.CalledProcessError:
        # Not every compiler can detect the processor.
        return attempt("")


def _load(command: list[str], source: Path, entry: Path) -> ctypes.CDLL:
    # The cache folder may be read-only, or mounted so that nothing in it can run.
    with suppress(OSError):
        if path := find(entry):
            return ctypes.CDLL(str(path))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        built = Path(folder) / entry.name
        _run([*command, "-shared", "-o", str(built), str(source)])
        with suppress(OSError):
            return ctypes.CDLL(str(store(entry, built.read_bytes())))
        return ctypes.CDLL(str(built))


def _run(command: list[str]) -> bytes:
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=300
    ).stdout


def _cause(compiler: str, error: Exception) -> str:
    if isinstance(error, subprocess.CalledProcessError):
        lines = error.stderr.decode(errors="replace").splitlines() or ["no message"]
        return f"{compiler} failed: " + next((line for line in lines if "error" in line), lines[0])
    return f"cannot compile with {compiler}: {error}"
