"""What is particular to backgammon: ranking moves, importing matches, and learning from them."""

from typing import TYPE_CHECKING

from selfplay._loading import exported_lazily

if TYPE_CHECKING:
    from backgammon.importing.report import Report as ImportReport
    from backgammon.moves import Moves, RankedPlays
    from selfplay.backgammon.datasets import fit, import_matches, score_plays
    from selfplay.backgammon.model import BackgammonModel, BestPlay, load_backgammon

__all__ = [
    "BackgammonModel",
    "BestPlay",
    "ImportReport",
    "Moves",
    "RankedPlays",
    "fit",
    "import_matches",
    "load_backgammon",
    "score_plays",
]
__getattr__, __dir__ = exported_lazily(__name__)
