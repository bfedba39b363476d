"""What a model must pass before it is installed in the client."""

import numpy as np

from mancala.client import layout
from mancala.client.alphabeta import DEEPEST, client_alphabeta
from mancala.client.clock import DEFAULT_MILLISECONDS, timed_moves
from mancala.client.forward import runnable
from mancala.client.player import ClientPlayer
from mancala.client.weights import KalahWeights
from mancala.engine import rules
from mancala.engine.variant import Variant
from mancala.settings import ClientSearch
from selfplay_common.errors import InputError
from selfplay_rules.publishing.checkout import Files

CLIENT = Variant(6, 4)
RESOURCES = "src/commonMain/composeResources/files"
PLACES = {
    ".npz": "model_source/mancala_weights.npz",
    ".bin": f"{RESOURCES}/mancala_weights.bin",
    ".bin.gz": f"{RESOURCES}/mancala_weights.bin.gz",
}

REGRESSION = rules.from_absolute(
    np.array([[0, 1, 0, 0, 1, 0, 19, 0, 0, 1, 11, 0, 8, 7]]), np.array([1])
)
REGRESSION_ACTIONS, REGRESSION_DEPTH, REGRESSION_MILLISECONDS = (3, 5), 6, 2000
"""The client's own tests search this position twice: to a depth, and for a time."""

USUAL_SEARCH = ClientSearch(milliseconds=DEFAULT_MILLISECONDS, depth=2)
ROUNDING = 1e-4
"""The most that a weight changes when a run takes up a model and exports it with no training."""


def client_files(model: KalahWeights) -> Files:
    """The model's three files, once each has been read back as the same network."""
    files = {suffix: model.to_bytes(suffix) for suffix in PLACES}
    for suffix, data in files.items():
        if KalahWeights.from_bytes(data, suffix).to_bytes(".bin") != files[".bin"]:
            raise InputError(f"the model changes when it is stored as {suffix}")
    return files


def check_regression(model: KalahWeights) -> None:
    """Raise InputError if the client's own tests would fail with this model."""
    network = runnable(model, "float32")
    timed = timed_moves(model, network, REGRESSION, REGRESSION_MILLISECONDS, DEEPEST)
    _check_choice(timed.actions[0], timed.depths[0])
    if model.has_value and timed.depths[0] != REGRESSION_DEPTH:
        found = client_alphabeta(network, REGRESSION, CLIENT, REGRESSION_DEPTH)
        _check_choice(found.actions[0], REGRESSION_DEPTH)


def _check_choice(action: int, depth: int) -> None:
    if action not in REGRESSION_ACTIONS:
        how = f"at depth {depth}" if depth else "having no value head"
        raise InputError(
            f"the model fails the client's regression position: {how} it plays action {action}, "
            "and the client's tests expect 3 or 5"
        )


def same_weights(model: KalahWeights, other: KalahWeights) -> bool:
    """Whether two models are one network, whatever their files say of where they came from."""
    ours, theirs = (layout.shapes(one.arrays, CLIENT.pits) for one in (model, other))
    return (
        (shapes := list(ours)) == list(theirs)
        and model.strings.get("activation") == other.strings.get("activation")
        and all(np.allclose(model.arrays[n], other.arrays[n], 0, ROUNDING) for n, _ in shapes)
    )


def match_player(model: KalahWeights, search: ClientSearch) -> ClientPlayer:
    # The gate's arithmetic, int8 where it can be: in float32 the largest networks take minutes.
    return ClientPlayer(model, runnable(model, "auto"), search)
