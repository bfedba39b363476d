import numpy as np
import pytest
from training import candidate_of, new_trainer, train

from cluster.games import make_compiler
from gate.export import checked_export
from gate.gate import Gate, GateSettings
from gate.statistics import SequentialTest
from mancala.client.scores import score
from mancala.engine import rules
from mancala.engine.held_out import held_out
from mancala.engine.solver import Solver
from selfplay_common.arrays import network_from
from selfplay_common.errors import RunError
from selfplay_rules.engine.suite import Suite

SETTINGS = GateSettings(
    battery=["random", "greedy"], battery_pairs=8, probes=600, round_pairs=32, most_pairs=96
)


def pass_rate(chances, trials=1000):
    """Of simulated default matches whose pairs score 0, 1/4 ... 1 with these chances."""
    rng, settings, passes = np.random.default_rng(0), GateSettings(), 0
    for _ in range(trials):
        test = SequentialTest(settings.false_promotions)
        for _ in range(settings.most_pairs // settings.round_pairs):
            test.add(rng.choice(5, settings.round_pairs, p=chances) / 4)
            if test.decided:
                break
        passes += test.result.passed
    return passes / trials


@pytest.mark.parametrize(
    "chances",
    [
        [0.25, 0, 0.5, 0, 0.25],
        [0.05, 0.1, 0.7, 0.1, 0.05],
        [0.5, 0, 0, 0, 0.5],
        [0.1, 0, 0.7, 0.2, 0],
    ],
)
def test_an_equal_model_passes_at_most_one_match_in_twenty(chances):
    assert pass_rate(chances) <= 0.05


def test_a_model_that_scores_55_percent_nearly_always_passes():
    assert pass_rate([0.05, 0.1, 0.6, 0.1, 0.15], 200) > 0.95


@pytest.fixture(scope="module")
def gate(kalah):
    return Gate(kalah, SETTINGS, 0, {}, make_compiler(kalah))


@pytest.fixture(scope="module")
def weak(kalah):
    return candidate_of(kalah, new_trainer(kalah))


@pytest.fixture(scope="module")
def strong(kalah):
    return candidate_of(kalah, train(kalah, rounds=8))


def exported(kalah, candidate):
    return kalah.export(candidate.weights, {})[kalah.weights_file]


def test_the_first_candidate_is_measured_and_promoted(gate, weak):
    verdict = gate.judge(weak, None, {})
    assert set(verdict.files) == {
        f"mancala_weights.{end}" for end in ("npz", "bin", "bin.gz", "safetensors")
    }
    assert {name for name in verdict.measurements if not name.startswith("by_stones_left/")} == {
        *(f"battery/{name}/seat_{seat}" for name in SETTINGS.battery for seat in (0, 1)),
        *(f"tactics/{theme}" for theme in ("capture", "chain", "avoid_capture")),
        "agreement/value",
        "agreement/policy",
        "score",
    }


def test_agreement_by_stones_left_is_that_of_those_positions_and_costs_no_pass(kalah, strong):
    probes, evaluator, rows = (
        kalah.probes(600, np.random.default_rng(0)),
        make_compiler(kalah)(strong.weights),
        [],
    )
    found = probes.measure(lambda features: rows.append(len(features)) or evaluator(features))
    assert sum(rows) == len(probes.suite)

    def agreement(first, last):
        positions, outcomes = probes.suite.states, probes.suite.outcomes
        stones = positions[:, :6].sum(axis=1) + positions[:, 7:13].sum(axis=1)
        kept = (first <= stones) & (stones <= last)
        part = Suite(positions[kept], outcomes[kept])
        scores = score(network_from(evaluator), part, kalah.engine.variant, simulations=0)
        return pytest.approx((scores.value, scores.policy))

    assert (found["agreement/value"], found["agreement/policy"]) == agreement(0, 48)
    for first, last in [(13, 16), (17, 20)]:
        band = (found[f"by_stones_left/{head}/{first}-{last}"] for head in ("value", "policy"))
        assert tuple(band) == agreement(first, last)
    assert "by_stones_left/policy/01-04" not in found  # Too few positions to say.


def test_only_the_stronger_model_is_promoted(kalah, gate, weak, strong):
    assert gate.judge(strong, exported(kalah, weak), {}).promoted
    refused = gate.judge(weak, exported(kalah, strong), {})
    assert not refused.promoted and refused.reason.endswith("the candidate is clearly weaker")
    assert not gate.judge(strong, exported(kalah, strong), {}).promoted


def test_a_better_score_without_the_match_is_not_enough(kalah, weak, strong):
    brief = Gate(kalah, SETTINGS.model_copy(update={"most_pairs": 2}), 0, {}, make_compiler(kalah))
    verdict = brief.judge(strong, exported(kalah, weak), {})
    assert " beats " in verdict.reason and verdict.match.pairs == 2 and not verdict.promoted
    assert verdict.reason.endswith("over 2 pairs: the test ran out of pairs before it could decide")


def test_the_last_weights_play_on_until_the_match_decides(kalah, weak, strong):
    brief = Gate(kalah, SETTINGS.model_copy(update={"most_pairs": 2}), 0, {}, make_compiler(kalah))
    verdict = brief.judge(strong, exported(kalah, weak), {}, is_last=True)
    assert verdict.promoted and 2 < verdict.match.pairs <= 32


@pytest.mark.parametrize("score, promoted", [(0.9, True), (0.897, True), (0.8, False)])
def test_only_a_clearly_lower_score_overrules_a_won_match(
    kalah, weak, strong, score, promoted, monkeypatch
):
    scores = iter([score, 0.9])
    monkeypatch.setattr("gate.gate.composite", lambda measurements: next(scores))
    gate = Gate(kalah, SETTINGS, 0, {}, make_compiler(kalah))
    verdict = gate.judge(strong, exported(kalah, weak), {})
    assert verdict.match.passed and verdict.promoted == promoted


def test_a_match_stops_when_its_time_is_up(kalah, gate, strong):
    assert gate.judge(strong, exported(kalah, strong), {}, seconds=0).match.pairs == 32


def test_an_export_that_differs_from_the_trained_network_is_stopped(kalah, strong):
    transposed = strong.weights | {"res0_w1": strong.weights["res0_w1"].T}
    with pytest.raises(RunError, match="differs from the trained network"):
        checked_export(kalah, strong._replace(weights=transposed), {})


def test_the_gate_uses_no_position_of_the_suites(kalah):
    rng = np.random.default_rng(0)
    for positions in (kalah.probes(500, rng).suite.states, kalah.openings(500, rng)):
        assert len(positions) > 200 and not held_out(positions, kalah.engine.variant).any()


def test_openings_are_closer_to_level_than_starts(kalah, table):
    rng, solver = np.random.default_rng(0), Solver(table)
    openings, starts = kalah.openings(200, rng), kalah.starts(200, rng)
    imbalance = [np.abs(solver.minimax(one, 5).max(axis=1)).mean() for one in (openings, starts)]
    assert imbalance[0] < 0.6 * imbalance[1] and rules.stones_left(openings).mean() > 32
