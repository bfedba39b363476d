"""Features, the bear-off table, pruning, expectimax and labels, against slow plain versions."""

import sys
from functools import cache
from itertools import product

import numpy as np
import plain_backgammon as plain
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from plain_backgammon import board_of

from actors.loop import play_games
from backgammon.cube.analyst import CubeAnalyst
from backgammon.cube.stakes import CUBELESS
from backgammon.engine import bearoff, ranking, rules
from backgammon.engine.features import features, trait
from backgammon.engine.outcomes import equities
from backgammon.engine.plays import Plays
from backgammon.engine.positions import advanced, openings, positions_of
from backgammon.engine.search import Expectimax
from backgammon.loading import load_model
from backgammon.settings import BackgammonSettings
from backgammon.training import records
from backgammon.training.game import Backgammon
from backgammon.training.players import NOTE
from backgammon.weights import SHIPPED, BackgammonWeights
from cluster.games import make_compiler
from gate.match import play_pairs
from learner.training import option_scores
from selfplay_common.errors import InputError
from selfplay_common.seam import Trace

THROWS = list(product(range(1, 7), repeat=2))
GAME = Backgammon(BackgammonSettings())


@pytest.fixture(scope="module")
def network():
    return make_compiler(GAME, "float32")(load_model(SHIPPED["champion"]).arrays)


@pytest.fixture(scope="module")
def trace(network):
    rng = np.random.default_rng(0)
    return play_games(
        GAME, openings(20, rng), [GAME.explorer(network)], np.zeros((20, 2), int), rng
    )


def flipped(board):
    return (board[27], *(-count for count in board[24:0:-1]), board[26], board[25], board[0])


@settings(max_examples=60)
@given(plain.boards())
def test_features_are_the_same_from_either_side_and_count_shots(board):
    own, other = features(np.array([board, flipped(board)]))
    np.testing.assert_array_equal(own[:236], np.roll(other[:236], 118))
    assert own[trait("pips")] * 100 == pytest.approx(board[:26].clip(min=0) @ np.arange(26))
    hits = sum(any(end[26] > board[26] for end in plain.ways(board, dice)) for dice in THROWS)
    # The feature ignores that a play may have to use the other die in a way that misses.
    assert hits <= round(own[trait("hits")] * 24) <= hits + 6


@pytest.mark.parametrize(
    ("distance", "shots"), [(1, 11), (4, 15), (6, 17), (8, 6), (11, 2), (13, 0)]
)
def test_shots_are_those_of_the_textbook_table(distance, shots):
    board = board_of({20: 1}, {25 - 20 + distance: 1})
    assert features(board[None])[0, trait("hits")] * 24 == pytest.approx(shots)


@cache
def ends_of(home, dice):
    return [end[:7] for end in plain.ways(home + (0,) * 21, dice)]


@cache
def chance_to_win(board):
    if board[27] == 15:
        return 0
    ends = (ends_of(board[:7], tuple(sorted(dice))) for dice in THROWS)
    return np.mean(
        [max(1 - chance_to_win(flipped(end + board[7:])) for end in some) for some in ends]
    )


@settings(max_examples=8)
@given(*[st.dictionaries(st.integers(1, 6), st.just(1), min_size=2, max_size=3)] * 2)
def test_small_bear_offs_are_exact(own, other):
    board = board_of(own, other)
    found = bearoff.outcomes(board[None])[0]
    assert found[2] == pytest.approx(chance_to_win(tuple(board.tolist())), abs=1e-5)
    assert found[2] + found[3] == pytest.approx(1)


@pytest.mark.parametrize(
    ("own", "other"),
    [({6: 5, 5: 5, 4: 5}, {6: 4, 5: 5, 3: 6}), ({2: 2, 1: 2}, {6: 15}), ({6: 15}, {3: 3, 1: 1})],
)
def test_large_bear_offs_and_gammons_agree_with_playing_them_out(network, own, other):
    rng, boards = np.random.default_rng(0), np.tile(board_of(own, other), (4000, 1))
    starts = positions_of(boards, rng.integers(2**64, size=len(boards), dtype=np.uint64))
    games = play_games(GAME, starts, [GAME.contender(network)], np.zeros((4000, 2), int), rng)
    won = 6 * GAME.points(games.finals, np.zeros(4000)) - 3
    assert equities(bearoff.outcomes(boards[:1]))[0] == pytest.approx(
        won.mean(), abs=float(won.std()) / 18
    )


@pytest.mark.parametrize(
    ("loser", "points"),
    [({6: 14}, 1), ({6: 14, 18: 1}, 2), ({6: 14, 19: 1}, 3), ({6: 14, 25: 1}, 3)],
)
def test_gammons_and_backgammons(network, loser, points):
    final = positions_of(board_of(loser, {})[None], np.ones(1, np.uint64))
    assert 6 * GAME.points(final, np.ones(1))[0] - 3 == pytest.approx(points)
    assert equities(Expectimax(network).outcomes(final["board"]))[0] == -points


def test_the_dice_are_fair_and_do_not_depend_on_the_plays():
    starts = openings(36_000, np.random.default_rng(0))
    plays = rules.legal_plays(starts["board"], starts["dice"])
    one, other = (
        advanced(starts, plays.codes[at]) for at in (plays.starts[:-1], plays.starts[1:] - 1)
    )
    counts = np.unique(one["dice"], axis=0, return_counts=True)[1]
    assert len(counts) == 36 and np.abs(counts - 1000).max() < 120
    assert (one["dice"] == other["dice"]).all() and np.not_equal(*starts["dice"].T).all()


@given(st.lists(st.lists(st.integers(0, 5), min_size=1), min_size=1), st.integers(1, 6))
def test_top_is_a_stable_sort_cut_short(groups, most):
    scores = np.concatenate(groups).astype(np.float32)
    plays = Plays(np.cumsum([0, *map(len, groups)]), np.arange(len(scores), dtype=np.uint32))
    found, _ = plays.top(scores, most, margin=2)
    for at, group in enumerate(groups):
        order = sorted(range(len(group)), key=lambda place: -group[place])[:most]
        kept = [plays.starts[at] + place for place in order if group[place] >= max(group) - 2]
        assert found.codes[found.starts[at] : found.starts[at + 1]].tolist() == kept


@given(plain.boards(), plain.dice)
def test_a_plays_score_is_the_worth_of_its_result_in_search_and_in_training(board, dice):
    worths = np.random.default_rng(0).normal(size=(1, ranking.OUTPUTS)).astype(np.float32)

    def worth(end):
        places = [4 * at + min(level, 3) for at in range(26) for level in range(end[at])]
        hits = [103 + at for at in range(1, 25) if board[at] == -1 != end[at]]
        return worths[0, places + hits].sum()

    plays = rules.legal_plays(board[None], np.array([dice]))
    expected = [worth(end) - worth(board) for end in rules.results(board[None], plays)]
    np.testing.assert_allclose(ranking.scores(board[None], worths, plays), expected, atol=1e-4)
    terms = torch.tensor(ranking.terms(board[None], plays.codes[None]))
    np.testing.assert_allclose(option_scores(torch.tensor(worths), terms)[0], expected, atol=1e-4)


def test_expectimax_agrees_with_a_plain_version(network, trace):
    engine = Expectimax(network)

    def best(board, dice, value):
        return max(-value(flipped(end)) for end in plain.ways(board, dice))

    @cache
    def estimate(board):
        return equities(engine.outcomes(np.array([board], np.int8)))[0]

    def deeper(board):
        return (
            estimate(board)
            if board[27] == 15
            else np.mean([best(board, d, estimate) for d in THROWS])
        )

    some = trace.positions[~bearoff.covered(trace.positions["board"])]
    some = some[rules.legal_plays(some["board"], some["dice"]).counts == 3][::12]
    found = equities(engine.choose(some["board"], some["dice"], plies=1, keep=0).outcomes)
    expected = [best(one["board"], one["dice"], deeper) for one in some]
    assert len(some) > 1 and found == pytest.approx(expected, abs=1e-3)


def test_pruning_values_fewer_boards_and_loses_little(network, trace):
    rows, some = [], trace.positions[::25]
    engine = Expectimax(lambda inputs: rows.append(len(inputs)) or network(inputs))
    pruned, few = engine.choose(some["board"], some["dice"], 1, 10), sum(rows)
    full = engine.choose(some["board"], some["dice"], 1, 0)
    assert sum(rows) - few > 3 * few
    assert np.abs(equities(full.outcomes) - equities(pruned.outcomes)).mean() < 0.01


def test_two_plies_value_a_tenth_of_the_boards_and_lose_little(network, trace):
    counts = rules.legal_plays(trace.positions["board"], trace.positions["dice"]).counts
    rows, some = [], trace.positions[(counts > 3) & (counts < 12)][::30]
    engine = Expectimax(lambda inputs: rows.append(len(inputs)) or network(inputs))
    pruned, few = engine.choose(some["board"], some["dice"], 2), sum(rows)
    full = engine.choose(some["board"], some["dice"], 2, keep=0)
    assert len(some) > 4 and sum(rows) - few > 10 * few
    assert pruned.outcomes.sum(axis=1) == pytest.approx(1, abs=1e-4)
    assert np.abs(equities(full.outcomes) - equities(pruned.outcomes)).mean() < 0.01
    one_by_one = [CubeAnalyst(engine, 2).plays(one["board"], one["dice"], CUBELESS) for one in some]
    found = [ranked.scores[0] for ranked in one_by_one]
    assert found == pytest.approx(equities(pruned.outcomes), abs=1e-4)


def test_labels_carry_later_surprises_back_but_not_past_an_opponent_or_a_game():
    notes = np.zeros(5, NOTE)
    for name, wins in (("expected", [0.5, 0.4, 0, 0.6, 0.1]), ("after", [0.5, 0.3, 0, 0.7, 0.2])):
        notes[name][:, 2], notes[name][:, 3] = wins, 1 - np.array(wins)
    trace = Trace(np.array([0, 0, 0, 0, 1]), None, notes, np.array([0, 0, 1, 0, 0]), None)
    found = records.labels(trace, 0.5)[[0, 1, 3, 4], 2]
    assert found == pytest.approx([0.5 + 0.5 * (0.6 - 0.5), 0.4, 0.6, 0.1])


def test_pruned_labels_are_on_average_those_of_the_full_search(network, trace):
    board, rng = trace.positions["board"][8], np.random.default_rng(0)
    positions = positions_of(np.tile(board, (36, 1)), np.ones(36, np.uint64))
    positions["dice"] = THROWS
    explorer = Backgammon(BackgammonSettings(label_keep=1)).explorer(network)
    found = explorer.decide(positions, rng).notes["expected"].mean(axis=0)
    assert found == pytest.approx(Expectimax(network).outcomes(board[None], 1, 0)[0], abs=1e-4)


def test_no_probe_is_ever_recorded():
    boards = GAME.probes(500, np.random.default_rng(0)).boards
    positions, none = positions_of(boards, np.ones(500, np.uint64)), np.zeros(500, int)
    assert not len(records.records(Trace(none, positions, np.zeros(500, NOTE), none, None), 0.5))


@pytest.mark.parametrize(
    ("stronger", "weaker", "least"),
    [
        ("heuristic", "random", 1.5),
        ("policy", "heuristic", 0.3),
        ("champion", "pubeval", 0.4),
        ("gnubg", "pubeval", 0.3),
    ],
)
def test_opponents_are_as_strong_as_they_should_be(stronger, weaker, least):
    if weaker == "pubeval":
        pytest.importorskip("gnubg_nn")
    rng = np.random.default_rng(0)
    players = (GAME.opponent(name, {}, make_compiler(GAME)) for name in (stronger, weaker))
    assert 6 * play_pairs(GAME, *players, openings(200, rng), rng).points.mean() - 3 > least


def test_an_engine_that_is_not_installed_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gnubg_nn", None)
    with pytest.raises(InputError, match=r"gnubg:1: .*pip install --pre gnubg-nn"):
        GAME.opponent("gnubg:1", {}, None)


def test_self_play_can_begin_with_the_plays_of_the_shipped_policy(trace):
    weights, rng = GAME.adopt(SHIPPED["policy"].read_bytes()), np.random.default_rng(0)
    far_from_the_table = trace.positions["board"][:, 7:26].clip(min=0).sum(axis=1) > 4
    some = trace.positions[far_from_the_table][:300]
    ours = GAME.contender(BackgammonWeights("value", weights).layers).decide(some, rng).positions
    assert (ours == GAME.opponent("policy", {}, None).decide(some, rng).positions).mean() > 0.99
