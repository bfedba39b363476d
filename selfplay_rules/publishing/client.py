"""What `publish` needs to know of a kind of client."""

import os
import pkgutil
from abc import abstractmethod
from pathlib import Path

from cluster.registration import registrations
from selfplay_common.errors import InputError
from selfplay_common.reading import naming
from selfplay_rules.arguments import SearchOptions
from selfplay_rules.models.rules_model import RulesModel
from selfplay_rules.publishing.checkout import Checkout, Files
from selfplay_rules.training.game import RulesGame
from selfplay_rules.training.players import SteadyPlayer

SAME, NO_MODEL = "the installed model is the same", "no model is installed"


class Client(Checkout):
    marker: str
    """A file that every folder of this kind has."""
    called: str
    """Such a folder, in words."""
    game: str
    checked: str
    """What has been shown of a model that is installed, as a sentence."""
    rebuild: str | None = None
    """The command that must follow a change."""

    def check_game(self, game: str) -> None:
        if game != self.game:
            raise InputError(f"the model plays {game}; the client plays {self.game}")

    def check(self, model: RulesModel) -> None:
        """Raises InputError if a new model would fail the client's own tests."""

    @abstractmethod
    def played(self, files: Files) -> bytes:
        """The `.bin` of the model in a set of files. It is empty if there is none."""

    @abstractmethod
    def files_of(self, model: RulesModel, before: Files) -> Files:
        """The set that is to replace `before`, or `before` itself if that has nothing to gain.

        Raises InputError unless the client can play the model.
        """

    @abstractmethod
    def rival(self, model: RulesModel, before: Files, options: SearchOptions) -> SteadyPlayer | str:
        """The installed model as a player, or why there is none to play against.

        Raises InputError if the client may be playing one that cannot be matched here.
        """

    @abstractmethod
    def contender(
        self, model: RulesModel, options: SearchOptions
    ) -> tuple[RulesGame, SteadyPlayer]:
        """The game of the match, and the model as it plays there. It checks the options."""


def client_at(directory: Path | str) -> Client:
    # Path.expanduser raises for an unknown user. This leaves a path that does not exist.
    root = Path(os.path.expanduser(directory))
    kinds = [pkgutil.resolve_name(game.client) for game in registrations() if game.client]
    with naming(root):
        if not root.is_dir():
            raise InputError("is not a directory" if root.exists() else "no such directory")
        if not (kind := next((one for one in kinds[::-1] if (root / one.marker).is_file()), None)):
            called, markers = ((getattr(one, key) for one in kinds) for key in ("called", "marker"))
            raise InputError(f"is not {', nor '.join(called)}: it has no {' or '.join(markers)}")
    client: Client = kind(root)
    return client
