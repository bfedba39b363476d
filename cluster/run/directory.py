"""The run directory, which is the truth about a run. `docs/guides/runs.md` lists its files."""

import json
import os
import re
import shutil
import socket
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import psutil
from filelock import FileLock, Timeout

from cluster.run.catalogue import catalogue
from cluster.run.config import Config, checked, load_config, printed
from cluster.run.journal import Event, Journal
from cluster.run.progress import Counters, Progress
from learner.networks.growth import SIZES, can_grow
from selfplay_common.errors import InputError, RunError
from selfplay_common.files import partial_name, write_atomically
from selfplay_common.reading import naming
from selfplay_common.user_files import UserFile

FORMAT_VERSION = 1
FIXED_KEYS = ("game", "init", "network.", "learner.optimiser")
"""The config keys, or prefixes of keys, that a resumed run may not change.

What the run has stored depends on them. Each game adds its own. A network may grow.
"""
CONFIG_FILE = "config.toml"
SILENT_SECONDS = 60
"""A driver on another machine that has not reported for this long has crashed."""
_LOCK, _RESERVE = ".lock", ".reserve"
_NUMBERED = re.compile(r"[0-9]{4}|[1-9][0-9]{4,}")


def usual_folder(config: str) -> Path:
    """Where a run of this preset or file goes unless the user names a folder."""
    return Path("runs") / Path(config).stem


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints, self.champion = path / "checkpoints", path / "champion"
        self.journal = Journal(path / "journal.jsonl")

    @property
    def exists(self) -> bool:
        return (self.path / "run.json").is_file()

    @classmethod
    def holding(cls, file: Path) -> Self | None:
        """The run that has `file` among its checkpoints or its promotions, if any."""
        return next((run for run in map(cls, file.resolve().parents[:3]) if run.exists), None)

    def check_format(self) -> None:
        """Refuse a run that a later release has written to. Damage is left to each reader."""
        for path in (self.path / "run.json", self.path / "status.json"):
            try:
                version = _read_json(path, "format_version")["format_version"]
            except InputError:
                continue
            if version != FORMAT_VERSION:
                raise InputError(f"{path} has format {version!r:.20}: upgrade selfplay-cluster")

    def description(self) -> dict[str, Any]:
        """The run's `id`, its `config`, and how many `invocations` it has had."""
        if not self.exists:
            raise InputError(f"{self.path} holds no run")
        self.check_format()
        return _read_json(
            self.path / "run.json", "format_version", "id", "path", "config", "invocations"
        )

    def config(self, overrides: list[str] | None = None) -> Config:
        return checked(self.description()["config"], overrides or [])

    def chosen_config(self, source: str | None, default: str, overrides: list[str]) -> Config:
        """Load the config `source` with `overrides`. With no `source`, a run keeps its config.

        A new run with no `source` gets the preset `default`. Defaults never change a network.
        """
        if self.exists and source is None:
            return self.config(overrides)
        if not self.exists:
            return load_config(source or default, overrides)
        before = self.config()
        config = load_config(source or default, overrides, before.model_dump(include={"network"}))
        # Growth cannot be undone, so it is not left to a config that was named by mistake.
        is_asked = before.init or any(one.lstrip().startswith("network.") for one in overrides)
        for key in SIZES if can_grow(before.network, config.network) and not is_asked else ():
            if (old := getattr(before.network, key)) != (new := getattr(config.network, key)):
                refusal = self._cannot_change(f"network.{key}", old, new)
                raise InputError(f"{refusal}, or grow it with --set network.{key}={new}")
        return config

    def changes(self, config: Config) -> dict[str, tuple[Any, Any]]:
        """The old and new value of each key that `config` changes. Unsafe changes are refused."""
        old, new = self.config().flat() if self.exists else config.flat(), config.flat()
        changes = {key: (old[key], new[key]) for key in new if old[key] != new[key]}
        for key in (f"{config.entry.section}.{key}" for key in config.entry.settled_keys):
            if old[key] is None:
                changes.pop(key, None)
        fixed = [
            f"{game.section}.{key}" for game in catalogue().values() for key in game.fixed_keys
        ]
        # A changed file is the likeliest cause of any other change, so it is named first.
        for key in sorted(changes, key=lambda key: not isinstance(new[key], UserFile)):
            grows = key.removeprefix("network.") in SIZES and new[key] > old[key]
            if key.startswith((*FIXED_KEYS, *fixed)) and not (grows and config.network.is_dense):
                raise InputError(self._cannot_change(key, *changes[key]))
        return {key: (printed(before), printed(after)) for key, (before, after) in changes.items()}

    def _cannot_change(self, key: str, before: object, after: object) -> str:
        if (
            isinstance(before, UserFile)
            and isinstance(after, UserFile)
            and before.name == after.name
        ):
            return (
                f"{after.name} has changed since the run in {self.path} began, and the run's "
                "network and records depend on it: choose another --run-dir, or give only "
                "--run-dir to resume with the stored copy"
            )
        return (
            f"{self.path} holds a run with {key} = {before}, not {after}: choose another --run-dir"
        )

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the directory against other trainers. If no run begins, leave no trace."""
        made = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        lock = FileLock(self.path / _LOCK, blocking=False)
        with naming(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            if not self.exists and any(entry.name[0] != "." for entry in self.path.iterdir()):
                raise InputError("holds other files and no run: choose another --run-dir")
            try:
                lock.acquire()
            except Timeout:
                raise InputError("another `selfplay train` is using this directory") from None
        try:
            yield
        finally:
            lock.release()
            if not self.exists:
                (self.path / _LOCK).unlink(missing_ok=True)
                for folder in made:
                    if not any(folder.iterdir()):
                        folder.rmdir()

    def begin(self, config: Config, **facts: Any) -> dict[str, Any]:
        """Record a new invocation with these `facts`, and finish what a crash left half done."""
        changes = self.changes(config)
        before = self.description() if self.exists else {"invocations": 0}
        description = {
            "format_version": FORMAT_VERSION,
            "id": before["id"] if self.exists and not self.is_a_copy() else uuid.uuid4().hex,
            "path": str(self.path.resolve()),
            "invocations": before["invocations"] + 1,
            "config": config.stored(),
        }
        _write_json(self.path / "run.json", description)
        write_atomically(self.path / CONFIG_FILE, config.as_toml().encode(errors="replace"))
        for partial in list(self.path.rglob(".*.partial")):
            with suppress(OSError):  # It may be another's file, which we cannot remove.
                _remove(partial)
        (self.path / _RESERVE).write_bytes(os.urandom(2**16))
        self.journal.mend()
        self.journal.append(
            "start",
            invocation=description["invocations"],
            config=config.in_use(),
            changes=changes,
            **facts,
        )
        self.announce_promotions()
        return description

    def announce_promotions(self) -> None:
        """Finish any promotion that was cut short after its files were in place."""
        announced = {event.get("number") for event, _ in self.journal.read()}
        for number in self.promotions():
            if number not in announced:
                self._announce(number)

    def unwritable(self, error: OSError) -> RunError:
        """What to tell a user of a write that failed."""
        cause = f"cannot write to {self.path}: {os.strerror(error.errno or 0)}"
        return RunError(f"{cause}; the last checkpoint and champion are whole")

    def end(self, status: Mapping[str, Any]) -> None:
        """Record how the invocation ended, even on a full disk.

        The reserve becomes the status. Room that was freed first could go to another writer.
        """
        reserve = self.path / _RESERVE
        try:
            with reserve.open("rb+") as file:
                file.write(_encode(_signed(status)))
                file.truncate()
                os.fsync(file.fileno())
            reserve.replace(self.path / "status.json")
        except OSError:  # A copy-on-write file system needs room even to overwrite.
            reserve.unlink(missing_ok=True)
            self.write_status(status)
        self.journal.mend()
        facts = {name: status.get(name) for name in ("state", "steps", "machines")}
        self.journal.append("stop", **facts)

    def is_a_copy(self) -> bool:
        """Whether this directory is a copy of a run that is still at its recorded path.

        A copy needs an id of its own, or it would write to the original's MLflow run.
        """
        try:
            own = self.description()
            first = Path(own["path"])
            same = _read_json(first / "run.json", "id")["id"] == own["id"]
        except InputError:
            return False
        return bool(same) and not first.samefile(self.path)

    def promotions(self) -> list[int]:
        """List the promotions' numbers in order, ignoring anything else in their folder."""
        folders = (facts.parent for facts in self.path.glob("promotions/*/promotion.json"))
        return sorted(int(folder.name) for folder in folders if _NUMBERED.fullmatch(folder.name))

    def promotion(self, number: int) -> Path:
        return self.path / "promotions" / f"{number:04}"

    def promotion_facts(self, number: int) -> Event:
        return _read_json(self.promotion(number) / "promotion.json", "number", "steps", "score")

    def promote(self, files: Mapping[str, bytes], facts: Event) -> int:
        """Make `files` the champion, all at once. Returns the promotion's number."""
        number = max(self.promotions(), default=0) + 1
        folder = self.promotion(number)
        partial = partial_name(folder)
        partial.mkdir(parents=True)
        for name, data in files.items():
            write_atomically(partial / name, data)
        _write_json(partial / "promotion.json", {"number": number, **facts})
        if os.path.lexists(folder):  # A file that is not ours has that name, so keep it.
            folder.rename(folder.with_name(f"{folder.name}.stray-{uuid.uuid4().hex[:8]}"))
        partial.rename(folder)
        self._announce(number)
        return number

    def _announce(self, number: int) -> None:
        link = partial_name(self.champion)
        link.symlink_to(self.promotion(number).relative_to(self.path))
        if self.champion.exists() and not self.champion.is_symlink():
            _remove(self.champion)  # Copying a run can turn the link into a second copy.
        link.replace(self.champion)
        self.journal.append("promotion", **self.promotion_facts(number))

    def write_status(self, status: Mapping[str, Any]) -> None:
        _write_json(self.path / "status.json", _signed(status))

    def status(self) -> dict[str, Any]:
        """The driver's last report, corrected if the driver has since died."""
        self.description()
        if (self.path / "status.json").exists():
            status = _read_json(self.path / "status.json", "state", "driver")
        else:  # The driver was killed before its first report.
            status = Progress(Counters(), "crashed").status()
        if status["state"] in ("starting", "training", "closing") and not _alive(status["driver"]):
            status |= {"state": "crashed", "workers": 0, "seconds_left": 0}
        numbers = self.promotions()
        champion = self.promotion_facts(numbers[-1]) if numbers else None
        return status | {"promotions": len(numbers), "champion": champion}


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()


def _signed(status: Mapping[str, Any]) -> dict[str, Any]:
    """Add the format version to `status`, and what shows later whether this process is alive."""
    process = {
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "began": psutil.Process().create_time(),
        "reported": time.time(),
    }
    return {"format_version": FORMAT_VERSION, **status, "driver": process}


def _alive(driver: Mapping[str, Any]) -> bool:
    if driver["host"] != socket.gethostname():
        return bool(time.time() - driver.get("reported", 0) < SILENT_SECONDS)
    try:
        process = psutil.Process(driver["pid"])
        same = abs(process.create_time() - driver["began"]) < 5
        return bool(same and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


def _read_json(path: Path, *keys: str) -> dict[str, Any]:
    with naming(path):
        try:
            content = json.loads(path.read_bytes())
        except ValueError as error:
            raise InputError(f"damaged ({error})") from error
        if not isinstance(content, dict) or not content.keys() >= set(keys):
            raise InputError(f"damaged (expected the keys {', '.join(keys)})")
    return content


def _encode(content: Mapping[str, Any]) -> bytes:
    return json.dumps(content, indent=2).encode() + b"\n"


def _write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_atomically(path, _encode(content))
