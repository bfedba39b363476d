"""From files to a dataset: choosing a reader, dropping duplicates and keeping count."""

import hashlib
import zipfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from backgammon.engine.lines import BLACK, WHITE
from backgammon.engine.notation import point_name
from backgammon.engine.written import Verdict
from backgammon.importing.mat import is_mat, read_mat
from backgammon.importing.replay import Replay, replay
from backgammon.importing.report import FileReport, Report
from backgammon.importing.sgf import is_sgf, read_sgf
from backgammon.importing.sources import File, files_in
from backgammon.importing.tables import read_table
from backgammon.importing.transcript import Game, Match, Roll
from backgammon.training.dataset import Dataset
from selfplay_common.errors import InputError
from selfplay_common.reading import check_size, naming

MATCH_FILE_LIMIT = 64 * 2**20
"""The most bytes in a match file. It is held as objects, which take far more room than a table."""
_BATCH = 50_000
"""The number of rolls that are replayed together."""
_REST = "; the rest of the game is left out"
_REASONS = {
    Verdict.ILLEGAL: "is not a legal play; the game goes on from it",
    Verdict.IMPOSSIBLE: "moves a checker that is not there, or onto a held point" + _REST,
    Verdict.AMBIGUOUS: "does not say which of two blots it hits" + _REST,
    Verdict.AFTER_THE_END: "comes after the last checker was borne off" + _REST,
}


def import_dataset(sources: Iterable[Path], out: Path, black_first: bool = False) -> Report:
    """Read `sources` and save them as a dataset at `out`. Only a dataset is ever overwritten."""
    with naming(out):
        if out.exists() and not _is_dataset(out):
            raise InputError("exists and is not a dataset: choose another --out")
        if not out.parent.is_dir():
            raise InputError("its folder does not exist")
    dataset, report = read_sources(sources, black_first)
    dataset.save(out)
    return report


def read_sources(sources: Iterable[Path], black_first: bool = False) -> tuple[Dataset, Report]:
    """The plays in files, folders and archives. Raises InputError if there are none.

    `black_first` is the order of the bars and the counts off in tables.
    """
    importer = _Importer(black_first)
    for file in files_in(sources):
        importer.read(file)
    importer.flush()
    if not importer.parts:
        causes = importer.report.messages() or ["found no .mat, .txt, .sgf, .csv or .tsv file"]
        more = importer.report.totals()["skipped"] - 1
        raise InputError(f"nothing to import: {causes[0]}" + f" (and {more} more)" * (more > 0))
    return Dataset.joined(importer.parts), importer.report


def _is_dataset(path: Path) -> bool:
    try:
        if path.is_file():
            with zipfile.ZipFile(path) as archive:
                return "dataset_version.npy" in archive.namelist()
    except zipfile.BadZipFile:
        pass
    return False


class _Importer:
    def __init__(self, black_first: bool) -> None:
        self.report, self.parts = Report(), list[Dataset]()
        self._black_first, self._seen = black_first, set[int]()
        self._waiting, self._rolls = list[tuple[FileReport, Match]](), 0

    def read(self, file: File) -> None:
        self.report.files.append(report := FileReport(file.name))
        if file.fault:
            report.skip(0, file.fault)
            return
        text = file.data.decode("utf-8-sig", errors="replace")
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        try:
            if reader := read_sgf if is_sgf(text) else read_mat if is_mat(text) else None:
                check_size(len(file.data), MATCH_FILE_LIMIT, "the match file")
                for match in reader(text):
                    self._queue(report, match)
            else:
                self.flush()
                for rows in read_table(text, self._black_first, report):
                    self._keep(report, rows, games=0)
        except InputError as error:
            report.skip(0, str(error))

    def flush(self) -> None:
        """Replay the matches that are waiting."""
        if not self._waiting:
            return
        played, first = replay([game for _, match in self._waiting for game in match]), 0
        for report, match in self._waiting:
            self._finish(report, match, played, first)
            first += len(match)
        self._waiting, self._rolls = [], 0

    def _queue(self, report: FileReport, match: Match) -> None:
        self._waiting.append((report, match))
        self._rolls += sum(len(game.rolls) for game in match)
        if self._rolls >= _BATCH:
            self.flush()

    def _finish(self, report: FileReport, match: Match, played: Replay, first: int) -> None:
        starts, skipped = played.starts[first : first + len(match) + 1], report.skipped
        for game, start in zip(match, starts, strict=False):
            _report_game(report, game, played.verdicts[start : start + len(game.rolls)])
        legal = np.flatnonzero(played.verdicts[starts[0] : starts[-1]] == Verdict.LEGAL)
        if not len(legal):
            if report.skipped == skipped:
                report.skip(0, "a match with no plays")
            return
        players = np.array([roll.player for game in match for roll in game.rolls])[legal]
        rows = starts[0] + legal
        dataset = Dataset(
            boards=played.boards[rows],
            dice=played.dice[rows],
            sides=np.where(players == players[0], BLACK, WHITE).astype(np.int8),
            codes=played.codes[rows],
            whole=np.ones(len(rows), np.bool_),
            matches=np.zeros(len(rows), np.uint64),
        )
        self._keep(report, dataset, len(match))

    def _keep(self, report: FileReport, rows: Dataset, games: int) -> None:
        if (key := _match_hash(rows)) in self._seen:
            report.duplicates += 1
            return
        self._seen.add(key)
        self.parts.append(replace(rows, matches=np.full(len(rows), key, np.uint64)))
        report.matches += 1
        report.games += games
        report.plays += len(rows)


def _match_hash(rows: Dataset) -> int:
    # Formats disagree on whether a blocked roll just before a resignation was played.
    moved = rows.codes != 0
    columns = rows.boards[moved], rows.dice[moved], rows.codes[moved].astype("<u4")
    digest = hashlib.blake2b(b"".join(column.tobytes() for column in columns), digest_size=8)
    return int.from_bytes(digest.digest(), "little")


def _report_game(report: FileReport, game: Game, verdicts: np.ndarray) -> None:
    for place in np.flatnonzero(verdicts > Verdict.LEGAL):
        roll, verdict = game.rolls[place], Verdict(verdicts[place])
        if verdict != Verdict.UNPLAYED:
            report.skip(roll.line, f"{_written(roll)} {_REASONS[verdict]}")
        if verdict > Verdict.ILLEGAL:
            return
        report.unplayed_rolls += verdict == Verdict.UNPLAYED
    report.unplayed_rolls += game.unplayed_rolls
    if game.fault:
        report.skip(game.fault.line, game.fault.reason + _REST)


def _written(roll: Roll) -> str:
    hops = zip(roll.hops[::2], roll.hops[1::2], strict=True)
    moves = [f"{point_name(source)}/{point_name(target)}" for source, target in hops if source]
    return f"{roll.dice[0]}{roll.dice[1]}: {' '.join(moves) or 'no move'}"
