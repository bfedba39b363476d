"""Analysis, audits, reviews and levels in games that have no solver, against plain minimax."""

import json
import shlex

import numpy as np
import pytest
from command import answers, refusal
from command import selfplay as command
from rules_games import NOUGHTS, SCORED, exact_values
from test_rules_models import SMALL, exported

import selfplay
from cluster.games import make_compiler
from cluster.run.config import load_config
from gate.tournament import meet
from selfplay import difficulties
from selfplay_rules.playing.analysis import _Move
from selfplay_rules.playing.levels import at_level, evenly_spaced


def untrained(folder, text):
    (rules := folder / "game.py").write_text(text)
    found, _ = exported(folder / "model", load_config(str(rules), SMALL))
    return selfplay.load_model(found, rules="stored")


@pytest.fixture(scope="module")
def noughts(tmp_path_factory):
    return untrained(tmp_path_factory.mktemp("noughts"), NOUGHTS)


def steps(model, moves):
    """By the plain rules: each move's seat, and the exact value of every action there."""
    rules = model._game.engine.rules
    position = rules.functions.start()
    for action in moves:
        yield rules.functions.mover(position), exact_values(rules, position)
        position = rules.functions.move(position, action)


def random_games(model, count):
    rules, rng = model._game.engine.rules.functions, np.random.default_rng(0)
    for _ in range(count):
        position, moves = rules.start(), []
        while rules.result(position) is None:
            moves.append(int(rng.choice(np.flatnonzero(rules.legal(position)))))
            position = rules.move(position, moves[-1])
        yield moves


@pytest.mark.parametrize(("text", "last"), [(NOUGHTS, 5), (SCORED, 4)], ids=["noughts", "scores"])
def test_a_timed_analysis_proves_every_move_of_an_ending(tmp_path, text, last):
    model = untrained(tmp_path, text)
    for moves in random_games(model, 5):
        played = moves[: max(len(moves) - last, 0)]
        *_, (_, truth) = steps(model, moves[: len(played) + 1])
        names = model._game.engine.action_names
        found = model.analyse(" ".join(names[action] for action in played), seconds=5)
        assert found.proven == (~np.isnan(truth)).tolist()
        np.testing.assert_allclose(np.array(found.values, float), truth, atol=1e-6)
        assert truth[found.action] == np.nanmax(truth)


def test_an_analysis_that_is_out_of_time_does_not_search_each_move_again():
    (model := selfplay.load_model("connect4")).warm_up()
    search = model._analyst._wide
    before, found = search.simulations, model.analyse("12", seconds=1e-6)
    assert search.simulations - before == sum(found.visits)
    assert None not in found.values and found.action == np.argmax(found.visits)


def test_a_move_that_there_was_no_time_to_try_has_the_networks_value_of_its_position():
    model = selfplay.load_model("connect4")
    found = model.analyse("121212", seconds=1e-6)  # The win in one ends the search.
    untried = [action for action, visits in enumerate(found.visits) if not visits]
    assert found.action == 0 and found.outcomes[0] == 1 and untried
    for action in untried:
        after = model.analyse(f"121212{action + 1}", simulations=1)
        assert found.values[action] == pytest.approx(-after.value, abs=0.1)


def test_a_move_with_one_lucky_visit_does_not_overrule_the_search(monkeypatch):
    analyst = selfplay.load_model("connect4")._analyst
    found = [_Move(3, 50_000, -0.02, [3], None), _Move(0, 1, 0.3, [0], None)]
    monkeypatch.setattr(analyst, "_deepened", lambda *_: list(found))
    for every_move in (False, True):
        assert analyst.timed(analyst._engine.start(), 0, every_move=every_move).action == 3


def test_analyse_takes_seconds_from_the_command_line():
    (found,) = answers("analyse", "--model", "connect4", "--position", "4455", "--seconds", 0.5)
    assert found["action"] in (2, 5) and found["outcomes"][found["action"]] == 1
    assert None not in found["values"]


def test_a_review_proves_the_mistakes_that_minimax_finds(noughts, tmp_path):
    games, names = list(random_games(noughts, 30)), noughts._game.engine.action_names
    lines = [" ".join(names[action] for action in moves) for moves in games]
    (log := tmp_path / "games.txt").write_text("\n".join(lines))
    found = selfplay.review(log, noughts).review.mistakes
    expected = {
        (game, move): (np.nanmax(values), values[moves[move - 1]])
        for game, moves in enumerate(games)
        for move, (_, values) in enumerate(steps(noughts, moves), start=1)
        if values[moves[move - 1]] < np.nanmax(values)
    }
    proven = {(one.game, one.move): (one.before, one.after) for one in found if one.proven}
    assert proven.items() <= expected.items() and len(proven) > 0.6 * len(expected) > 20


def test_a_file_of_games_reads_the_same_however_it_is_typed(tmp_path):
    typed = {
        "clean.txt": "4 4 5 5 3 1 6\n1 2 1 2 1 3 7\n",
        "other.txt": "\ufeffMy games\r\n\r\n4,4,5,5,3,1,6,\r\n1212137\r\n,,,\r\n",
    }
    found = []
    for name, text in typed.items():
        (tmp_path / name).write_text(text, newline="")
        found.append(selfplay.review(tmp_path / name, "connect4"))
    assert found[0].review == found[1].review and [*map(str, found[1].log.problems)] != []
    assert (1, 6, 2, 0) in {
        (one.game, one.move, one.action, one.better) for one in found[0].review.mistakes
    }
    shown = command("review", tmp_path / "clean.txt", "--model", "connect4").stdout
    assert "Games read: 2." in shown and "to loss" in shown
    (tmp_path / "bad.txt").write_text("4 4 4 4 4 4 4\n")
    assert "move 7, 4 (action 3), is not legal" in refusal(
        "review", tmp_path / "bad.txt", "--model", "connect4"
    )


def test_an_audit_finds_lost_games_with_real_mistakes_which_replay(noughts, tmp_path):
    options = "--model", noughts.source, "--rules", "stored", "--simulations", 1, "--lines", 3
    (found,) = answers("audit", *options, "--save-starts", starts := tmp_path / "starts.jsonl")
    assert [line["model_side"] for line in found["lines"]] == [0, 0, 0, 1, 1, 1]
    for line in found["lines"]:
        seat, values = list(steps(noughts, line["moves"]))[line["mistake"] - 1]
        assert seat == line["model_side"] and line["result"] <= 0
        assert values[line["moves"][line["mistake"] - 1]] < np.nanmax(values)
    assert len(noughts._game.read_starts(starts.read_bytes())) > 5
    assert "You win." in command(*shlex.split(line["replay"])[1:], stdin="q\n").stdout


def test_an_audit_of_a_perfect_player_finds_nothing(noughts):
    found = selfplay.audit(noughts, simulations=20_000, side=0, minutes=1)
    assert not found.lines and found.seats[0].exhaustive


def test_each_level_beats_the_one_below_by_about_its_rating():
    model = selfplay.load_model("connect4")
    levels = model._levels()
    players = [at_level(model._game, model._trained, level) for level in levels]
    for at in range(1, len(levels)):
        score = meet(model._game, players[at], players[at - 1], 200, 1234).score
        rated = 1 / (1 + 10 ** ((levels[at - 1].elo - levels[at].elo) / 400))
        assert score > 0.6 and score == pytest.approx(rated, abs=0.12)


def test_the_choice_of_levels_is_even_and_repeats_none():
    assert evenly_spaced(np.array([0, 10, 95, 120, 210, 290, 300]), 4) == [0, 2, 4, 6]
    assert evenly_spaced(np.zeros(4), 4) == [0, 1, 2, 3]


def test_opponents_of_a_game_of_rules_are_models_that_rise_in_strength(tmp_path, monkeypatch):
    monkeypatch.setattr(difficulties, "RUNGS", {1: 1, 64: 4, 200: 64})
    easy, medium, hard = selfplay.opponents("connect4", out=tmp_path, pairs=40)
    assert easy.high < medium.elo < hard.low
    assert json.loads((tmp_path / "opponents.json").read_text())["format_version"] == 1
    again = selfplay.match(tmp_path / hard.file, "minimax:1", simulations=64, pairs=60)
    assert again.score == pytest.approx(hard.scores["minimax:1"], abs=0.1)


def test_a_model_is_an_opponent_by_its_policy_its_value_or_our_search():
    model = selfplay.load_model("connect4")
    game, files = model._game, {"own.bin": model.weights.to_bytes(".bin")}
    names = "policy:own.bin", "value:2:own.bin", "search:200:own.bin", "minimax:2"
    *own, plain = (game.opponent(name, files, make_compiler(game)) for name in names)
    assert all(meet(game, player, plain, 30, 0).score > 0.7 for player in own)
    assert meet(game, own[2], own[0], 60, 0).score > 0.55


@pytest.mark.parametrize("tool", ["audit", "opponents", "review"])
def test_a_game_with_a_search_of_its_own_is_refused_with_the_reason(tool, tmp_path):
    arguments = {"opponents": {"out": tmp_path}, "review": {"log": tmp_path}}.get(tool, {})
    with pytest.raises(selfplay.InputError, match="has a search of its own"):
        getattr(selfplay, tool)(model="backgammon-champion", **arguments)


def test_quoted_cells_and_move_numbers_are_read_and_an_empty_cell_is_not_passed_over():
    notation = selfplay.load_model("connect4")._game.notation
    assert notation.actions('"4","5","6",""') == notation.actions("1. 4 5 2. 6") == [3, 4, 5]
    for text in (",4,5", "4; ;5"):
        with pytest.raises(selfplay.InputError, match="an empty cell"):
            notation.actions(text)


def test_a_command_whose_letter_is_a_move_is_offered_by_its_word(tmp_path):
    model = untrained(tmp_path, f"{NOUGHTS}\nACTION_NAMES = 'abcdefghi'")
    options = "--model", model.source, "--rules", "stored", "--simulations", 1
    assert "or: hint, m moves, u undo" in command("play", *options, stdin="q\n").stdout
