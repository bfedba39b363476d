"""Kalah's registration with the trainer. Numba is imported only once a game is made."""

from typing import TYPE_CHECKING, Any

from cluster.registration import Exportable, PromotionFollower, Registration
from mancala.settings import SHIPPED, KalahSettings, shipped_path
from selfplay_common.packages import presets

if TYPE_CHECKING:
    from actors.game import Game
    from cluster.display import Display
    from cluster.run.config import Config
    from cluster.run.directory import RunDirectory
    from cluster.run.journal import Event
    from cluster.run.progress import Progress


def _make(config: "Config") -> "Game":
    from mancala.training.game import kalah_game

    return kalah_game(config.kalah)


def _find_initial(source: str) -> Exportable:
    from mancala.lookup import find_model

    return find_model(source)


def _check_publishing(directory: str, game: str) -> None:
    from mancala.publishing.install import check_client

    check_client(directory, game)


def _publish_promotions(
    config: "Config", run: "RunDirectory", progress: "Progress", display: "Display"
) -> PromotionFollower:
    from mancala.publishing.auto_publish import AutoPublisher

    return AutoPublisher(config.publish_to, run, progress, display, config.kalah.client)


def _mirror_event(client: Any, run_id: str, event: "Event") -> None:
    from mancala.publishing.registry_tags import mirror_publication

    mirror_publication(client, run_id, event)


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
    check_publishing=_check_publishing,
    on_promotion=_publish_promotions,
    mirror_event=_mirror_event,
    model_class="mancala.model:KalahModel",
    tables="selfplay_rules.training.tables",
    commands="mancala.commands:add_to",
)
"""Kalah needs no `recognises`: the client's files name no game, so they go to the default game."""
GAMES = (KALAH,)
