"""A well-formed backgammon network in a file, laid out as in `docs/reference/formats.md`."""

import re
from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from backgammon.engine import features, lines, ranking
from backgammon.engine.notation import LABELS
from backgammon.engine.outcomes import STAKES
from selfplay_common import formats
from selfplay_common.arrays import Floats
from selfplay_common.errors import InputError
from selfplay_common.layers import Layers, read_layers
from selfplay_common.weights_file import WeightsFile

FORMAT_VERSION = 1
FILE_STEM = "backgammon_weights"
SHIPPED = {
    name: Path(str(resources.files("backgammon") / "models" / f"{name}.bin"))
    for name in ("champion", "policy")
}
SHIPPED["backgammon-champion"] = SHIPPED["champion"]  # For commands where `champion` is Kalah's.
SEEN = "training_matches"
KINDS = {
    "value": (features.INPUTS, {"value": len(STAKES), "policy": ranking.OUTPUTS}),
    "plays": (features.INPUTS, {"policy": 1}),
    "steps": (lines.LENGTH, {"policy": len(LABELS)}),
}
"""Each kind of model's inputs and head sizes. Self-play makes `value` models, `fit` the others."""


def seen_text(matches: NDArray[np.uint64]) -> str:
    return b64encode(matches.astype("<u8").tobytes()).decode()


@dataclass(frozen=True, eq=False)
class BackgammonWeights(WeightsFile):
    """A backgammon network of one of the `KINDS`. Construction raises InputError on a bad one."""

    stem = FILE_STEM
    kind: str
    arrays: Mapping[str, Floats] = field(repr=False)
    strings: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise InputError(f"kind is {self.kind!r:.40}, expected one of {', '.join(KINDS)}")
        object.__setattr__(self, "arrays", formats.as_floats(self.arrays))
        inputs, heads = KINDS[self.kind]
        found = [self.layers.projection.inputs, *(last.outputs for _, last in self.layers.heads)]
        if found != (sizes := [inputs, *heads.values()]):
            raise InputError(f"a {self.kind} model has inputs and outputs {sizes}, not {found}")

    @cached_property
    def layers(self) -> Layers:
        return read_layers(dict(self.arrays), list(KINDS[self.kind][1]))

    def has_seen(self, matches: NDArray[np.uint64]) -> NDArray[np.bool_]:
        """Which of a dataset's matches `fit` trained it on."""
        try:
            return np.isin(matches, np.frombuffer(b64decode(self.strings.get(SEEN, "")), "<u8"))
        except ValueError as error:
            raise InputError(f"the model's {SEEN} is damaged ({error})") from error

    @classmethod
    def from_bytes(cls, data: bytes, suffix: str) -> Self:
        arrays, strings = formats.decode(data, suffix)
        if strings.get("game") != "backgammon":
            raise InputError("not a backgammon model")
        formats.check_version(strings, FORMAT_VERSION)
        for name, array in arrays.items() if formats.suffix_of(suffix) in formats.SHAPELESS else ():
            bias = re.sub(r"_w(\d?)$", r"_b\1", name)
            width = arrays[bias].size if bias != name and bias in arrays else 0
            if width and array.size % width == 0:
                arrays[name] = array.reshape(-1, width)
        return cls(strings.get("kind", ""), arrays, strings)

    def _own_strings(self) -> dict[str, str]:
        return {"game": "backgammon", "kind": self.kind, "format_version": str(FORMAT_VERSION)}
