"""Backgammon's documented names. Its code is in `backgammon`."""

# ruff: noqa: E402
from selfplay_common.packages import check_packages

check_packages()

from backgammon.api.answers import BestPlay, CubeDecision
from backgammon.api.datasets import fit, import_matches, score_plays
from backgammon.api.external_player import serve
from backgammon.api.model import BackgammonModel, load_backgammon
from backgammon.importing.report import ImportReport
from backgammon.moves import RankedMoves as Moves
from backgammon.moves import RankedPlays
from backgammon.playing.review import Review

__all__ = ["BackgammonModel", "BestPlay", "CubeDecision", "ImportReport", "Moves", "RankedPlays"]
__all__ += ["Review", "fit", "import_matches", "load_backgammon", "score_plays", "serve"]
