"""What an import took from each file, and what it skipped."""

from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

LISTED = 100
"""The most skips of one file that are described. The rest are only counted."""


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
        if len(self.skips) < LISTED:
            self.skips.append(Skip(int(line), reason))

    def messages(self) -> list[str]:
        name = "".join(letter if letter.isprintable() else "?" for letter in self.file)
        found = [f"{name}{f':{line}' * (line > 0)}: {why}" for line, why in sorted(self.skips)]
        more = self.skipped - len(self.skips)
        return found + [f"{name}: and {more} more"] * (more > 0)


@dataclass
class Report:
    files: list[FileReport] = field(default_factory=list)

    def totals(self) -> dict[str, int]:
        names = ("matches", "duplicates", "games", "plays", "unplayed_rolls", "skipped")
        sums = {name: sum(getattr(file, name) for file in self.files) for name in names}
        return {"files": len(self.files), **sums}

    def messages(self) -> list[str]:
        """A line for each skip."""
        return [message for file in self.files for message in file.messages()]

    def as_json(self) -> dict[str, Any]:
        by_file = [
            asdict(file) | {"skips": [skip._asdict() for skip in sorted(file.skips)]}
            for file in self.files
        ]
        return {**self.totals(), "by_file": by_file}
