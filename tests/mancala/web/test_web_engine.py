"""The page's rules, features, networks and search, in a real Chromium."""

from functools import cache

import client_data
import numpy as np
import plain
import pytest
from web_page import CHAMPION, START, random_model

from mancala.client.forward import forward
from mancala.client.weights import KalahWeights
from mancala.engine.rules import stones_left
from mancala.engine.variant import Variant
from mancala.settings import shipped_path

IMPORTS = """
    const rules = await import("./rules.js");
    const { Encoder } = await import("./features.js");
    const { fetchWeights } = await import("./weights.js");
    const { createNetwork } = await import("./network.js");
    const { Search } = await import("./search.js");
    const { choose, LEVELS } = await import("./levels.js");
"""


@pytest.fixture
def script(page, url):
    """Runs JavaScript with the page's modules at hand."""
    page.browser.get(url + "blank.html")
    return lambda body, *arguments: page.run(IMPORTS + body, *arguments)


def test_rules_and_features_match_every_row_of_the_clients_vectors(script):
    rows = client_data.rows("vectors")
    found = script(
        """
        const encoder = new Encoder({ pits: 6, stones: 4 });
        return args[0].map(([pockets, side]) => {
            const board = rules.viewOf({ board: Uint8Array.from(pockets), side: 0 }, side);
            const moves = rules.legalActions(board).map((action) => {
                const { after, follows, sown } = rules.play({ board, side }, action, {});
                const over = follows === rules.OVER;
                return {
                    action,
                    pockets: [...rules.viewOf(after, 0)],
                    in_store: sown.at(-1) === 6,
                    next: over ? null : after.side,
                    winner: over ? rules.winnerOf(after) : null,
                };
            });
            return { moves, features: [...encoder.encode(board)] };
        });
        """,
        [(row["pockets"], row["side"]) for row in rows],
    )
    assert len(found) == 600
    assert [row["moves"] for row in found] == [row["moves"] for row in rows]
    features = np.array([row["features"] for row in found], np.float32)
    np.testing.assert_array_equal(features, client_data.column("vectors", "features", np.float32))


def outputs(script, file, boards, simd=True):
    """(n, pits + 1): logits, then the value."""
    body = """
        const network = createNetwork(await fetchWeights(args[0]), { simd: args[2] });
        const rows = args[1].map((board) => {
            const { logits, value } = network.evaluate(Uint8Array.from(board));
            return [...logits, value];
        });
        return [network.simd, rows];
    """
    used, rows = script(body, file, boards, simd)
    assert used == simd
    return np.array(rows)


@pytest.mark.parametrize("simd", [True, False])
def test_outputs_match_every_row_of_the_clients_vectors(script, simd):
    boards = client_data.positions("vectors")[:, :-1].tolist()
    for name in client_data.MODELS:
        rows = [row["models"][name] for row in client_data.rows("vectors")]
        expected = [[*row["logits"], row["value"]] for row in rows]
        found = outputs(script, f"{name}.gz", boards, simd)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)


def test_the_champion_and_another_variant_match_numpy(script):
    rng = np.random.default_rng(0)
    champion = KalahWeights.load(shipped_path("champion"))
    for file, model in ((CHAMPION, champion), ("kalah-8-8.gz", random_model(Variant(8, 8, True)))):
        total, pockets = model.variant.total, model.variant.pockets
        boards = rng.multinomial(total, rng.dirichlet(np.full(pockets, 0.7), 100)).tolist()
        rows = [plain.features(board, model.variant.empty_capture) for board in boards]
        expected = np.column_stack(forward(model, np.array(rows)))
        np.testing.assert_allclose(outputs(script, file, boards), expected, rtol=0, atol=2e-4)


def think(script, file, boards, level):
    """`level` is a name, or limits."""
    body = """
        const weights = await fetchWeights(args[0]);
        const search = new Search(createNetwork(weights), weights.variant);
        const level = typeof args[2] === "string" ? LEVELS[args[2]] : args[2];
        return args[1].map((board) => choose(search, Uint8Array.from(board), level));
    """
    return script(body, file, boards, level)


@cache
def solved():
    return client_data.whole_suite()


def solved_rows(least, most, count):
    """Indices of critical rows with that many stones in play."""
    stones, outcomes = stones_left(solved().states), solved().outcomes
    critical = np.nanmin(outcomes, axis=1) < np.nanmax(outcomes, axis=1)
    return np.flatnonzero(critical & (least <= stones) & (stones <= most))[:count]


@pytest.mark.parametrize("file", ["v2_32x2.gz", "no_value.gz"])
def test_endgames_are_played_exactly_whatever_the_network(script, file):
    rows = solved_rows(4, 13, 40)
    boards = solved().states[rows, :-1].tolist()
    results = think(script, file, boards, {"milliseconds": 60_000})
    assert len(results) == 40
    for result, margins in zip(results, client_data.suite_margins()[rows], strict=True):
        assert result["low"] == result["high"] == margins[result["action"]] == np.nanmax(margins)


@pytest.mark.parametrize(
    ("file", "weight"), [(CHAMPION, 0.7), ("ppo.gz", 0.5), ("v2_32x2.gz", 0), ("no_value.gz", 0.7)]
)
def test_a_win_by_two_is_valued_on_the_models_own_scale(script, file, weight):
    board = [0, 0, 0, 0, 0, 1, 24, 0, 0, 0, 0, 0, 1, 22]
    (result,) = think(script, file, [board], {"simulations": 4})
    assert result["value"] == pytest.approx(1 - weight + weight * np.tanh(0.2))


def test_endgames_are_played_exactly_under_empty_capture(script):
    rng = np.random.default_rng(0)
    rows = rng.multinomial(3, np.full(8, 1 / 8), (20, 2)).tolist()
    boards = [[*own, 61, *other, 61] for own, other in rows]
    results = think(script, "kalah-8-8.gz", boards, {"milliseconds": 60_000})
    assert [result["low"] for result in results] == [plain.margin(one, True) for one in boards]
    assert any(plain.margin(one, True) != plain.margin(one) for one in boards)


def test_a_proven_win_is_played_while_a_better_one_is_known_to_exist_but_not_found(script):
    body = """
        const { bestEdge } = await import("./search.js");
        const edges = [
            { action: 0, low: -4, high: 8, visits: 9, value: 0.5 },
            { action: 1, low: 2, high: 2, visits: 1, value: 0.4 },
        ];
        return bestEdge({ edges, low: 6, high: 6, utility: Math.sign }).action;
    """
    assert script(body) == 1


def test_the_solver_finds_the_suites_margins(script):
    rows = solved_rows(14, 20, 40)
    body = """
        const solver = new (await import("./solver.js")).Solver({ pits: 6 });
        return args[0].map((board) => {
            const known = { board: Uint8Array.from(board), low: -48, high: 48 };
            solver.narrow(known, Infinity);
            return [known.low, known.high];
        });
    """
    found = script(body, solved().states[rows, :-1].tolist())
    assert found == [
        [margin] * 2 for margin in np.nanmax(client_data.suite_margins()[rows], axis=1)
    ]


def test_a_search_cut_short_claims_only_true_bounds(script):
    rows = solved_rows(15, 28, 60)
    results = think(script, CHAMPION, solved().states[rows, :-1].tolist(), {"milliseconds": 8})
    assert len(results) == 60
    for result, margins in zip(results, client_data.suite_margins()[rows], strict=True):
        assert result["low"] <= np.nanmax(margins) <= result["high"]
        assert all(m["low"] <= margins[m["action"]] <= m["high"] for m in result["moves"])


def test_higher_levels_keep_the_best_result_more_often(script):
    rows = solved_rows(16, 44, 150)
    outcomes, shares = solved().outcomes[rows], []
    for level in ("beginner", "club", "expert"):
        results = think(script, CHAMPION, solved().states[rows, :-1].tolist(), level)
        chosen = outcomes[np.arange(len(rows)), [result["action"] for result in results]]
        shares.append(np.mean(chosen == np.nanmax(outcomes, axis=1)))
    assert shares[0] < shares[1] < shares[2] and shares[2] > 0.92


def test_levels_below_full_think_alike_after_any_search_and_on_any_device(script):
    body = """
        const weights = await fetchWeights("v2_32x2.gz");
        const network = createNetwork(weights);
        const boards = args[0].map((board) => Uint8Array.from(board));
        const levels = ["beginner", "casual", "club", "expert"].map((name) => LEVELS[name]);
        const think = (search, board) => levels.map((level) => search().think(board, level));
        const unused = () => new Search(network, weights.variant);
        const fresh = boards.map((board) => think(unused, board));

        const used = unused();
        for (const board of boards) used.think(board, { milliseconds: 60_000, simulations: 150 });
        const after = boards.map((board) => think(() => used, board));
        // A device so slow that a minute passes between any two looks at the clock.
        let clock = 0;
        performance.now = () => (clock += 60_000);
        return [fresh, after, boards.map((board) => think(() => used, board))];
    """
    rows = [*solved_rows(8, 13, 3), *solved_rows(30, 44, 3)]
    fresh, after, slow = script(body, [START, *solved().states[rows, :-1].tolist()])
    assert fresh == after == slow
    assert [result["simulations"] for result in fresh[0]] == [0, 0, 8, 64]
