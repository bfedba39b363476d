"""Other boards and the empty-capture rule, through every part that plays."""

import json

import numpy as np
import plain
import pytest
from training import candidate_of, new_trainer, new_worker, playing_by

from actors.loop import play_games
from actors.worker import Job
from cluster.games import for_variant, make_compiler, make_game, read_run_files
from cluster.run.config import checked, load_config
from gate.gate import Gate, GateSettings
from mancala.client.logs import ClientLogReader
from mancala.client.weights import KalahWeights
from mancala.engine.endgames import entries
from mancala.engine.engine import KalahEngine
from mancala.engine.variant import Variant
from mancala.settings import KalahSettings, SearchSettings, shipped_path
from mancala.training.game import kalah_game
from selfplay_common.errors import InputError
from selfplay_rules.playing.review import Reviewer


def small(pits, stones, empty=False):
    search = SearchSettings(simulations=4, gate_simulations=2)
    settings = {"pits": pits, "stones": stones, "empty_capture": empty, "search": search}
    return kalah_game(KalahSettings(**settings, table_megabytes=0.1))


@pytest.mark.parametrize("name", ["kalah-4-1", "kalah-5-3-empty", "kalah-8-8"])
def test_other_boards_play_pass_through_the_gate_and_export(name):
    variant = Variant.named(name)
    game = small(variant.pits, variant.stones, variant.empty_capture)
    candidate = candidate_of(game, new_trainer(game))
    records = new_worker(game, 8).play(Job((1,), 0), candidate.weights).records
    assert (records["position"][:, :-1].sum(axis=1) == variant.total).all() and len(records) > 8

    settings = GateSettings(battery_pairs=2, probes=20, most_pairs=4)
    gate = Gate(game, settings, 0, {}, make_compiler(game))
    champion = gate.judge(candidate, None, {}).files[game.weights_file]
    assert KalahWeights.from_bytes(champion, ".bin").variant.name == name
    assert not gate.judge(candidate, champion, {}).promoted


@pytest.fixture(scope="module")
def game():
    return small(4, 2, empty=True)


@pytest.fixture(scope="module")
def network(game):
    return new_trainer(game).network


def players(game, network):
    files = {"own.bin": game.export(network.weights(), {})[game.weights_file]}
    names = ["random", "greedy", "minimax:2", "rollouts:9", "own.bin"]
    names += [f"{search}:own.bin" for search in ("value:2", "search:9", "alphabeta:2", "puct:9")]
    fixed = [game.opponent(name, files, make_compiler(game)) for name in names]
    return [game.explorer(network.evaluate), game.contender(network.evaluate), *fixed]


def test_every_player_moves_by_the_variants_capture_rule(game, network):
    rng = np.random.default_rng(0)
    for player in players(game, network):
        trace = play_games(game, game.starts(20, rng), [player], np.zeros((20, 2), int), rng)
        after, notes = player.decide(trace.positions, rng)
        telling = 0
        for before, action, found in zip(trace.positions, notes["action"], after, strict=True):
            board, follows = plain.sow(before[:-1], action, empty=True)
            assert tuple(found[:-1]) == (plain.turned(board) if follows == plain.PASSED else board)
            telling += board != plain.sow(before[:-1], action)[0]
        assert telling


@pytest.mark.parametrize("name", ["rollouts:2000", "puct:2000:own.bin", "minimax:12"])
def test_searches_look_ahead_by_the_variants_capture_rule(game, network, name):
    def best(board, empty):
        margins = plain.margins(board, empty)
        outcomes = {action: np.sign(margins[action]) for action in plain.actions(board)}
        return {action for action in outcomes if outcomes[action] == max(outcomes.values())}

    rng = np.random.default_rng(0)
    rows = rng.multinomial(4, np.full(4, 1 / 4), (1500, 2)).tolist()
    boards = {(*own, store, *other, 8 - store) for own, other in rows for store in range(2, 7)}
    telling = sorted(one for one in boards if not best(one, True) & best(one, False))
    files = {"own.bin": game.export(network.weights(), {})[game.weights_file]}
    positions = np.array([[*board, 0] for board in telling], np.uint8)
    notes = game.opponent(name, files, make_compiler(game)).decide(positions, rng).notes
    right = [a in best(one, True) for a, one in zip(notes["action"], telling, strict=True)]
    assert len(right) > 5 and np.mean(right) > 0.8


def test_a_review_replays_and_proves_by_the_variants_capture_rule(network):
    variant, rng, lines, blunders = Variant(4, 1, True), np.random.default_rng(0), [], 0
    for _ in range(30):
        board, side, moves = tuple(variant.start()[0, :-1].tolist()), 0, []
        while plain.actions(board):
            moves.append(int(rng.choice(plain.actions(board))))
            kept = plain.margins(board, True)[moves[-1]]
            blunders += np.sign(kept) < np.sign(plain.margin(board, True))
            board, follows = plain.sow(board, moves[-1], True)
            if follows == plain.PASSED:
                board, side = plain.turned(board), 1 - side
        winner = -1 if board[4] == board[-1] else side ^ (board[4] < board[-1])
        lines.append(json.dumps({"moves": moves, "human_player": 0, "winner": winner}))
    log = ClientLogReader(variant).read({"log": "\n".join(lines).encode()})
    found = Reviewer(playing_by(network.evaluate, KalahEngine(variant))).review(log)
    assert not log.problems and len(found.mistakes) == blunders > 0


def test_the_match_decides_alone_where_the_solver_cannot_reach(monkeypatch):
    game = small(6, 6)
    weak = candidate_of(game, new_trainer(game))
    weights = game.adopt(shipped_path("champion").read_bytes())
    outputs = make_compiler(game, "float32")(weights)(weak.features)
    strong = weak._replace(weights=weights, outputs=outputs)
    monkeypatch.setattr("gate.gate.composite", lambda measurements: 0.5)
    gate = Gate(game, GateSettings(battery_pairs=2, probes=2000), 0, {}, make_compiler(game))
    verdict = gate.judge(strong, game.export(weak.weights, {})[game.weights_file], {})
    assert verdict.promoted and "score" not in verdict.reason
    assert 0.5 < verdict.measurements["agreement/value"] <= 1


@pytest.mark.parametrize("pits", [4, 5, 6, 7, 8])
def test_the_table_is_the_largest_within_its_budget(pits):
    stones = kalah_game(KalahSettings(pits=pits, stones=8, table_megabytes=50)).engine.table_stones
    assert entries(pits, stones) <= 50e6 < entries(pits, stones + 1)


@pytest.mark.parametrize("setting", ["pits=3", "pits=9", "stones=0", "stones=9", "empty_capture=2"])
def test_a_variant_past_the_limits_is_refused_by_name(setting):
    with pytest.raises(InputError, match=f"kalah.{setting.replace('=', ' is ')}"):
        checked({}, [f"kalah.{setting}"])


def test_a_preset_loses_only_the_shipped_opponents_of_other_variants():
    said, config = [], load_config("default", ["kalah.empty_capture=true"])
    fitted = for_variant(config, game := make_game(config), said.append)
    assert fitted.selfplay.opponents == {"self": 0.9, "minimax:3": 0.05} and "ppo" in said[0]
    assert fitted.gate.battery == config.gate.battery[:-1] and read_run_files(game, fitted) == {}
    usual = load_config()
    assert for_variant(usual, make_game(usual), pytest.fail) is usual

    alone = load_config("default", ["kalah.empty_capture=true", "selfplay.opponents={ppo=1}"])
    with pytest.raises(InputError, match="plays kalah-6-4, not kalah-6-4-empty"):
        read_run_files(game, for_variant(alone, game, pytest.fail))
