"""The four containers of named arrays and strings. `docs/reference/formats.md` gives their layouts.

Nothing here knows what the arrays mean: each game does.
"""

import gzip
import io
import json
import re
import struct
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from selfplay_common.arrays import Floats, Weights
from selfplay_common.errors import InputError
from selfplay_common.reading import check_size, gunzip

SUFFIXES = (".npz", ".bin", ".bin.gz", ".safetensors")
KERAS_SUFFIXES = (".h5", ".hdf5", ".model")
"""The suffixes of Keras's HDF5 files, a fifth container that only backgammon reads."""
SHAPELESS = (".bin", ".bin.gz")
"""The formats that store every array flat."""

SIZE_LIMIT = 256 * 2**20
"""The most bytes in a weights file, compressed or not. A 768x4 network takes 20 MiB."""

MAGIC = b"WLCM"
CONTAINER_VERSION = 1
ORDER_KEY = "__order__"
"""The safetensors metadata entry that lists the names in order, which that format forgets."""

Contents = tuple[dict[str, NDArray[Any]], dict[str, str]]
"""Arrays, of whatever type the file holds, and strings."""

Entry = TypeVar("Entry")


def suffix_of(name: Path | str) -> str:
    """Which of SUFFIXES a path or an extension ends in, in any letter case."""
    for suffix in SUFFIXES:
        if str(name).lower().endswith(suffix):
            return suffix
    raise InputError(f"unknown extension; a weights file ends in one of {', '.join(SUFFIXES)}")


def decode(data: bytes, suffix: str) -> Contents:
    """The contents of a file, in its order."""
    suffix = suffix_of(suffix)
    check_size(len(data), SIZE_LIMIT, "the file")
    if not data:
        raise InputError("the file is empty")
    if suffix in SHAPELESS:
        return _decode_bin(gunzip(data, SIZE_LIMIT) if suffix == ".bin.gz" else data)
    try:
        return _decode_npz(data) if suffix == ".npz" else _decode_safetensors(data)
    except InputError:
        raise
    except Exception as error:
        # On damaged input these parsers raise a dozen unrelated types, down to tokenize's.
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise InputError(f"truncated or not a readable {suffix} file ({cause:.200})") from error


def encode(arrays: Mapping[str, Floats], strings: Mapping[str, str], suffix: str) -> bytes:
    """A file of C-ordered float32 `arrays`, then `strings`."""
    suffix = suffix_of(suffix)
    if suffix == ".npz":
        return _encode_npz(arrays, strings)
    if suffix == ".safetensors":
        return _encode_safetensors(arrays, strings)
    data = _encode_bin(arrays, strings)
    return gzip.compress(data, compresslevel=6, mtime=0) if suffix == ".bin.gz" else data


def check_version(strings: Mapping[str, str], latest: int) -> None:
    """Refuse a file whose `format_version` is later than this. A file may have none."""
    text = strings.get("format_version", str(latest))
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise InputError(f"format_version is {text!r:.40}, expected a whole number from 1")
    refuse_newer(int(text), latest)


def refuse_newer(version: int, latest: int) -> None:
    if version > latest:
        raise InputError(
            f"format_version {version} is newer than {latest}, the latest that this release "
            "reads: upgrade selfplay-cluster"
        )


def as_floats(arrays: Mapping[str, NDArray[Any]]) -> Weights:
    """Finite float32 copies in C order."""
    floats = {}
    for name, array in arrays.items():
        if array.dtype.kind not in "fiub":
            raise InputError(f"{name!r} has type {array.dtype}, expected real numbers")
        with np.errstate(over="ignore", invalid="ignore"):
            floats[name] = np.array(array, np.float32, order="C")
        if not np.isfinite(floats[name]).all():
            fault = "NaN" if np.isnan(array).any() else "a number that is infinite in float32"
            raise InputError(f"{name!r} holds {fault}")
    return floats


def _add(entries: dict[str, Entry], name: str, entry: Entry) -> None:
    if name in entries:
        raise InputError(f"{name!r} is stored twice")
    entries[name] = entry


def _decode_bin(data: bytes) -> Contents:
    stream = io.BytesIO(data)

    def take(size: int, what: str) -> bytes:
        if size > len(data) - stream.tell():
            raise InputError(f"truncated: the file ends within {what}")
        return stream.read(size)

    def entry(item_size: int) -> tuple[str, bytes]:
        (length,) = struct.unpack("<H", take(2, "a name"))
        name = take(length, "a name").decode()
        what = f"{name!r:.60}"
        (count,) = struct.unpack("<I", take(4, what))
        return name, take(count * item_size, what)

    magic = take(len(MAGIC), "the header")
    if magic != MAGIC:
        raise InputError(f"wrong magic: a .bin file begins with {MAGIC!r}, this one with {magic!r}")
    version, array_count, string_count = struct.unpack("<III", take(12, "the header"))
    if version != CONTAINER_VERSION:
        raise InputError(f"container version is {version}; only {CONTAINER_VERSION} is supported")
    arrays: dict[str, NDArray[Any]] = {}
    strings: dict[str, str] = {}
    try:
        for _ in range(array_count):
            name, content = entry(item_size=4)
            _add(arrays, name, np.frombuffer(content, "<f4"))
        for _ in range(string_count):
            name, content = entry(item_size=1)
            _add(strings, name, content.decode())
    except UnicodeDecodeError as error:
        raise InputError(f"damaged: the text before byte {stream.tell()} is not UTF-8") from error
    return arrays, strings


def _encode_bin(arrays: Mapping[str, Floats], strings: Mapping[str, str]) -> bytes:
    def entry(name: str, count: int, content: bytes) -> bytes:
        label = name.encode()
        return struct.pack("<H", len(label)) + label + struct.pack("<I", count) + content

    parts = [MAGIC, struct.pack("<III", CONTAINER_VERSION, len(arrays), len(strings))]
    parts += [entry(name, a.size, a.astype("<f4").tobytes()) for name, a in arrays.items()]
    parts += [entry(name, len(text.encode()), text.encode()) for name, text in strings.items()]
    return b"".join(parts)


def _decode_npz(data: bytes) -> Contents:
    arrays: dict[str, NDArray[Any]] = {}
    strings: dict[str, str] = {}
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
        check_size(sum(m.file_size for m in members), SIZE_LIMIT, "the decompressed content")
        for member in members:
            name = member.filename.removesuffix(".npy")
            # zipfile holds only these two methods to the declared size as it reads.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise InputError(f"{name!r} is compressed by a method that NumPy does not write")
            with archive.open(member) as file:
                try:
                    array = np.lib.format.read_array(file, allow_pickle=False)
                except ValueError as error:
                    cause = str(error).splitlines()[0]
                    if "allow_pickle" in cause:
                        cause = "it holds pickled objects, which are never loaded"
                    raise InputError(f"cannot read {name!r}: {cause:.200}") from error
            if array.dtype.kind in "US" and array.size == 1:
                text = array.item()
                _add(strings, name, text if isinstance(text, str) else text.decode())
            else:
                _add(arrays, name, array)
    return arrays, strings


def _encode_npz(arrays: Mapping[str, Floats], strings: Mapping[str, str]) -> bytes:
    entries: dict[str, NDArray[Any]] = {name: a.astype("<f4") for name, a in arrays.items()}
    entries |= {name: np.array(text, "<U") for name, text in strings.items()}
    # What np.savez writes, but for any names: it takes "file" for its own argument. The client
    # cannot read the data descriptors that zipfile adds when its stream cannot seek.
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in entries.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, version=(1, 0), allow_pickle=False)
    return stream.getvalue()


def _encode_safetensors(arrays: Mapping[str, Floats], strings: Mapping[str, str]) -> bytes:
    order = json.dumps([*arrays, *strings])
    data = safetensors.numpy.save(dict(arrays), {**strings, ORDER_KEY: order})
    # The library shuffles the strings, and one model should always have the same bytes.
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.dumps(json.loads(data[8:end]), sort_keys=True, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header + data[end:]


def _decode_safetensors(data: bytes) -> Contents:
    arrays = safetensors.numpy.load(data)
    # The library gives the metadata of a path, but not of bytes.
    (length,) = struct.unpack_from("<Q", data)
    strings = json.loads(data[8 : 8 + length]).get("__metadata__") or {}
    rank = {name: place for place, name in enumerate(json.loads(strings.pop(ORDER_KEY, "[]")))}

    def ordered(entries: dict[str, Entry]) -> dict[str, Entry]:
        names = sorted(entries, key=lambda name: (rank.get(name, len(rank)), name))
        return {name: entries[name] for name in names}

    return ordered(arrays), ordered(strings)
