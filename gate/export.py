"""The files of a promotion, checked before anyone can see them."""

from collections.abc import Mapping

import numpy as np

from actors.game import Game
from selfplay_common.errors import RunError
from selfplay_common.seam import Candidate

TOLERANCE = 1e-3


def checked_export(
    game: Game, candidate: Candidate, provenance: Mapping[str, str]
) -> dict[str, bytes]:
    """Export a candidate, and check that the weights file gives the learner's own outputs."""
    files = game.export(candidate.weights, provenance)
    found = game.reference(files[game.weights_file])(candidate.features)
    if not np.allclose(found, candidate.outputs, rtol=TOLERANCE, atol=TOLERANCE):
        error = np.abs(found - candidate.outputs).max()
        raise RunError(f"{game.weights_file} differs from the trained network by {error:.3g}")
    return files
