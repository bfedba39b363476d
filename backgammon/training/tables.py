"""Games and records as columns. A position is a line of 31 numbers, in which seat 0 is Black."""

import numpy as np

from backgammon.engine.lines import BLACK, WHITE, Turns, board_numbers, to_lines
from backgammon.engine.notation import play_notation
from backgammon.engine.outcomes import equities
from backgammon.engine.rules import Boards, legal_plays, results
from backgammon.training.game import Backgammon
from selfplay_common.seam import Trace


def move_columns(game: Backgammon, trace: Trace) -> dict[str, np.ndarray]:
    """The action is in standard notation, and the value is the equity after it."""
    positions = trace.positions
    boards, dice = positions["board"].copy(), positions["dice"].copy()
    after = np.roll(boards, -1, axis=0)
    after[np.diff(trace.games, append=-1) != 0] = trace.finals["board"]
    plays = legal_plays(boards, dice)
    fits = (results(boards, plays, turn=True) == after[plays.owners]).all(axis=1)
    codes = plays.codes[plays.best(fits.astype(np.float32))]
    sides = np.where(positions["seat"], WHITE, BLACK).astype(np.int8)
    return {
        "position": to_lines(Turns(boards, dice, sides)),
        "action": np.array(list(map(play_notation, boards, codes))),
        **_ranked(boards, trace.notes),
        "value": equities(trace.notes["after"]),
    }


def record_columns(game: Backgammon, records: np.ndarray) -> dict[str, np.ndarray]:
    """A record has no dice and no colour, so its position is 28 numbers with Black to roll."""
    boards, outcomes = records["board"].copy(), records["value"]
    return {
        "position": board_numbers(boards, np.full(len(boards), BLACK, np.int8)),
        "codes": records["codes"],
        "policy": records["odds"].clip(min=0),
        "value": equities(outcomes),
        "outcomes": outcomes,
    }


def _ranked(boards: Boards, notes: np.ndarray) -> dict[str, np.ndarray]:
    """The plays that the policy ranks, and their probabilities. Past the last, both are empty."""
    plays = [
        [play_notation(board, code) if odds >= 0 else "" for code, odds in zip(*row, strict=True)]
        for board, *row in zip(boards, notes["codes"], notes["odds"], strict=True)
    ]
    return {"plays": np.array(plays), "policy": notes["odds"].clip(min=0)}
