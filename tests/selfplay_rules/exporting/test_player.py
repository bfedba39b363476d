"""The JavaScript module, in Node, against the rules in plain Python."""

import json
from dataclasses import replace

import numpy as np
import pytest
from exports import EXAMPLES, in_node, model_of, site_of, untrained
from rules_games import NETWORK, NOUGHTS, SPARSE, exact_values

import selfplay
from selfplay_common.errors import InputError
from selfplay_rules.exporting.bundle import bundle
from selfplay_rules.exporting.check import TOLERANCES

GAMES = """
    const steps = [];
    for (let game = 0; game < args[0]; game++) {
        for (let position = player.start(), over = false; !over; ) {
            const [mover, legal, chances, result] = ["mover", "legal", "chances", "result"].map(
                (name) => player[name](position));
            over = result !== null;
            const chosen = async () => (await player.choose(position, { level: "easy" })).action;
            const action = over ? null : mover === -1 ? player.roll(position) : await chosen();
            steps.push({ position, mover, legal, chances, result, action });
            if (!over) position = JSON.parse(JSON.stringify(player.move(position, action)));
        }
    }
    return steps;
"""
IDIOMS = NOUGHTS.replace(
    "def features(board):",
    """LARGE = np.arange(300_000).reshape(-1, 3).T[::-1]

def features(board):
    cells = sorted(list(set([int(cell) for cell in np.flatnonzero(board)] + [4])))
    lines = [board[line].sum() for line in LINES if all(cell >= 0 for cell in line)]
    grown = [np.tanh(0.1 * cell) ** 1.5 + np.sin(cell % 2.5) for cell in cells]
    grown.pop(0)
    order = np.argsort(board + np.arange(9) / 9)
    counts = len(cells), sum(grown), max(lines), LARGE[1, 90_000 + cells[0]] / 1e5, order[3]
    if len(cells) > 99:
        raise ValueError(len(cells))
    return np.concatenate((unused(board).T.copy().reshape(-1) * 1.0, np.array(counts)))

def unused(board):""",
).replace("def symmetries", "def also_unused")
"""Lists, sets, sorts, the C library's functions, a large constant and an exception."""


def check_games(model, games):
    rules, position = model._game.engine.rules, None
    plain, steps = rules.functions, in_node(site_of(model), GAMES, games)
    assert sum(step["action"] is None for step in steps) == games
    for step in steps:
        position = plain.start() if position is None else position
        assert [int(number) for number in step["position"]] == position.ravel().tolist()
        if (result := plain.result(position)) is not None:
            assert (step["result"], step["mover"], step["legal"]) == (result, None, [])
            position = None
            continue
        assert (step["mover"], step["result"]) == (plain.mover(position), None)
        if step["mover"] == -1:
            assert step["legal"] == [] and step["chances"][step["action"]] > 0
            assert step["chances"] == pytest.approx(plain.chances(position))
        else:
            assert step["legal"] == np.flatnonzero(plain.legal(position)).tolist()
        position = plain.move(position, step["action"])


@pytest.mark.parametrize("name", ["connect4", pytest.param("ur", marks=pytest.mark.long)])
def test_whole_games_follow_the_rules(name):
    check_games(model_of(name), 5)


@pytest.mark.long
@pytest.mark.parametrize(
    "model",
    [
        lambda: model_of("othello"),
        lambda: untrained("connect4", "network.kind=conv", "network.width=10"),
        lambda: untrained(str(EXAMPLES / "2048.py")),
        lambda: untrained(str(EXAMPLES / "hex.py"), "rules.compile=false"),
        lambda: untrained(SPARSE),
        lambda: untrained(IDIOMS),
    ],
    ids=["patterns", "convolutions", "solo", "uncompiled", "many actions", "idioms"],
)
def test_every_kind_of_game_and_network_passes_its_check_and_plays(model):
    check_games(model(), 2)


def test_it_finds_the_best_move_where_that_can_be_worked_out():
    rules, rng, boards = model_of("connect4")._game.engine.rules, np.random.default_rng(0), []
    plain = rules.functions
    while len(boards) < 12:
        board = plain.start()
        while plain.result(board) is None and np.count_nonzero(board) < 34:
            safe = [
                x
                for x in np.flatnonzero(plain.legal(board))
                if not plain.result(plain.move(board, x))
            ]
            board = plain.move(board, rng.choice(safe or np.flatnonzero(plain.legal(board))))
        if plain.result(board) is None and np.nanstd(exact_values(rules, board)):
            boards.append(board)
    body = "return Promise.all(args.map((board) => player.choose(board, { simulations: 5000 })))"
    found = in_node(site_of("connect4"), body, *(board.tolist() for board in boards))
    for board, choice in zip(boards, found, strict=True):
        values = exact_values(rules, board)
        assert values[choice["action"]] == np.nanmax(values) == round(choice["value"], 1)


def test_bad_input_is_a_clear_error_and_leaves_the_player_sound():
    body = """
        const start = player.start();
        const full = [0, 0, 0, 0, 0, 0].reduce((position) => player.move(position, 0), start);
        const won = [0, 1, 0, 1, 0, 1, 0].reduce((board, at) => player.move(board, at), start);
        const messages = [];
        for (const attempt of args) {
            try {
                messages.push(await eval(attempt));
            } catch (error) {
                messages.push(error.message);
            }
        }
        return messages;
    """
    cases = {
        "player.move(full, 0)": "Cannot play 0 (1): that action is illegal",
        "player.move(start, 7)": "Illegal action 7: expected a number from 0 to 6",
        "player.move(start, '3')": 'Illegal action "3"',
        "player.move(start, 2 ** 32)": "Illegal action 4294967296",
        "player.move(won, 3)": "The game is over",
        "player.legal('44')": "Malformed position: expected an array",
        "player.legal(start.slice(1))": "it has 41 numbers, and one of connect4 has 42",
        "player.legal([300, ...start.slice(1)])": "its number 0 is 300, which does not fit int8",
        "player.legal([null, ...start.slice(1)])": "its number 0 is null",
        "player.mover([5, ...start.slice(1)])": "the position is malformed",
        "player.choose(won)": "no seat has a move to choose",
        "player.choose(start, { simulations: 0 })": "simulations is 0: it should be a whole number",
        "player.choose(start, { milliseconds: NaN })": "milliseconds is NaN",
        "player.choose(start, { level: 'toString' })": "expected easy, medium, hard",
        "player.choose(start, { level: 'easy', simulations: 9 })": "does not go with simulations",
        "player.choose(start, { sims: 9 })": "no option called sims",
        "player.roll(start)": "The dice do not move next",
        "player.choose(start).then(({ name }) => `plays ${name}`)": "plays 4",
    }
    found = in_node(site_of("connect4"), body, *cases)
    assert [one for one, part in zip(found, cases.values(), strict=True) if part not in one] == []


@pytest.mark.long
def test_any_numbers_give_an_answer_or_an_error_and_never_a_trap():
    body = """
        const kinds = new Set();
        for (const position of args) {
            const choice = player.choose(position, { simulations: 30 });
            kinds.add(await choice.then(() => "answer", (error) => error.name));
        }
        return [...kinds].sort();
    """
    positions = np.random.default_rng(0).choice([0, 0, 0, 1, 1, 2, 4, -3, 120], (500, 48))
    assert in_node(site_of("ur"), body, *positions.tolist()) == ["Error", "answer"]


def test_a_search_lets_timers_run_can_be_cancelled_and_repeats_itself():
    body = """
        const [start, stop] = [player.start(), new AbortController()];
        const usual = async () => JSON.stringify(await player.choose(start));
        const [before, endless] = [await usual(), { milliseconds: 1e9, signal: stop.signal }];
        const searches = [1, 2].map(() => player.choose(start, endless).catch(({ name }) => name));
        await new Promise((resolve) => setTimeout(resolve, 30));
        const legal = player.legal(player.move(start, 3)).length;
        stop.abort();
        const drawn = async (seed) => (await player.choose(start, { level: "easy", seed })).action;
        const draws = await Promise.all([...Array(40).keys()].map((at) => drawn(at % 20)));
        return [await Promise.all(searches), legal, before === (await usual()), draws];
    """
    ends, legal, repeats, draws = in_node(site_of("connect4"), body)
    assert (ends, legal, repeats) == (["AbortError"] * 2, 7, True)
    assert draws[:20] == draws[20:] and len(set(draws)) > 2


def test_memory_stays_level_over_a_thousand_games():
    body = """
        const instantiate = WebAssembly.instantiate;
        let memory;
        WebAssembly.instantiate = async (...given) => {
            const made = await instantiate(...given);
            memory = made.instance.exports.memory;
            return made;
        };
        const [own, sizes] = [await load(), []];
        for (let game = 1; game <= 1000; game++) {
            let position = own.start();
            while (own.result(position) === null) {
                const legal = own.legal(position);
                const searches = game < 20 || game % 20 === 0;
                const { action } = searches ? await own.choose(position, { level: "easy" }) : {};
                position = own.move(position, action ?? legal.at(Math.random() * legal.length));
            }
            if (game % 100) continue;
            gc();
            sizes.push([memory.buffer.byteLength, process.memoryUsage().heapUsed]);
        }
        return sizes;
    """
    compiled, heap = np.transpose(in_node(site_of("connect4"), body))
    assert np.ptp(compiled) == 0 and heap[-1] - heap[0] < 500_000


def test_the_levels_are_rated_and_play_in_that_order():
    body = """
        const points = [0, 0];
        for (let game = 0; game < 24; game++) {
            const levels = [["easy", "medium"], ["medium", "hard"]][game % 2];
            const stronger = (game >> 1) % 2;
            let position = player.start();
            for (let seed = 99 * game; player.result(position) === null; seed++) {
                const level = levels[Number(player.mover(position) === stronger)];
                const { action } = await player.choose(position, { level, seed });
                position = player.move(position, action);
            }
            points[game % 2] += player.result(position) * (1 - 2 * stronger);
        }
        return [points, Object.values(player.levels).map(({ elo }) => elo)];
    """
    points, (easy, medium, hard) = in_node(site_of("connect4"), body)
    assert min(points) > 0 == easy and hard / 3 < medium < 2 * hard / 3


def test_an_export_that_differs_from_python_is_refused(monkeypatch):
    parts = untrained("connect4")._export_parts()
    other = untrained("connect4", seed=1)._export_parts().reference
    with pytest.raises(InputError, match="outputs differ from Python's, so nothing was written"):
        bundle(replace(parts, reference=other), "web")
    features = parts.engine.features
    monkeypatch.setattr(parts.engine, "features", lambda states: features(states)[:, ::-1].copy())
    with pytest.raises(InputError, match="differs from Python's in the features"):
        bundle(parts, "web")


def test_a_network_too_fine_for_eight_bits_is_carried_in_float32(monkeypatch):
    monkeypatch.setitem(TOLERANCES, "int8", 1e-5)
    files = bundle(untrained("connect4")._export_parts(), "web")
    assert json.loads(files["export.json"])["precision"] == "float32"


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda: EXAMPLES.parent / "backgammon/models/champion.bin", "has a search of its own"),
        (lambda: untrained("connect4", f"network.module={NETWORK}"), "a user's torch module"),
        (lambda: untrained(f"{NOUGHTS}PAGE = {{'colours': 1}}"), r"PAGE\['colours'\]: Extra"),
        (lambda: untrained(f"{NOUGHTS}def page_board(board): return board"), r"not int8 as \(9,\)"),
        pytest.param(
            lambda: untrained("openspiel:tic_tac_toe"), "OpenSpiel's own", marks=pytest.mark.long
        ),
        pytest.param(
            lambda: untrained(
                NOUGHTS.replace("int(board.sum())", "{0: 0, 1: 1}[int(board.sum())]")
            ),
            "the rules use a dict",
            marks=pytest.mark.long,
        ),
    ],
)
def test_what_cannot_be_exported_is_refused_with_the_reason(model, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        selfplay.export(model(), out=tmp_path / "site")
    assert not (tmp_path / "site").exists()
