"""One registration for every game that is given by its rules. Numba is imported only on use."""

import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cluster.registration import Exportable, PromotionFollower, Registration
from selfplay_common.errors import InputError
from selfplay_common.packages import presets
from selfplay_common.reading import naming
from selfplay_common.user_files import STORED
from selfplay_rules.publishing.hooks import check_publishing, mirror_event
from selfplay_rules.rules_file.weights import WEIGHTS_FILE, RulesWeights, holds_rules_model
from selfplay_rules.settings import BUILT_IN, RulesSettings, names_rules, source_of

if TYPE_CHECKING:
    from cluster.display import Display
    from cluster.run.config import Config
    from cluster.run.directory import RunDirectory
    from cluster.run.progress import Progress
    from selfplay_rules.training.game import RulesGame

_FOLDER = Path(__file__).parent


def _make(config: "Config") -> "RulesGame":
    from selfplay_rules.file_game import file_game

    return file_game(config.rules, config.network.module)


def _defaults_for(name: str, asked: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    if not names_rules(name):
        return []
    tables = tomllib.loads((_FOLDER / "defaults.toml").read_text())
    from cluster.run.config import Config, layered
    from selfplay_rules.checking.sizing import fitted, kinds_of

    source = source_of(asked.get("rules.source", name))
    applies = kinds_of(source, asked)
    layers = [tables[layer] for layer in applies if applies[layer]]
    usual = layered([Config().model_dump(), *layers])
    return [*layers, fitted(source, usual), {"rules": {"source": source}}]


def _for_run(config: "Config", run: "RunDirectory") -> "Config":
    from selfplay_rules.admission import for_run

    return for_run(config, run)


def _check(config: "Config", warn: Callable[[str], None]) -> None:
    from selfplay_rules.admission import check

    if config.publish_to and config.network.module:
        raise InputError("a network.module cannot be exported, so it does not go with publish_to")
    check(config, warn)


def _find_initial(source: str) -> Exportable:
    from cluster.models import fetch, locate, shipped_models

    with naming(source := locate(source, shipped_models())):
        return RulesWeights.from_bytes(*fetch(source))


def _publish_promotions(
    config: "Config", run: "RunDirectory", progress: "Progress", display: "Display"
) -> PromotionFollower:
    from selfplay_rules.publishing.auto_publish import AutoPublisher

    return AutoPublisher(config.publish_to, run, progress, display, [f"--rules={STORED}"])


RULES = Registration(
    name="rules",
    section="rules",
    settings=RulesSettings,
    make=_make,
    weights_file=WEIGHTS_FILE,
    fixed_keys=("slots", "score_scale"),
    settled_keys=("playthroughs", "slots", "score_scale"),
    code_keys=("rules.source",),
    presets=presets("connect4", "connect4-champion"),
    shipped_models={name: _FOLDER / "models" / f"{name}.bin" for name in BUILT_IN},
    packages=("selfplay_rules",),
    defaults_for=_defaults_for,
    for_run=_for_run,
    check=_check,
    find_initial=_find_initial,
    check_publishing=check_publishing,
    on_promotion=_publish_promotions,
    mirror_event=mirror_event,
    client="selfplay_rules.publishing.exported:ExportedClient",
    recognises=holds_rules_model,
    model_class="selfplay_rules.models.rules_model:RulesModel",
    tables="selfplay_rules.training.tables",
)
GAMES = (RULES,)
