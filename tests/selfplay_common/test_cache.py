"""The cache folder, damaged and full."""

import os
import random
import resource
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import plain
import pytest

from learner import compiler
from mancala.engine import endgames
from mancala.engine.endgames import built_table, entries, open_table, table_path
from mancala.engine.solver import Solver
from mancala.engine.variant import Variant
from selfplay_common import cache
from selfplay_common.errors import RunError

ROOT = Path(__file__).parents[2]
KALAH, SMALL = Variant(), Variant(4)
DAMAGES = {
    "zeroed": lambda data: data[:5000].ljust(len(data), b"\0"),
    "flipped": lambda data: (
        data[: len(data) // 2] + bytes([data[len(data) // 2] ^ 1]) + data[len(data) // 2 + 1 :]
    ),
    "last byte": lambda data: data[:-1] + bytes([data[-1] ^ 128]),
    "truncated": lambda data: data[: len(data) // 2],
    "garbage": lambda data: random.Random(0).randbytes(len(data)),
    "empty": lambda data: b"",
}
each_damage = pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty cache folder. The kernels that are already imported keep to the usual one."""
    open_table(SMALL, 4)
    monkeypatch.setenv("SELFPLAY_CACHE", str(tmp_path))
    monkeypatch.setenv("SELFPLAY_CFLAGS", "-O0 -U__SSE2__")  # Several times quicker to build.
    return tmp_path


@contextmanager
def no_room():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def harm(path, damage):
    path.write_bytes(damage(path.read_bytes()))


def unasked(done, total):
    pytest.fail("a sound table was solved again")


def python(script, *arguments):
    """In a process of its own, which damaged machine code could kill."""
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)


@each_damage
@pytest.mark.parametrize("suffix", [".table", ".sums"])
def test_a_damaged_table_is_mended(folder, damage, suffix):
    whole = open_table(SMALL, 10).gains.tobytes()
    harm(table_path(SMALL).with_suffix(suffix), damage)
    assert whole.startswith(built_table(SMALL, 10).gains.tobytes())
    assert open_table(SMALL, 10).gains.tobytes() == whole
    assert open_table(SMALL, 10, unasked).stones == 10


def test_a_zeroed_table_still_gives_exact_margins_and_says_so(folder, caplog):
    open_table(KALAH, 9)
    harm(table_path(KALAH), DAMAGES["zeroed"])
    board = (0, 2, 0, 1, 2, 1, 19, 1, 0, 2, 0, 0, 1, 19)
    position = KALAH.start()
    position[0, :-1] = board
    found = Solver(open_table(KALAH, 9)).margins(position)[0]
    assert all(margin in (None, found[pit]) for pit, margin in enumerate(plain.margins(board)))
    assert f"{table_path(KALAH)} is damaged" in caplog.text


def test_only_the_damaged_layer_is_solved_again(folder):
    open_table(SMALL, 10)
    harm(table_path(SMALL), DAMAGES["last byte"])
    done = []
    open_table(SMALL, 10, lambda count, total: done.append(count))
    assert min(done) > entries(4, 9)


@pytest.mark.parametrize("stones", [12, pytest.param(22, marks=pytest.mark.long)])
def test_the_default_table_is_taken_up_without_its_checksums(folder, stones):
    open_table(KALAH, stones)
    sums = table_path(KALAH).with_suffix(".sums")
    assert endgames._SHIPPED_SUMS.read_text().startswith(sums.read_text())
    sums.unlink()
    assert open_table(KALAH, stones, unasked).stones == stones


def test_another_table_without_checksums_is_not_trusted(folder):
    whole = open_table(SMALL, 10).gains.tobytes()
    table_path(SMALL).with_suffix(".sums").unlink()
    harm(table_path(SMALL), DAMAGES["flipped"])
    assert built_table(SMALL, 12).gains.tobytes() == whole


@each_damage
def test_a_damaged_entry_is_never_found(folder, damage):
    entry, data = folder / "code" / "a[1].so", random.Random(1).randbytes(9000)
    assert cache.find(entry) is None
    assert cache.store(entry, data) == cache.find(entry)
    harm(cache.find(entry), damage)
    assert cache.find(entry) is None and not list(entry.parent.iterdir())


KERNEL = """
import resource, sys
from selfplay_common.jit import kernel

@kernel
def square(number):
    return number * number

@kernel
def successor_of_square(number):
    return square(number) + 1

if sys.argv[1:]:
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
print(successor_of_square(6), sum(successor_of_square.stats.cache_hits.values()))
"""


@pytest.fixture
def kernels(folder, monkeypatch):
    """A statement that prints a kernel's answer, and whether its code came from the cache."""
    (folder / "squares.py").write_text(KERNEL)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(folder), str(ROOT)]))
    return "import squares"


def test_damaged_kernels_are_compiled_again(folder, kernels):
    assert python(kernels).stdout == "37 0\n"
    files = folder.glob("kernels/*/*")
    for path, damage in zip(files, ("truncated", "flipped"), strict=True):
        harm(path, DAMAGES[damage])
    assert [python(kernels).stdout for _ in range(2)] == ["37 0\n", "37 1\n"]


@needs_cc
def test_a_truncated_library_is_compiled_again(folder):
    script = "from learner.compiler import library; assert library()"
    assert python(script).returncode == 0
    (built,) = folder.glob("inference/*")
    size = built.stat().st_size
    harm(built, DAMAGES["truncated"])
    assert python(script).returncode == 0
    assert [path.stat().st_size for path in folder.glob("inference/*")] == [size]


def test_no_room_for_a_table_names_the_folder_and_loses_nothing(folder):
    whole = open_table(SMALL, 6).gains.tobytes()
    with pytest.raises(RunError, match=f"{folder}: .*SELFPLAY_CACHE"), no_room():
        open_table(SMALL, 8)
    assert built_table(SMALL, 8).gains.tobytes() == whole


def test_no_room_for_a_kernel_names_the_folder(folder, kernels):
    last = python(kernels, "full").stderr.splitlines()[-1]
    assert last.startswith(f"selfplay_common.errors.RunError: cannot write in {folder}")
    assert "SELFPLAY_CACHE" in last


@needs_cc
def test_no_room_for_a_library_names_the_folder(folder, monkeypatch):
    # The compiler itself writes elsewhere, and needs room there.
    monkeypatch.setattr(compiler, "store", no_room()(cache.store))
    monkeypatch.setenv("SELFPLAY_CFLAGS", "-O0 -U__SSE2__ -DNOT_LOADED_YET")
    with pytest.raises(RunError, match=f"{folder}.*SELFPLAY_CACHE"):
        compiler.library()
