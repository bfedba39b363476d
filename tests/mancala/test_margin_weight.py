"""A model records the scale of its values, and every search scores endings on that scale."""

import math
from dataclasses import replace

import client_data
import numpy as np
import pytest
from training import new_trainer

import selfplay
from cluster.games import make_compiler, make_game
from cluster.run.config import load_config
from cluster.run.directory import RunDirectory
from gate.match import stored_player
from mancala.client.weights import KalahWeights
from mancala.lookup import find_model
from mancala.training.game import game_of
from selfplay.kalah import KalahModel
from selfplay_common import formats

WIN_BY_TWO = [0, 0, 0, 0, 0, 1, 24, 0, 0, 0, 0, 0, 1, 22]
"""The only move banks the last stone, and the game ends 25 to 23."""


def worth(weight):
    return pytest.approx(1 - weight + weight * math.tanh(2 / 10))


@pytest.fixture(scope="module")
def config():
    return load_config("classic", ["network.width=32", "network.blocks=1"])


@pytest.fixture(scope="module")
def classic(config):
    game = make_game(config)
    return game.export(new_trainer(game).network.weights(), {})


@pytest.mark.parametrize("suffix", formats.SUFFIXES)
def test_a_classic_model_counts_any_win_as_one_in_every_format(classic, suffix, tmp_path):
    (source := tmp_path / "a.npz").write_bytes(classic["mancala_weights.npz"])
    selfplay.convert(source, target := tmp_path / f"b{suffix}")
    assert formats.decode(target.read_bytes(), suffix)[1]["margin_weight"] == "0.0"
    assert selfplay.load_model(target).analyse(WIN_BY_TWO, simulations=4).values[5] == 1


def test_a_file_that_records_none_has_the_scale_of_whoever_made_it():
    for model, weight in [("champion", 0.7), ("ppo", 0.5), (KalahModel(client_data.model()), 0)]:
        assert selfplay.load_model(model).analyse(WIN_BY_TWO).values[5] == worth(weight)


def test_a_setting_names_the_scale_only_of_a_file_that_records_none(config):
    older, newer = find_model("champion"), find_model("ppo")
    worths = [game_of(one, config.kalah).engine.utility(2) for one in (older, newer)]
    assert worths == [worth(0), worth(0.5)]


def test_a_promotion_that_records_none_has_the_scale_of_its_run(config, classic, tmp_path):
    model = KalahWeights.from_bytes(classic["mancala_weights.bin"], ".bin")
    older = replace(model, strings={"format_version": "1", "variant": "kalah-6-4"})
    (run := RunDirectory(tmp_path)).begin(config)
    run.promote({"mancala_weights.bin": older.to_bytes(".bin")}, {"steps": 0, "score": 0})
    assert (older.margin_weight, find_model(str(tmp_path)).margin_weight) == (0.7, 0)


def test_each_model_of_a_match_has_its_own_scale_whichever_is_named_first(classic):
    model = KalahWeights.from_bytes(classic["mancala_weights.bin"], ".bin")
    pair = KalahModel(model), KalahModel(model.on_scale(1))
    # On one scale the two would play the same games from both seats, and split every pair.
    one, other = (selfplay.match(*order, pairs=64) for order in (pair, pair[::-1]))
    assert one.score != 0.5 and one.score + other.score == pytest.approx(1)


def test_a_stored_rival_plays_as_in_the_run_that_trained_it(config, classic, kalah):
    data, rng = classic["mancala_weights.bin"], np.random.default_rng
    compiler, positions = make_compiler(kalah), kalah.starts(64, rng(0))
    positions[:, :6], positions[:, 7:13] = rng(0).integers(1, 3, (2, 64, 6)) * [0, 0, 0, 0, 1, 1]
    positions[:, 6] = 21
    positions[:, 13] = 27 - positions[:, :6].sum(axis=1) - positions[:, 7:13].sum(axis=1)
    network = compiler(kalah.load(data))
    players = stored_player(kalah, data, compiler), make_game(config).contender(network)
    stored, own, foreign = (
        player.decide(positions, rng(0)).notes["action"].tolist()
        for player in (*players, kalah.contender(network))
    )
    assert stored == own != foreign


@pytest.mark.parametrize("text", ["", "half", "nan", "1.5", "-0.1"])
def test_a_bad_margin_weight_is_refused(text):
    with pytest.raises(selfplay.InputError, match="margin_weight is"):
        replace(client_data.model(), strings={"margin_weight": text})
