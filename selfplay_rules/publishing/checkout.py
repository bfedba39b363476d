"""The model files in a client's folder, replaced as one set.

Several files cannot change in one rename. So the old set and the new are first stored
under `.selfplay/sets`, and one write of `state.json` then commits to the change. Until that write
the client's files are untouched. After it, whoever comes next can finish the job.
"""

import fcntl
import hashlib
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError, field_validator

from selfplay_common.errors import InputError
from selfplay_common.files import write_atomically
from selfplay_common.formats import SIZE_LIMIT
from selfplay_common.reading import naming, read_file
from selfplay_common.versioned import Versioned

FORMAT_VERSION = 1
RECENT_SETS = 10
"""How many recent sets are kept, beside the one that the checkout held before any publish."""
DISPLACED_SETS = 2 * RECENT_SETS
"""How many overwritten sets are kept: more than rolling back every kept publish would overwrite."""

Files = Mapping[str, bytes]
"""A set of model files: their contents by key. A file that does not exist has no entry."""
SetName = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]


class _Change(BaseModel):
    before: SetName
    after: SetName
    rollback: bool


class _State(Versioned):
    kept: list[SetName] = []
    """What each publish replaced, oldest first."""
    displaced: list[SetName] = []
    """What rollbacks and repairs wrote over, oldest first, in case it exists nowhere else."""
    unfinished: _Change | None = None
    fresh: bool = False
    """Whether the only changes so far were rollbacks to sets from elsewhere."""

    @field_validator("displaced", mode="before")
    @classmethod
    def _listed(cls, value: object) -> object:
        """The format also allows one name, or null."""
        return [] if value is None else [value] if isinstance(value, str) else value

    def displace(self, files: Files) -> None:
        name = _name(files)
        self.displaced = [*(one for one in self.displaced if one != name), name][-DISPLACED_SETS:]


def client_version(data: bytes) -> str:
    """The hash of a model's `.bin`, as the Kotlin client's build computes it."""
    return hashlib.sha256(data).hexdigest()[:16]


class Checkout(ABC):
    """A client's folder, which must be changed only while it is `locked`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._own = root / ".selfplay"
        self._state()

    @abstractmethod
    def keys_in(self, folder: Path) -> list[str]:
        """Those that the root or a kept set's folder may have, in the order of writing."""

    def place_of(self, key: str) -> str:
        """Where a file is, from the root."""
        return key

    def kept_as(self, key: str) -> str:
        """Where it is in the folder of a kept set."""
        return key

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other publishes out. The directory itself is locked, so no lock file is left."""
        handle = os.open(self.root, os.O_RDONLY)
        try:
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"{self.root}: another publish is at work there") from None
            yield
        finally:
            os.close(handle)

    def interrupted(self) -> str | None:
        """What was left unfinished: "publish", "rollback" or nothing."""
        change = self._state().unfinished
        return None if change is None else "rollback" if change.rollback else "publish"

    def installed(self) -> Files:
        """The set in place, or the one that `repair` would put there."""
        change = self._state().unfinished
        return self._on_disk() if change is None else self._stored(change.after)

    @property
    def is_fresh(self) -> bool:
        """Whether nothing was ever published here, as in a new clone."""
        return self._state().fresh or not (self._own / "state.json").exists()

    def previous(self) -> Files:
        """The set that `roll_back` would restore."""
        if not (kept := self._state().kept):
            raise InputError(f"{self.root}: there is no publish to roll back")
        return self._stored(kept[-1])

    def folder_of(self, files: Files) -> Path:
        """Where a set is kept."""
        return self._own / "sets" / _name(files)

    def install(self, files: Files) -> None:
        self.repair()
        state, before = self._state(), self._on_disk()
        kept = [*state.kept, _name(before)]
        state.kept, state.fresh = kept[:1] + kept[1:][-RECENT_SETS:], False
        self._change(state, before, files, rollback=False)

    def roll_back(self, after: Files | None = None) -> None:
        """Restore the `previous` set, or in a fresh checkout one that was kept somewhere else."""
        self.repair()
        state, before = self._state(), self._on_disk()
        after, state.kept = self.previous() if after is None else after, state.kept[:-1]
        state.fresh = self.is_fresh
        state.displace(before)
        self._change(state, before, after, rollback=True)

    def repair(self) -> None:
        """Finish an interrupted change, and clear away whatever one left lying about."""
        state = self._state()
        if (change := state.unfinished) is None:
            self._tidy()
            return
        before, after = map(self._stored, (change.before, change.after))
        found = self._on_disk(keys := [*before, *after])
        if any(found.get(one) not in (before.get(one), after.get(one)) for one in (*keys, *found)):
            state.displace(found)  # Somebody has put other files there since.
        self._change(state, found, after, change.rollback)

    def _change(self, state: _State, before: Files, after: Files, rollback: bool) -> None:
        try:
            self._store(before)
            self._store(after)
            # A full disk or a read-only folder shows itself here, while nothing has changed.
            for key, data in after.items():
                self._staged(key).parent.mkdir(exist_ok=True)
                with self._staged(key).open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
            state.unfinished = _Change(before=_name(before), after=_name(after), rollback=rollback)
            self._write(state)
            for key in after:
                self._staged(key).replace(self.root / self.place_of(key))
            for key in before.keys() - after.keys():
                (self.root / self.place_of(key)).unlink(missing_ok=True)
            state.unfinished = None
            self._write(state)
        finally:
            self._tidy()

    def _staged(self, key: str) -> Path:
        """Return a staging path beside the target, as a rename cannot leave its file system."""
        place = self.root / self.place_of(key)
        return place.with_name(f".{place.name}.partial")

    def _tidy(self) -> None:
        sets = list(self._own.glob("sets/" + "[0-9a-f]" * 16))
        keys = {key for folder in (self.root, *sets) for key in self.keys_in(folder)}
        for path in [*map(self._staged, keys), *self._own.glob(".*.partial")]:
            if path.exists():
                path.unlink()
        state = self._state()
        wanted = {*state.kept, *state.displaced}
        if state.unfinished:
            wanted |= {state.unfinished.before, state.unfinished.after}
        for folder in sets:
            if folder.name not in wanted:
                shutil.rmtree(folder)

    def _on_disk(self, further: Sequence[str] = ()) -> Files:
        keys = [*self.keys_in(self.root), *further]
        return _read({key: self.root / self.place_of(key) for key in keys})

    def _store(self, files: Files) -> None:
        folder = self.folder_of(files)
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self._own / ".gitignore", b"*\n")
        for key, data in files.items():
            (path := folder / self.kept_as(key)).parent.mkdir(exist_ok=True)
            write_atomically(path, data)

    def _stored(self, name: str) -> Files:
        folder = self._own / "sets" / name
        files = _read({key: folder / self.kept_as(key) for key in self.keys_in(folder)})
        if _name(files) != name:
            raise InputError(
                f"{folder}: these kept files are missing or damaged; "
                f"deleting {self._own} starts afresh"
            )
        return files

    def _state(self) -> _State:
        path = self._own / "state.json"
        with naming(path):
            if not path.exists():
                return _State(format_version=FORMAT_VERSION)
            text = read_file(path, 2**20)
            try:
                return _State.read_up_to(FORMAT_VERSION, text)
            except ValidationError as error:
                raise InputError(f"damaged; deleting {self._own} starts afresh") from error

    def _write(self, state: _State) -> None:
        write_atomically(self._own / "state.json", state.model_dump_json(indent=2).encode())


def _read(paths: Mapping[str, Path]) -> Files:
    files = {}
    for key, path in paths.items():
        with naming(path):
            if path.exists():
                files[key] = read_file(path, SIZE_LIMIT)
    return files


def _name(files: Files) -> str:
    """A digest of a set, so that its folder's name also shows whether it is intact."""
    parts = (key.encode() + hashlib.sha256(files[key]).digest() for key in sorted(files))
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]
