"""What shared code relies on, for every game."""

from importlib import import_module

import numpy as np
import pytest
import torch
from toy import Pig
from training import candidate_of, new_trainer, new_worker, train

from actors.loop import play_games
from actors.worker import Job, SelfPlaySettings, Worker
from backgammon.engine.lines import Turns, to_lines
from cluster.games import make_compiler
from cluster.registration import registrations
from cluster.run.config import load_config
from gate.export import checked_export
from gate.match import play_pairs
from selfplay_common.errors import InputError
from selfplay_rules.engine.position_files import encode_starts

GAMES = {game.name: game.make for game in registrations() if not game.trained_by}


@pytest.fixture(scope="module", params=["toy", *GAMES])
def game(request):
    return Pig() if request.param == "toy" else GAMES[request.param](load_config("smoke"))


@pytest.fixture(scope="module")
def trainer(game):
    return train(game, rounds=24 if game.name == "connect4" else 8)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def random_player(game):
    return game.opponent("random", {}, make_compiler(game))


def test_starts_are_varied_and_openings_distinct(game, rng):
    starts, openings = game.starts(200, rng), game.openings(50, rng)
    assert not game.finished(starts).any() and not game.finished(openings).any()
    assert len({row.tobytes() for row in starts}) > 100
    assert len({row.tobytes() for row in openings}) == 50


def test_games_end_and_the_seats_share_one_point(game, rng):
    trace = play_games(
        game, game.starts(50, rng), [random_player(game)], np.zeros((50, 2), int), rng
    )
    assert game.finished(trace.finals).all()
    first, second = (game.points(trace.finals, np.full(50, seat)) for seat in (0, 1))
    assert (first + second == 1).all() and 0 < first.mean() < 1


def test_each_player_moves_only_for_its_own_seat(game, rng):
    seating, starts = rng.permuted(np.tile([0, 1], (30, 1)), axis=1), game.starts(30, rng)
    trace = play_games(game, starts, [random_player(game)] * 2, seating, rng)
    assert (trace.players == seating[trace.games, game.movers(trace.positions)]).all()
    firsts = np.unique(trace.games, return_index=True)[1]
    assert (np.diff(trace.games) >= 0).all() and (trace.positions[firsts] == starts).all()


def test_a_player_leaves_its_positions_unchanged(game, trainer, rng):
    starts = game.starts(20, rng)
    starts.flags.writeable = False
    after, notes = game.explorer(trainer.network.evaluate).decide(starts, rng)
    assert after.shape == starts.shape and len(notes) == 20
    assert all(one.tobytes() != other.tobytes() for one, other in zip(after, starts, strict=True))


def test_records_become_batches_that_fit_the_layout(game, trainer, rng):
    records = new_worker(game).play(Job((1,), 0), trainer.network.weights()).records
    records.flags.writeable = False  # As they arrive from Ray.
    batch = game.batch(records, rng)
    assert records.dtype == game.record and batch.features.shape == (
        len(records),
        game.layout.inputs,
    )
    for head in game.layout.heads:
        size = batch.options.shape[1] if head.loss == "options" else head.size
        assert batch.targets[head.name].shape == (len(records), size)
        assert np.isfinite(batch.targets[head.name]).all() and (batch.weights[head.name] >= 0).all()


def test_a_job_depends_on_its_id_alone(game, trainer):
    def play(*job):
        worker = new_worker(game, 16, {"self": 1, "random": 1})
        return worker.play(Job(job, 0), trainer.network.weights()).records.tobytes()

    assert play(1, 7) == play(1, 7) != play(2, 7)


def start_file(game, rng):
    """A few positions that self-play would not begin from, and a file of them."""
    games = play_games(game, game.starts(9, rng), [random_player(game)], np.zeros((9, 2), int), rng)
    late = games.positions[np.flatnonzero(np.diff(games.games)) - 2]
    if game.name == Pig.name:
        return late, late.tobytes()
    if game.name == "backgammon":
        turns = Turns(late["board"], late["dice"], np.ones(len(late), np.int8))
        data = "\n".join(map(str, to_lines(turns).tolist())).encode()
        assert (game.read_starts(data)["board"] == late["board"]).all()
        return game.read_starts(data), data
    if game.name == "connect4":
        lines = ["4444 3333 2", "1234567 7654321", "77 66 11 22 44"]
        return game.read_starts(data := "\n".join(lines).encode()), data
    late = game.engine.distinct(late, rng)
    return late, encode_starts(game.notation, late)


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_a_share_of_games_start_from_a_file_with_the_learner_to_move(
    game, trainer, rng, monkeypatch, share
):
    given, data = start_file(game, rng)
    settings = SelfPlaySettings(
        games=200, opponents={"random": 1}, start_file="f", start_share=share
    )
    monkeypatch.setattr(game, "records", lambda trace, rng: trace)
    worker = Worker(game, settings, 0, {"f": data}, make_compiler(game))
    trace = worker.play(Job((0,), 0), trainer.network.weights()).records
    known = {position.tobytes() for position in given}
    firsts = np.unique(trace.games, return_index=True)[1]
    drawn = [row for row in firsts if trace.positions[row].tobytes() in known]
    assert len(drawn) == pytest.approx(200 * share, abs=80 * share * (1 - share))
    assert (trace.players[drawn] == 0).all()
    assert len({trace.positions[row].tobytes() for row in drawn}) == (len(known) if share else 0)


@pytest.mark.parametrize("data", [b"", b"junk"])
def test_a_start_file_with_no_positions_is_refused(game, data):
    with pytest.raises(InputError):
        game.read_starts(data)


def test_an_export_reproduces_the_trained_network(game, trainer):
    candidate = candidate_of(game, trainer)
    data = checked_export(game, candidate, {})[game.weights_file]
    reloaded = make_compiler(game, "float32")(game.load(data))
    np.testing.assert_allclose(reloaded(candidate.features), candidate.outputs, atol=1e-3)


def test_mlflow_can_open_an_export(game, trainer, tmp_path):
    path = tmp_path / game.weights_file
    path.write_bytes(game.export(trainer.network.weights(), {})[path.name])
    assert callable(import_module(game.serving_module)._load_pyfunc(str(path)).predict)


def test_an_export_can_start_a_network_that_computes_the_same(game, trainer):
    candidate, network = candidate_of(game, trainer), new_trainer(game, seed=1).network
    network.load(game.adopt(game.export(candidate.weights, {})[game.weights_file]))
    np.testing.assert_allclose(network.evaluate(candidate.features), candidate.outputs, atol=1e-3)
    network.adapt_to(torch.tensor(candidate.features))
    np.testing.assert_allclose(network.evaluate(candidate.features), candidate.outputs, atol=1e-3)


def test_training_beats_the_untrained_network(game, trainer, rng):
    trained, untrained = (
        game.contender(one.network.evaluate) for one in (trainer, new_trainer(game))
    )
    assert play_pairs(game, trained, untrained, game.openings(150, rng), rng).points.mean() > 0.55
    shares = game.probes(100, rng).measure(trainer.network.evaluate)
    assert shares and all(0.6 < share <= 1 for name, share in shares.items() if "agreement" in name)


def test_an_unknown_opponent_is_refused(game):
    with pytest.raises(InputError, match="unknown opponent 'nobody'"):
        game.opponent_files("nobody")


def test_a_pair_of_games_mirrors_the_dice(rng):
    game = Pig()
    timid = game.opponent("timid", {}, None)
    assert (
        play_pairs(game, timid, timid, game.openings(100, rng), rng).points.sum(axis=1) == 1
    ).all()
