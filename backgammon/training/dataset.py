"""People's plays, as `backgammon import` stores them."""

import zipfile
import zlib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from backgammon.engine.lines import Sides, Turns
from backgammon.engine.rules import (
    BAR,
    CELLS,
    CHECKERS,
    OFF,
    THEIR_BAR,
    THEIR_OFF,
    Boards,
    Codes,
    Dice,
    legal_plays,
    played,
)
from selfplay_common.errors import InputError
from selfplay_common.files import replacing
from selfplay_common.reading import check_size, naming

FORMAT_VERSION = 1
SIZE_LIMIT = 4 * 2**30
"""The most bytes in a dataset after decompression, which is over 90 million plays."""
_CHUNK = 2**14
_COLUMNS: dict[str, tuple[Any, ...]] = {
    "boards": (np.int8, CELLS),
    "dice": (np.uint8, 2),
    "sides": (np.int8,),
    "codes": (np.uint32,),
    "whole": (np.bool_,),
    "matches": (np.uint64,),
}


@dataclass(frozen=True)
class Dataset:
    """A row for each roll that was played, a match's rows together and in order."""

    boards: Boards
    dice: Dice
    sides: Sides
    codes: Codes
    """The play as `legal_plays` lists it, or only its first steps where `whole` is false."""
    whole: NDArray[np.bool_]
    matches: NDArray[np.uint64]
    """A hash of the match's plays, the same whichever file it came from."""

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def turns(self) -> Turns:
        return Turns(self.boards, self.dice, self.sides)

    @property
    def held_out(self) -> NDArray[np.bool_]:
        """Which rows are held out: those of a tenth of the matches, the same in every dataset."""
        return np.asarray(self.matches % 10 == 0)

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        columns: list[Any] = [
            np.concatenate([np.empty((0, *shape), kind), *(getattr(part, name) for part in parts)])
            for name, (kind, *shape) in _COLUMNS.items()
        ]
        return cls(*columns)

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {name: getattr(self, name) for name in _COLUMNS}
        with naming(path), replacing(path) as partial, partial.open("wb") as file:
            np.savez_compressed(file, dataset_version=FORMAT_VERSION, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        with naming(path), path.open("rb") as file:
            try:
                size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
                check_size(size, SIZE_LIMIT, "the decompressed content")
                with np.lib.npyio.NpzFile(file) as archive:
                    if (version := int(archive["dataset_version"])) != FORMAT_VERSION:
                        raise InputError(
                            f"it has dataset format {version}: upgrade selfplay-cluster"
                        )
                    dataset = cls(*(archive[name] for name in _COLUMNS))
            except InputError:
                raise
            except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, TypeError):
                raise InputError("not a whole dataset: `backgammon import` makes one") from None
            dataset._check()
        return dataset

    def _check(self) -> None:
        """Raise InputError if the dataset is malformed. The compiled rules do not check boards."""
        for name, (kind, *shape) in _COLUMNS.items():
            column = getattr(self, name)
            if column.dtype != kind or column.shape != (self.codes.size, *shape):
                raise InputError(f"damaged: {name} is {column.dtype} of shape {column.shape}")
        points, away = self.boards[:, 1:BAR], self.boards[:, [OFF, BAR, THEIR_BAR, THEIR_OFF]]
        own = points.clip(min=0).sum(axis=1) + away[:, :2].sum(axis=1)
        other = away[:, 2:].sum(axis=1) - points.clip(max=0).sum(axis=1)
        wrong = own != CHECKERS, other != CHECKERS, away < 0, self.dice > 6, abs(self.sides) != 1
        if any(rows.any() for rows in wrong):
            raise InputError("damaged: it holds a board, a die or a side that cannot be")
        if not all(self[at : at + _CHUNK]._is_legal() for at in range(0, len(self), _CHUNK)):
            raise InputError("damaged: it holds a play that is not legal")

    def _is_legal(self) -> bool:
        whole, begun = self[self.whole], self[~self.whole]
        legal, boards = _all_listed(whole.boards, whole.dice, whole.codes), begun.boards
        for steps in np.ascontiguousarray(begun.codes).view(np.uint8).reshape(-1, 4).T.astype("u4"):
            dice = np.column_stack([steps & 7, np.zeros_like(steps)])
            if not _all_listed(boards, dice, steps):
                return False
            boards = played(boards, steps)
        return legal


def _all_listed(boards: Boards, dice: Dice, codes: Codes) -> bool:
    plays = legal_plays(boards, dice)
    return int((plays.codes == codes[plays.owners]).sum()) == len(codes)
