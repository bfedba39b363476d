"""Kalah's exported rules, networks, search and solver."""

import gzip
from functools import cache

import client_data
import numpy as np
import plain
import pytest
from exports import in_node, named, site_of
from web_page import random_model, small_files

from mancala.client.weights import KalahWeights
from mancala.engine.rules import stones_left
from mancala.engine.variant import Variant
from mancala.model import KalahModel
from selfplay_rules.exporting.check import TOLERANCES
from selfplay_rules.exporting.runtime import Wasm

CHOOSE = "return Promise.all(args[0].map((board) => player.choose([...board, 0], args[1])))"


def test_the_rules_match_every_row_of_the_clients_vectors():
    rows = client_data.rows("vectors")
    body = """
        return args[0].map((position) => player.legal(position).map((action) => {
            const after = player.move(position, action);
            const winner = { 1: 0, 0: -1, "-1": 1, null: null }[player.result(after)];
            return { action, pockets: after.slice(0, -1), next: player.mover(after), winner };
        }));
    """
    found = in_node(small_files(), body, [[*row["pockets"], row["side"]] for row in rows])
    keys = "action", "pockets", "next", "winner"
    assert len(found) == 600
    assert found == [[{key: move[key] for key in keys} for move in row["moves"]] for row in rows]


def test_a_board_that_no_game_could_have_is_refused():
    start, body = (
        [4, 4, 4, 4, 4, 4, 0] * 2,
        "try { player.legal(one) } catch (e) { return e.message }",
    )
    boards = [[*start, 2], [200, *start[1:], 0], [0] * 6 + [24] + start[:7] + [0]]
    found = in_node(small_files(), f"return args.map((one) => {{ {body} }})", *boards)
    assert ["malformed" in message for message in found] == [True] * 3


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.long] * ("v1" in x)) for x in client_data.MODELS]
)
def test_features_and_outputs_match_the_clients_vectors(name, monkeypatch):
    rows = [row for row in client_data.rows("vectors") if row["moves"]]
    monkeypatch.setitem(TOLERANCES, "int8", 0)  # So that it is carried in float32.
    files = site_of(KalahModel(client_data.model(name)))
    player = Wasm(files[named(files, "plain")])
    player.load(gzip.decompress(files[named(files, "weights")]))
    features, outputs = np.zeros((len(rows), 56), np.float32), np.zeros((len(rows), 7), np.float32)
    for row, found in zip(rows, features, strict=True):
        player("features", np.array([*row["pockets"], row["side"]], np.uint8), found)
    np.testing.assert_array_equal(features, np.array([row["features"] for row in rows], np.float32))
    player("evaluate", features, len(rows), outputs)
    outputs[:, -1] = np.tanh(outputs[:, -1])
    expected = [
        [*row["models"][name]["logits"], np.clip(row["models"][name]["value"], -1, 1)]
        for row in rows
    ]
    np.testing.assert_allclose(outputs, expected, rtol=0, atol=1e-4)


@cache
def solved():
    return client_data.whole_suite()


def solved_rows(least, most, count):
    """Indices of critical rows with that many stones in play."""
    stones, outcomes = stones_left(solved().states), solved().outcomes
    critical = np.nanmin(outcomes, axis=1) < np.nanmax(outcomes, axis=1)
    return np.flatnonzero(critical & (least <= stones) & (stones <= most))[:count]


def choices(files, rows, **budget):
    return in_node(files, CHOOSE, solved().states[rows, :-1].tolist(), budget)


def test_endgames_are_played_exactly_whatever_the_network():
    rows = np.concatenate([solved_rows(4, 13, 40), solved_rows(14, 20, 40)])
    found = choices(small_files(), rows, milliseconds=60_000)
    for choice, margins in zip(found, client_data.suite_margins()[rows], strict=True):
        assert choice["bounds"] == [margins[choice["action"]]] * 2 == [np.nanmax(margins)] * 2


def test_a_search_cut_short_claims_only_true_bounds_and_keeps_to_them():
    rows = solved_rows(15, 28, 60)
    found = choices(small_files(), rows, milliseconds=8)
    assert any("bounds" in choice for choice in found)
    for choice, margins in zip(found, client_data.suite_margins()[rows], strict=True):
        low, high = (
            sign * 99 if x is None else x
            for x, sign in zip(choice.get("bounds", [None] * 2), (-1, 1), strict=True)
        )
        assert low <= np.nanmax(margins) <= high
        assert low <= 0 or margins[choice["action"]] > 0


def test_a_win_by_two_is_valued_on_the_models_own_scale():
    board = [0, 0, 0, 0, 0, 1, 24, 0, 0, 0, 0, 0, 1, 22]
    for files, weight in ((site_of("champion"), 0.7), (small_files(), 0)):
        (choice,) = in_node(files, CHOOSE, [board], {"simulations": 4})
        assert choice["value"] == pytest.approx(1 - weight + weight * np.tanh(0.2))


def test_higher_levels_keep_the_best_result_more_often():
    rows = solved_rows(16, 44, 150)
    outcomes, shares = solved().outcomes[rows], []
    for level in ("easy", "medium", "hard"):
        found = [
            choice["action"] for choice in choices(site_of("champion"), rows, level=level, seed=1)
        ]
        shares.append(np.mean(outcomes[np.arange(len(rows)), found] == np.nanmax(outcomes, axis=1)))
    assert shares[0] < shares[1] < shares[2] and shares[2] > 0.92


@pytest.mark.long
def test_endgames_are_played_exactly_under_empty_capture():
    rows = np.random.default_rng(0).multinomial(3, np.full(8, 1 / 8), (20, 2)).tolist()
    boards = [[*own, 61, *other, 61] for own, other in rows]
    files = site_of(KalahModel(random_model(Variant(8, 8, True))))
    found = in_node(files, CHOOSE, boards, {"milliseconds": 60_000})
    assert [choice["bounds"][0] for choice in found] == [plain.margin(one, True) for one in boards]
    assert any(plain.margin(one, True) != plain.margin(one) for one in boards)


@pytest.mark.long
def test_a_network_with_no_value_head_is_valued_by_the_stores():
    shared = client_data.model("v1_32_shared")
    arrays = {name: array for name, array in shared.arrays.items() if "value" not in name}
    files, board = (
        site_of(KalahModel(KalahWeights(arrays, shared.strings))),
        [2, 0, 0, 0, 0, 0, 16, 6, 6, 6, 2, 2, 2, 6],
    )
    (choice,) = in_node(files, CHOOSE, [board], {"simulations": 1})
    assert choice["value"] == pytest.approx(0.3 + 0.7 * np.tanh(1.3), abs=1e-4)  # It takes 3.
