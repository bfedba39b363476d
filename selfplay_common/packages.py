"""What this distribution is made of."""

import importlib.util
from pathlib import Path

from selfplay_common.errors import InputError

DISTRIBUTION = "selfplay-cluster"
VERSION = "0.2.0"
ROOT = Path(__file__).parents[1]
"""The folder that holds every package: a checkout, or `site-packages`."""
SHARED = ("actors", "cluster", "gate", "learner", "selfplay_common")
"""The packages that know no game."""
GAMES = ("mancala", "backgammon", "selfplay_rules")
"""The built-in games. Each lists itself in `registration.GAMES`, and the first is the default."""
ENTRY_POINTS = "selfplay.games"
"""The group in which other packages offer their games."""


def presets(*names: str) -> dict[str, Path]:
    """The files of these built-in presets. Importing `configs` could find a user's own."""
    return {name: ROOT / "configs" / f"{name}.toml" for name in names}


def check_packages() -> None:
    """Raise InputError if a user's file would be imported in place of one of our packages."""
    for name in (*SHARED, *GAMES):
        spec = importlib.util.find_spec(name)
        found = Path(spec.origin).resolve() if spec and spec.origin else None
        if found and found != (ROOT / name / "__init__.py").resolve():
            raise InputError(f"{found} hides selfplay's own package {name}: rename it")
