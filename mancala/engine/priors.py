"""The client's tactical priors: a nudge towards extra turns, captures and store gains."""

import numpy as np

from mancala.engine.rules import Boards
from selfplay_common.arrays import Floats
from selfplay_common.jit import helper

NETWORK_SHARE, TACTICAL_SHARE = np.float32(0.85), np.float32(0.15)
CAPTURE_WEIGHT = np.float32(1.5)
LEAST_PRIOR = np.float32(0.02)


@helper
def _appeal(features: Floats, pits: int, action: int) -> np.float32:
    at = 2 * pits + 2 + 3 * action
    return features[at] + CAPTURE_WEIGHT * features[at + 1] + features[at + 2]


@helper
def tactical_priors(priors: Floats, features: Floats, board: Boards, pits: int) -> None:
    """Change one row of `priors`, a softmax over the legal actions, in place.

    `features` is the feature row of `board`. Entries of illegal actions are left as they are.
    """
    choices, appeal = 0, np.float32(0)
    for action in range(pits):
        if board[action] > 0:
            choices += 1
            appeal += _appeal(features, pits, action)
    if choices < 2:
        return
    uniform, total = np.float32(1) / np.float32(choices), np.float32(0)
    for action in range(pits):
        if board[action] > 0:
            share = _appeal(features, pits, action) / appeal if appeal > 0 else uniform
            mixed = NETWORK_SHARE * priors[action] + TACTICAL_SHARE * share
            priors[action] = mixed if mixed > LEAST_PRIOR else LEAST_PRIOR
            total += priors[action]
    for action in range(pits):
        if board[action] > 0:
            priors[action] /= total
