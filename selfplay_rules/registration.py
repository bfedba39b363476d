"""One registration for every game that is given by its rules. Numba is imported only on use."""

import sys
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cluster.registration import Exportable, Registration
from selfplay_common.packages import presets
from selfplay_common.reading import naming
from selfplay_rules.model import WEIGHTS_FILE, ModelFile, holds_rules_model
from selfplay_rules.settings import OPENSPIEL, RulesSettings, names_rules, source_of

if TYPE_CHECKING:
    from cluster.run.config import Config
    from selfplay_rules.training.game import RulesGame

WIDE_ACTIONS = 64
_FOLDER = Path(__file__).parent


def _make(config: "Config") -> "RulesGame":
    from selfplay_rules.training.game import RulesGame

    return RulesGame(config.rules, config.network.module)


def _defaults_for(name: str, asked: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    if not names_rules(name):
        return []
    tables = tomllib.loads((_FOLDER / "defaults.toml").read_text())
    from selfplay_rules.engine.rules import load_rules

    source = source_of(asked.get("rules.source", name))
    applies = {
        "all": True,
        "wide": load_rules(source).actions > WIDE_ACTIONS,
        "torch": asked.get("network.kind") == "conv" or bool(asked.get("network.module")),
        "uncompiled": name.startswith(OPENSPIEL) or asked.get("rules.compile") is False,
    }
    return [*(tables[layer] for layer in applies if applies[layer]), {"rules": {"source": source}}]


def _check(config: "Config", warn: Callable[[str], None]) -> None:
    from selfplay_rules.engine.check import check_rules

    game = _make(config)
    if sys.stderr.isatty():
        print("Checking the rules. The first time, this also compiles them.", file=sys.stderr)
    for doubt in check_rules(game.engine):
        warn(doubt)
    game.labeller.is_held_out(game.engine.start())
    game.warm_up()
    if config.network.module:
        from learner.modules import check_module

        check_module(game.layout)


def _find_initial(source: str) -> Exportable:
    from cluster.models import fetch, locate, shipped_models

    with naming(source := locate(source, shipped_models())):
        return ModelFile.from_bytes(*fetch(source))


RULES = Registration(
    name="rules",
    section="rules",
    settings=RulesSettings,
    make=_make,
    weights_file=WEIGHTS_FILE,
    fixed_keys=("source",),
    code_keys=("rules.source",),
    presets=presets("connect4", "connect4-champion"),
    shipped_models={"connect4": _FOLDER / "models" / "connect4.bin"},
    packages=("selfplay_rules",),
    defaults_for=_defaults_for,
    check=_check,
    find_initial=_find_initial,
    recognises=holds_rules_model,
    model_class="selfplay.rules.model:RulesModel",
    tables="selfplay_rules.training.tables",
)
GAMES = (RULES,)
