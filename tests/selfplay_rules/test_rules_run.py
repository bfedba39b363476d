"""Real runs of a user's file of rules."""

import shutil

import hosts
import numpy as np
import pytest
from command import refusal, wait_for
from live import training
from rules_games import NETWORK, NOUGHTS, SOLO, TOWER

import selfplay
from cluster.tracking.store import connect

QUICK = {"network.width": 32, "network.blocks": 1, "learner.batch": 256, "selfplay.games": 64}
QUICK |= {"gate.interval_seconds": 3, "gate.round_pairs": 32, "gate.most_pairs": 32}
OPTIONS = [word for key in QUICK for word in ("--set", f"{key}={QUICK[key]}")]


def test_a_file_of_rules_trains_registers_serves_and_reports(tmp_path, monkeypatch):
    import mlflow.pyfunc

    uri = f"sqlite:///{tmp_path}/mlflow.db"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    (rules := tmp_path / "my game.py").write_text(NOUGHTS)
    overrides = QUICK | {"records": 30_000}
    run = selfplay.train(rules, run_dir=tmp_path / "run", overrides=overrides, quiet=True)
    assert run.status().restarts == 0 and run.status().state == "finished"
    assert {"self", "random", "minimax:2", "rollouts:16"} <= set(
        run.status().details["games_by_opponent"]
    )
    assert selfplay.match(run.champion, "random").score > 0.7
    assert "my game.py (sha256" in selfplay.report(run).path.read_text()

    rules.write_text(f"{NOUGHTS}\nSTAKES = 2")
    assert "(STAKES was 1); `selfplay train FILE --init" in refusal(
        "train", rules, "--run-dir", run.path, cwd=tmp_path
    )
    assert connect(uri).search_model_versions("name = 'my-game'")
    expected = run.champion.predict(["a1", "a1 b2"]).value
    shutil.rmtree(run.path)
    registered = "models:/my-game@champion"
    with pytest.raises(selfplay.InputError, match="--rules stored"):
        selfplay.load_model(registered).predict("a1")
    served = mlflow.pyfunc.load_model(registered).predict(["a1", "a1 b2"])["value"]
    loaded = selfplay.load_model(registered, rules="stored").predict(["a1", "a1 b2"]).value
    np.testing.assert_allclose([served, loaded], [expected] * 2, atol=1e-6)


@pytest.mark.long
@pytest.mark.parametrize(
    "arguments",
    [
        ["connect4", "--set", "network.kind=conv"],
        ["connect4", "--set", f"network.module={NETWORK}"],
        ["openspiel:dots_and_boxes"],
    ],
    ids=["conv", "module", "openspiel"],
)
def test_it_promotes_and_resumes(tmp_path, arguments):
    with training(tmp_path, *arguments, *OPTIONS) as live:
        before = live.reach(lambda status: status["promotions"])
        live.interrupt()
    with training(tmp_path) as live:
        after = live.goes_on()
        live.interrupt()
    assert after["steps"] > before["steps"] and after["restarts"] == 0
    model = selfplay.open_run(live.run.path, rules="stored").champion
    assert selfplay.match(model, "random", pairs=20).score > 0.6


@pytest.mark.long
def test_the_rules_reach_a_node_that_cannot_see_their_file(tmp_path):
    if reason := hosts.obstacle():
        pytest.skip(reason)
    with hosts.site(tmp_path) as site:
        site.start_head()
        site.join(site.host(), cpus=2)
        (rules := site.head.home / "noughts.py").write_text(NOUGHTS)
        with site.training(rules, *OPTIONS) as live:
            wait_for(lambda: live.run.exists)
            rules.unlink()
            status = live.reach(lambda now: now["promotions"])
            live.interrupt()
    assert status["restarts"] == 0 and (live.run.champion / "rules.py").read_text() == NOUGHTS


@pytest.mark.long
@pytest.mark.parametrize("text", [TOWER, SOLO], ids=["three seats", "solo"])
def test_a_game_with_dice_trains_resumes_after_an_edit_serves_and_sweeps(
    tmp_path, monkeypatch, text
):
    import mlflow.pyfunc

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    for records, words in ((20_000, ""), (30_000, "# A comment.\n")):
        (rules := tmp_path / "tower.py").write_text(words + text)
        overrides = QUICK | {"records": records}
        run = selfplay.train(rules, run_dir=tmp_path / "run", overrides=overrides, quiet=True)
        assert run.status().restarts == 0 and run.status().state == "finished"
    # A game has at most four moves, so this opponent is perfect, and even it wins little.
    perfect = selfplay.match("minimax:4", "random", game=rules, pairs=4000).score
    found = selfplay.match(run.champion, "random", pairs=4000).score
    assert found - 0.5 > (perfect - 0.5) / 2
    assert ("Mean score" in selfplay.report(run).path.read_text()) == (text == SOLO)
    served = mlflow.pyfunc.load_model("models:/tower@champion").predict(["hi", "lo add"])
    np.testing.assert_allclose(
        served["scores"], run.champion.predict(["hi", "lo add"]).scores, atol=1e-4
    )
    vary, overrides = {"rules.simulations": [2, 20]}, QUICK | {"records": 5000}
    swept = selfplay.sweep(
        rules, vary=vary, seeds=1, overrides=overrides, run_dir=tmp_path / "sweep", quiet=True
    )
    assert len(swept.results) == 2
