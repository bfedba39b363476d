"""A run's config: a preset or a file, then `--set` overrides, checked as a whole."""

import difflib
import json
import logging
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import tomli_w
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    create_model,
    model_validator,
)

from actors.buffer import BufferSettings
from actors.worker import SelfPlaySettings
from cluster.run.catalogue import GameEntry, catalogue, entry_of
from gate.gate import GateSettings
from learner.settings import LearnerSettings, NetworkSettings
from selfplay_common.errors import InputError
from selfplay_common.reading import naming, read_file
from selfplay_common.settings import Settings
from selfplay_common.user_files import STORED, UserFile

SIZE_LIMIT = 2**20
LONGEST_MINUTES = 525_600
RETIRED_KEYS = "adversary_share", "revisit_share"
"""Every config that release 0.2 stored has these in `selfplay`."""

_log = logging.getLogger(__name__)


class ShareSettings(Settings):
    """The CPUs and GPUs that a run reserves in a cluster. Where unset, it takes what is free."""

    cpus: int | None = Field(default=None, ge=1, le=10_000)
    gpus: int | None = Field(default=None, ge=0, le=1024)


class ClusterSettings(Settings):
    share: ShareSettings = ShareSettings()
    wait_seconds: float = Field(default=600, ge=0, le=60 * LONGEST_MINUTES)
    """How long a run waits for enough of a cluster to begin with."""
    cpus: int | None = Field(default=None, ge=1)
    """The cores that a local run uses. If unset, it uses all that this process may use."""
    workers: int | None = Field(default=None, ge=1)
    """The number of self-play workers. If unset, there is one for each core the learner leaves."""
    learner_threads: int | None = Field(default=None, ge=1)
    """The number of threads in each replica of the learner.

    If unset, it is the cores of the replica's machine, up to 8. With a GPU it is one, because the
    threads then only prepare samples.
    """
    worker_gpus: float = Field(default=0, ge=0, le=1)
    """The share of a GPU that each worker gets for inference."""
    precision: Annotated[
        Literal["auto", "float32", "bfloat16", "int8"],
        BeforeValidator(lambda name: "int8" if name == "int7" else name),  # Stored runs name int7.
    ] = "auto"
    """The precision of inference in the workers and the gate. `auto` is the processor's fastest."""
    checkpoint_seconds: float = Field(default=10, gt=0)
    """Time between checkpoints: the most training that a crash costs."""
    timeout_seconds: float = Field(default=300, gt=0)
    """The most seconds that a call on an actor may take. Most get less: see `SupervisedActor`."""
    weights_seconds: float = Field(default=0, ge=0)
    """The least seconds between new weights for the workers. Each goes once to every node."""


@cache
def _game_sections(*sections: tuple[str, type[Settings]]) -> type[Settings]:
    """Settings with a field for each game's own section."""
    fields: dict[str, Any] = {name: (settings, settings()) for name, settings in sections}
    return create_model("Config", __base__=Settings, **fields)


def _tag_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w .-]{0,249}", name) or name.startswith("selfplay."):
        raise InputError(
            "a tag's name has up to 250 letters, digits, spaces, dots and dashes, "
            "and those that begin with `selfplay.` are taken"
        )
    return name


def _model_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,199}", name):
        raise InputError("it should have up to 200 letters, digits, dots and dashes")
    return name


class TrackingSettings(Settings):
    experiment: str | None = Field(default=None, min_length=1, max_length=250)
    """MLflow's experiment. If unset, it is what MLflow's variables say, or the game's name."""
    run_name: str | None = Field(default=None, min_length=1, max_length=250)
    """If unset, it is the name of the run directory."""
    tags: dict[
        Annotated[str, AfterValidator(_tag_name)],
        Annotated[str, Field(max_length=5000)] | int | float,
    ] = {}
    registered_name: Annotated[str, AfterValidator(_model_name)] | None = None
    """The registered model that promotions become versions of. If unset, it is the game's name."""
    take_alias: bool = True
    """Whether the run's champions may take the alias `champion`."""


class Config(Settings):
    """A run's whole config. It also has each registered game's section, under its own name."""

    model_config = ConfigDict(extra="allow")
    _entry: GameEntry = PrivateAttr()

    game: Annotated[str, AfterValidator(lambda name: entry_of(name).name)] = Field(
        default_factory=lambda: next(iter(catalogue()))
    )
    seed: int = Field(default=0, ge=0, lt=2**32)
    minutes: float = Field(default=10, gt=0, le=LONGEST_MINUTES)
    """An invocation's wall-clock budget. `--minutes` overrides it."""
    records: int | None = Field(default=None, ge=1)
    """The whole run's budget of self-play records, which a restart does not renew."""
    cpu_seconds: float | None = Field(default=None, gt=0)
    """The whole run's budget of processor time, in self-play, the learner and the gate."""
    lockstep: bool = False
    """Train in rounds that no clock affects, so that the run can be repeated byte for byte."""
    init: Annotated[str | None, AfterValidator(lambda text: text or None)] = None
    """A model whose weights and shape a new run begins from. An empty string means none."""
    publish_to: str | None = None
    """A checkout of the game client, to which each promotion is published."""
    network: NetworkSettings = NetworkSettings()
    learner: LearnerSettings = LearnerSettings()
    selfplay: SelfPlaySettings = SelfPlaySettings()
    buffer: BufferSettings = BufferSettings()
    gate: GateSettings = GateSettings()
    cluster: ClusterSettings = ClusterSettings()
    tracking: TrackingSettings = TrackingSettings()

    if TYPE_CHECKING:

        def __getattr__(self, section: str) -> Any: ...

    @model_validator(mode="after")
    def _check_game_sections(self, info: ValidationInfo) -> Self:
        """Any key that is no field here must be a game's section."""
        sections = _game_sections(*((game.section, game.settings) for game in catalogue().values()))
        given = self.model_extra
        assert given is not None
        if info.mode == "json":
            given.update(sections.model_validate_json(json.dumps(given), strict=True))
        else:
            given.update(sections.model_validate(given))
        self._entry = entry_of(self.game)
        return self

    @property
    def entry(self) -> GameEntry:
        """The game's registration. It travels with the config, so an actor need not register it."""
        known = self._entry
        return known if known.name == self.game else entry_of(self.game)

    def flat(self) -> dict[str, Any]:
        """Every setting by its dotted key."""
        return dict(_leaves(self, ""))

    def replaced(self, **values: Any) -> "Config":
        """Return a checked copy in which these keys or whole sections are replaced."""
        return checked(self.model_dump(mode="json") | values)

    def stored(self) -> dict[str, Any]:
        """Return the config as JSON data to store, without other games' unchanged sections.

        Whoever reads it later may not have those games registered.
        """
        unused = {
            name
            for name, section in (self.model_extra or {}).items()
            if name != self.entry.section and section == type(section)()
        }
        return self.model_dump(mode="json", exclude=unused)

    def as_toml(self) -> str:
        """The config as a file that `train` accepts. It holds the user's files, not their paths."""
        table = self.model_dump(mode="json", exclude=self.other_games(), exclude_none=True)
        return tomli_w.dumps(table, multiline_strings=True)

    @property
    def code(self) -> list[UserFile]:
        """The user's Python files, which making its game may run."""
        keys = ["network.module", *self.entry.code_keys]
        return [file for file in map(self.flat().get, keys) if isinstance(file, UserFile)]

    @property
    def commands(self) -> set[str]:
        """The opponents that start a program."""
        names = *self.selfplay.fixed_opponents, *self.gate.battery
        return {name for name in names if name.startswith("gtp:")}

    def check_commands(self, overrides: Sequence[str], rules: str | None) -> None:
        """For a stored config: the user must allow each of its commands, or have typed it."""
        typed = checked({}, [one for one in overrides if "gtp:" in one]).commands
        if rules != STORED and (commands := sorted(self.commands - typed)):
            raise InputError(
                f"its opponent {commands[0]!r:.200} starts a program: add --rules {STORED} if you "
                "trust that, or --set other opponents"
            )

    def other_games(self) -> set[str]:
        """The sections that its game does not use."""
        return set(self.model_extra or ()) - {self.entry.section}

    def in_use(self) -> dict[str, Any]:
        """Return every setting by its dotted key, leaving out the sections of other games."""
        others, flat = self.other_games(), self.flat()
        return {key: printed(flat[key]) for key in flat if key.split(".")[0] not in others}


def printed(value: Any) -> Any:
    """A setting as a journal or a message gives it: a user's file by its name and its digest."""
    return str(value) if isinstance(value, UserFile) else value


def _leaves(settings: Settings, prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in settings:
        if isinstance(value, Settings) and not isinstance(value, UserFile):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def presets() -> list[str]:
    return sorted(_preset_files())


def _preset_files() -> dict[str, Path]:
    return {name: path for game in catalogue().values() for name, path in game.presets.items()}


def load_config(
    source: str = "default", overrides: Sequence[str] = (), kept: Mapping[str, Any] | None = None
) -> Config:
    """Load and check a config. An override is `KEY=VALUE`.

    `source` is a preset, a TOML file, or a game of a registered family, such as a file of rules.
    Such a game's defaults vary, with the budget for one, so a table of `kept` keys goes over them.
    """
    if source.lower() in presets():
        path = _preset_files()[source.lower()]
    elif defaults := _family_defaults({"game": source}, overrides, kept or {}):
        return checked(layered(defaults), overrides)
    elif not (path := Path(source)).exists():
        raise InputError(f"{source!r} is neither a file nor a preset ({', '.join(presets())})")
    with naming(source):
        try:
            table = tomllib.loads(read_file(path, SIZE_LIMIT).decode("utf-8-sig"))
        except (UnicodeDecodeError, tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"not a TOML file in UTF-8: {error}") from error
    return config_from(table, overrides, kept)


def config_from(
    table: Mapping[str, Any], overrides: Sequence[str] = (), kept: Mapping[str, Any] | None = None
) -> Config:
    """Check a table. If its `game` is one of a family, it goes over that game's defaults."""
    if defaults := _family_defaults(table, overrides, kept or {}):
        table = layered([*defaults, {key: table[key] for key in table if key != "game"}])
    return checked(table, overrides)


def _family_defaults(
    table: Mapping[str, Any], overrides: Sequence[str], kept: Mapping[str, Any]
) -> list[Mapping[str, Any]]:
    """The tables that go under `table`, or none if its game is of no family."""
    name = table.get("game")
    if not isinstance(name, str) or name in (game.name for game in catalogue().values()):
        return []
    asked = _overridden(layered([kept, table]), overrides)
    asked |= {
        f"{section}.{key}": value
        for section, values in asked.items()
        if isinstance(values, dict)
        for key, value in values.items()
    }
    for game in catalogue().values():
        if game.defaults_for and (tables := game.defaults_for(name, asked)):
            return [*tables, kept, {"game": game.name}]
    return []


def layered(tables: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Each table's keys go over those before it, section by section."""
    merged: dict[str, Any] = {}
    for key, value in (item for table in tables for item in table.items()):
        are_sections = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = {**merged[key], **value} if are_sections else value
    return merged


def _overridden(table: Mapping[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    merged = json.loads(json.dumps(table, default=_as_json))
    if isinstance(section := merged.get("selfplay"), dict):
        for key in RETIRED_KEYS:
            if section.pop(key, 0):
                _log.warning("selfplay.%s is no longer a setting, and is left out", key)
    for override in overrides:
        _override(merged, override)
    return merged


def _as_json(value: object) -> object:
    return value.model_dump() if isinstance(value, UserFile) else str(value)


def checked(table: Mapping[str, Any], overrides: Sequence[str] = ()) -> Config:
    merged = _overridden(table, overrides)
    try:
        # Strict JSON mode refuses `true` or "3" for a number, yet reads a table's keys as numbers.
        return Config.model_validate_json(json.dumps(merged, default=str), strict=True)
    except ValidationError as error:
        raise InputError(_explain(error.errors()[0], merged.get("game"))) from error


def _override(table: dict[str, Any], override: str) -> None:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not equals or not key:
        raise InputError(f"--set takes KEY=VALUE, not {override!r}")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        value = text  # A bare word, as in learner.device=cpu.
    *sections, name = key.split(".")
    for section in sections:
        table = table.setdefault(section, {})
        if not isinstance(table, dict):
            raise InputError(f"cannot set {key!r}: {section} is a value, not a section")
    table[name] = value


def _explain(error: Mapping[str, Any], game: object) -> str:
    key, given = ".".join(map(str, error["loc"])), error["input"]
    if error["type"] != "extra_forbidden":
        cause = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        cause = cause.removeprefix(f"{given}: ")  # A file's own fault begins with its name.
        return f"config key {key} is {given!r:.60}: {cause}"
    while isinstance(given, dict) and given:
        name, given = next(iter(given.items()))
        key += f".{name}"
    return f"unknown config key {key!r}; did you mean {_nearest(key.lower(), game)}?"


def _nearest(key: str, game: object) -> str:
    """The most similar key, with a leaning towards those that the config's game uses."""
    games = list(catalogue().values())
    used = Config(game=next((one for one in games if one.name == game), games[0]).name).in_use()

    def likeness(known: str) -> float:
        whole = difflib.SequenceMatcher(None, key, known).ratio()
        last = difflib.SequenceMatcher(None, key.split(".")[-1], known.split(".")[-1]).ratio()
        return whole + last + (known in used) / 4

    return max(Config().flat(), key=likeness)
