"""Making the stack's game from a file of rules."""

from functools import partial

from selfplay_common.seam import Layout
from selfplay_common.user_files import UserFile
from selfplay_rules.checking.profile import advice_on_speed
from selfplay_rules.checking.sizing import bytes_a_game
from selfplay_rules.checking.stalling import game_length
from selfplay_rules.outside.rival import Rival
from selfplay_rules.rules_file.board import board_of
from selfplay_rules.rules_file.engine import configured_engine
from selfplay_rules.rules_file.export import RulesFormat
from selfplay_rules.rules_file.lookahead import minimax, rollouts
from selfplay_rules.rules_file.notation import FileNotation
from selfplay_rules.rules_file.probes import probes
from selfplay_rules.settings import RulesSettings
from selfplay_rules.training.game import Hooks, RulesGame
from selfplay_rules.training.opponents import Kind
from selfplay_rules.training.records import Labeller

OPPONENTS = {
    "minimax": Kind(
        "by alpha-beta, depth {}",
        lambda engine, depth: lambda states, rng: minimax(engine, states, depth),
        largest=12,
    ),
    "rollouts": Kind(
        "by {:,} random playouts",
        lambda engine, games: lambda states, rng: rollouts(engine, states, games, rng),
        largest=10_000,
    ),
    "gtp": Kind("as `{}` does", Rival, takes_command=True),
}
_EXPECTIMAX = OPPONENTS["minimax"]._replace(manner="by expectimax, depth {}", largest=4)


def file_game(settings: RulesSettings, module: UserFile | None = None) -> RulesGame:
    """`module` is the user's own network, if they have one."""
    engine = configured_engine(settings)
    labeller = Labeller(FileNotation(engine), settings.recipe)
    layout = Layout(
        engine.sizes.inputs,
        tuple(labeller.heads),
        least_deviation=0.25,  # A cell that is seldom filled at first must not be magnified.
        shape=engine.rules.feature_shape,
        module=module,
        board=lambda: board_of(engine),  # A copy of a partial would copy the engine.
    )
    export = RulesFormat(engine, settings, layout)
    hooks = Hooks(
        labeller=labeller,
        layout=layout,
        export=export,
        probes=partial(probes, engine),
        opponents=OPPONENTS if engine.sizes.is_duel else OPPONENTS | {"minimax": _EXPECTIMAX},
        bare_model=f"search:{settings.gate_simulations}",
        longest_game=partial(game_length, settings.source),
        bytes_a_game=partial(bytes_a_game, settings.source),
        check_behaviour=export.check_behaviour,
        advice=partial(advice_on_speed, engine),
    )
    return RulesGame(hooks)
