import math

import numpy as np
import pytest
from training import candidate_of, new_trainer, train

from cluster.games import make_compiler
from cluster.report import render
from cluster.run import ladder
from cluster.run.config import checked
from cluster.run.directory import RunDirectory
from gate.gate import Gate, GateSettings, LadderEntry
from gate.ratings import Pairing, fit_ratings


def test_two_players_are_as_far_apart_as_the_elo_formula_says():
    elo, error, *lead = fit_ratings([Pairing("a", "b", 5000, 0.75)], "b")["a"]
    assert elo == pytest.approx(400 * math.log10(3), abs=0.1)
    assert lead == [elo, error]
    slope = 400 / math.log(10) / (0.75 * 0.25)
    assert error == pytest.approx(1.96 * slope * math.sqrt(0.75 * 0.25 / 10_000), rel=0.01)


def test_intervals_hold_the_true_ratings_of_a_simulated_ladder_95_times_in_100():
    rng, truth, held = np.random.default_rng(0), [0, 150, 260, 330, 380, 400, 410, 415, 420], []
    led = []
    for _ in range(300):
        pairings = []
        for new in range(1, len(truth)):
            for old in ladder.rivals(range(new)):
                chance = 1 / (1 + 10 ** ((truth[old] - truth[new]) / 400))
                pairings.append(Pairing(str(new), str(old), 64, rng.binomial(128, chance) / 128))
        found = fit_ratings(pairings, "0")
        held += [abs(found[str(n)].elo - truth[n]) <= found[str(n)].margin_of_error for n in (1, 8)]
        upper, lower = list(found)[:2]
        truly = truth[int(upper)] - truth[int(lower)]
        led.append(abs(found[upper].lead - truly) <= found[upper].lead_margin_of_error)
        assert found[upper].lead_margin_of_error < found[upper].margin_of_error
    assert 0.92 < np.mean(held) < 0.98 and np.mean(led) > 0.9


def test_sweeps_and_strangers_have_finite_ratings():
    sweeps = [Pairing(str(number + 1), str(number), 10_000, 1.0) for number in range(20)]
    found = fit_ratings([*sweeps, Pairing("x", "y", 10, 0.5)], "0")
    assert (
        np.isfinite([one[:2] for one in found.values()]).all()
        and found["x"].margin_of_error > 10_000
    )
    assert [name for name in found if name.isdigit()] == [str(n) for n in range(20, -1, -1)]


def test_champions_and_fixed_opponents_are_ranked_by_their_games(kalah, tmp_path):
    settings = GateSettings(battery=["random", "minimax:3"], battery_pairs=24, probes=200)
    gate, run = Gate(kalah, settings, 0, {}, make_compiler(kalah)), RunDirectory(tmp_path / "run")
    with run.claimed():
        run.begin(checked({}))
    rivals, met = {}, frozenset()
    for number, trainer in enumerate([new_trainer(kalah), train(kalah, rounds=8)], start=1):
        candidate, name = candidate_of(kalah, trainer), ladder.champion_name(number)
        verdict = gate.judge(candidate, None, {})
        pairings = gate.place(candidate, verdict, LadderEntry(name, rivals, met))
        files = verdict.files | {ladder.FILE: ladder.encode_pairings(pairings)}
        run.promote(files, {"steps": number, "score": 0.5})
        rivals = {name: verdict.files[kalah.weights_file]}
        met |= {frozenset(one[:2]) for one in pairings}

    played = [one[:2] for one in ladder.read_pairings(run)]
    assert played.count(("random", "minimax:3")) == played.count(("champion 2", "champion 1")) == 1
    found = ladder.ratings(run)
    assert found["champion 1"][:2] == (0, 0) and "champion 2" not in ladder.ratings(run, 1)
    assert found["champion 2"].elo > found["champion 1"].elo > found["random"].elo
    page = render([run])
    assert "Champions&#39; Elo" in page and f">{found['champion 2'].elo:,.0f}</td>" in page

    (run.promotion(1) / ladder.FILE).write_text("{")
    assert set(ladder.ratings(run)) == set(found)
    (run.promotion(2) / ladder.FILE).unlink()
    assert ladder.ratings(run) == {} and "Rating ladder" not in render([run])
