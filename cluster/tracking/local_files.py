"""The artifacts of a SQLite store, which lie in `mlruns/` beside it and move with it."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

_PLACES = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
"""The columns in which MLflow keeps the absolute addresses of files."""


def artifact_folder(database: Path, experiment: str) -> Path:
    """Left to MLflow, the files would go under whichever folder the store was first used from."""
    return database.absolute().with_name("mlruns") / re.sub(r"[^\w-]", "_", experiment)[:60]


def follow_a_move(database: Path) -> None:
    """If the store and its files were moved or copied here, make it name them where they are.

    MLflow has no call that changes an address, so this writes to its tables.
    """
    with closing(sqlite3.connect(database, timeout=30)) as store, store:
        for name, old in store.execute(
            "SELECT name, artifact_location FROM experiments"
        ).fetchall():
            new = (folder := artifact_folder(database, name)).as_uri()
            ours = str(old).startswith("file:") and old.split("/")[-2:] == new.split("/")[-2:]
            if ours and old != new and folder.is_dir():
                for table, column in _PLACES:
                    moved = f"{column} = :new || substr({column}, length(:old) + 1)"
                    under = f"instr({column} || '/', :old || '/') = 1"
                    store.execute(
                        f"UPDATE {table} SET {moved} WHERE {under}", {"old": old, "new": new}
                    )
