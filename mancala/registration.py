"""Kalah's registration with the trainer. Numba is imported only once a game is made."""

from typing import TYPE_CHECKING

from cluster.registration import Exportable, PromotionFollower, Registration
from mancala.settings import SHIPPED, KalahSettings, shipped_path
from selfplay_common.packages import presets
from selfplay_rules.publishing.hooks import check_publishing, mirror_event

if TYPE_CHECKING:
    from actors.game import Game
    from cluster.display import Display
    from cluster.run.config import Config
    from cluster.run.directory import RunDirectory
    from cluster.run.progress import Progress


def _make(config: "Config") -> "Game":
    from mancala.training.game import kalah_game

    return kalah_game(config.kalah)


def _find_initial(source: str) -> Exportable:
    from mancala.lookup import find_model

    return find_model(source)


def _publish_promotions(
    config: "Config", run: "RunDirectory", progress: "Progress", display: "Display"
) -> PromotionFollower:
    from selfplay_rules.publishing.auto_publish import AutoPublisher

    search = [f"--{key}={value}" for key, value in config.kalah.client.given.items()]
    if search and config.publish_to:
        from mancala.publishing.client import KotlinClient
        from selfplay_rules.publishing.client import client_at

        search *= isinstance(client_at(config.publish_to), KotlinClient)
    return AutoPublisher(config.publish_to, run, progress, display, search)


KALAH = Registration(
    name="kalah",
    section="kalah",
    settings=KalahSettings,
    make=_make,
    weights_file="mancala_weights.bin",
    fixed_keys=("pits", "stones", "empty_capture", "labels.margin_weight"),
    presets=presets(
        "default", "smoke", "classic", "champion", "champion-continued", "kalah66", "gpu", "cluster"
    ),
    shipped_models={name: shipped_path(name) for name in SHIPPED},
    packages=("mancala",),
    find_initial=_find_initial,
    check_publishing=check_publishing,
    on_promotion=_publish_promotions,
    mirror_event=mirror_event,
    client="mancala.publishing.client:KotlinClient",
    model_class="mancala.model:KalahModel",
    tables="selfplay_rules.training.tables",
    commands="mancala.commands:add_to",
)
"""Kalah needs no `recognises`: the client's files name no game, so they go to the default game."""
GAMES = (KALAH,)
