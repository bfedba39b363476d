"""A checkout of the Kotlin client, as `publish` updates it."""

import gzip
from contextlib import suppress
from pathlib import Path

from mancala.client.searches import client_search
from mancala.client.weights import KalahWeights
from mancala.publishing.checks import (
    CLIENT,
    PLACES,
    RESOURCES,
    USUAL_SEARCH,
    check_regression,
    client_files,
    match_player,
    same_weights,
)
from mancala.settings import KalahSettings
from mancala.training.game import kalah_game
from selfplay_common.errors import InputError
from selfplay_common.formats import MAGIC, SIZE_LIMIT
from selfplay_common.reading import gunzip
from selfplay_rules.arguments import SearchOptions
from selfplay_rules.models.rules_model import RulesModel
from selfplay_rules.publishing.checkout import Files
from selfplay_rules.publishing.client import NO_MODEL, SAME, Client
from selfplay_rules.training.game import RulesGame
from selfplay_rules.training.players import SteadyPlayer


class KotlinClient(Client):
    """The key of each of its three files is its suffix."""

    marker, called, game = "build.gradle.kts", "a checkout of the client", CLIENT.name
    checked = "The client can load the model, and it passes the regression position."
    rebuild = "./gradlew compressWeights build"

    def __init__(self, root: Path) -> None:
        if not (root / RESOURCES).is_dir():
            raise InputError(f"{root}: is not {self.called}: it has no {RESOURCES}")
        super().__init__(root)

    def keys_in(self, folder: Path) -> list[str]:
        return [*PLACES]

    def place_of(self, key: str) -> str:
        return PLACES[key]

    def kept_as(self, key: str) -> str:
        return Path(PLACES[key]).name

    def played(self, files: Files) -> bytes:
        if ".bin" not in files and ".bin.gz" in files:
            with suppress(InputError):
                return gunzip(files[".bin.gz"], SIZE_LIMIT)
        return files.get(".bin", files.get(".bin.gz", b""))

    def files_of(self, model: RulesModel, before: Files) -> Files:
        files = client_files(weights := _weights_of(model))
        with suppress(InputError):
            if same_weights(weights, installed := self._installed(before)):
                # Its bytes stay, or every browser would download the same network again.
                data = self.played(before)
                files = {**client_files(installed), ".bin": data}
                files[".bin.gz"] = gzip.compress(data, mtime=0)
        return before if _is_complete(before, files) else files

    def check(self, model: RulesModel) -> None:
        check_regression(_weights_of(model))

    def rival(self, model: RulesModel, before: Files, options: SearchOptions) -> SteadyPlayer | str:
        if not before.keys() & {".bin", ".bin.gz"}:
            return NO_MODEL
        try:
            installed = self._installed(before)
        except InputError as error:
            if self.played(before).startswith(MAGIC):
                raise
            return f"the installed model cannot be loaded ({error})"
        return SAME if same_weights(_weights_of(model), installed) else _player(installed, options)

    def contender(
        self, model: RulesModel, options: SearchOptions
    ) -> tuple[RulesGame, SteadyPlayer]:
        return kalah_game(KalahSettings()), _player(_weights_of(model), options)

    def _installed(self, files: Files) -> KalahWeights:
        if (found := KalahWeights.from_bytes(self.played(files), ".bin")).variant != CLIENT:
            raise InputError(f"it is for {found.variant.name}")
        return found


def _weights_of(model: RulesModel) -> KalahWeights:
    if not isinstance(model.weights, KalahWeights):
        raise InputError(f"{model.source} is not a model of the built-in Kalah")
    return model.weights


def _player(model: KalahWeights, options: SearchOptions) -> SteadyPlayer:
    """Each model searches as far as its size lets it in the client."""
    return match_player(model, client_search(options).otherwise(USUAL_SEARCH))


def _is_complete(found: Files, files: Files) -> bool:
    """Whether `found` equals `files`. The client rebuilds the `.gz`, so only its content counts."""
    if found.keys() != files.keys() or found[".bin"] != files[".bin"]:
        return False
    try:
        sources = (KalahWeights.from_bytes(one[".npz"], ".npz") for one in (found, files))
        return gunzip(found[".bin.gz"], SIZE_LIMIT) == files[".bin"] and same_weights(*sources)
    except InputError:
        return False
