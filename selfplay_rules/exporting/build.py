"""From a model to the checked libraries and weights of its player."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import numba

from selfplay_common.cache import find, store
from selfplay_common.errors import InputError
from selfplay_common.files import cache_dir
from selfplay_common.serving import LEVELS
from selfplay_rules.exporting import toolchain
from selfplay_rules.exporting.assembly import Parts
from selfplay_rules.exporting.check import SelfCheck
from selfplay_rules.exporting.compiler import Compilation, Machine, compiling
from selfplay_rules.exporting.image import frozen, functions_in
from selfplay_rules.exporting.networks import Carried
from selfplay_rules.exporting.runtime import Exported, Native, Wasm
from selfplay_rules.exporting.toolchain import Platform
from selfplay_rules.playing.levels import HARD, Level, three_levels


@dataclass(frozen=True)
class Built:
    libraries: Mapping[str, bytes]
    """By the name of each platform."""
    weights: bytes
    levels: Mapping[str, Level]
    precision: str


def build(parts: Parts, platforms: Mapping[str, Platform]) -> Built:
    """Each library that this machine can run has been checked. At least one must be such."""
    toolchain.check_installed()
    blank = parts.player(parts.networks[0], dict.fromkeys(LEVELS, HARD))
    number, machines = parts.build_of(blank), {one.machine for one in platforms.values()}
    kept = {one: parts.portable.cached and _cached(_entry(number, one)) for one in machines}
    objects: dict[Machine, bytes] = {one: data for one, data in kept.items() if data}
    job = Compilation(
        numba.typeof(blank), functions_in(blank), number, [*machines - objects.keys()]
    )
    with compiling(job) as compiled:
        check, levels = SelfCheck(parts), _levels(parts, number)
        for machine, data in zip(job.machines, compiled(), strict=True):
            _keep(_entry(number, machine), objects.setdefault(machine, data))
    libraries = {
        name: toolchain.linked(one, objects[one.machine]) for name, one in platforms.items()
    }

    for carried in parts.networks:
        weights = frozen(parts.player(carried, levels), number)
        if all(_passes(check, carried, one) for one in _loaded(libraries, weights)):
            return Built(libraries, weights, levels, carried.precision)
    raise InputError("the exported network's outputs differ from Python's, so nothing was written")


def _passes(check: SelfCheck, carried: Carried, exported: Exported) -> bool:
    """False if only the network's rounding is too coarse. Any other difference is an InputError."""
    with closing(exported):
        check.rules(exported)
        if agrees := check.outputs_agree(exported, carried):
            check.choices(exported, carried)
    return agrees


def _loaded(libraries: Mapping[str, bytes], weights: bytes) -> Iterator[Exported]:
    for name, library in libraries.items():
        if name in (*toolchain.WEB, toolchain.this_platform()):
            (exported := (Wasm if name in toolchain.WEB else Native)(library)).load(weights)
            yield exported


def _levels(parts: Parts, number: int) -> dict[str, Level]:
    """They are kept, so that one model's exports agree however fast the machine was for each."""
    entry = _entry(number, hashlib.sha256(parts.model.weights.to_bytes(".bin")).hexdigest())
    if kept := _cached(entry):
        return {name: Level(*level) for name, level in json.loads(kept).items()}
    _keep(entry, json.dumps(levels := three_levels(parts.game, parts.model)).encode())
    return levels


def _entry(*key: object) -> Path:
    return cache_dir() / "exports" / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.part"


def _cached(entry: Path) -> bytes | None:
    return path.read_bytes() if (path := find(entry)) else None


def _keep(entry: Path, data: bytes) -> None:
    with suppress(OSError):
        store(entry, data)
