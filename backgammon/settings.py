"""Backgammon's part of the config. It does not import Numba."""

from typing import Literal

from pydantic import Field

from selfplay_common.settings import Settings

DEFAULT_KEEP, MOST_PLIES = 10, 2
CUBE_PLIES = 2
"""A cube decision searches one board, so it can afford the look-ahead that a play cannot."""
GNUBG_BEAVERS = 3
"""The beavers and raccoons that GNU Backgammon allows after a double, by default."""


class BackgammonSettings(Settings):
    plies: int = Field(default=0, ge=0, le=MOST_PLIES)
    """The number of rolls that a network looks ahead in the gate's games and as an opponent."""
    keep: int = Field(default=DEFAULT_KEEP, ge=0, le=4096)
    """The number of plays of each roll that the policy keeps in that search. 0 keeps all."""
    label_keep: int = Field(default=2, ge=1, le=4096)
    """The plays kept of each roll in self-play, which labels a board by looking at all 21 rolls."""
    label_margin: float = Field(default=3, ge=0, le=100)
    """Self-play also drops the plays whose logit is this far below the policy's favourite."""
    hindsight: float = Field(default=0.7, ge=0, lt=1)
    """The lambda of TD(lambda)."""
    temperature: float = Field(default=0.02, ge=0, le=1)
    """Self-play draws its plays in proportion to exp(equity / temperature)."""
    policy_loss: float = Field(default=0.005, gt=0, le=100)
    """The weight of the policy's loss, beside 1 for the value's."""


class FitSettings(Settings):
    kind: Literal["plays", "steps"] = "plays"
    """`plays` scores the board after each play. `steps` maps 31 numbers to 601 labels."""
    epochs: int = Field(default=12, ge=1, le=100_000)
    """The number of passes over the training plays, in the whole run."""
