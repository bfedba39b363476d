import json

import client_data
import numpy as np
import pytest
from command import refusal
from live import shrunk, training
from mlflow.artifacts import download_artifacts
from training import new_trainer, new_worker

from actors.worker import Job
from cluster.games import make_game
from cluster.run import ladder
from cluster.run.config import load_config
from cluster.run.directory import RunDirectory
from cluster.tracking.store import connect
from cluster.warm_start import warm_start
from learner.learner import as_tensors
from learner.settings import settings_of
from learner.training import Trainer
from mancala.client.forward import forward
from mancala.client.weights import KalahWeights
from mancala.engine.features import features
from mancala.engine.variant import Variant
from mancala.training.transfer import transferred
from selfplay_common.errors import InputError

V2 = client_data.model_path("v2_32x2")


def check_same_view(small, large):
    """The larger variant's extra stones are in the stores, half in each."""
    positions = client_data.positions("vectors")
    fuller = positions.copy()
    fuller[:, [6, 13]] += (large.variant.total - small.variant.total) // 2
    expected = np.column_stack(forward(small, features(positions, small.variant)))
    found = np.column_stack(forward(large, features(fuller, large.variant)))
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("stones", [4, 5, 8])
def test_a_transferred_model_sees_the_same_pits_and_margin_alike(stones):
    model, variant = KalahWeights.load(V2), Variant(6, stones)
    check_same_view(model, KalahWeights.from_weights(transferred(model, variant), variant))


def started(*overrides):
    config = load_config("default", overrides)
    return warm_start(config, overrides, make_game(config))


def test_a_run_takes_the_models_shape_with_an_exports_repeated_units_undone(tmp_path, kalah):
    weights = new_trainer(kalah).network.weights()
    KalahWeights.from_weights(weights, kalah.engine.variant).save(own := tmp_path / "own.npz")
    for model, shape in ((V2, (32, 2, 256)), (own, (32, 1, 32))):
        config, found = started(f"init={json.dumps(str(model))}")
        assert (config.network.width, config.network.blocks, config.network.head_width) == shape
    assert all(np.allclose(found[name], weights[name]) for name in weights)


@pytest.mark.parametrize(("width", "blocks"), [(64, 2), (32, 3), (41, 4)])
def test_a_grown_model_begins_alike_and_its_new_units_can_part(width, blocks):
    sizes = f"network.width={width}", f"network.blocks={blocks}"
    config, weights = started(f"init={json.dumps(str(V2))}", *sizes)
    small = KalahWeights.load(V2)
    large = KalahWeights.from_weights(weights, small.variant)
    assert config.network == settings_of(weights, make_game(config).layout)
    assert (config.network.width, config.network.blocks) == (width, blocks)
    check_same_view(small, large)
    assert len(np.unique(weights["value_w1"], axis=0)) == width


def test_a_run_that_grew_its_model_and_stored_nothing_grows_it_again(tmp_path):
    config, weights = started(f"init={json.dumps(str(V2))}", "network.width=64")
    (run := RunDirectory(tmp_path)).begin(config)
    again, found = warm_start(run.config(), [], make_game(config), run)
    assert again == config and all(np.array_equal(found[name], weights[name]) for name in weights)


@pytest.mark.parametrize("source", ["smoke", "connect4"])
def test_a_resumed_run_grows_its_network_and_trains_every_new_unit(tmp_path, source):
    sizes = ["network.width=16", "network.blocks=1", "network.head_width=16", "learner.device=cpu"]
    sizes += ["kalah.table_megabytes=0", "kalah.labels.solve_stones=0"]
    (run := RunDirectory(tmp_path)).begin(config := load_config(source, sizes))
    larger = run.config(["network.width=48", "network.blocks=2", "network.head_width=32"])
    assert run.changes(larger)["network.width"] == (16, 48)
    with pytest.raises(InputError, match=r"network\.blocks = 1, not 0"):
        run.changes(run.config(["network.width=48", "network.blocks=0"]))

    game, rng = make_game(config), np.random.default_rng(0)
    small, large = (Trainer(game.layout, c.network, c.learner, 0) for c in (config, larger))
    records = new_worker(game, 16).play(Job((0,), 0), small.network.weights()).records
    small.network.adapt_to((batch := as_tensors(game.batch(records, rng))).features)
    before = [float(small.step(batch, 0).sum()) for _ in range(30)][-1]
    large.restore(small.state())
    found, expected = (one.network.evaluate(batch.features.numpy()) for one in (large, small))
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert [float(large.step(batch, 0).sum()) for _ in range(60)][-1] < before
    assert np.linalg.matrix_rank(large.network.weights()["res0_w1"][:, 16:]) == 32


def test_a_presets_model_can_be_unset():
    assert load_config("kalah66").init and load_config("kalah66", ["init="]).init is None


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["init=ppo"], "ppo: this is a v1 network"),
        (["init=champion", "kalah.pits=8"], "kalah-8-4 needs one of 8 pits"),
        (["init=champion", "network.blocks=1"], "network.blocks cannot be 1: champion has"),
        (["init=champion", "network.width=30"], "30: champion has .* none can shrink"),
        (["init=nowhere.bin"], "nowhere.bin"),
    ],
)
def test_weights_that_cannot_serve_are_refused(overrides, cause):
    with pytest.raises(InputError, match=cause):
        started(*overrides)


@pytest.mark.long
def test_a_variant_trains_from_the_clients_model_keeps_a_ladder_and_resumes(tmp_path):
    """It is the `kalah66` preset, shrunk."""
    (model := tmp_path / "mine.bin").write_bytes(V2.read_bytes())
    options = shrunk({"network.blocks": 2, "kalah.empty_capture": "true"})
    with training(tmp_path, "kalah66", "--init", model, *options) as live:
        steps = live.reach(lambda status: status["promotions"] > 1)["steps"]
        live.interrupt()
    first = KalahWeights.load(live.run.promotion(1) / "mancala_weights.bin")
    expected = transferred(KalahWeights.load(V2), first.variant)
    assert first.variant.name == "kalah-6-6-empty" and live.run.promotion_facts(1)["steps"] == 0
    assert all(np.array_equal(first.arrays[name], expected[name]) for name in expected)

    model.unlink()
    command = "train", "--run-dir", live.run.path, "--init", "champion"
    assert "init = " in refusal(*command, cwd=tmp_path)
    records = live.run.status()["records"] + 5000
    with training(
        tmp_path, "kalah66", "--init", model, *options, "--set", f"records={records}"
    ) as live:
        assert live.process.wait(240) == 0
    assert "Resuming" in live.output and live.run.status()["steps"] > steps

    ratings = ladder.ratings(live.run)
    assert ratings["champion 2"].elo > ratings["champion 1"].elo
    store = connect(uri := f"sqlite:///{tmp_path}/mlflow.db")
    run_id = store.get_model_version_by_alias("kalah-6-6-empty", "champion").run_id
    low, elo, high = (
        store.get_metric_history(run_id, f"ladder/{one}") for one in ("low", "elo", "high")
    )
    assert len(elo) == len(live.run.promotions()) and low[-1].value < elo[-1].value < high[-1].value
    with open(
        download_artifacts(run_id=run_id, artifact_path="ladder.json", tracking_uri=uri)
    ) as file:
        assert [row["player"] for row in json.load(file)["ratings"]] == list(ratings)
