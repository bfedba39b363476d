"""What every game's weights file has: named arrays and strings, in any of the containers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Self

from selfplay_common import formats
from selfplay_common.arrays import Floats
from selfplay_common.files import write_atomically
from selfplay_common.reading import naming, read_file


class WeightsFile(ABC):
    """It holds no code. Where a method takes a file's name, its extension chooses the container."""

    stem: ClassVar[str]
    """The name of an exported file, before its extension."""
    arrays: Mapping[str, Floats]
    strings: Mapping[str, str]

    @classmethod
    @abstractmethod
    def from_bytes(cls, data: bytes, name: str, /) -> Self:
        """Raises InputError unless the file holds a well-formed network of this game."""

    def to_bytes(self, name: str, /) -> bytes:
        return formats.encode(self.arrays, {**self.strings, **self._own_strings()}, name)

    def _own_strings(self) -> dict[str, str]:
        """What is added to `strings` as the file is written."""
        return {}

    @classmethod
    def load(cls, path: Path | str) -> Self:
        with naming(path):
            return cls.from_bytes(read_file(Path(path), formats.SIZE_LIMIT), Path(path).name)

    def save(self, path: Path | str) -> None:
        """Write it completely or not at all."""
        with naming(path):
            write_atomically(Path(path), self.to_bytes(Path(path).name))

    def files(self) -> dict[str, bytes]:
        """An export in every container, by file name."""
        return {self.stem + suffix: self.to_bytes(suffix) for suffix in formats.SUFFIXES}
