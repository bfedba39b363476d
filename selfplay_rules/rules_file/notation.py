"""The notation of a file of rules: its own `parse` and `show`, or else the actions played."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from selfplay_common.errors import InputError
from selfplay_common.user_files import blamed_on
from selfplay_rules.engine.engine import States
from selfplay_rules.engine.notation import Notation
from selfplay_rules.rules_file.engine import FileEngine

START = "start"
"""The word for the position before any move."""


class FileNotation(Notation):
    engine: FileEngine

    def parse(self, text: str) -> States:
        rules = self.engine.rules
        if (text := text.strip()).lower() in ("", START):
            return self.engine.start()
        if not (parse := getattr(rules.functions, "parse", None)):
            return self.after(self.actions(text))
        with blamed_on(rules.file):
            position = parse(text)
        return self.read([position])

    def read(self, positions: Any) -> States:
        start = self.engine.rules.start
        try:
            # Python's own numbers, since NumPy would round a list of 64-bit words to floats.
            given = np.asarray(positions, object)
            if given.size and all(isinstance(x, str) for x in given.flat):
                return np.concatenate([self.parse(text) for text in given.flat])
            with np.errstate(invalid="ignore"):
                arrays = given.astype(start.dtype)
        except InputError:
            raise
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"expected positions as text or arrays of numbers: {error}") from error
        if start.shape not in (given.shape, given.shape[1:]) and given.shape[1:] != (start.size,):
            raise InputError(f"a position has the shape {start.shape}, not {given.shape}")
        if not np.isfinite(arrays).all() or (start.dtype.kind != "f" and (arrays != given).any()):
            raise InputError(f"a position holds a number that is not a finite {start.dtype}")
        return self.engine.states_of(arrays.reshape(-1, *start.shape))

    def arrays(self, states: States) -> np.ndarray:
        return self.engine.fields(states)["position"]

    def read_row(self, row: Mapping[str, Any]) -> States:
        given = row.get("position", row.get("moves"))
        if isinstance(given, list):
            return self.read([given] if "position" in row else " ".join(map(str, given)))
        if not isinstance(given, str | int):  # A data frame makes a number of "4453".
            raise InputError("expected the position under 'position' or 'moves'")
        return self.parse(str(given))

    def row(self, state: States) -> dict[str, Any]:
        side = int(self.engine.movers(state)[0])
        return {"position": self.arrays(state)[0].tolist(), "side": side}

    def show(self, state: States, seat: int) -> str:
        rules, position = self.engine.rules, self.arrays(state)[0].copy()
        with rules.about(position):
            return str(getattr(rules.functions, "show", str)(position))
