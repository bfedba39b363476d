"""The platforms of an export, and linking a player for each with Zig's C compiler.

Zig takes half a minute to build a C library for a platform, so only Windows gets one. Elsewhere the
sources need no headers, and use the system's library, or in WebAssembly `c/wasm.c` and `Math`.
"""

import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import learner
from selfplay_common.errors import InputError, RunError
from selfplay_common.files import cache_dir
from selfplay_rules.exporting.compiler import Machine

SOURCES = Path(__file__).parent / "c"
_FLAGS = "-O2 -g0 -ffreestanding -nostdlib -fno-stack-protector -fvisibility=hidden -DONE_LAYOUT"
_ARITHMETIC = "-ffp-contract=off -fno-math-errno"
"""Every platform then rounds alike."""


class Platform(NamedTuple):
    machine: Machine
    target: str
    cpu: str
    """With `target`, Zig's names for the machine."""
    file: str


_WASM = Machine("wasm32-unknown-unknown", "lime1", "+simd128,+bulk-memory")
WEB = {
    name: Platform(_WASM, "wasm32-freestanding", f"lime1+simd128+bulk_memory{more}", f"{name}.wasm")
    for name, more in (("plain", ""), ("relaxed", "+relaxed_simd"))
}
"""Relaxed vector instructions give the same answers sooner, in an engine that has them."""

_SO = "libselfplay.so"
_CHIPS = {
    "x86_64": ("x86_64", "x86-64-v2", "x86_64_v2"),
    "arm64": ("aarch64", "generic", "generic"),
}
"""The architecture, and the least processor as LLVM and Zig name it."""
_SYSTEMS = {
    "linux": ("unknown-linux-gnu", "linux-gnu", _SO),
    "macos": ("apple-macosx11.0", "macos.11.0", "libselfplay.dylib"),
    "windows": ("pc-windows-gnu", "windows-gnu", "selfplay.dll"),
    "android": ("unknown-linux-android", "linux-android", _SO),
    "ios": ("apple-ios13.0", "ios.13.0", "libselfplay.a"),
}
NATIVE = {
    f"{system}-{chip}": Platform(Machine(f"{arch}-{triple}", cpu), f"{arch}-{target}", least, file)
    for system, (triple, target, file) in _SYSTEMS.items()
    for chip, (arch, cpu, least) in _CHIPS.items()
    if f"{system}-{chip}" not in ("windows-arm64", "ios-x86_64")
}


def this_platform() -> str:
    chip = "arm64" if platform.machine().lower() in ("arm64", "aarch64") else "x86_64"
    return f"{'macos' if sys.platform == 'darwin' else 'linux'}-{chip}"


def check_installed() -> None:
    if not (find_spec("ziglang") and find_spec("wasmtime")):
        raise InputError(
            "a player for the web or for C needs the extra `export`: in a checkout, "
            "run pip install '.[export]'"
        )


def linked(where: Platform, compiled: bytes) -> bytes:
    """A library, from the object file of a player's functions."""
    sources = [Path(learner.__file__).parent / "c" / "forward.c"]
    sources += [SOURCES / f"{name}.c" for name in ("player", "runtime", "wasm")]
    flags = [*_FLAGS.split(), *_ARITHMETIC.split()]
    if where.machine != _WASM:
        sources, flags = sources[:-1], [*flags, "-fPIC"]
    with tempfile.TemporaryDirectory() as name:
        zig, cc = (
            partial(_zig, folder := Path(name)),
            f"cc -target {where.target} -mcpu={where.cpu}",
        )
        (folder / "numba.o").write_bytes(compiled)
        for source in sources:
            zig(cc, *flags, "-c", source, "-o", f"{source.stem}.o")
        _link(zig, cc, where, " ".join(["numba.o", *(f"{one.stem}.o" for one in sources)]))
        return (folder / where.file).read_bytes()


def _link(zig: Callable[..., None], cc: str, where: Platform, objects: str) -> None:
    match Path(file := where.file).suffix:
        case ".wasm":
            options = "--no-entry --export-dynamic --import-undefined --fatal-warnings -s"
            zig(f"wasm-ld {options} --stack-first -z stack-size={2**20} {objects} -o {file}")
        case ".so":
            system = "libc.so libm.so" if "android" in where.target else "libc.so.6 libm.so.6"
            zig(f"{cc} -nostdlib -c -x c {os.devnull} -o empty.o")
            for library in system.split():  # An empty one is enough to be named as needed.
                zig(f"ld.lld -shared -soname {library} empty.o -o {library}")
            options = "-shared -Bsymbolic -s -z max-page-size=16384 -z noexecstack"
            zig(f"ld.lld {options} -soname {file} {objects} {system} -o {file}")
        case ".dylib":
            zig(f"{cc} -shared -nostdlib -lSystem -install_name @rpath/{file} {objects} -o {file}")
        case ".dll":
            zig(f"{cc} -shared -O2 -s {objects} -o {file}")
        case ".a":
            zig(f"ar --format=darwin rcs {file} {objects}")


def _zig(folder: Path, words: str, *more: str | Path) -> None:
    spec = find_spec("ziglang")
    assert spec and spec.origin
    kept = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(cache_dir() / "zig"))
    done = subprocess.run(
        [Path(spec.origin).with_name("zig"), *words.split(), *more],
        cwd=folder,
        env=os.environ | kept,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if done.returncode:
        raise RunError(
            f"zig {words.split()[0]} failed: {done.stderr.decode(errors='replace')[-2000:]}"
        )
