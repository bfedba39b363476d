"""What a sweep is to run, checked as a whole, and the directory that remembers it."""

import hashlib
import itertools
import json
import math
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from cluster.games import make_game
from cluster.registration import registration_of
from cluster.run.config import RETIRED_KEYS, Config, load_config
from cluster.run.directory import RunDirectory
from cluster.tracking.reruns import is_a_run_uri, recorded_config
from selfplay_common.errors import InputError
from selfplay_common.files import write_atomically
from selfplay_common.machine import cores
from selfplay_common.reading import naming

MOST_TRIALS = 200
FILE = "sweep.json"
SHARES = range(2, 9)
"""The cores that a trial may get of a cluster, unless the config says."""
BUSY_SHARE = 0.75
"""The share of a trial's cores that its budget counts. The rest starts up, waits and saves."""
USUAL = ("tracking.take_alias=false",)
"""What a trial has, unless `--set` or `--vary` says otherwise."""
_NOT_VARIED = {
    "seed": "--seeds says how many each setting gets",
    "minutes": "trials have a budget of cpu_seconds or of records, so vary that",
}
_IDLE_IN_LOCKSTEP = {
    "gate.interval_seconds": "gate.candidates",
    "buffer.samples_per_record": "buffer.least_samples_per_record",
}
_FREE = ("cluster.", "tracking.")
"""The keys that may change when a sweep is resumed."""


@dataclass(frozen=True, eq=False)
class Setting:
    """One point of the grid."""

    overrides: tuple[str, ...]
    config: Config
    """It is read once, so that an edit of a file cannot come between two trials."""
    values: dict[str, Any]
    """The varied keys, as the config understands them."""

    @property
    def label(self) -> str:
        texts = (
            value if isinstance(value, str) else json.dumps(value) for value in self.values.values()
        )
        return ", ".join(map("{}={}".format, self.values, texts))

    @property
    def folder_name(self) -> str:
        name = self.label.replace(", ", ",")
        if (safe := re.sub(r"[^a-z0-9_.,=+-]", "_", name)[:100]) != name:
            return f"{safe}-{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"
        return name


@dataclass(frozen=True, eq=False)
class Trial:
    setting: Setting
    seed: int
    run: RunDirectory

    @property
    def name(self) -> str:
        return f"{self.setting.label}, seed={self.seed}"

    @property
    def is_done(self) -> bool:
        if not self.run.exists:
            return False
        status, budget = self.run.status(), self.run.config().records or 0
        return (
            status["state"] == "finished"
            and status["records"] >= budget
            and status["promotions"] > 0
        )


class _Stored(BaseModel):
    format_version: Literal[1, 2] = 2
    """In version 1 the budget is always of records."""
    id: str
    began: float
    config: dict[str, Any]
    """What all trials share, by dotted key."""
    records: int | None = None
    cpu_seconds: float | None = None
    """Each trial's budget is one of these two, once it is known."""

    @property
    def budget(self) -> dict[str, Any]:
        return self.model_dump(include={"records", "cpu_seconds"}, exclude_none=True)


class SweepPlan:
    def __init__(
        self,
        source: str,
        vary: Mapping[str, Sequence[str]],
        seeds: int,
        overrides: Sequence[str],
        folder: Path,
        warn: Callable[[str], None],
        rules: str | None = None,
        on_cluster: bool = False,
    ) -> None:
        """`vary` has each key's values as `--set` would take them. `rules` is as for `train`."""
        if (count := seeds * math.prod(map(len, vary.values()))) > MOST_TRIALS:
            raise InputError(f"that is {count:,} trials, and the limit is {MOST_TRIALS}")
        self.source, self.folder, self.overrides = source, folder, [*USUAL, *overrides]
        self._rules, self._before = rules, self._read()
        budget = self._budget(self._load(()), "records" in vary, on_cluster)
        self.overrides.insert(0, f"cpu_seconds={budget}" if budget else "lockstep=true")
        self.config = self._load(())
        if self.config.lockstep and budget:
            raise InputError("lockstep needs a budget of work: add --set records=N")
        if self.config.publish_to:
            warn("a sweep's trials are not published, so publish_to is left out")
        for key in (f"selfplay.{key}" for key in RETIRED_KEYS):
            if self._before and self._before.config.get(key):
                warn(f"this sweep began with {key}, which any further training will lack")
        for key in vary:
            if key in _NOT_VARIED:
                raise InputError(f"{key} cannot be varied: {_NOT_VARIED[key]}")
            if key.partition(".")[0] in self.config.other_games():
                raise InputError(f"{key} is a key of another game than this config's")
            if self.config.lockstep and key in _IDLE_IN_LOCKSTEP:
                warn(f"trials run in lockstep, where {_IDLE_IN_LOCKSTEP[key]} replaces {key}")
        choices = ([f"{key}={value}" for value in values] for key, values in vary.items())
        configs = {choice: self._load(choice) for choice in itertools.product(*choices)}
        self.settings = [
            Setting(choice, configs[choice], _values(configs[choice], vary)) for choice in configs
        ]
        if len({setting.label for setting in self.settings}) * seeds < count:
            raise InputError("--vary gives the same value twice")
        self.game, *others = dict.fromkeys(make_game(config).name for config in configs.values())
        if others:
            raise InputError(f"champions of {self.game} and of {others[0]} cannot play each other")
        # Seed by seed, so that a sweep which is cut short has tried every setting.
        self.trials = [
            Trial(setting, seed, RunDirectory(folder / setting.folder_name / f"seed-{seed}"))
            for seed in range(self.config.seed, self.config.seed + seeds)
            for setting in self.settings
        ]
        self.stored = _Stored(id=uuid.uuid4().hex, began=time.time(), config=_shared(self.config))

    def _load(self, choice: Sequence[str]) -> Config:
        overrides = [*self.overrides, *choice]
        if is_a_run_uri(self.source):
            return recorded_config(self.source, overrides, lambda _: None, self._rules)
        config, before = load_config(self.source, overrides), self._before
        if before and before.format_version == 1 and config.network.is_dense:
            return load_config(self.source, overrides, _defaults_then(before.config))
        return config

    def _budget(self, config: Config, varies_records: bool, on_cluster: bool) -> float | None:
        """Each trial's CPU seconds, unless it has a budget of records."""
        if config.records or varies_records or (self._before and self._before.records):
            return None
        share = config.cluster.share.cpus or SHARES[0] if on_cluster else config.cluster.cpus
        usual = 60 * config.minutes * (share or cores()) * BUSY_SHARE
        return config.cpu_seconds or (self._before and self._before.cpu_seconds) or usual

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the directory against other sweeps, and take up the one that it holds, if any."""
        path, lock = self.folder / FILE, FileLock(self.folder / ".lock", blocking=False)
        with naming(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            if not path.exists() and any(one.name[0] != "." for one in self.folder.iterdir()):
                raise InputError("holds other files and no sweep: choose another --run-dir")
            try:
                lock.acquire()
            except Timeout:
                raise InputError("another `selfplay sweep` is using this directory") from None
        try:
            if before := self._read():
                if change := _difference(before.config, self.stored.config):
                    raise InputError(
                        f"{self.folder} holds a sweep with {change}: choose another --run-dir"
                    )
                self.stored = before
            yield
        finally:
            lock.release()

    def _read(self) -> _Stored | None:
        with naming(path := self.folder / FILE):
            try:
                return _Stored.model_validate_json(path.read_bytes()) if path.exists() else None
            except ValidationError as error:
                raise InputError("damaged, or written by a later release") from error

    def first_model(self, config: Config) -> str | None:
        """A copy of the model that `init` names, made once: a run or an alias may move on."""
        if not (config.init and (find := registration_of(config).find_initial)):
            return config.init
        name = registration_of(config).weights_file
        copy = (
            self.folder
            / "init"
            / hashlib.sha256(ascii(config.init).encode()).hexdigest()[:8]
            / name
        )
        if not copy.exists():
            data = find(config.init).to_bytes(name)
            copy.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(copy, data)
        return str(copy)

    def store(self) -> None:
        if not self.stored.budget:
            records = self.config.records or max(one.config.records or 0 for one in self.settings)
            self.stored.records, self.stored.cpu_seconds = records or None, self.config.cpu_seconds
        with naming(self.folder):
            write_atomically(self.folder / FILE, self.stored.model_dump_json(indent=2).encode())


def _shared(config: Config) -> dict[str, Any]:
    used = {key: value for key, value in config.in_use().items() if not key.startswith(_FREE)}
    return dict(json.loads(json.dumps(used)))


def _difference(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    changed = (key for key in new if old.get(key, new[key]) != new[key])
    return next((f"{key} = {old[key]}, not {new[key]}" for key in changed), None)


def _defaults_then(shared: Mapping[str, Any]) -> dict[str, Any]:
    """A version 1 sweep's values of the keys whose defaults now follow the game or the budget."""
    keys = {
        "rules": ("simulations",),
        "network": ("kind", "width", "blocks", "head_width"),
        "learner": ("batch", "learning_rate"),
        "selfplay": ("games",),
        "buffer": ("capacity",),
        "gate": ("battery",) * ("gtp:" not in str(shared.get("gate.battery"))),
    }
    table = {
        section: {key: shared[name] for key in own if (name := f"{section}.{key}") in shared}
        for section, own in keys.items()
    }
    return table | {"buffer": table["buffer"] | {"first_window": None}}


def _values(config: Config, keys: Iterable[str]) -> dict[str, Any]:
    """A key may also name a section, or an entry of a table such as `selfplay.opponents`."""
    flat, table = config.in_use(), config.model_dump(mode="json")
    return {
        key: flat[key] if key in flat else reduce(dict.__getitem__, key.split("."), table)
        for key in keys
    }
