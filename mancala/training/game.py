"""Making the stack's game from Kalah's engine and its hooks."""

from dataclasses import asdict
from functools import partial

from mancala.client.weights import KalahWeights
from mancala.engine.endgames import stones_within
from mancala.engine.engine import KalahEngine
from mancala.engine.notation import KalahNotation
from mancala.engine.solver import most_solvable
from mancala.engine.variant import MARGIN_WEIGHT
from mancala.settings import KalahSettings
from mancala.training.export import ClientFormat
from mancala.training.opponents import OPPONENTS
from mancala.training.probes import probes
from mancala.training.records import KalahLabeller
from selfplay_common.seam import Layout
from selfplay_rules.engine.engine import QUICK_REACH
from selfplay_rules.settings import Recipe
from selfplay_rules.training.game import Hooks, RulesGame

WIDE_REACH = 2
"""The solver's reach in self-play with over six pits: the table is smaller and stones cost more."""
TD_LAMBDA, SOLVABLE_TD_LAMBDA = 0.9, 0.7
"""The default in a variant that is too large to solve, and in the others."""


def kalah_game(settings: KalahSettings) -> RulesGame:
    variant, search, labels = settings.variant, settings.search, settings.labels
    pits, total = variant.pits, variant.total
    tabled = min(stones_within(pits, settings.table_megabytes * 1e6), total)
    engine = KalahEngine(
        variant,
        margin_weight=labels.margin_weight,
        table_stones=tabled,
        solve_stones=min(labels.solve_stones, tabled + (QUICK_REACH if pits <= 6 else WIDE_REACH)),
        detour_depth=search.detour_depth,
    )
    labeller = KalahLabeller(KalahNotation(engine), _recipe(settings), labels)
    both_rows = [*range(pits), *range(pits + 1, 2 * pits + 1)]
    thresholds = [(pit, count / total) for count in range(1, 2 * pits + 2) for pit in both_rows]
    nodes = search.simulations * max(search.endgame_boost.values(), default=1)
    hooks = Hooks(
        labeller=labeller,
        layout=Layout(engine.sizes.inputs, tuple(labeller.heads), tuple(thresholds)),
        export=ClientFormat(engine, labels.margin_weight),
        probes=partial(probes, engine),
        opponents=OPPONENTS,
        bare_model="policy",
        longest_game=lambda: 3 * total // 4,
        bytes_a_game=lambda: 24 * pits * nodes + 500 * total,
    )
    return RulesGame(hooks)


def game_of(model: KalahWeights, settings: KalahSettings) -> RulesGame:
    """Kalah in the model's variant and on the scale of its values, with the rest of `settings`.

    `settings` may name the scale of a model that records none.
    """
    labels = settings.labels
    if "margin_weight" in model.strings or labels.margin_weight == MARGIN_WEIGHT:
        labels = labels.model_copy(update={"margin_weight": model.margin_weight})
    return kalah_game(settings.model_copy(update=asdict(model.variant) | {"labels": labels}))


def _recipe(settings: KalahSettings) -> Recipe:
    search, labels = settings.search, settings.labels
    solvable = settings.variant.total <= most_solvable(settings.pits)
    usual_lambda = SOLVABLE_TD_LAMBDA if solvable else TD_LAMBDA
    return Recipe(
        opening_moves=settings.opening_moves,
        random_moves=search.detours,
        simulations=search.simulations,
        gate_simulations=search.gate_simulations,
        exploration=search.exploration,
        noise_weight=search.noise_weight,
        noise_alpha=search.noise_alpha,
        temperature=search.temperature,
        policy_target=labels.policy_target,
        td_lambda=usual_lambda if labels.hindsight is None else labels.hindsight,
        value_loss=labels.value_loss,
        exact_policy=labels.exact_policy,
        boosts=search.endgame_boost,
        adjusts_priors=search.tactical_priors,
        notes_edges=True,
        cache_bits=search.cache_bits,
    )
