"""`selfplay evaluate`: the gate's measurements, a suite's scores or a match, for any model."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from actors.game import Player
from cluster.display import building
from cluster.games import make_compiler, read_opponents
from cluster.models import find_opponent
from cluster.run.config import Config
from gate.gate import Gate
from gate.match import score_pairs
from mancala.client.forward import evaluator_of
from mancala.client.model import Model
from mancala.client.player import ClientPlayer
from mancala.lookup import game_of
from mancala.training.game import runnable
from mancala.training.suite import alphabeta_score, read_suite, score


def evaluate(
    model: Model, config: Config, suite: str | None, against: str | None, pairs: int, depth: int = 2
) -> dict[str, Any]:
    """Score a model on `suite` and in a match `against` an opponent, whichever are given.

    With neither, measure what the gate of `config` would.
    """
    game, found = game_of(model, config.kalah), dict[str, Any]()
    compiler = make_compiler(game, config.cluster.precision)
    evaluator = compiler(dict(model.arrays)) if model.version == 2 else evaluator_of(model)
    opponent = None if against is None else find_opponent(game, against, compiler)
    if suite is not None:
        # The client's own precision, whatever the config asks of the fast path.
        network = runnable(model, make_compiler(game, "float32"))
        found |= _suite_scores(ClientPlayer(model, network, config.kalah.client), suite, depth)
    if opponent is not None:
        player: Player = game.contender(evaluator)
        if config.kalah.client.given:
            player = ClientPlayer(model, runnable(model, compiler), config.kalah.client)
        rng = np.random.default_rng(config.seed)
        found |= {"against": against, **score_pairs(game, player, opponent, pairs, rng)}
    if suite is None and against is None:
        battery = list(filter(game.suits, config.gate.battery))
        files = read_opponents(game, battery)
        with building("the endgame table") as report:
            game.prepare(report)
        settings = config.gate.model_copy(update={"battery": battery})
        found |= Gate(game, settings, config.seed, files, compiler).measure(evaluator)
    return found


def _suite_scores(client: ClientPlayer, source: str, depth: int) -> dict[str, Any]:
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
