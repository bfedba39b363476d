"""The file of start positions that `review` writes and self-play reads.

Each line is a JSON object that stands alone, so files can be joined end to end.
"""

import io
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from mancala.engine import rules
from mancala.engine.notation import check_board
from mancala.engine.rules import Positions
from mancala.engine.variant import Variant
from mancala.training.positions import held_out
from selfplay_common.errors import InputError
from selfplay_common.reading import naming

FORMAT_VERSION = 1


class _Versioned(BaseModel):
    format_version: int


class _Start(_Versioned):
    variant: str
    pockets: list[Annotated[int, Field(ge=0, le=255)]]
    """The stones in each pocket, in the client's order: side 0's row first."""
    side: Literal[0, 1]


def encode_starts(positions: Positions, variant: Variant) -> bytes:
    boards, sides = rules.to_absolute(positions).tolist(), positions[:, -1].tolist()
    starts = (
        _Start(format_version=FORMAT_VERSION, variant=variant.name, pockets=pockets, side=side)
        for pockets, side in zip(boards, sides, strict=True)
    )
    return "".join(f"{start.model_dump_json()}\n" for start in starts).encode()


def decode_starts(data: bytes, variant: Variant) -> Positions:
    """The file's positions, less those of the built-in suites. There is at least one."""
    starts = []
    for number, line in enumerate(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace"), 1):
        if line.strip():
            with naming(f"line {number}"):
                starts.append(_checked(line, variant))
    if not starts:
        raise InputError("holds no positions")
    positions = rules.from_absolute(
        np.array([start.pockets for start in starts]), np.array([start.side for start in starts])
    )
    # No record is made of such a position anyway, but games from it would teach its successors.
    if (hidden := held_out(positions, variant)).all():
        raise InputError("every position belongs to a built-in suite, which is never trained on")
    return positions[~hidden]


def _checked(line: str, variant: Variant) -> _Start:
    try:
        if (version := _Versioned.model_validate_json(line).format_version) != FORMAT_VERSION:
            raise InputError(
                f"format_version is {version}, and this release reads only {FORMAT_VERSION}"
            )
        start = _Start.model_validate_json(line)
    except ValidationError as error:
        fault = error.errors()[0]
        cause = ": ".join([*map(str, fault["loc"][:1]), fault["msg"]])
        raise InputError(
            f"not a start position ({cause}); `selfplay review LOG --save-starts FILE` writes them"
        ) from error
    if start.variant != variant.name:
        raise InputError(f"the position is for {start.variant!a:.40}, not {variant.name}")
    check_board(start.pockets, variant)
    if not any(start.pockets[: variant.pits]):
        raise InputError("the game is over, so none can start here")
    return start
