"""What is particular to backgammon: plays, the cube, people's matches, and GNU Backgammon."""

from typing import TYPE_CHECKING

from selfplay._loading import exported_lazily

if TYPE_CHECKING:
    from backgammon.importing.report import Report as ImportReport
    from backgammon.moves import Moves, RankedPlays
    from backgammon.playing.review import Review
    from selfplay.backgammon.answers import BestPlay, CubeDecision
    from selfplay.backgammon.datasets import fit, import_matches, score_plays
    from selfplay.backgammon.external_player import serve
    from selfplay.backgammon.model import BackgammonModel, load_backgammon

__all__ = [
    "BackgammonModel",
    "BestPlay",
    "CubeDecision",
    "ImportReport",
    "Moves",
    "RankedPlays",
    "Review",
    "fit",
    "import_matches",
    "load_backgammon",
    "score_plays",
    "serve",
]
__getattr__, __dir__ = exported_lazily(__name__)
