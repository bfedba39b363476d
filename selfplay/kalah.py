"""Kalah's documented names. Its code is in `mancala`."""

# ruff: noqa: E402
from selfplay_common.packages import check_packages

check_packages()

from mancala.model import KalahModel
from mancala.solving import ExactSolver, solve
from selfplay.audits import Audit, audit
from selfplay.difficulties import Difficulty, opponents
from selfplay.publications import Publication, publish, roll_back
from selfplay.reviews import Findings, review
from selfplay_rules.playing.analysis import Analysis

__all__ = ["Analysis", "Audit", "Difficulty", "ExactSolver", "Findings", "KalahModel"]
__all__ += ["Publication", "audit", "opponents", "publish", "review", "roll_back", "solve"]
