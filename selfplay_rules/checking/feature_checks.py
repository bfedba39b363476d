"""Whether a game's features show a network what it needs to choose an action."""

import zlib
from collections import Counter, defaultdict

import numpy as np
from numpy.random import Generator

from selfplay_rules.engine.engine import States
from selfplay_rules.rules_file.engine import FileEngine

TURNED = (
    "the features turn the board for one seat, but the actions do not turn with it, so the "
    "network must learn each move twice: number the actions as the mover sees the board"
)
_MOST_NUMBERS, _MOST_ACTIONS = 2**22, 256


def hidden_share(engine: FileEngine, states: States) -> tuple[float, np.ndarray]:
    """The share of the states whose legal actions are not the usual ones for their features.

    One of those positions comes with it, if there are any.
    """
    kinds = defaultdict[tuple[int, int], Counter[bytes]](Counter)
    keys = list(zip(map(zlib.crc32, engine.features(states)), engine.movers(states), strict=True))
    legals = [actions.tobytes() for actions in engine.options(states)["action"]]
    for key, legal in zip(keys, legals, strict=True):
        kinds[key][legal] += 1
    usual = {key: counts.most_common(1)[0][0] for key, counts in kinds.items()}
    odd = [usual[key] != legal for key, legal in zip(keys, legals, strict=True)]
    return float(np.mean(odd)), engine.fields(states)["position"][np.argmax(odd)]


def turns_features_alone(engine: FileEngine, rng: Generator) -> bool:
    """Whether the first two seats see the same board, on which one action means two things.

    An action's *signature* is how its being legal goes with each feature. If the actions turn with
    the features, each has the same signature for both seats. If not, it has another action's.
    """
    sizes = engine.sizes
    count = min(8000 if engine.compiled else 600, _MOST_NUMBERS // max(sizes.inputs, sizes.actions))
    states = engine.wander(rng.integers(4, 30, count), rng)
    sides = [states[engine.movers(states) == seat] for seat in (0, 1)]
    if min(map(len, sides)) < count / 10:
        return False
    features, legals = (
        [engine.features(side) for side in sides],
        [engine.legal(side) for side in sides],
    )
    spread = np.sqrt(features[0].var(axis=0) + features[1].var(axis=0))
    shifts = (
        np.abs(features[0].mean(axis=0) - features[1].mean(axis=0))[spread > 0] / spread[spread > 0]
    )
    if not len(shifts) or shifts.mean() > 0.2:
        return False
    signatures, varying = [], []
    for seen, legal in zip(features, legals, strict=True):
        variance = legal.mean(axis=0) * (1 - legal.mean(axis=0))
        varying.append(np.argsort(-variance)[: min(_MOST_ACTIONS, (variance > 0.02).sum())])
        found = (legal - legal.mean(axis=0, dtype=np.float32)).T @ (
            (seen - seen.mean(axis=0)) / (spread + 1e-6)
        )
        signatures.append(found / (np.linalg.norm(found, axis=1, keepdims=True) + 1e-6))
    if not all(map(len, varying)):
        return False
    first = signatures[0][varying[0]]
    best = (first @ signatures[1][varying[1]].T).max(axis=1)
    own = (first * signatures[1][varying[0]]).sum(axis=1)
    return bool(best.mean() > 0.6 and own.mean() < 0.6 * best.mean())
