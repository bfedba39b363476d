"""A model's scores on a suite of solved positions: alone, and in the client's searches."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from mancala.client.alphabeta import client_alphabeta
from mancala.client.player import ClientPlayer
from mancala.client.puct import client_puct
from mancala.engine.engine import KalahEngine
from mancala.engine.held_out import BUILT_IN, SMALL_ENDGAME, suite_path
from mancala.engine.notation import KalahNotation
from mancala.engine.rules import stones_left
from mancala.engine.variant import Variant
from selfplay_common.arrays import Network
from selfplay_common.errors import InputError
from selfplay_rules.engine.position_files import read_suite
from selfplay_rules.engine.suite import Suite, share


@dataclass(frozen=True)
class Scores:
    """Shares from 0 to 1, None where there was no row to score, and the rows behind them."""

    value: float | None
    """Of the rows that are not draws, those where the value has the outcome's sign."""
    policy: float | None
    """Of the rows whose actions differ in outcome, those where the top legal logit is a best."""
    puct: float | None
    """Of the same rows, those where the client's PUCT chooses a best action."""
    value_rows: int
    policy_rows: int
    puct_rows: int


def find_suite(source: Path | str, variant: Variant) -> Suite:
    """A built-in suite by its name, or a file."""
    notation = KalahNotation(KalahEngine(variant))
    if (own := BUILT_IN.get(source := str(source))) is None:
        if not Path(source).exists():
            raise InputError(f"{source}: no such file; built-in suites are {', '.join(BUILT_IN)}")
        return read_suite(notation, source)
    if variant != own:
        raise InputError(f"{source}: this suite is for {own.name}, not {variant.name}")
    suite = read_suite(notation, suite_path(source))
    return suite[stones_left(suite.states) > SMALL_ENDGAME]


def score(network: Network, suite: Suite, variant: Variant, simulations: int = 200) -> Scores:
    """Score the network alone, and inside the client's PUCT unless `simulations` is 0."""
    heads = suite.agreement(KalahEngine(variant), network).values()
    value, policy = (right[counted] for counted, right in heads)
    critical, puct = suite[suite.critical], policy[:0]
    if simulations:
        puct = critical.keeps_best(
            client_puct(network, critical.states, variant, simulations).actions
        )
    return Scores(share(value), share(policy), share(puct), len(value), len(policy), len(puct))


def alphabeta_score(network: Network, suite: Suite, variant: Variant, depth: int) -> float | None:
    """Of the critical rows, the share where the client's alpha-beta chooses a best action."""
    critical = suite[suite.critical]
    chosen = client_alphabeta(network, critical.states, variant, depth).actions
    return share(critical.keeps_best(chosen))


def suite_scores(client: ClientPlayer, source: str, depth: int) -> dict[str, Any]:
    model, network = client.model, client.network
    suite = find_suite(source, model.variant)
    if model.has_value:
        scores = score(network, suite, model.variant)
        searched = alphabeta_score(network, suite, model.variant, depth)
    else:  # The client never searches with such a model.
        alone = score(network, suite, model.variant, simulations=0)
        scores, searched = replace(alone, value=None, value_rows=0), None
    rows = 0 if searched is None else scores.policy_rows
    found = asdict(scores)
    found |= {"alphabeta": searched, "alphabeta_depth": depth, "alphabeta_rows": rows}
    if client.setting.given:
        critical = suite[suite.critical]
        right = critical.keeps_best(client.actions(critical.states))
        found |= {"client": share(right), "client_rows": len(right), "client_plays": client.manner}
    return found
