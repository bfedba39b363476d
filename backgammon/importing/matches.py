"""A file's matches in whichever format, and the faults that replaying them finds."""

import numpy as np

from backgammon.engine.notation import point_name
from backgammon.engine.written import Legality
from backgammon.importing.mat import is_mat, read_mat
from backgammon.importing.report import FileReport
from backgammon.importing.sgf import is_sgf, read_sgf
from backgammon.importing.transcript import Match, RecordedGame, Roll
from selfplay_common.reading import check_size

MATCH_FILE_LIMIT = 64 * 2**20
"""The most bytes in a match file. It is held as objects, which take far more room than a table."""
_REST = "; the rest of the game is left out"
_REASONS = {
    Legality.ILLEGAL: "is not a legal play; the game goes on from it",
    Legality.IMPOSSIBLE: "moves a checker that is not there, or onto a held point" + _REST,
    Legality.AMBIGUOUS: "does not say which of two blots it hits" + _REST,
    Legality.AFTER_THE_END: "comes after the last checker was borne off" + _REST,
    Legality.DOUBTFUL: "is not a legal play, and may not be what was played" + _REST,
}


def read_matches(text: str) -> list[Match] | None:
    """None if this is no match file."""
    if not (reader := read_sgf if is_sgf(text) else read_mat if is_mat(text) else None):
        return None
    check_size(len(text), MATCH_FILE_LIMIT, "the match file")
    return reader(text)


def report_game(report: FileReport, game: RecordedGame, verdicts: np.ndarray) -> None:
    for place in np.flatnonzero(verdicts > Legality.LEGAL):
        roll, verdict = game.rolls[place], Legality(verdicts[place])
        if verdict != Legality.UNPLAYED:
            report.skip(roll.line, f"{_written(roll)} {_REASONS[verdict]}")
        if verdict > Legality.ILLEGAL:
            return
        report.unplayed_rolls += verdict == Legality.UNPLAYED
    report.unplayed_rolls += game.unplayed_rolls
    if game.fault:
        report.skip(game.fault.line, game.fault.reason + _REST)


def _written(roll: Roll) -> str:
    hops = zip(roll.hops[::2], roll.hops[1::2], strict=True)
    moves = [f"{point_name(source)}/{point_name(target)}" for source, target in hops if source]
    return f"{roll.dice[0]}{roll.dice[1]}: {' '.join(moves) or 'no move'}"
