"""What is particular to Kalah: exact solving, reviewing people's games, and the game client."""

from typing import TYPE_CHECKING

from selfplay._loading import exported_lazily

if TYPE_CHECKING:
    from mancala.client.install import Publication
    from selfplay.kalah.audits import Audit, audit
    from selfplay.kalah.difficulties import Difficulty, opponents
    from selfplay.kalah.model import Analysis, KalahModel
    from selfplay.kalah.publishing import publish, roll_back
    from selfplay.kalah.reviews import Findings, review
    from selfplay.kalah.solving import ExactSolver, solve

__all__ = [
    "Analysis",
    "Audit",
    "Difficulty",
    "ExactSolver",
    "Findings",
    "KalahModel",
    "Publication",
    "audit",
    "opponents",
    "publish",
    "review",
    "roll_back",
    "solve",
]
__getattr__, __dir__ = exported_lazily(__name__)
