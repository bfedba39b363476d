"""Backgammon's registrations with the trainer. Numba is imported only once a game is made."""

from pathlib import Path
from typing import TYPE_CHECKING

from backgammon.settings import BackgammonSettings, FitSettings
from cluster.registration import Exportable, Registration
from selfplay_common.packages import presets

if TYPE_CHECKING:
    from actors.game import Game
    from cluster.run.config import Config

_MODELS = Path(__file__).with_name("models")


def _make(config: "Config") -> "Game":
    from backgammon.training.game import Backgammon

    return Backgammon(config.backgammon)


def _make_imitation(config: "Config") -> "Game":
    from backgammon.training.imitation import Imitation

    return Imitation(config.fit.kind)


def _find_initial(source: str) -> Exportable:
    from backgammon.lookup import find_trainable

    return find_trainable(source)


def _recognises(data: bytes, name: str) -> bool:
    from backgammon.lookup import holds_backgammon

    return holds_backgammon(data, name)


BACKGAMMON = Registration(
    name="backgammon",
    section="backgammon",
    settings=BackgammonSettings,
    make=_make,
    weights_file="backgammon_weights.bin",
    presets=presets("backgammon", "backgammon-champion"),
    shipped_models={
        "champion": _MODELS / "champion.bin",
        "policy": _MODELS / "policy.bin",
        # For the commands in which `champion` is Kalah's.
        "backgammon-champion": _MODELS / "champion.bin",
    },
    packages=("backgammon",),
    find_initial=_find_initial,
    recognises=_recognises,
    model_class="backgammon.api.model:BackgammonModel",
    tables="backgammon.training.tables",
    commands="backgammon.cli.commands:add_to",
)
POLICY = Registration(
    name="backgammon-policy",
    section="fit",
    settings=FitSettings,
    make=_make_imitation,
    weights_file=BACKGAMMON.weights_file,
    fixed_keys=("kind",),
    presets=presets("policy", "backpolicy"),
    trained_by="selfplay backgammon fit",
)
GAMES = (BACKGAMMON, POLICY)
