"""What `mlflow.pyfunc.load_model` makes of a registered backgammon model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from backgammon.engine.lines import black_turns, to_lines
from backgammon.engine.rules import ROLLS, START
from backgammon.moves import load_policy, rank_plays
from backgammon.policies import Policy


@dataclass(frozen=True)
class PlayPredictor:
    policy: Policy

    @property
    def example(self) -> np.ndarray:
        return to_lines(black_turns(START[None], ROLLS[1:2])).astype(np.int64)

    def predict(self, rows: ArrayLike, params: Any = None) -> dict[str, np.ndarray]:
        """The fields of `rank_plays` for lines of 31 numbers."""
        return rank_plays(rows, self.policy)._asdict()


def _load_pyfunc(path: str) -> PlayPredictor:
    """MLflow's entry point."""
    return PlayPredictor(load_policy(path))
