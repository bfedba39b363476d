import client_data
import numpy as np
import plain
import pytest
from training import playing_by

from cluster.games import make_compiler, read_opponents
from gate.match import play_pairs
from mancala.client.forward import evaluator_of, forward
from mancala.engine import rules
from mancala.engine.engine import KalahEngine
from mancala.engine.variant import Variant
from mancala.training.probes import tactical_moves
from selfplay_common.errors import InputError
from selfplay_rules.training.opponents import KINDS

V1, V2 = (str(client_data.model_path(name)) for name in ("v1_14_split", "v2_32x2"))


def opponent(kalah, name):
    return kalah.opponent(name, read_opponents(kalah, [name]), make_compiler(kalah, "float32"))


def actions(kalah, name, positions):
    return opponent(kalah, name).decide(positions, np.random.default_rng(0)).notes["action"]


@pytest.mark.parametrize(
    ("stronger", "weaker"),
    [
        ("greedy", "random"),
        ("minimax:4", "greedy"),
        ("rollouts:200", "greedy"),
        ("value:3:ppo", "minimax:1"),
        ("search:32:ppo", "policy:ppo"),
    ],
)
def test_opponents_rank_as_expected(kalah, stronger, weaker):
    rng = np.random.default_rng(0)
    players = opponent(kalah, stronger), opponent(kalah, weaker)
    assert play_pairs(kalah, *players, kalah.openings(50, rng), rng).points.mean() > 0.65


def test_greedy_banks_the_most_at_once(kalah):
    positions = client_data.positions("moves")
    for position, action in zip(positions, actions(kalah, "greedy", positions), strict=True):
        stores = {one: plain.sow(position[:-1], one)[0][6] for one in plain.actions(position[:-1])}
        assert stores[action] == max(stores.values())


def test_a_weights_file_plays_as_it_does_in_the_client(kalah):
    positions, rows = client_data.positions("moves"), client_data.rows("moves")
    assert actions(kalah, V2, positions).tolist() == [row["policy"] for row in rows]
    searched = actions(kalah, f"puct:50:{V2}", positions)
    assert (searched == [row["puct"]["50"]["action"] for row in rows]).mean() > 0.98
    searched = actions(kalah, f"alphabeta:2:{V2}", positions)
    assert searched.tolist() == [row["alphabeta"]["2"]["action"] for row in rows]


def test_a_v1_file_plays_its_top_legal_logit(kalah):
    positions = client_data.positions("vectors")
    logits = np.array(
        [row["models"]["v1_14_split"]["logits"] for row in client_data.rows("vectors")]
    )
    going = ~rules.finished(positions)
    expected = np.where(rules.legal(positions), logits, -np.inf).argmax(axis=1)
    assert (actions(kalah, V1, positions[going]) == expected[going]).all()


def test_minimax_over_a_value_agrees_with_a_plain_version():
    model, positions = client_data.model(), client_data.positions("moves")[:25]

    engine = KalahEngine(Variant(), margin_weight=0)

    def value(board, action, depth):
        after, follows = plain.sow(board, action)
        if follows == plain.OVER:
            return np.sign(after[6] - after[13])
        sign, after = (-1, plain.turned(after)) if follows == plain.PASSED else (1, after)
        if depth == 1:
            return sign * forward(model, np.array([plain.features(after)]))[1][0]
        return sign * max(value(after, reply, depth - 1) for reply in plain.actions(after))

    found = KINDS["value"].score(playing_by(evaluator_of(model), engine), 2)(positions, None)
    for scores, position in zip(found, positions, strict=True):
        for action in plain.actions(position[:-1]):
            assert scores[action] == pytest.approx(value(position[:-1], action, 2), abs=1e-4)


def test_a_move_is_called_a_capture_when_it_takes_from_the_other_row():
    positions = client_data.positions("vectors")
    captures = tactical_moves(positions, Variant())["capture"]
    for board, found in zip(positions[:, :-1].tolist(), captures, strict=True):
        for action in plain.actions(board):
            after, follows = plain.sow(board, action)
            if follows != plain.OVER:
                last = plain.last_pocket(board, action)
                assert found[action] == (last < 6 and after[last] == 0)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("minimax", "unknown opponent"),
        ("minimax:0", "1 to 12"),
        ("minimax:2:ppo", "unknown opponent"),
        ("value:2", "unknown opponent"),
        ("alphabeta:2", "unknown opponent"),
        ("alphabeta:9:ppo", "1 to 8"),
        ("missing.bin", "missing.bin: No such file"),
    ],
)
def test_a_bad_opponent_is_refused(kalah, name, cause):
    with pytest.raises(InputError, match=cause):
        opponent(kalah, name)
