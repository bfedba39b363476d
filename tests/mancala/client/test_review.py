import json
import random
import re
import signal
from functools import cache

import client_data
import numpy as np
import plain
import pytest
from command import answers
from hypothesis import given
from hypothesis import strategies as st
from training import new_trainer, playing_by

import selfplay
from actors.worker import Job, Worker
from cluster.games import make_compiler, read_run_files
from cluster.run.config import load_config
from mancala.client.logs import ClientLogReader
from mancala.client.scores import find_suite
from mancala.engine import rules
from mancala.engine.engine import KalahEngine
from mancala.engine.held_out import held_out
from mancala.engine.variant import Variant
from mancala.lookup import find_model
from selfplay.cli import review as reviewing
from selfplay.reviews import games_and_judge
from selfplay_common.errors import InputError
from selfplay_rules.engine.position_files import encode_starts
from selfplay_rules.playing import log_files as reading
from selfplay_rules.playing import logs
from selfplay_rules.playing.log_files import log_files
from selfplay_rules.playing.review import Reviewer

KALAH, SMALL = Variant(), Variant(4, 1)
DESKTOP = (
    '{"moves":[2,4,1,5,1,5,5,0,5,4,4,5,0,4,1,2,5,5,3,4,5,2,5,2,3,5,4,1,3,3,4,5,2],'
    '"human_player":0,"winner":1,"ai_model":"mancala_weights.bin",'
    '"timestamp":"2026-12-25T10:26:13.549592571Z","game_id":"2026-12-25T10:26:11.761696120Z"}'
)
"""Written by the client's own logger."""


WEAK = str(client_data.model_path("v2_32x2"))


def parse_log(data, variant):
    return ClientLogReader(variant).read({"log": data})


def reviewer(evaluator, variant, table_stones=0, solve_stones=None):
    engine = KalahEngine(variant, table_stones=table_stones)
    return Reviewer(playing_by(evaluator, engine), solve_stones)


def replayed(variant, choose):
    """By the plain rules: (board, side, action) for each move, and the winner."""
    board, side, steps = tuple(variant.start()[0, :-1].tolist()), 0, []
    while plain.actions(board):
        steps.append((board, side, choose(board)))
        board, follows = plain.sow(board, steps[-1][2], variant.empty_capture)
        if follows == plain.PASSED:
            board, side = plain.turned(board), 1 - side
    lead = board[variant.pits] - board[-1]
    return steps, -1 if lead == 0 else side if lead > 0 else 1 - side


@cache
def random_game(seed, variant=KALAH):
    rng = random.Random(seed)
    return replayed(variant, lambda board: rng.choice(plain.actions(board)))


def entry(seed, variant=KALAH, **changes):
    steps, winner = random_game(seed, variant)
    moves = [action for _, _, action in steps]
    return {"moves": moves, "human_player": seed % 2, "winner": winner} | changes


def log_of(seeds, variant=KALAH):
    return "".join(json.dumps(entry(seed, variant)) + "\n" for seed in seeds).encode()


def blank(inputs):
    """A network that knows nothing."""
    pits = 6 if inputs.shape[1] == 56 else SMALL.pits
    return np.zeros((len(inputs), pits + 1), np.float32)


def true_mistakes(seeds, variant, stones):
    """By brute force: {(game, move): (by the model, before, after)}."""
    found = {}
    for game, seed in enumerate(seeds):
        for move, (board, side, action) in enumerate(random_game(seed, variant)[0], start=1):
            if sum(board) - board[variant.pits] - board[-1] <= stones:
                before, after = np.sign([plain.margin(board), plain.margins(board)[action]])
                if after < before:
                    found[game, move] = (side != seed % 2, before, after)
    return found


def test_files_and_folders_read_as_one_log_and_say_where_each_game_is(tmp_path):
    (uploads := tmp_path / "uploads" / "May").mkdir(parents=True)
    for seed in range(3):
        (uploads / f"{seed}.JSON").write_text(json.dumps(entry(seed)))
    (uploads / "notes.txt").write_text("one\ntwo\n")
    (uploads / "photo.png").write_bytes(b"\x89PNG")
    (uploads / ".DS_Store").write_bytes(b"\0")
    (desktop := tmp_path / "games.jsonl").write_bytes(log_of([3, 4]) + b"{")
    log, _ = games_and_judge([uploads.parent, desktop, uploads / "1.JSON"], None)
    assert (log.positions == parse_log(log_of(range(5)), KALAH).positions).all()
    assert log.game_files == [str(uploads / f"{n}.JSON") for n in range(3)] + [str(desktop)] * 2
    assert log.problem_files == [str(desktop), str(uploads / "notes.txt")]

    (found,) = answers("review", uploads, desktop, "--solve-stones", 10)
    assert found["games"] == 5 and {one["file"] for one in found["mistakes"]} <= {*log.game_files}
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="empty: holds no file"):
        log_files([tmp_path / "empty"])


def test_a_game_of_another_variant_is_named_and_gets_the_model_that_fits(tmp_path):
    six, path = Variant(6, 6), tmp_path / "game.jsonl"
    path.write_text(json.dumps(entry(0, six) | {"variant": "kalah-6-6"}))
    log, model = games_and_judge(path, None)
    assert len(log.games) == 1 and model.game == six.name
    with pytest.raises(InputError, match="a game of kalah-6-6, so review it with --model kalah66"):
        games_and_judge(path, "champion")

    path.write_bytes(2 * path.read_bytes() + log_of([0]))
    assert games_and_judge(path, None)[1].game == six.name
    assert parse_log(json.dumps(entry(0) | {"variant": "standard"}).encode(), KALAH).games

    path.write_bytes(log_of([0], six))
    with pytest.raises(
        InputError, match="whole game of kalah-6-6, so review it with --model kalah66"
    ):
        games_and_judge(path, None)
    (problem,) = parse_log(log_of([0]) + log_of([1], Variant(5, 3)), KALAH).problems
    assert "kalah-5-3, so review it with a --model of that variant" in problem.cause


def test_a_log_is_replayed_as_the_plain_rules_play_it():
    log = parse_log(log_of(range(60)) + DESKTOP.encode(), KALAH)
    assert not log.problems and {game.winner for game in log.games} == {-1, 0, 1}
    assert log.games[-1].game_id == "2026-12-25T10:26:11.761696120Z"
    for seed in range(60):
        rows = log.positions[log.bounds[seed] : log.bounds[seed + 1]]
        assert rows[:-1].tolist() == [[*board, side] for board, side, _ in random_game(seed)[0]]
        assert rules.finished(rows).tolist() == [False] * (len(rows) - 1) + [True]


@given(
    seeds=st.lists(st.integers(0, 30), min_size=1, max_size=5),
    between=st.sampled_from(["\n", "\r\n", "\r", "\n \n\n", "", " ", ",", ",\r\n", "\n\ufeff"]),
    array=st.booleans(),
    indent=st.sampled_from([None, 2]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    name=st.text(max_size=8) | st.sampled_from(['}{"moves"', "2026-12-25T10:26:11.761Z-42"]),
)
def test_every_layout_of_a_log_reads_the_same(seeds, between, array, indent, encoding, name):
    entries = [entry(seed, game_id=name) for seed in seeds]
    text = between.join(json.dumps(one, indent=indent) for one in entries)
    log = parse_log((f"[{text}]" if array else text).encode(encoding), KALAH)
    assert not log.problems
    assert [game[1:] for game in log.games] == [tuple(one.values()) for one in entries]


@pytest.mark.parametrize("between", ["\n", "\r\n\r\n", ""])
def test_a_game_cut_anywhere_is_named_and_its_neighbours_are_read(between):
    first, last = json.dumps(entry(1)), json.dumps(entry(2))
    place = (1 + between.count("\n"), 1) if between else (1, len(first) + 1)
    for length in range(1, len(DESKTOP)):
        log = parse_log(between.join([first, DESKTOP[:length], last]).encode(), KALAH)
        assert [game.moves for game in log.games] == [entry(1)["moves"], entry(2)["moves"]]
        assert [problem.place for problem in log.problems] == [place]
        assert "cut off" in log.problems[0].cause


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (entry(3, moves=[2, 2]), "move 2, 3 (action 2), is not legal there"),
        (entry(3, moves=[*entry(3)["moves"], 0]), "comes after the end of the game"),
        (entry(3, moves=[2, 9]), "move 2 is 9, expected a number from 0 to 5"),
        (entry(3, moves=[-1]), "move 1 is -1"),
        (entry(3, moves=[True]), "move 1 is true"),
        (entry(3, moves=[1.5]), "move 1 is 1.5"),
        (entry(3, moves=["\x1b[2J\x9b"]), r'move 1 is "\u001b[2J\u009b"'),
        (entry(3, moves=[2, 5]), "not over after its 2 moves"),
        (entry(3, moves=[]), "not over after its 0 moves"),
        (entry(3, moves="25"), "'moves' must be a list"),
        (entry(3, human_player=2), "'human_player' is 2"),
        (DESKTOP.replace('"winner":1', '"winner":0'), "'winner' is 0, but the moves make it 1"),
        ({"moves": [], "winner": 0}, "'human_player' is missing"),
        (DESKTOP[20:], "not a JSON object"),
        ('{"moves":' + "[" * 9000, "nested too deeply"),
        (entry(3, moves=[0] * 9000), "longer than the limit of 16384"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_line_is_named_and_the_other_games_are_read(line, cause):
    line = line if isinstance(line, str) else json.dumps(line)
    log = parse_log(log_of([1]) + f"\n{line}\n".encode() + log_of([2]), KALAH)
    assert [game.place.line for game in log.games] == [1, 4]
    assert (log.positions == parse_log(log_of([1, 2]), KALAH).positions).all()
    (problem,) = map(str, log.problems)
    assert problem.startswith("line 3: ") and cause in problem


@given(st.binary(max_size=40) | st.text('{}[]",:\\ 1\x1bmove', max_size=40).map(str.encode))
def test_no_junk_hides_a_game_or_reaches_the_terminal(junk):
    log = parse_log(log_of([1]) + junk + b"\n" + log_of([2]), KALAH)
    assert [game.moves for game in log.games] == [entry(1)["moves"], entry(2)["moves"]]
    assert all(re.fullmatch("[ -~]+", str(problem)) for problem in log.problems)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "holds no game of kalah-6-4"),
        (b'{"move":9,"simulations":200}\n' * 3, "search telemetry, not a game log"),
        (DESKTOP.encode("utf-16"), "line 1: not a JSON object in UTF-8"),
        (log_of([1], SMALL), "holds no game of kalah-6-4 (line 1: "),
        (log_of([1]) + b"junk\n" * 101, "over 100 entries are not games (line 2: "),
        (b" " * (2**20 + 1), "larger than the limit of 1 MiB"),
    ],
    ids=["empty", "telemetry", "utf-16", "variant", "junk", "large"],
)
def test_a_file_that_is_no_log_is_refused(tmp_path, monkeypatch, data, cause):
    monkeypatch.setattr(reading, "SIZE_LIMIT", 2**20)
    monkeypatch.setattr(logs, "MOST_PROBLEMS", 100)
    (tmp_path / "log").write_bytes(data)
    with pytest.raises(InputError, match=re.escape(cause)):
        games_and_judge(tmp_path / "log", WEAK)


@pytest.mark.parametrize(("variant", "games", "stones"), [(SMALL, 300, 8), (KALAH, 150, 9)])
def test_the_proven_mistakes_are_those_that_brute_force_finds(variant, games, stones):
    found = reviewer(blank, variant, 0, stones).review(
        parse_log(log_of(range(games), variant), variant)
    )
    proven = [mistake for mistake in found.mistakes if mistake.proven]
    expected = true_mistakes(range(games), variant, stones)
    assert len(expected) > 10
    assert {(m.game, m.move): (m.by_model, m.before, m.after) for m in proven} == expected
    for mistake in proven:
        board, side, action = random_game(mistake.game, variant)[0][mistake.move - 1]
        assert (mistake.position, mistake.action) == ((*board, side), action)
        assert np.sign(plain.margins(board)[mistake.better]) == mistake.before


def test_estimates_are_marked_as_such_and_mostly_agree_with_the_solver(kalah, table):
    log = parse_log(log_of(range(40)), KALAH)
    network = make_compiler(kalah)(dict(find_model(None).arrays))
    guessed, solved = (
        {
            (mistake.game, mistake.move): mistake.proven
            for mistake in reviewer(network, KALAH, table.stones, stones).review(log).mistakes
            if 12 < 48 - mistake.position[6] - mistake.position[13] <= 24
        }
        for stones in (12, 24)
    )
    assert not any(guessed.values()) and all(solved.values()) and len(solved) > 15
    assert len(guessed.keys() & solved.keys()) > 0.7 * max(len(guessed), len(solved))


def test_results_are_by_seat_and_losses_are_the_models_mistakes_in_lost_games():
    seeds = range(200)
    found = reviewer(blank, SMALL).review(parse_log(log_of(seeds, SMALL), SMALL))
    for seat in (0, 1):
        winners = [random_game(seed, SMALL)[1] for seed in seeds if seed % 2 != seat]
        assert found.seats[seat] == tuple(map(winners.count, (seat, -1, 1 - seat)))
    lost = {seed for seed in seeds if random_game(seed, SMALL)[1] == seed % 2}
    mistakes = true_mistakes(seeds, SMALL, 8)
    costly = [(game, move) for game, move in mistakes if mistakes[game, move][0] and game in lost]
    steps = [random_game(game, SMALL)[0][move - 1] for game, move in costly]
    positions = [(*board, side) for board, side, _ in steps]
    counts = {mistake.position: count for mistake, count in found.losses}
    assert counts == {position: positions.count(position) for position in positions}
    assert list(counts.values()) == sorted(counts.values(), reverse=True) != [1] * len(counts)
    assert found.unexplained == len(lost - {game for game, _ in costly})


def test_repeated_games_cost_no_more_passes_and_progress_counts_them(table):
    def reviewed(copies):
        sizes, done = [], []
        judge = reviewer(lambda rows: sizes.append(len(rows)) or blank(rows), KALAH, table.stones)
        found = judge.review(parse_log(log_of(range(5)) * copies, KALAH), done.append)
        return sum(sizes), len(found.mistakes), done

    (passes, mistakes, _), (more_passes, more_mistakes, done) = reviewed(1), reviewed(60)
    assert more_passes < 1.1 * passes and more_mistakes == 60 * mistakes > 0
    assert done == [128, 256, 300]


def test_the_text_shows_progress_and_nothing_from_the_log(tmp_path, capsys):
    hostile = "\x1b]0;x\x07[bold red]"
    lines = [entry(seed % 4, game_id=hostile) for seed in range(600)] + [entry(1, winner=hostile)]
    (tmp_path / "log").write_text("\n".join(map(json.dumps, lines)))
    reviewing.review([tmp_path / "log"], WEAK, 14, None, 3)
    out, err = capsys.readouterr()
    assert "Games read: 600. Entries skipped: 1." in out and "Mistakes, the first 3 of" in out
    assert "bold" not in out and re.fullmatch("[ -~\n]+", out + err)
    assert "skipped line 601: 'winner' is" in err and "100% 600/600" in err


def test_review_writes_the_starts_that_a_run_reads(tmp_path, kalah):
    log, starts = tmp_path / "games.jsonl", tmp_path / "starts.jsonl"
    log.write_bytes(log_of(range(20)) + DESKTOP[:50].encode())
    (found,) = answers("review", log, "--solve-stones", 16, "--save-starts", starts)
    assert (found["games"], found["problems"][0]["line"], found["solve_stones"]) == (20, 21, 16)
    for one in found["mistakes"]:
        board, side, action = random_game(one["game"] - 1)[0][one["move"] - 1]
        assert tuple(one["pockets"]) == (plain.turned(board) if side else board)
        assert (one["side"], one["action"], one["line"]) == (side, action, one["game"])
    columns = (np.array([one[key] for one in found["losses"]]) for key in ("pockets", "side"))
    lost = rules.from_absolute(*columns)
    files = read_run_files(kalah, load_config("smoke", [f"selfplay.start_file={starts}"]))
    assert kalah.read_starts(files[str(starts)]).tolist() == lost[~held_out(lost, KALAH)].tolist()


@pytest.mark.parametrize(
    ("name", "cause"),
    [("games.jsonl", "not a file of start"), ("notes.jsonl", "not a file"), ("a.bin", "in .jsonl")],
)
def test_only_a_start_file_is_overwritten_with_starts(tmp_path, name, cause):
    (tmp_path / name).write_text("mine")
    (log := tmp_path / "games.jsonl").write_text(DESKTOP)
    before = (tmp_path / name).read_text()
    with pytest.raises(InputError, match=cause):
        reviewing.review([log], WEAK, 14, tmp_path / name, 3)
    assert (tmp_path / name).read_text() == before


def test_with_no_lost_position_an_earlier_start_file_stays(tmp_path, capsys):
    won = entry(0, human_player=int(entry(0)["winner"] == 0))
    (log := tmp_path / "games.jsonl").write_text(json.dumps(won))
    (starts := tmp_path / "starts.jsonl").write_bytes(
        old := encode_starts(client_data.notation(), KALAH.start())
    )
    reviewing.review([log], WEAK, 14, starts, 3)
    assert starts.read_bytes() == old and "nothing was written" in capsys.readouterr().err


def test_ctrl_c_does_not_wait_for_the_solver(tmp_path, monkeypatch):
    review, handlers = Reviewer.review, [signal.getsignal(signal.SIGINT)]

    def watched(*arguments):
        handlers.append(signal.getsignal(signal.SIGINT))
        return review(*arguments)

    monkeypatch.setattr(Reviewer, "review", watched)
    (tmp_path / "log").write_text(DESKTOP)
    reviewing.review([tmp_path / "log"], WEAK, 14, None, 3, as_json=True)
    assert handlers == [signal.getsignal(signal.SIGINT), signal.SIG_DFL]


START = {"format_version": 1, "variant": "kalah-6-4", "side": 1}
START["pockets"] = [9, 0, 8, 0, 7, 0, 1, 0, 6, 0, 5, 0, 10, 2]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (None, "No such file"),
        ("", "holds no positions"),
        (DESKTOP, "line 1: expected 'pockets', a list of 14 counts"),
        (json.dumps(START) + "\r\n\r\n{", "line 3: not one JSON object"),
        ({"format_version": 2}, "format_version is 2"),
        (START | {"variant": "kalah-4-3"}, "is for 'kalah-4-3', not kalah-6-4"),
        (START | {"side": 2}, "the side is 2"),
        (START | {"pockets": [10**400] * 14}, "count 1 of the board"),
        (START | {"pockets": [4] * 14}, "holds 56 stones"),
        (START | {"pockets": [0, 0, 0, 0, 0, 0, 24] * 2}, "the game is over"),
        (
            START | {"side": 0, "pockets": [1, 6, 6, 6, 6, 5, 0, 4, 4, 0, 1, 6, 0, 3]},
            "held out for tests",
        ),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_start_file_is_refused_before_a_run(tmp_path, kalah, line, cause):
    if line is not None:
        (tmp_path / "starts").write_text(line if isinstance(line, str) else json.dumps(line))
    config = load_config("smoke", [f"selfplay.start_file={tmp_path / 'starts'}"])
    with pytest.raises(InputError, match=f"^selfplay.start_file .*{re.escape(cause)}"):
        read_run_files(kalah, config)


def test_a_start_is_trained_on_and_a_suites_position_is_not(kalah):
    suite = find_suite("openings", KALAH).states[:20]
    data = ("\ufeff" + json.dumps(START) + "\r\n").encode() + encode_starts(kalah.notation, suite)
    start = [0, 6, 0, 5, 0, 10, 2, 9, 0, 8, 0, 7, 0, 1, 1]
    assert kalah.read_starts(data).tolist() == [start]
    changes = {"games": 16, "start_file": "lost", "start_share": 1.0, "opponents": {"random": 1}}
    settings = load_config("smoke").selfplay.model_copy(update=changes)
    worker = Worker(kalah, settings, 0, {"lost": data}, make_compiler(kalah))
    records = worker.play(Job((0,), 0), new_trainer(kalah).network.weights()).records
    assert (records["position"] == start).all(axis=1).sum() == 16
    assert not held_out(records["position"], KALAH).any()


def test_the_text_draws_boards_names_pits_from_one_and_says_what_was_lost_from_the_start(
    tmp_path, capsys
):
    champion = selfplay.load_model()
    state, moves = (engine := champion._game.engine).start(), []
    while not engine.finished(state)[0]:
        moves.append(champion._analysed(state, 3000, None).action)
        state = engine.play(state, moves[-1])
    (log := tmp_path / "log").write_text(
        json.dumps({"moves": moves, "human_player": 1, "winner": 0})
    )
    reviewing.review([log], None, 14, None, 3)
    out = capsys.readouterr().out
    assert "Mistakes: none." in out and "Lost from the start: game 1." in out and "is proven" in out

    log.write_bytes(log_of(range(3)))
    first = selfplay.review(log, WEAK, solve_stones=14).as_json()["mistakes"][0]
    reviewing.review([log], WEAK, 14, None, 1)
    out = capsys.readouterr().out
    assert f"played {first['action'] + 1}, where {first['better'] + 1} was better.\n   model" in out
    board = re.search(r"(\d+ ){6}\[\d+\]  (\d+ ){6}\[\d+\]", out)[0]
    assert champion._game.notation.read(board)[0, :-1].tolist() == first["pockets"]
