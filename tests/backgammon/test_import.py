"""`backgammon import`, against games that the plain rules play and this file writes out."""

import io
import json
import random
import tarfile
import zipfile
from functools import cache
from itertools import groupby
from typing import NamedTuple

import numpy as np
import plain_backgammon as plain
import pytest
from backgammon_data import reference, rows
from hypothesis import given, settings
from hypothesis import strategies as st

from backgammon.cli.importing import import_
from backgammon.engine.lines import Turns
from backgammon.engine.notation import LABELS
from backgammon.engine.rules import legal_plays, played, steps_of
from backgammon.importing import import_dataset, importer, read_sources, sources, tables
from backgammon.importing.labels import steps_named
from backgammon.training.dataset import Dataset
from selfplay_common.errors import InputError

START = tuple(plain.board_of(*[{24: 2, 13: 5, 8: 3, 6: 5}] * 2).tolist())


class Turn(NamedTuple):
    player: int
    board: tuple
    dice: tuple
    steps: tuple
    after: tuple


def turned(board):
    return (board[27], *(-count for count in board[24:0:-1]), board[26], board[25], board[0])


@cache
def game(seed):
    rng = random.Random(seed)
    turns, board, player = [], START, rng.randrange(2)
    while board[27] < 15:
        # Small doubles have more ways than the plain rules list quickly.
        dice = (rng.randint(4, 6),) * 2 if rng.random() < 0.1 else tuple(rng.sample(range(1, 7), 2))
        after, ways = rng.choice(sorted(plain.ways(board, dice).items()))
        turns.append(Turn(player, board, dice, rng.choice(ways), after))
        board, player = turned(after), 1 - player
    return turns


class Dialect(NamedTuple):
    bar: str = "25"
    off: str = "0"
    stars: bool = False
    merged: bool = False
    blocked: str = ""
    swapped: bool = False
    width: int = 32
    newline: str = "\n"
    encoding: str = "utf-8"


dialects = st.builds(
    Dialect,
    st.sampled_from(["25", "bar", "Bar"]),
    st.sampled_from(["0", "off", "Off"]),
    st.booleans(),
    st.booleans(),
    st.sampled_from(["", "Cannot Move"]),
    st.booleans(),
    st.sampled_from([0, 27, 38]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "latin-1"]),
)
PLAIN = Dialect()
matches = st.lists(st.integers(0, 7).map(game), min_size=1, max_size=3)


def cell(turn, dialect):
    hops, board = [], turn.board
    for source, die in turn.steps:
        target = max(source - die, 0)
        hit, board = board[target] == -1, plain.step(board, source, die)
        if dialect.merged and hops and hops[-1][1:] == (source, False):
            source = hops.pop()[0]
        hops.append((source, target, hit))
    names = {25: dialect.bar, 0: dialect.off}
    words = [
        f"{names.get(source, source)}/{names.get(target, target)}" + "*" * (hit and dialect.stars)
        for source, target, hit in hops
    ]
    if dialect.merged:
        runs = [(word, len(list(same))) for word, same in groupby(words)]
        words = [word + f"({count})" * (count > 1) for word, count in runs]
    dice = turn.dice[::-1] if dialect.swapped else turn.dice
    return f"{dice[0]}{dice[1]}: {' '.join(words) or dialect.blocked}"


def mat(games, dialect=PLAIN):
    lines = ['; [Player 1 "Zoé"]', "", "7 point match"]
    for number, turns in enumerate(games, start=1):
        cells = [""] * (turns[0].player ^ dialect.swapped) + [cell(turn, dialect) for turn in turns]
        if len(cells) > 6:
            cells[4:4] = [" Doubles => 2", " Takes"]
        lines += ["", f" Game {number}", " Zoé : 0          Bo 42 : 0"]
        for move in range(0, len(cells), 2):
            left, right = [*cells, " Wins 1 point"][move : move + 2]
            lines.append(f"{move // 2 + 1:3}) {left:{dialect.width}} {right}")
    return dialect.newline.join([*lines, ""]).encode(dialect.encoding)


def sgf(games):
    def node(turn):
        letters = "abcdefghijklmnopqrstuvwx"[:: -1 if turn.player else 1]
        points = f"z{letters}y"
        hops = "".join(points[source] + points[max(source - die, 0)] for source, die in turn.steps)
        return f"\n;{'WB'[turn.player]}[{turn.dice[0]}{turn.dice[1]}{hops}]C[(;B[21ab\\])]"

    return "".join(
        f"(;FF[4]GM[6]MI[length:7][game:{number}]{''.join(map(node, turns))})\n"
        for number, turns in enumerate(games)
    ).encode()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Imports one file's contents, and gives the dataset and that file's report."""
    path = tmp_path_factory.mktemp("import") / "given.txt"

    def read(data, **options):
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        dataset, report = read_sources([path], **options)
        return dataset, report.files[0]

    return read


def assert_same(one, other):
    for name, column in vars(one).items():
        np.testing.assert_array_equal(column, getattr(other, name), name)


def assert_holds(dataset, turns):
    assert dataset.boards.tolist() == [list(turn.board) for turn in turns]
    assert dataset.dice.tolist() == [sorted(turn.dice, reverse=True) for turn in turns]
    assert played(dataset.boards, dataset.codes).tolist() == [list(turn.after) for turn in turns]
    assert dataset.sides.tolist() == [-1 if t.player == turns[0].player else 1 for t in turns]
    plays = legal_plays(dataset.boards, dataset.dice)
    assert (plays.codes == dataset.codes[plays.owners]).sum() == len(turns)
    assert dataset.whole.all()


def opening(*lines):
    return "\n".join([" Game 1", *(f"{at:3}) {line}" for at, line in enumerate(lines, 1)), ""])


@settings(max_examples=30)
@given(matches, dialects)
def test_every_dialect_gives_the_games_that_were_played(read, games, dialect):
    dataset, report = read(mat(games, dialect))
    assert_holds(dataset, [turn for turns in games for turn in turns])
    assert (report.matches, report.games, report.skips) == (1, len(games), [])
    assert_same(dataset, read(sgf(games))[0])


@pytest.mark.parametrize("write", [mat, sgf])
def test_a_file_may_hold_several_matches_and_repeats_are_dropped(read, write):
    first, second = [game(0), game(1)], [game(0)]
    dataset, report = read(write(first) + write(second) + write(first))
    assert (report.matches, report.duplicates, report.games) == (2, 1, 3)
    assert len(dataset) == 2 * len(game(0)) + len(game(1))
    assert len(set(dataset.matches.tolist())) == 2


def test_a_match_keeps_its_hash_so_that_it_stays_held_out_or_not(read):
    assert read(opening("31: 8/5 6/5    42: 8/4 6/4"))[0].matches[0] == 11029460494603230328


@pytest.mark.parametrize("roll", ["65:", "65: ???", "65: ????  Wins 1 point"])
def test_a_roll_that_was_never_played_has_no_row(read, roll):
    dataset, report = read(opening("31: 8/5 6/5    42: 8/4 6/4", roll))
    assert (len(dataset), report.unplayed_rolls, report.skips) == (2, 1, [])


@pytest.mark.parametrize(
    ("play", "hits"), [("24/14", 0), ("24/20/14", 0), ("24/18*/14", 1), ("24/18 18/14", 1)]
)
def test_a_merged_move_hits_on_its_way_only_where_it_says(read, play, hits):
    dataset, _ = read(opening(f"61: 13/7 24/23    64: {play}"))
    assert played(dataset.boards, dataset.codes)[1, 26] == hits


def test_a_merged_move_hits_where_its_other_way_is_blocked(read):
    dataset, _ = read(opening("61: 13/7 24/23    65: 24/13"))
    assert played(dataset.boards, dataset.codes)[1, 26] == 1


def test_an_illegal_play_is_left_out_and_the_game_goes_on_from_it(read):
    dataset, report = read(opening("31: 8/5 6/4    42: 8/4 6/4", "21: 5/4 6/4"))
    assert report.skips == [(2, "31: 8/5 6/4 is not a legal play; the game goes on from it")]
    assert dataset.dice.tolist() == [[4, 2], [2, 1]]
    assert dataset.boards[1, 4:7].tolist() == [1, 1, 4]


@pytest.mark.parametrize(
    ("play", "cause"),
    [
        ("21: 9/7 6/5", "a checker that is not there"),
        ("51: 24/19 6/5", "onto a held point"),
        ("64: 24/14", "which of two blots"),
        ("21: Illegal play (11;0;1;)", "marks an illegal play"),
        ("21: 13/11 sick", "cannot read the play '13/11 sick'"),
        ("21: 31/29", "cannot read"),
        ("71: 13/6 6/5", "71 is not a roll"),
        ("13/11 6/5", "no roll before it"),
        (" " * 30 + "21: 13/11 6/5", "rolls twice"),
    ],
)
def test_a_fault_ends_its_game_and_no_other(read, play, cause):
    bad = opening("31: 8/5 6/5    61: 13/7 6/5", f"{play}", "43: 13/9 13/10")
    dataset, report = read(bad.encode() + mat([game(0)]))
    [(line, reason)] = report.skips
    assert (line, len(dataset)) == (3, 2 + len(game(0)))
    assert cause in reason


def test_no_play_follows_the_last_checker_off(read):
    last = game(0)[-1]
    dataset, report = read(sgf([[*game(0), last._replace(player=1 - last.player)]]))
    assert len(dataset) == len(game(0))
    assert "after the last checker" in report.skips[0].reason


def test_sgf_is_read_along_its_main_line_and_as_far_as_it_goes(read):
    dataset, report = read("(;GM[6];W[31hefe](;B[42qusu])(;B[21lnst];W[21mkfe]))\n(;W[31hefe];B[4")
    assert dataset.dice.tolist() == [[3, 1], [4, 2], [3, 1]]
    assert [(line, reason[:13]) for line, reason in report.skips] == [(2, "the file ends")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "the file is empty"),
        ("Dear reader", "not a match file, SGF or a table"),
        ("(;GM[1];B[pd])", "not standard backgammon"),
        ("(;GM[6]RU[Crawford:Nackgammon];W[31hefe])", "not standard backgammon"),
        ("(;GM[6];AE[a:y]AW[f];W[21fdfe])", "set up by hand"),
        ('; [Variation "Nackgammon"]\n3 point match\n' + opening("31: 8/5 6/5"), "'nackgammon'"),
    ],
)
def test_nothing_to_import_names_the_cause_and_writes_nothing(tmp_path, text, cause):
    (tmp_path / "given.txt").write_text(text)
    with pytest.raises(InputError, match=f"nothing to import: .*given.txt.*{cause}"):
        import_dataset([tmp_path], tmp_path / "out.npz")
    assert [path.name for path in tmp_path.iterdir()] == ["given.txt"]


def line_of(board, dice, side, black_first=False):
    black = board if side == -1 else turned(board)
    pairs = [(black[25], black[26]), (black[0], black[27])]
    counts = [count for pair in pairs for count in (pair if black_first else pair[::-1])]
    return [*(-count for count in black[1:25]), *counts, *dice, side]


def label_of(source, target, side):
    names = {25: "bar", 0: "off"}
    return "/".join(str(names.get(at, at if side == -1 else 25 - at)) for at in (source, target))


@cache
def table(seed, black_first=False):
    """A row for each step of a game, and the board that each step leaves."""
    found, afters = [], []
    for turn in game(seed):
        side, board, dice = 2 * turn.player - 1, turn.board, list(turn.dice)
        if not turn.steps:
            found.append([*line_of(board, dice, side, black_first), "Cannot/move"])
            afters.append(list(board))
        for done, (source, die) in enumerate(turn.steps, start=1):
            label = label_of(source, max(source - die, 0), side)
            found.append([*line_of(board, dice, side, black_first), label])
            afters.append(list(board := plain.step(board, source, die)))
            if dice[0] != dice[1] or done == 3:
                dice[dice.index(die)] = 0
    return found, afters


def csv(rows, between=",", number="{}", label="{}", line="{}\n"):
    cells = ([*map(number.format, row[:31]), *map(label.format, row[31:])] for row in rows)
    return "".join(line.format(between.join(row)) for row in cells)


@pytest.mark.parametrize("black_first", [False, True])
@pytest.mark.parametrize("told", [None, False, True])
def test_a_table_gives_the_steps_that_were_played_in_the_order_that_it_shows(
    read, black_first, told
):
    rows, afters = table(0, black_first)
    dataset, report = read(csv(rows), black_first=told)
    assert played(dataset.boards, dataset.codes).tolist() == afters
    assert dataset.sides.tolist() == [row[30] for row in rows]
    assert not dataset.whole.any() and not report.skips


@pytest.mark.parametrize(
    "write",
    [
        lambda rows: csv(rows, ";", label='"{}"', line="{};;\r\n\r\n"),
        lambda rows: "\ufeff" + csv(rows, "\t", "{:.1f}").upper(),
        lambda rows: csv(rows, line="\ufeff{}\n").replace("-", "\N{MINUS SIGN}"),
        lambda rows: csv(rows, ", ", label="'{}'", line="[{}],\n"),
        lambda rows: "My games, 2024\n,,,\n" + csv([[*range(31), "label"], *rows]),
        lambda rows: csv([[f"x{at}" for at in range(32)], *rows], line="{}\r"),
        lambda rows: csv([[*row[:31], LABELS.index(row[31])] for row in rows]),
        lambda rows: csv([[*r[:31], LABELS.index(r[31])] for r in rows], " ", "{:.18e}", "{:.18e}"),
    ],
)
def test_a_table_is_the_same_however_it_was_saved(read, write):
    rows, _ = table(1)
    dataset, report = read(write(rows))
    assert_same(dataset, read(csv(rows))[0])
    assert not report.skips


def test_bad_rows_are_skipped_with_their_lines(read, monkeypatch):
    monkeypatch.setattr(tables, "_BLOCK", 200)
    good = [*line_of(START, (6, 5), -1), "24/13"]
    bad = {
        "31 filled cells": good[1:],
        "number 1 is 'x'": ["x", *good[1:]],
        "point 1 is 2.5": [2.5, *good[1:]],
        "the label is '601'": [*good[:31], 601],
        "24/19 does not begin a legal play": [*good[:31], "24/19"],
        "Cannot/move does not begin": [*good[:31], "Cannot move"],
    }
    dataset, report = read(csv([good, *bad.values(), good]))
    assert [steps_of(code) for code in dataset.codes] == [[(24, 6), (18, 5)]] * 2
    for at, (cause, skip) in enumerate(zip(bad, sorted(report.skips), strict=True), start=2):
        assert skip.line == at and cause in skip.reason


def test_one_row_decides_the_order_of_those_that_are_valid_in_both(read, monkeypatch):
    monkeypatch.setattr(tables, "_BLOCK", 200)
    # One side has a checker on the bar and the other has one off, so both orders give 15 each.
    either = plain.board_of({25: 1, 6: 14}, {6: 14}).tolist()
    entering = plain.board_of({25: 1, 6: 14}, {6: 15}).tolist()
    rows = [[*line_of(board, (2, 1), -1, True), "bar/23"] for board in [either] * 9 + [entering]]
    assert read(csv(rows))[0].boards.tolist() == [either] * 9 + [entering]
    assert read(csv(rows[:9]), black_first=True)[0].boards.tolist() == [either] * 9
    with pytest.raises(InputError, match=r"ambiguous.*--white-first or --black-first"):
        read(csv(rows[:9]))


def test_a_table_in_both_orders_is_refused_but_a_stray_row_is_only_skipped(read):
    with pytest.raises(InputError, match=r"ambiguous.*give each order its own file"):
        read(csv(table(0)[0] + table(1, True)[0]), black_first=True)
    stray = table(1, True)[0][-1]
    dataset, report = read(csv([stray, *table(0)[0]]))
    assert_same(dataset, read(csv(table(0)[0]))[0])
    assert report.skips == [(1, "its bars and counts off are not in the order of the other rows")]


def test_a_table_is_cut_at_openings_and_where_a_run_is_long(read):
    first, second = table(0)[0], table(1)[0]
    dataset, report = read(csv(first + second + first + first[1:2] * 1000))
    lengths = [len(list(run)) for _, run in groupby(dataset.matches.tolist())]
    assert lengths == [len(first), len(second), 1000, len(first)]
    assert read(csv(first + second + first))[1].duplicates == 1
    assert report.matches == 4


@settings(max_examples=150)
@given(plain.boards(), plain.dice, st.sampled_from([-1, 1]))
def test_a_label_is_accepted_just_if_one_checker_can_begin_a_play_so(board, dice, side):
    expected = {}
    for ways in plain.ways(board, dice).values():
        for steps in ways:
            if not steps:
                expected["Cannot/move"] = {()}
            at = steps and steps[0][0]
            for count, (source, die) in enumerate(steps, start=1):
                if source != at:
                    break
                at = max(source - die, 0)
                expected.setdefault(label_of(steps[0][0], at, side), set()).add(steps[:count])
    one = board, np.array(sorted(dice, reverse=True), np.uint8), np.int8(side)
    turns = Turns(*(np.repeat([column], len(LABELS), axis=0) for column in one))
    codes, legal = steps_named(turns, np.arange(len(LABELS)))
    assert {LABELS[at] for at in np.flatnonzero(legal)} == expected.keys()
    assert all(tuple(steps_of(codes[at])) in expected[LABELS[at]] for at in np.flatnonzero(legal))


@settings(max_examples=120)
@given(
    st.sampled_from([mat, sgf, lambda _: csv(table(0)[0][:9]).encode()]),
    st.lists(
        st.tuples(
            st.integers(0, 700),
            st.integers(0, 9),
            st.binary(max_size=4)
            | st.text("0123456789/*()[];:,.e- \n\\", max_size=6).map(str.encode),
        ),
        max_size=5,
    ),
)
def test_a_damaged_file_gives_legal_plays_or_an_input_error(read, write, edits):
    data = bytearray(write([game(0)[:20]]))
    for start, length, patch in edits:
        data[start : start + length] = patch
    try:
        dataset, report = read(bytes(data))
    except InputError as error:
        assert "\n" not in str(error)
        return
    plays = legal_plays(dataset.boards, dataset.dice)
    assert (plays.codes == dataset.codes[plays.owners]).sum() >= dataset.whole.sum()
    assert all(message.isprintable() for message in report.messages())


def pack(path, files):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
    elif path.suffix:
        method = {".tar": "", ".tgz": "gz"}.get(path.suffix, path.suffix[1:])
        with tarfile.open(path, f"w:{method}") as archive:
            for name, data in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    else:
        for name, data in files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(data)
    return path


@pytest.mark.parametrize("ending", ["", ".zip", ".tar", ".tgz", ".tar.bz2", ".tar.xz"])
def test_folders_and_archives_give_the_files_in_them(tmp_path, ending, monkeypatch):
    monkeypatch.setattr(importer, "_BATCH", 1)
    files = {
        "a.MAT": mat([game(0)]),
        "deep/._b.sgf": b"\0",
        "deep/b.sgf": sgf([game(0)]),
        "deep/c.txt": b"notes",
        "deep/d.sgf": sgf([game(1)]),
        "photo.jpg": b"\xff",
    }
    dataset, report = read_sources([pack(tmp_path / f"all{ending}", files)])
    counts = [(file.matches, file.duplicates, file.skipped) for file in report.files]
    assert counts == [(1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 0, 0)]
    assert report.messages()[0].startswith(f"{tmp_path}/all{ending}/deep/c.txt: not a match")
    assert report.ignored == [f"{tmp_path}/all{ending}/photo.jpg"]
    assert len(dataset) == len(game(0)) + len(game(1))


@pytest.mark.parametrize("ending", [".zip", ".tgz"])
@pytest.mark.parametrize("limit", ["FILE_LIMIT", "EXPANDED_LIMIT", "MEMBER_LIMIT"])
def test_an_archive_past_a_limit_is_refused(tmp_path, monkeypatch, ending, limit):
    monkeypatch.setattr(sources, limit, 1)
    archive = pack(tmp_path / f"all{ending}", {"a.mat": mat([game(0)]), "b.sgf": sgf([game(1)])})
    with pytest.raises(InputError, match=f"all{ending}: the archive.* the limit of"):
        read_sources([archive])


def test_a_tar_is_refused_at_the_header_of_too_large_a_file(tmp_path):
    member = tarfile.TarInfo("huge.mat")
    member.size = 2**32
    (tmp_path / "all.tar").write_bytes(member.tobuf())
    with pytest.raises(InputError, match="larger than the limit of 1024 MiB"):
        read_sources([tmp_path])


@pytest.mark.parametrize("ending", [".zip", ".tgz", ".tar.bz2", ".tar.xz"])
def test_a_damaged_archive_stops_no_import(tmp_path, ending):
    whole = pack(tmp_path / f"whole{ending}", {"a.mat": mat([game(0)])}).read_bytes()
    for at in range(0, len(whole), 97):
        (tmp_path / f"cut{at}{ending}").write_bytes(whole[:at])
        (tmp_path / f"hole{at}{ending}").write_bytes(whole[:at] + bytes(9) + whole[at + 9 :])
    _, report = read_sources([tmp_path])
    assert report.files[0].skipped == 1
    assert report.files[-1].matches + report.files[-1].duplicates == 1


def test_only_a_dataset_is_overwritten_and_only_when_asked(tmp_path):
    source, out = tmp_path / "a.mat", tmp_path / "out.npz"
    for seed in (0, 1):
        source.write_bytes(mat([game(seed)]))
        import_dataset([source], out, overwrite=True)
        assert_holds(Dataset.load(out), game(seed))
    kept = out.read_bytes()
    with pytest.raises(InputError, match=r"holds a dataset already.*--overwrite"):
        import_dataset([source, source], out)
    assert out.read_bytes() == kept
    np.savez(out, weights=[1.0])
    for other in (out, source, tmp_path):
        with pytest.raises(InputError, match="is not a dataset"):
            import_dataset([source], other, overwrite=True)
    assert np.load(out)["weights"] == 1 and source.read_bytes() == mat([game(1)])
    with pytest.raises(InputError, match="gone: No such file"):
        import_dataset([source, tmp_path / "gone"], tmp_path / "new.npz")


def test_the_command_prints_skips_and_totals_or_only_json(tmp_path, capsys):
    (source := tmp_path / "a.mat").write_text(opening("31: 8/5 6/5    42: 9/5 6/4"))
    import_([source], tmp_path / "out.npz")
    skip, *totals = capsys.readouterr().out.splitlines()
    assert skip.startswith(f"skipped {source}:2: 42: 9/5 6/4 moves a checker that is not there")
    assert dict(line.split(maxsplit=1) for line in totals)["plays"] == "1"
    import_([source], tmp_path / "out.npz", as_json=True, overwrite=True)
    found = json.loads(capsys.readouterr().out)
    assert (found["plays"], found["by_file"][0]["skips"][0]["line"]) == (1, 2)


def test_the_reference_matches_give_the_counts_of_their_index():
    dataset, report = read_sources([reference("matches/matches.tar.gz")])
    found = {
        file.file.rpartition("/")[2]: [file.games, file.plays, file.skipped, file.unplayed_rolls]
        for file in report.files
    }
    names = "games", "legal_plays", "bad_plays", "unplayed_rolls"
    assert found == {row["file"]: [row[n] for n in names] for row in rows("matches/index.jsonl")}
    assert 115 < len(np.unique(dataset.matches[dataset.held_out])) < 185


@pytest.mark.parametrize(("name", "formats"), [("same_match_a", 3), ("same_match_b", 2)])
def test_a_real_match_gives_the_same_rows_in_every_format(name, formats):
    paths = sorted(reference("matches/dialects").glob(f"{name}.*"))
    together, report = read_sources(paths)
    assert report.totals()["duplicates"] == formats - 1
    for path in paths:
        assert_same(together, read_sources([path])[0])
