from concurrent.futures import ThreadPoolExecutor

import numpy as np
import plain
import pytest
from training import new_trainer, new_worker

from actors.loop import play_games
from actors.worker import Job
from cluster.games import make_compiler
from cluster.run.config import load_config
from mancala.client.scores import find_suite
from mancala.engine import rules
from mancala.engine.held_out import held_out
from mancala.training.game import kalah_game

PLAIN_LABELS = [
    "kalah.labels.margin_weight=0",
    "kalah.labels.outcome_weight=0.25",
    "kalah.labels.solve_stones=8",
]


@pytest.fixture(scope="module")
def game():
    return kalah_game(load_config("smoke", PLAIN_LABELS).kalah)


def against_random(game, count):
    rng, evaluator = np.random.default_rng(0), new_trainer(game).network.evaluate
    players = [game.explorer(evaluator), game.opponent("random", {}, make_compiler(game))]
    seating = np.array([[0, 1], [1, 0]] * count)[:count]
    trace = play_games(game, game.starts(count, rng), players, seating, rng)
    return trace, game.records(trace, rng)


def searched(records):
    return records[~records["proven"] & ~rules.finished(records["position"])]


def test_an_opponents_moves_never_become_policy_targets(game):
    trace, records = against_random(game, 40)
    own = {position.tobytes() for position in trace.positions[trace.players == 0]}
    assert all(position.tobytes() in own for position in searched(records)["position"])
    np.testing.assert_allclose(searched(records)["policy"].sum(axis=1), 1, atol=0.01)


def test_proven_labels_are_the_solvers_whatever_was_played(game):
    records = against_random(game, 150)[1]
    records = records[records["proven"]]
    targets = game.batch(records, None).targets
    assert len(records) > 100
    for board, policy, value in zip(
        records["position"][:, :-1], targets["policy"], targets["value"], strict=True
    ):
        assert value == np.sign(plain.margin(board))
        assert plain.margins(board)[policy.argmax()] == plain.margin(board)
        assert (policy >= 0).tolist() == (board[:6] > 0).tolist()


def test_other_labels_blend_the_search_with_the_first_proven_result(game):
    trace, records = against_random(game, 20)
    expected = {}
    for number, final in enumerate(trace.finals):
        positions = trace.positions[trace.games == number]
        settled = [*positions[rules.stones_left(positions) <= 8], final][0]
        result = np.sign(plain.margin(settled[:-1]))
        for position in positions:
            expected.setdefault(position.tobytes(), []).append(
                result if position[-1] == settled[-1] else -result
            )
    records = searched(records)
    assert all(record["outcome"] in expected[record["position"].tobytes()] for record in records)
    blend = 0.25 * records["outcome"] + 0.75 * records["value"]
    np.testing.assert_allclose(game.batch(records, None).targets["value"][:, 0], blend, atol=1e-3)


@pytest.mark.parametrize("exact", [False, True])
def test_a_batch_is_its_records_in_plain_numpy(game, exact):
    records = against_random(game, 30)[1][::-2]
    config = load_config("smoke", [*PLAIN_LABELS, f"kalah.labels.exact_policy={exact}".lower()])
    batch = kalah_game(config.kalah).batch(records, None)
    boards, margins = records["position"][:, :-1].astype(int), records["margins"].astype(float)
    odds, legal = np.exp((margins + 3 * np.sign(margins)) / 1.5), boards[:, :6] > 0
    solved = exact & records["proven"][:, None]
    policy = np.where(solved, odds / odds.sum(axis=1, keepdims=True), records["policy"])
    gains = margins - (boards[:, [6]] - boards[:, [13]])
    np.testing.assert_allclose(batch.features, [*map(plain.features, boards)], atol=1e-7)
    np.testing.assert_allclose(batch.targets["policy"], np.where(legal, policy, -1), atol=1e-6)
    np.testing.assert_allclose(batch.targets["margins"], legal * gains / 8, atol=1e-6)
    np.testing.assert_array_equal(batch.weights["policy"][:, 0], policy.any(axis=1))
    np.testing.assert_array_equal(batch.weights["margins"], records["trust"] / 16)
    assert (batch.weights["value"] == 1).all() and 0 < records["proven"].mean() < 1


def test_threads_can_make_batches_at_once(game):
    records, rng = against_random(game, 30)[1], np.random.default_rng(0)
    parts = [rng.choice(records, 30_000) for _ in range(8)]
    with ThreadPoolExecutor(4) as pool:
        batches = list(pool.map(game.batch, parts, [None] * len(parts)))
    for part, batch in zip(parts, batches, strict=True):
        np.testing.assert_equal(batch, game.batch(part, None))


def test_finished_boards_teach_the_value_alone(game):
    records = against_random(game, 100)[1]
    records = records[rules.finished(records["position"])]
    batch = game.batch(records, None)
    assert set(batch.targets["value"][:, 0]) >= {-1, 1} and not batch.weights["policy"].any()
    assert (batch.targets["value"][:, 0] == np.sign(rules.margins(records["position"]))).all()


def test_self_play_covers_both_seats_and_lost_positions_and_follows_the_mix(game):
    worker = new_worker(game, 400, {"self": 1, "champions": 1, "greedy": 2})
    weights = new_trainer(game).network.weights()
    assert worker.play(Job((1,), 0), weights).games == pytest.approx(
        {"self": 200, "greedy": 200}, abs=40
    )
    records, games = worker.play(Job((2,), 0), weights, champion=weights)
    assert games == pytest.approx({"self": 100, "champions": 100, "greedy": 200}, abs=40)
    records = searched(records)
    for side in (0, 1):
        outcomes = records["outcome"][records["position"][:, -1] == side]
        assert len(outcomes) > 0.4 * len(records) and (outcomes < 0).mean() > 0.25


def test_no_record_is_a_position_of_the_suites(game):
    def pits(positions):
        return {row.tobytes() for row in np.delete(positions, [6, 13, 14], axis=1)}

    suites = np.concatenate(
        [find_suite(name, game.engine.variant).states for name in ("solved", "openings")]
    )
    trace, records = against_random(game, 300)
    assert pits(trace.positions) & pits(suites) and not pits(records["position"]) & pits(suites)
    assert held_out(trace.positions, game.engine.variant).mean() < 0.05


def test_td_lambda_adds_later_surprises_as_a_plain_recursion_does():
    game = kalah_game(load_config("smoke", [*PLAIN_LABELS, "kalah.labels.hindsight=0.8"]).kalah)
    trace = against_random(game, 40)[0]
    notes, sides, value = trace.notes, trace.positions[:, -1], trace.notes["value"].copy()
    proven = rules.stones_left(trace.positions) <= 8
    value[proven] = [np.sign(plain.margin(board)) for board in trace.positions[proven, :-1]]

    def expected(row):
        action, after = notes["action"][row], row + 1
        if after == len(notes) or trace.games[after] != trace.games[row] or proven[row]:
            return value[row]
        if not notes["visits"][row, action] or not (proven[after] or notes["visits"][after].any()):
            return value[row]
        sign = 1 if sides[after] == sides[row] else -1
        return value[row] + 0.8 * (sign * expected(after) - notes["values"][row, action])

    found = game.labeller.labels(trace).values
    np.testing.assert_allclose(
        found, np.clip([*map(expected, range(len(notes)))], -1, 1), atol=1e-5
    )
    assert (found != value).sum() > 50 and (found == value)[proven].all()


@pytest.mark.parametrize("target", ["visits", "values"])
def test_the_policys_target_is_either_recipes(target):
    overrides = [f"kalah.labels.policy_target={target}", "kalah.search.noise_weight=0"]
    game = kalah_game(load_config("smoke", overrides).kalah)
    rng, evaluator = np.random.default_rng(0), new_trainer(game).network.evaluate
    notes = game.explorer(evaluator).decide(start := game.engine.start(), rng).notes[0]
    logits = evaluator(game.features(start))[0, :6]
    odds = notes["visits"] if target == "visits" else np.exp(logits / 2 + 5 * notes["values"])
    np.testing.assert_allclose(notes["policy"], odds / odds.sum(), atol=0.01)
