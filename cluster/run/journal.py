"""A run's history: one JSON event a line, only ever appended to."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Event = dict[str, Any]


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path

    def append(self, kind: str, **fields: Any) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"kind": kind, "time": time.time(), **fields}) + "\n")

    @property
    def end(self) -> int:
        """The offset that follows the last event."""
        return self._path.stat().st_size

    def mend(self) -> None:
        """End a line that a crash cut short, so that it does not swallow the next event."""
        with self._path.open("ab+") as file:
            file.seek(max(file.tell() - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                file.write(b"\n")

    def read(self, offset: int = 0) -> Iterator[tuple[Event, int]]:
        """Each whole event after `offset` bytes, with the offset that follows it."""
        with self._path.open("rb") as file:
            file.seek(offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                offset += len(line)
                try:
                    event = json.loads(line)
                except ValueError:
                    continue  # Cut short by a crash.
                if isinstance(event, dict) and "kind" in event:
                    yield event, offset
