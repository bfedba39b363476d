"""The files of a promotion, checked before anyone can see them."""

from collections.abc import Callable, Mapping

import numpy as np

from actors.game import Game
from common.arrays import Evaluator, Weights
from common.errors import RunError

TOLERANCE = 1e-3


def checked_export(
    game: Game,
    weights: Weights,
    provenance: Mapping[str, str],
    trained: Callable[[Weights], Evaluator],
    features: np.ndarray,
) -> dict[str, bytes]:
    """The game's files, once its own reading of them agrees with the `trained` forward pass."""
    files = game.export(weights, provenance)
    expected = trained(weights)(features)
    found = game.reference(files[game.weights_file])(features)
    if not np.allclose(found, expected, rtol=TOLERANCE, atol=TOLERANCE):
        error = np.abs(found - expected).max()
        raise RunError(f"{game.weights_file} differs from the trained network by {error:.3g}")
    return files
