"""What this distribution is made of."""

from pathlib import Path

DISTRIBUTION = "selfplay-cluster"
VERSION = "0.2.0"
ROOT = Path(__file__).parents[1]
"""The folder that holds every package: a checkout, or `site-packages`."""
SHARED = ("actors", "cluster", "gate", "learner", "selfplay_common")
"""The packages that know no game."""
GAMES = ("mancala", "backgammon", "selfplay_rules")
"""The built-in games. Each lists itself in `registration.GAMES`, and the first is the default."""


def presets(*names: str) -> dict[str, Path]:
    """The files of these built-in presets. Importing `configs` could find a user's own."""
    return {name: ROOT / "configs" / f"{name}.toml" for name in names}
