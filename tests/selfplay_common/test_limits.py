"""Input at each limit that the docs state is read, and input just past it is refused."""

import gzip
import json
import shutil
from pathlib import Path

import pytest
from test_import import game, mat, pack
from test_review import DESKTOP, WEAK, parse_log
from test_suite import CRITICAL, SMALL
from training import new_trainer, new_worker

from actors.worker import Job
from backgammon.importing import matches, read_sources, sources, transcript
from cluster.run.config import load_config
from mancala.client.scores import find_suite
from mancala.engine.variant import Variant
from selfplay.reviews import games_and_judge
from selfplay_common.console import conversation
from selfplay_common.errors import InputError
from selfplay_common.reading import gunzip

each_ending = pytest.mark.parametrize("ending", ["", "\n", "\r\n", "\r"])


def check_limit(read, limit):
    assert read(limit)
    with pytest.raises(InputError, match=r"limit|over"):
        read(limit + 1)


@pytest.fixture
def written(tmp_path):
    def write(text, name="file"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


@each_ending
def test_a_line_of_standard_input(written, monkeypatch, ending):
    def read(length):
        with written("\ufeff" + "é" * length + ending).open() as file:
            monkeypatch.setattr("sys.stdin", file)
            with conversation() as ask:
                return ask("").strip() == "é" * length and ask("") == ""

    check_limit(read, 4096)


@each_ending
def test_a_line_of_a_suite(written, ending):
    row = json.dumps(CRITICAL)
    check_limit(lambda length: find_suite(written(row.ljust(length) + ending), SMALL), 65_536)


def test_an_entry_of_a_log():
    def read(length):
        return parse_log(f"{DESKTOP[:-1]:{length - 1}}}}\n".encode(), Variant()).games

    check_limit(read, 16_384)


def test_the_entries_of_a_log_that_are_not_games():
    check_limit(lambda count: parse_log((DESKTOP + "\n{}" * count).encode(), Variant()), 50_000)


def test_the_size_of_a_log(written):
    check_limit(lambda size: games_and_judge(written(DESKTOP.ljust(size)), WEAK), 32 * 2**20)


def test_the_size_of_a_config(written):
    check_limit(lambda size: load_config(str(written("#" * size))), 2**20)


def test_decompressed_content():
    check_limit(lambda size: gunzip(gzip.compress(bytes(size)), 1000), 1000)


def test_the_size_of_a_match_file(written, monkeypatch):
    monkeypatch.setattr(matches, "MATCH_FILE_LIMIT", 9000)
    text = mat([game(0)]).decode("ascii", "ignore")
    check_limit(lambda size: read_sources([written(text.ljust(size), "a.mat")]), 9000)


@pytest.mark.parametrize("suffix", [".zip", ".tgz"])
def test_the_files_of_an_archive_do_not_include_its_folders(tmp_path, monkeypatch, suffix):
    def read(count):
        (folder := tmp_path / str(count) / "matches").mkdir(parents=True)
        for number in range(count):
            (folder / f"{number}.mat").write_bytes(mat([game(number)]))
        kind = {".zip": "zip", ".tgz": "gztar"}[suffix]
        return read_sources([Path(shutil.make_archive(folder.parent, kind, folder.parent))])

    monkeypatch.setattr(sources, "MEMBER_LIMIT", 2)
    check_limit(read, 2)


def test_the_content_of_an_archive(tmp_path, monkeypatch):
    def read(size):
        return read_sources([pack(tmp_path / f"{size}.zip", {"a.mat": mat([game(0)]).ljust(size)})])

    monkeypatch.setattr(sources, "EXPANDED_LIMIT", 9000)
    check_limit(read, 9000)


def test_the_rolls_of_a_game():
    long = transcript.RecordedGame()
    for line in range(1, 5002):
        assert long.fault is None
        long.add(transcript.Roll(line, line % 2, (1, 2), b""))
    assert len(long.rolls) == 5000 and "limit" in long.fault.reason


@pytest.mark.parametrize("scale", [5e307, 5e-324])
def test_only_the_ratios_of_the_opponents_shares_matter(kalah, scale):
    weights = new_trainer(kalah).network.weights()
    usual, scaled = (
        new_worker(kalah, 16, {"self": 3 * unit, "random": unit}).play(Job((0,), 0), weights)
        for unit in (1, scale)
    )
    assert usual.games == scaled.games and all(usual.games.values())
