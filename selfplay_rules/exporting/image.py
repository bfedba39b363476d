"""An exported player's weights file: an image of its memory, and how compiled code reads that.

Python makes every array that a player needs, in a tree of NamedTuples. `frozen` writes that tree as
a word for each number, and an address and a shape for each array. `thawing` gives compiled code the
same tree back, so the code depends only on its types, and serves every model that has those.
`docs/reference/formats.md` describes the file, which `c/player.c` loads.
"""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, typeof_impl

from selfplay_rules.engine.portable import EntryPoint

MAGIC, FORMAT_VERSION = b"SELFPLAY", 1
_WORD, _ALIGNMENT = 8, 64


@dataclass(frozen=True, eq=False)
class Piece:
    """A stretch of memory. In a tree it stands for its address."""

    data: np.ndarray
    links: Mapping[int, "Piece"] = field(default_factory=dict)
    """The pieces whose addresses it holds, by the byte at which each stands."""

    @classmethod
    def of_text(cls, text: str) -> "Piece":
        return cls(np.frombuffer(text.encode() + b"\0", np.uint8))

    @classmethod
    def of_words(cls, words: list[Any]) -> "Piece":
        """Each is a whole number, a float or a piece."""
        links = {_WORD * at: word for at, word in enumerate(words) if isinstance(word, Piece)}
        return cls(np.frombuffer(b"".join(map(_packed, words)), np.uint8), links)

    @property
    def bytes(self) -> np.ndarray:
        return np.ascontiguousarray(self.data).reshape(-1).view(np.uint8)


for _address in (Piece, EntryPoint):
    typeof_impl.register(_address)(lambda *_: numba.types.int64)


def _packed(word: Any) -> bytes:
    if isinstance(word, Piece | EntryPoint):
        return bytes(_WORD)
    return struct.pack("<d" if isinstance(word, float | np.floating) else "<q", word)


def _words(tree: Any, arrays: dict[int, Piece]) -> Iterator[Any]:
    if isinstance(tree, tuple):
        for branch in tree:
            yield from _words(branch, arrays)
    elif isinstance(tree, np.ndarray):
        yield from (arrays.setdefault(id(tree), Piece(tree)), *tree.shape)
    else:
        yield tree


def functions_in(tree: Any) -> dict[int, EntryPoint]:
    """By the number of the word that each takes."""
    return {at: word for at, word in enumerate(_words(tree, {})) if isinstance(word, EntryPoint)}


def frozen(tree: Any, build: int) -> bytes:
    """The file of a tree, for the code with that `build` number. It leaves out arrays of zeros."""
    pieces = [Piece.of_words([*_words(tree, {})])]
    for piece in pieces:
        pieces += [one for one in dict.fromkeys(piece.links.values()) if one not in pieces]
    kept = [piece for piece in pieces if piece.links or piece.bytes.any()]
    ordered = [*kept, *(piece for piece in pieces if piece not in kept)]
    ends = np.cumsum([0, *(-(-one.data.nbytes // _ALIGNMENT) * _ALIGNMENT for one in ordered)])
    places, memory = dict(zip(ordered, ends, strict=False)), np.zeros(ends[len(kept)], np.uint8)
    words, links = memory.view("<u8"), []
    for piece in kept:
        memory[places[piece] :][: piece.data.nbytes] = piece.bytes
        for at, other in piece.links.items():
            links.append((places[piece] + at) // _WORD)
            words[links[-1]] = places[other]
    body = np.append(words, np.array(links, "<u8"))
    header = np.array([FORMAT_VERSION, build, ends[-1], len(words), len(links)], "<u8")
    summed = np.append(header, body)
    checksum = (summed * np.arange(1, 2 * len(summed), 2, dtype=np.uint64)).sum(keepdims=True)
    return MAGIC + checksum.tobytes() + summed.tobytes()


def thawing(kind: Any, functions: Mapping[int, Any]) -> Any:
    """For compiled code: gives the tree of this Numba type from the address of its loaded image.

    `functions` are those of `functions_in`, compiled.
    """

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        numbers, whole = count(), ir.IntType(64)

        def word(of: Any = whole) -> Any:
            if (at := next(numbers)) in functions:
                context.add_linking_libs([functions[at]._library])
                shape = ir.FunctionType(ir.IntType(32), [whole] * 3)
                name = functions[at].native_name
                entry = cgutils.get_or_insert_function(builder.module, shape, name)
                return builder.ptrtoint(entry, whole)
            address = builder.add(arguments[0], whole(_WORD * at))
            return builder.load(builder.inttoptr(address, of.as_pointer()))

        def value(of: Any) -> Any:
            if isinstance(of, numba.types.BaseTuple):
                return context.make_tuple(builder, of, [value(one) for one in of])
            if isinstance(of, numba.types.Array):
                assert of.layout == "C"
                return _array(context, builder, of, word(), [word() for _ in range(of.ndim)])
            if isinstance(of, numba.types.Float):
                return context.cast(builder, word(ir.DoubleType()), numba.types.float64, of)
            return context.cast(builder, word(), numba.types.int64, of)

        return value(kind)

    return intrinsic(lambda _, address: (kind(numba.types.int64), emit))


@intrinsic
def view_of(_: Any, address: Any, shape: Any, dtype: Any) -> Any:
    """For compiled code: an array at an address. Unlike `numba.carray`, it suits a `helper`."""
    kind = numba.types.Array(dtype.dtype, len(shape), "C")

    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        return _array(context, builder, kind, given[0], cgutils.unpack_tuple(builder, given[1]))

    return kind(numba.int64, numba.types.UniTuple(numba.int64, len(shape)), dtype), emit


def _array(context: Any, builder: Any, kind: Any, address: Any, shape: list[Any]) -> Any:
    made = context.make_array(kind)(context, builder)
    strides = [size := address.type(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.inttoptr(address, made.data.type)
    context.populate_array(
        made, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None
    )
    return made._getvalue()
