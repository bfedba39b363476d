"""Finding and reading the game logs in several files and folders."""

from collections.abc import Sequence
from pathlib import Path

from selfplay_common.errors import InputError
from selfplay_common.reading import naming, read_file
from selfplay_rules.playing.logs import SIZE_LIMIT

SUFFIXES = (".jsonl", ".json", ".ndjson", ".log", ".txt", "")
"""Those of the files in a folder that are taken for logs."""


def log_files(paths: Sequence[Path]) -> list[Path]:
    """Each file once, with a folder standing for the logs in it and in the folders below it."""
    files: dict[Path, Path] = {}
    for path in paths:
        found = sorted(_logs_in(path)) if path.is_dir() else [path]
        if not found:
            raise InputError(
                f"{path}: holds no file that ends in {', '.join(filter(None, SUFFIXES))}"
            )
        for file in found:
            files.setdefault(file.resolve(), file)
    if not files:
        raise InputError("no log was given")
    return list(files.values())


def _logs_in(folder: Path) -> list[Path]:
    return [
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES and path.is_file()
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]


def read_files(files: Sequence[Path]) -> dict[str, bytes]:
    contents, size = {}, 0
    for file in files:
        with naming(file):
            contents[str(file)] = read_file(file, SIZE_LIMIT)
        if (size := size + len(contents[str(file)])) > SIZE_LIMIT:
            raise InputError(f"together the logs are over the limit of {SIZE_LIMIT >> 20} MiB")
    return contents
