import pytest
from training import candidate_of, new_trainer, new_worker

from actors.worker import Job
from cluster.games import make_compiler
from gate.gate import Gate, GateSettings
from mancala.game import Kalah
from mancala.model import Model
from mancala.settings import KalahSettings, SearchSettings


@pytest.mark.parametrize(("pits", "stones"), [(4, 1), (5, 3), (8, 8)])
def test_other_boards_play_pass_through_the_gate_and_export(pits, stones):
    search = SearchSettings(simulations=4, gate_simulations=2)
    game = Kalah(KalahSettings(pits=pits, stones=stones, table_megabytes=0.1, search=search))
    candidate = candidate_of(game, new_trainer(game))
    records = new_worker(game, 8).play(Job((1,), 0), candidate.weights).records
    assert (records["position"][:, :-1].sum(axis=1) == 2 * pits * stones).all() and len(records) > 8

    settings = GateSettings(battery_pairs=2, probes=20, most_pairs=4)
    gate = Gate(game, settings, 0, {}, make_compiler(game))
    champion = gate.judge(candidate, None, {}).files[game.weights_file]
    assert Model.from_bytes(champion, ".bin").variant.name == f"kalah-{pits}-{stones}"
    assert not gate.judge(candidate, champion, {}).promoted
