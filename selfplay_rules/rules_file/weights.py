"""The weights file of a game given by its rules. `docs/reference/formats.md` describes it."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from selfplay_common import formats
from selfplay_common.arrays import Weights
from selfplay_common.errors import InputError
from selfplay_common.layers import has_patterns
from selfplay_common.weights_file import WeightsFile

FORMAT_VERSION = 2
"""Version 2 adds dice, seats, `score_scale` and patterns. A model with none has version 1."""
STEM = "game_weights"
WEIGHTS_FILE, RULES_FILE, MODULE_FILE = f"{STEM}.bin", "rules.py", "network.py"
VECTORS_FILE, MODULES_FILE = "test_vectors.json", "modules.json"
INIT = (
    "`selfplay train FILE --init MODEL --run-dir NEW` carries what was learnt over to other rules"
)
_KEYS = {"game", "rules", "shapes"}


def holds_rules_model(data: bytes, name: str) -> bool:
    """Whether a weights file with these contents and this name is one of these."""
    return name.lower().endswith(formats.SUFFIXES) and formats.decode(data, name)[1].keys() >= _KEYS


@dataclass(frozen=True)
class RulesWeights(WeightsFile):
    """It only names the code that it was trained with."""

    stem = STEM
    arrays: Weights
    strings: Mapping[str, str]

    @property
    def game(self) -> str:
        return self.strings["game"]

    @property
    def rules(self) -> str:
        """The name of built-in rules, or of the user's file."""
        return self.strings["rules"]

    @property
    def rules_digest(self) -> str | None:
        return self.strings.get("rules_sha256")

    @property
    def module_digest(self) -> str | None:
        return self.strings.get("module_sha256")

    @property
    def playthroughs(self) -> str | None:
        """Games that show how its rules behaved in training."""
        return self.strings.get("playthroughs")

    @property
    def score_scale(self) -> tuple[float, float]:
        try:
            centre, unit = map(float, json.loads(self.strings.get("score_scale", "[0, 0]")))
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError("damaged: 'score_scale' is not two numbers") from error
        return centre, unit

    @classmethod
    def from_bytes(cls, data: bytes, name: str) -> Self:
        arrays, strings = formats.decode(data, name)
        if not strings.keys() >= _KEYS:
            raise InputError("this is not a model of a game given by its rules")
        formats.check_version(strings, FORMAT_VERSION)
        try:
            shapes = json.loads(strings.pop("shapes"))
            if any(math.prod(shapes[key]) != array.size for key, array in arrays.items()):
                raise ValueError("an array has another size")
            shaped = {key: arrays[key].reshape(shape) for key, shape in shapes.items()}
        except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
            raise InputError(f"damaged: 'shapes' does not describe the arrays ({error})") from error
        return cls(formats.as_floats(shaped), strings)

    def _own_strings(self) -> dict[str, str]:
        shapes = json.dumps({key: array.shape for key, array in self.arrays.items()})
        is_new = "seats" in self.strings or has_patterns(self.arrays)
        return {"format_version": str(FORMAT_VERSION if is_new else 1), "shapes": shapes}
