"""What `mlflow.pyfunc.load_model` makes of a registered Kalah model."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mancala.client.forward import forward
from mancala.client.model import Model
from mancala.engine.features import feature_count, features
from mancala.engine.notation import parse_position
from selfplay_common.arrays import Floats
from selfplay_common.errors import InputError


class Predictor:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.example = model.variant.start().astype(np.int64)

    def predict(self, rows: ArrayLike, params: Any = None) -> dict[str, Floats]:
        """`logits` (n, pits) and `value` (n,) for the mover. An empty pit's logit is -inf.

        A row is a board in the client's order, that and the side to move, or a row of features.
        """
        table, variant = np.atleast_2d(np.asarray(rows, np.float32)), self.model.variant
        pockets, width = variant.pockets, table.shape[1]
        if width in (pockets, pockets + 1):
            positions = [
                parse_position(",".join(map(str, row[:pockets])), int(row[pockets:].sum()), variant)
                for row in table
            ]
            table = features(np.concatenate([variant.start(0), *positions]), variant)
        elif width != feature_count(variant.pits):
            raise InputError(
                f"a row has {width} numbers; expected {pockets} counts, those and the side, "
                f"or {feature_count(variant.pits)} features"
            )
        logits, values = forward(self.model, table)
        # The first features are the mover's own pits.
        logits[table[:, : variant.pits] <= 0] = -np.inf
        return {"logits": logits, "value": values}


def _load_pyfunc(path: str) -> Predictor:
    """MLflow's entry point."""
    return Predictor(Model.load(path))
