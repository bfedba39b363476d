"""What an import took from each file, and what it skipped."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from backgammon.importing.sources import File
from selfplay_common.errors import InputError

LISTED = 100
"""The most skips of one file that are described. The rest are only counted."""
_NAMED = 10


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text)


class Skip(NamedTuple):
    line: int
    """The line's number, from 1, or 0 for the whole file."""
    reason: str


@dataclass
class FileReport:
    """`matches`, `games` and `plays` count what went into the dataset, and so no duplicate."""

    file: str
    matches: int = 0
    duplicates: int = 0
    games: int = 0
    plays: int = 0
    unplayed_rolls: int = 0
    skipped: int = 0
    skips: list[Skip] = field(default_factory=list)

    def skip(self, line: int, reason: str) -> None:
        self.skipped += 1
        if len(self.skips) < LISTED or not line:
            self.skips.append(Skip(int(line), reason))

    @contextmanager
    def skipping(self) -> Iterator[None]:
        """Note an InputError of the block as a skip of the whole file."""
        try:
            yield
        except InputError as error:
            self.skip(0, str(error))

    def messages(self) -> list[str]:
        name = printable(self.file)
        found = [f"{name}{f':{line}' * (line > 0)}: {why}" for line, why in sorted(self.skips)]
        more = self.skipped - len(self.skips)
        return found + [f"{name}: and {more} more"] * (more > 0)


@dataclass
class ImportReport:
    files: list[FileReport] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    """The files in folders and archives that were not opened, because of their endings."""

    def begin(self, file: File) -> FileReport | None:
        """A report for the file, unless it is one to pass over."""
        if file.ignored:
            self.ignored.append(file.name)
            return None
        self.files.append(FileReport(file.name))
        return self.files[-1]

    def totals(self) -> dict[str, int]:
        names = ("matches", "duplicates", "games", "plays", "unplayed_rolls", "skipped")
        sums = {name: sum(getattr(file, name) for file in self.files) for name in names}
        return {"files": len(self.files), **sums}

    def messages(self) -> list[str]:
        """A line for each skip, and one for the files that were not opened."""
        found = [message for file in self.files for message in file.messages()]
        if self.ignored:
            names, more = ", ".join(self.ignored[:_NAMED]), len(self.ignored) - _NAMED
            names = printable(names) + f" and {more} more" * (more > 0)
            found.append(f"{names}: the ending is not .mat, .gam, .txt, .sgf, .csv or .tsv")
        return found

    def as_json(self) -> dict[str, Any]:
        by_file = [
            asdict(file) | {"skips": [skip._asdict() for skip in sorted(file.skips)]}
            for file in self.files
        ]
        return {**self.totals(), "by_file": by_file, "ignored": self.ignored}
