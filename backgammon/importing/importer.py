"""From files to a dataset: choosing a reader, dropping duplicates and keeping count."""

import hashlib
import zipfile
from collections.abc import Iterable
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import numpy as np

from backgammon.engine.lines import BLACK, WHITE
from backgammon.engine.written import Legality
from backgammon.importing.columns import Columns, only_labels
from backgammon.importing.matches import MATCH_FILE_LIMIT as MATCH_FILE_LIMIT
from backgammon.importing.matches import read_matches, report_game
from backgammon.importing.replay import Replay, replay
from backgammon.importing.report import FileReport, ImportReport
from backgammon.importing.sources import File, files_in
from backgammon.importing.tables import head, read_table
from backgammon.importing.transcript import Match
from backgammon.training.dataset import Dataset
from selfplay_common.errors import InputError
from selfplay_common.reading import naming

_BATCH = 50_000
"""The number of rolls that are replayed together."""


def import_dataset(
    sources: Iterable[Path], out: Path, black_first: bool | None = None, overwrite: bool = False
) -> ImportReport:
    """Read `sources` and save them as a dataset at `out`. `overwrite` replaces only a dataset."""
    with naming(out):
        if out.exists() and not _is_dataset(out):
            raise InputError("exists and is not a dataset: choose another --out")
        if out.exists() and not overwrite:
            raise InputError("holds a dataset already: choose another --out, or give --overwrite")
        if not out.parent.is_dir():
            raise InputError("its folder does not exist")
    dataset, report = read_sources(sources, black_first)
    dataset.save(out)
    return report


def read_sources(
    sources: Iterable[Path], black_first: bool | None = None
) -> tuple[Dataset, ImportReport]:
    """The plays in files, folders and archives. Raises InputError if there are none.

    `black_first` is the order of the bars and the counts off in a table that does not show it.
    """
    importer = _Importer(black_first)
    for file in files_in(sources):
        importer.read(file)
    importer.pair_tables()
    importer.flush()
    if not importer.parts:
        causes = importer.report.messages() or [
            "found no .mat, .gam, .txt, .sgf, .csv or .tsv file"
        ]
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
    def __init__(self, black_first: bool | None) -> None:
        self.report, self.parts = ImportReport(), list[Dataset]()
        self._black_first, self._seen = black_first, set[int]()
        self._waiting, self._rolls = list[tuple[FileReport, Match]](), 0
        self._inputs, self._labels = list[tuple[FileReport, str]](), list[tuple[FileReport, str]]()

    def read(self, file: File) -> None:
        if not (report := self.report.begin(file)):
            return
        with report.skipping():
            if (matches := read_matches(text := file.text)) is not None:
                for match in matches:
                    self._queue(report, match)
            elif only_labels(lines := head(text)):
                self._labels.append((report, text))
            elif not Columns.of(lines).labelled:
                self._inputs.append((report, text))
            else:
                self._read_table(report, text)

    def pair_tables(self) -> None:
        """Read each table of inputs with its labels, whose name has a Y in place of its X."""
        for report, text in self._inputs:
            partners = (one for one in self._labels if _paired(report.file, one[0].file))
            with report.skipping():
                if not (labels := next(partners, None)):
                    raise InputError("it has no labels: give a file of them too, as trainingY.csv")
                self._labels.remove(labels)
                self._read_table(report, text, labels[1])
        for report, _ in self._labels:
            report.skip(0, "it has only labels: give the file of inputs too, as trainingX.csv")

    def _read_table(self, report: FileReport, text: str, labels: str | None = None) -> None:
        self.flush()
        for rows in read_table(text, self._black_first, report, labels):
            self._keep(report, rows, games=0)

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
            report_game(report, game, played.verdicts[start : start + len(game.rolls)])
        legal = np.flatnonzero(played.verdicts[starts[0] : starts[-1]] == Legality.LEGAL)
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


def _paired(inputs: str, labels: str) -> bool:
    letters = zip_longest(inputs.lower(), labels.lower())
    return {pair for pair in letters if pair[0] != pair[1]} == {("x", "y")}


def _match_hash(rows: Dataset) -> int:
    # Formats disagree on whether a blocked roll just before a resignation was played.
    moved = rows.codes != 0
    columns = rows.boards[moved], rows.dice[moved], rows.codes[moved].astype("<u4")
    digest = hashlib.blake2b(b"".join(column.tobytes() for column in columns), digest_size=8)
    return int.from_bytes(digest.digest(), "little")
