"""Games with dice and with other numbers of players, against exhaustive expectimax."""

import numpy as np
import pandas as pd
import pytest
from command import answers, refusal
from command import selfplay as command
from hypothesis import given, settings
from hypothesis import strategies as st
from rules_games import ROOT, SOLO, TOWER, engine_of, expected_scores, expected_values
from test_rules_tools import untrained
from training import candidate_of, new_trainer, new_worker, train

import selfplay
from actors.loop import final_positions, play_games
from actors.worker import Job
from cluster.games import make_compiler
from gate.gate import Gate, GateSettings
from gate.match import mirrored_pairs, play_pairs
from selfplay import InputError
from selfplay_common.user_files import UserFile
from selfplay_rules.checking.check import check_rules
from selfplay_rules.file_game import file_game
from selfplay_rules.rules_file.lookahead import minimax, rollouts
from selfplay_rules.settings import RulesSettings
from selfplay_rules.training.players import ScoringPlayer

EXAMPLES = {name: (ROOT / "examples" / f"{name}.py").read_text() for name in ("pig", "ur", "2048")}
SURVIVAL = """\
import numpy as np

PLAYERS, STAKES = 1, 2000

def start(): return np.zeros(2, np.int16)
def mover(position): return 0
def legal(position): return np.array([position[0] < 1000, position[0] > 0])
def move(position, stops): return position + np.array([1 - stops, stops], np.int16)
def result(position): return 2 * position[0] if position[1] else None
def features(position): return position / 10
"""


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def game_of(text, **settings):
    return file_game(RulesSettings(source=UserFile(name="game.py", text=text), **settings))


@pytest.fixture(scope="module", params=[TOWER, SOLO], ids=["three seats", "solo"])
def model(request, tmp_path_factory):
    return untrained(tmp_path_factory.mktemp("dice"), request.param)


def exact(engine, states, **cut):
    positions = engine.fields(states)["position"]
    return np.array([expected_values(engine.rules, position, **cut) for position in positions])


def misleading(engine):
    width = np.arange(1, engine.sizes.actions + engine.sizes.values + 1)
    return lambda rows: np.sin(np.outer(rows @ np.arange(1.0, rows.shape[1] + 1), width)) / 2


def perfect(engine):
    def score(states, _):
        return exact(engine, states)

    return ScoringPlayer(engine, RulesSettings().recipe, score, "perfectly")


@pytest.mark.parametrize("width", [1, 8])
def test_whatever_the_search_proves_is_true_and_with_time_it_proves_all(model, width, rng):
    engine = model._game.engine
    states = engine.wander(rng.integers(4, size=30), rng)
    truth = exact(engine, states)
    for simulations in (1, 30, 100_000):
        found = engine.search(misleading(engine), width=width).run(states, simulations)
        np.testing.assert_allclose(
            found.values[found.exact], truth[found.exact], rtol=1e-4, atol=1e-8
        )
        assert (found.legal == ~np.isnan(truth)).all()
    assert found.proven.all()
    chosen = truth[np.arange(len(states)), found.preference.argmax(axis=1)]
    np.testing.assert_allclose(chosen, np.nanmax(truth, axis=1), rtol=1e-4)


def test_a_moves_first_value_is_the_networks_mean_over_all_of_its_dice(model, rng):
    game, network = model._game, misleading(model._game.engine)
    engine, functions = game.engine, game.engine.rules.functions
    states = engine.wander(np.zeros(10, int), rng)

    def mean(position):
        if functions.mover(position) >= 0:
            return engine.estimates(network, engine.states_of([position]))[0]
        odds = enumerate(functions.chances(position))
        return sum(chance * mean(functions.move(position, one)) for one, chance in odds if chance)

    expected = [mean(functions.move(one, 1))[0] for one in game.notation.arrays(states)]
    found = engine.search(network).run(states, 200)
    np.testing.assert_allclose(found.firsts[:, 1, 0], expected, rtol=1e-4, atol=1e-7)


def test_where_longer_is_better_a_search_does_not_end_the_game_to_beat_a_low_estimate():
    engine = engine_of(SURVIVAL)
    assert engine.rules.survey.longer_is_better
    state = engine.states_of([[90, 0]])

    def behind(rows):  # It expects what a random game scores, which is far less than 180.
        return np.zeros((len(rows), 3), np.float32)

    assert engine.search(behind, caution=0.0).preference(state, 2).argmax() == 1
    assert engine.search(behind).preference(state, 2).argmax() == 0


def test_a_network_learns_only_the_score_to_come_and_every_answer_adds_the_rest(tmp_path, rng):
    model = untrained(tmp_path, EXAMPLES["2048"])
    game, engine = model._game, model._game.engine
    board = [1, 2, 0, 0, 3, *[0] * 11]
    poor, rich = ([*board, score, 0] for score in (16, 5016))
    found = model.predict([poor, rich])
    assert np.diff(found.scores[:, 0]) == pytest.approx(5000, abs=1)
    assert np.diff(found.value) * engine.stakes == pytest.approx(5000, abs=1)
    low, high = (model.analyse(one, simulations=1) for one in (poor, rich))
    for ours, theirs in (
        (low.value, high.value),
        (low.values[low.action], high.values[low.action]),
    ):
        assert (theirs - ours) * engine.stakes == pytest.approx(5000, abs=1)
    records = np.zeros(2, game.record)
    records["state"] = engine.states_of([poor, rich])[:, : engine.sizes.board_bytes]
    records["value"] = np.divide([316, 5316], engine.stakes)
    first, second = game.batch(records, rng).targets["value"]
    assert first == pytest.approx(second, abs=1e-3)


def test_no_player_sees_the_dice_to_come(model, rng):
    game, files = model._game, {"own.bin": model.weights.to_bytes(".bin")}
    states = game.engine.wander(rng.integers(3, size=20), rng)
    for name in ("search:50:own.bin", "value:2:own.bin", "minimax:3", "rollouts:8"):
        score = game.opponent(name, files, make_compiler(game)).score
        first, second = (
            score(game.engine.seeded(states, rng), np.random.default_rng(0)) for _ in "ab"
        )
        np.testing.assert_array_equal(first, second)


def test_scores_with_fractions_pass_the_check(model):
    assert check_rules(model._game.engine) == []


def test_the_dice_fall_by_their_odds(rng):
    engine = engine_of(TOWER)
    thrown = engine.thrown(engine.seeded(engine.start(20_000), rng))
    np.testing.assert_allclose(np.bincount(thrown) / len(thrown), [0.5, 0.3, 0.2], atol=0.01)
    gambles = engine.play(engine.wander(np.zeros(20_000, int), rng), 1)
    first = engine.thrown(gambles)
    second = engine.thrown(engine.play(gambles, first))
    together = np.bincount(3 * first + second, minlength=9) / len(first)
    np.testing.assert_allclose(
        together, np.outer([0.25, 0, 0.75], [0.5, 0.3, 0.2]).ravel(), atol=0.01
    )


@pytest.mark.parametrize("depth", [1, 2, 4])
def test_minimax_is_expectimax(model, depth, rng):
    engine = model._game.engine
    states = engine.wander(rng.integers(3, size=10), rng)
    truth = exact(engine, states, depth=depth, unknown=engine.stakes * engine.value_scale.centre)
    last = engine.fields(states)["position"][:, -2] + depth >= engine.rules.functions.TURNS
    found = minimax(engine, states, depth)
    # Short of the end, moves tie for their mover and may then differ for the others.
    some = last | (depth == 1)
    np.testing.assert_allclose(found[some], truth[some], rtol=1e-4, atol=1e-8)


def test_rollouts_of_a_last_move_give_its_expected_score(model, rng):
    engine = model._game.engine
    states = engine.wander(np.full(10, 9), rng)
    np.testing.assert_allclose(
        rollouts(engine, states, 9000, rng), exact(engine, states), atol=0.2 / engine.stakes
    )


def test_labels_have_no_luck_where_the_network_is_right(rng):
    game = game_of(TOWER, simulations=3, random_moves=0.3, hindsight=1.0)
    engine = game.engine

    def oracle(rows):
        positions = np.round(4 * rows).astype(np.int8)
        scores = np.array([expected_scores(engine.rules, one) for one in positions]) / engine.stakes
        values = engine.by_turn(scores, positions[:, 3] % 3)
        return np.hstack([np.zeros((len(rows), 3)), np.arcsinh(engine.value_scale.targets(values))])

    trace = play_games(
        game, game.starts(50, rng), [game.explorer(oracle)], np.zeros((50, 3), int), rng
    )
    records = game.records(trace, rng)
    truth = np.nanmax(exact(engine, game.labeller.states_of(records)), axis=1)
    np.testing.assert_allclose(records["value"][:, 0], truth, atol=1e-5)


def test_a_little_training_learns_the_scores_and_the_moves(model, rng):
    game = model._game
    engine, network = game.engine, game.engine.network(train(game, 12).network.evaluate)
    truth = exact(engine, states := engine.wander(rng.integers(4, size=200), rng))
    logits, values = network(engine.features(states))
    best = np.nanmax(truth, axis=1)
    assert np.abs(values - best).mean() < 0.3 * best.std()
    chosen = truth[np.arange(len(states)), engine.best_actions(states, logits, None)]
    assert (best - chosen).mean() < 0.25 * (best - np.nanmean(truth, axis=1)).mean()


def test_a_match_rotates_the_seats_and_shares_the_dice(model, rng):
    game = model._game
    best, random = perfect(game.engine), game.opponent("random", {}, None)
    same = mirrored_pairs(game, best, best, 50, rng)
    assert same.points.shape == (50, game.seats) and (same.points.mean(axis=1) == 0.5).all()
    openings = game.engine.wander(np.zeros(200, int), rng)
    points, scores = play_pairs(game, best, random, openings, rng)
    assert points.mean() > 0.55 and (scores is not None) == (game.seats == 1)
    for seat in range(game.seats):
        seating = np.ones((200, game.seats), int)
        finals = final_positions(game, openings, [None, best], seating, rng)
        truth = [
            expected_scores(game.engine.rules, one)[seat] for one in game.notation.arrays(openings)
        ]
        assert game.scores(finals, np.full(200, seat)).mean() == pytest.approx(
            np.mean(truth), abs=0.5
        )


def test_the_gate_of_a_solo_game_gives_its_mean_score_and_passes_an_equal():
    game = game_of(SOLO)
    candidate = candidate_of(game, new_trainer(game))
    for promotes, passes in (("stronger", False), ("no_weaker", True)):
        gate = Gate(
            game, GateSettings(promotes=promotes, most_pairs=16), 0, {}, make_compiler(game)
        )
        first = gate.judge(candidate, None, {})
        assert 3 < first.measurements["mean_score"] < 30
        assert gate.judge(candidate, first.files[game.weights_file], {}).promoted == passes


def test_each_opponent_takes_one_seat_of_self_play():
    game = game_of(TOWER, opening_moves=0)
    weights = new_trainer(game).network.weights()
    records = new_worker(game, 300, {"random": 1}).play(Job((0,), 0), weights).records
    assert len(records) == pytest.approx(300 * 4 * 2 / 3, rel=0.05)


def test_a_model_predicts_and_analyses_after_the_dice_and_not_before(model):
    engine, text = model._game.engine, "hi gamble lo mid"
    truth = exact(engine, model._game.notation.read(text))[0]
    found = model.analyse(text, seconds=5)
    np.testing.assert_allclose(np.array(found.values, float), truth, rtol=1e-4)
    assert found.action == np.nanargmax(truth) and "proven" in str(found)
    predicted = model.predict([text, "lo"])
    assert predicted.scores.shape == (2, engine.sizes.seats) and predicted.logits.shape == (2, 3)
    assert predicted.scores[1, 0] == pytest.approx(engine.stakes * predicted.value[1])
    for use in (model.predict, model.analyse):
        with pytest.raises(InputError, match=r"chance moves next.*\(lo, hi\)"):
            use("hi gamble")
    with pytest.raises(InputError, match="move 3: mid is not legal there"):
        model.predict("hi gamble mid")
    with pytest.raises(InputError, match=r"an audit .* needs two players"):
        selfplay.audit(model)


def test_a_review_finds_the_moves_that_lost_most_and_blames_no_luck(model, tmp_path, rng):
    engine, notation, lines, losses = model._game.engine, model._game.notation, [], {}
    for game in range(20):
        state, words = engine.start(), []
        while not engine.finished(state)[0]:
            action = int(engine.best_actions(state, 0, rng)[0])
            words.append(notation.names_at(state).names[action])
            if not engine.at_chance(state)[0]:
                values = engine.stakes * exact(engine, state)[0]
                losses[game, len(words)] = np.nanmax(values) - values[action]
            state = engine.play(state, action)
        lines.append(" ".join(words))
    (log := tmp_path / "games.txt").write_text("\n".join(lines))
    found = selfplay.review(log, model).review.mistakes
    proven = {(one.game, one.move): one.before - one.after for one in found if one.proven}
    assert len(proven) > 5 and proven == pytest.approx(
        {key: losses[key] for key in proven}, abs=1e-3
    )
    shown = command("review", log, "--model", model.source, "--rules", "stored").stdout
    assert "Games read: 20." in shown and "expected score" in shown


def test_a_person_takes_any_seat_in_the_terminal(tmp_path):
    options = "--model", untrained(tmp_path, TOWER).source, "--rules", "stored"
    shown = command("play", *options, "--side", 2, "--seed", 1, stdin="hint\ngamble\nq\n").stdout
    for words in (
        "You have seat 2",
        "Chance gave ",
        "The model in seat 1 played",
        "Hint: ",
        "you ",
    ):
        assert words in shown
    assert "from 0 to 2" in refusal("play", *options, "--side", 3)
    (found,) = answers("evaluate", *options, "--against", "random", "--pairs", 5)
    assert {"seat_0", "seat_1", "seat_2"} <= found.keys()


def test_a_table_of_games_has_each_movers_own_score(model, tmp_path):
    table = pd.read_parquet(selfplay.games(model, count=5, out=tmp_path / "a.parquet").path)
    assert (table.groupby(["game", "mover"])["result"].nunique() == 1).all()
    assert all(row.action in row.actions for row in table.itertuples())


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[0.5, 0.3, 0.2]", "[0.5, 0.3, 0.3]", "add up to 1.1"),
        ("[0.25, 0.0, 0.75]", "[-0.25, 0.5, 0.75]", "negative"),
        ("[0.25, 0.0, 0.75]", "[0.25, 0.75]", r"chances gave an array of shape \(2,\)"),
        ("def chances", "def odds", "no function chances"),
        (
            "(0, 1, 4)[action]",
            "np.random.randint(4)",
            "move draws a random number.*let mover give -1",
        ),
        ("position[:PLAYERS] + 0.01 * ", "", "a score for each of 3 seats"),
        ("= 3, 40,", "= 3, 4,", "set STAKES"),
        ("= 3, 40,", "= 9, 40,", "PLAYERS must be a whole number from 1 to 8"),
        ("else position[TURN] % PLAYERS", "else position[TURN]", "a seat from 0 to 2, or -1"),
        ('"mid", ', "", "CHANCE_NAMES must be 3 different names"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_broken_promise_about_dice_or_seats_is_named(old, new, cause):
    assert old in TOWER
    with pytest.raises(InputError, match=rf"^game\.py.*({cause})"):
        check_rules(engine_of(TOWER.replace(old, new), compiled=False))


def test_players_who_never_end_a_game_of_pig_draw_it(rng):
    engine = engine_of(EXAMPLES["pig"].replace("position[POINTS] > 0", "True"), compiled=False)
    assert check_rules(engine) == []
    engine.patience, state = 50, engine.first_decision()
    for _ in range(50):
        assert not engine.finished(state)[0]
        state = engine.advance(state, 1)
    assert engine.results(state) == 0


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_is_short_and_keeps_every_promise(name):
    assert len(EXAMPLES[name].splitlines()) < 100 and "selfplay" not in EXAMPLES[name]
    assert check_rules(engine_of(EXAMPLES[name], compiled=False)) == []


@settings(max_examples=20)
@given(st.integers(0, 2**32))
def test_the_example_2048_plays_as_openspiels_does(seed):
    theirs = pytest.importorskip("pyspiel").load_game("2048").new_initial_state()
    ours, rng = (
        engine_of(EXAMPLES["2048"], compiled=False).rules.functions,
        np.random.default_rng(seed),
    )
    position = ours.start()
    while not theirs.is_terminal():
        assert (ours.mover(position) == -1) == theirs.is_chance_node()
        action = int(rng.choice(theirs.legal_actions()))
        if theirs.is_chance_node():
            cell, is_four = divmod(action, 2)
            assert ours.chances(position)[own := cell + 16 * is_four] == pytest.approx(
                dict(theirs.chance_outcomes())[action]
            )
        else:
            own = ours.ACTION_NAMES.index(theirs.action_to_string(action).lower())
            assert ours.legal(position)[own]  # Theirs overlooks some merges.
        theirs.apply_action(action)
        position = ours.move(position, own)
    assert ours.result(position) == theirs.returns()[0]


def test_in_ur_a_capture_sends_a_piece_back_and_a_rosette_protects_and_repeats():
    ur = engine_of(EXAMPLES["ur"], compiled=False).rules.functions
    position = ur.start()
    position[0, [0, 2, 5, 6, 14]], position[1, [0, 7, 8]], position[2, 1] = (
        [3, 1, 1, 1, 1],
        [5, 1, 1],
        2,
    )
    assert np.flatnonzero(ur.legal(position)).tolist() == [2, 5]
    assert ur.move(position, 5)[1, [0, 7]].tolist() == [6, 0]
    assert [ur.move(position, square)[2, 0] for square in (2, 5)] == [0, 1]
