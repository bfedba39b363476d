"""Self-play's games as records, and records as batches."""

import numpy as np

from backgammon.engine import ranking
from backgammon.engine.features import features
from backgammon.engine.outcomes import STAKES
from backgammon.engine.rules import CELLS
from backgammon.training.players import RANKED
from backgammon.training.probes import reserved
from selfplay_common.arrays import Floats
from selfplay_common.seam import Batch, Trace

RECORD = np.dtype([("board", "i1", CELLS), ("value", "f4", len(STAKES)), *RANKED])


def records(trace: Trace, hindsight: float) -> np.ndarray:
    boards = trace.positions["board"]
    rows = (trace.players == 0) & ~reserved(boards)
    found = np.empty(np.count_nonzero(rows), RECORD)
    found["board"], found["value"] = boards[rows], labels(trace, hindsight)[rows]
    found["codes"], found["odds"] = trace.notes["codes"][rows], trace.notes["odds"][rows]
    return found


def labels(trace: Trace, hindsight: float) -> Floats:
    """TD(lambda) with the luck taken out: each step is the mean over 21 rolls, not the one thrown.

    The next label corrects the estimate of the board that was played to. An opponent's move has no
    label, so nothing passes back through it.
    """
    found, after = trace.notes["expected"].copy(), trace.notes["after"]
    linked = np.append((np.diff(trace.games) == 0) & (trace.players[1:] == 0), False)
    rows = np.flatnonzero(~linked)
    while len(rows := rows[linked[rows - 1]] - 1):
        found[rows] += hindsight * (found[rows + 1, ::-1] - after[rows])
    found = found.clip(min=0)
    return found / found.sum(axis=1, keepdims=True).clip(min=1e-9)


def batch(rows: np.ndarray) -> Batch:
    boards, odds = rows["board"].copy(), rows["odds"].astype(np.float32)
    targets = {"value": rows["value"].copy(), "policy": odds}
    weights = {name: np.ones((len(rows), 1), np.float32) for name in targets}
    return Batch(features(boards), targets, weights, ranking.terms(boards, rows["codes"]))
