"""`selfplay evaluate` for a Kalah model: the gate's measurements, or a suite's scores."""

from dataclasses import asdict, replace
from typing import Any

from cluster.display import building
from cluster.games import make_compiler, read_opponents
from cluster.run.config import Config
from gate.gate import Gate
from mancala.client.player import ClientPlayer
from mancala.training.game import Kalah
from mancala.training.suite import alphabeta_score, read_suite, score
from selfplay_common.arrays import Evaluator


def gate_scores(game: Kalah, evaluator: Evaluator, config: Config) -> dict[str, Any]:
    """What the gate of `config` would measure."""
    battery = list(filter(game.suits, config.gate.battery))
    files = read_opponents(game, battery)
    with building("the endgame table") as report:
        game.prepare(report)
    settings = config.gate.model_copy(update={"battery": battery})
    compiler = make_compiler(game, config.cluster.precision)
    return Gate(game, settings, config.seed, files, compiler).measure(evaluator)


def suite_scores(client: ClientPlayer, source: str, depth: int) -> dict[str, Any]:
    model, network = client.model, client.network
    suite = read_suite(source, model.variant)
    if model.has_value:
        scores = score(network, suite, model.variant)
        share = alphabeta_score(network, suite, model.variant, depth)
    else:  # The client never searches with such a model.
        alone = score(network, suite, model.variant, simulations=0)
        scores, share = replace(alone, value=None, value_rows=0), None
    rows = 0 if share is None else scores.policy_rows
    found = asdict(scores) | {"alphabeta": share, "alphabeta_depth": depth, "alphabeta_rows": rows}
    if client.setting.given:
        critical = suite.critical()
        right = suite.is_best(critical, client.actions(suite.positions[critical]))
        found["client"] = float(right.mean()) if len(right) else None
        found |= {"client_rows": len(right), "client_plays": client.manner}
    return found
