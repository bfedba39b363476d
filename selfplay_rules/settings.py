"""The config of a game given by its rules, and the names that choose such a game."""

import importlib.util
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from selfplay_common.errors import InputError
from selfplay_common.packages import ENTRY_POINTS
from selfplay_common.serving import MOST_SIMULATIONS
from selfplay_common.settings import Settings
from selfplay_common.user_files import OptionalFile, UserFile, attached

BUILT_IN, OPENSPIEL = ("connect4", "othello"), "openspiel:"
MOST_PLAYERS = 8

Source = UserFile | str
"""A user's file of rules, or the name of rules that are built in."""


def is_built_in(name: str) -> bool:
    return name in BUILT_IN or name.startswith(OPENSPIEL)


def is_installed(name: str) -> bool:
    """Whether a package offers a module of rules under this name."""
    return any(not entry.attr for entry in entry_points(group=ENTRY_POINTS, name=name))


def names_rules(name: str) -> bool:
    return name.lower().endswith(".py") or is_built_in(name) or is_installed(name)


def source_of(given: Any) -> Any:
    """The rules that a name stands for. They are read, and not run."""
    if isinstance(given, str) and is_built_in(given):
        return given
    if isinstance(given, str) and is_installed(given):
        module = entry_points(group=ENTRY_POINTS)[given].module
        try:
            spec = importlib.util.find_spec(module)
        except ImportError:
            spec = None
        if not (spec and spec.origin):
            raise InputError(f"the installed game {given} names the missing module {module}")
        return UserFile.read(spec.origin, f"{given}.py")
    if not (given and isinstance(given, str | dict | UserFile)):
        raise InputError("rules.source should name a Python file or a game")
    return attached(given)


def game_name(source: Source) -> str:
    """A name that MLflow accepts for an experiment and for a registered model."""
    name = Path(source.name).stem if isinstance(source, UserFile) else source
    return re.sub(r"[^\w-]+", "-", name).strip("-") or "game"


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How self-play explores and labels, in any game. `RulesSettings` explains the first fields."""

    opening_moves: int
    random_moves: float
    simulations: int
    gate_simulations: int
    exploration: float
    noise_weight: float
    noise_alpha: float
    temperature: float
    policy_target: str
    prior_weight: float = 0.5
    value_weight: float = 5.0
    td_lambda: float
    value_loss: float
    held_out: UserFile | None = None
    exact_policy: bool = True
    """Whether a position that the oracle solves takes its policy from it too, with no search."""
    boosts: Mapping[int, int] = field(default_factory=dict)
    """Maps a size of the oracle's to a factor that multiplies the simulations at or below it."""
    adjusts_priors: bool = False
    notes_edges: bool = False
    """Whether a move's notes keep each edge of its search, for further heads."""
    cache_bits: int | None = None


class RulesSettings(Settings):
    source: Annotated[Source, BeforeValidator(source_of)] = BUILT_IN[0]
    """The rules: a Python file, an installed game, `connect4`, `othello` or `openspiel:NAME`."""
    compile: bool = True
    """Whether Numba compiles the rules. Uncompiled, they run some tens of times as slowly."""
    held_out: OptionalFile = None
    """A file of positions that are never trained on, and nor are their symmetric images."""
    playthroughs: OptionalFile = None
    """Games that a run records as it begins, to notice any change in how the rules behave."""
    slots: int | None = Field(default=None, ge=0, le=1024)
    """The most legal actions that a search looks at in a position, or 0 for a slot for each action.

    If unset, random games decide it as a run begins.
    """
    score_scale: tuple[float, Annotated[float, Field(ge=0)]] | None = None
    """The centre and the unit of the network's values. If unset, random games decide them too."""
    opening_moves: int = Field(default=9, ge=0, le=1000)
    """A game of self-play begins with up to this many random moves."""
    random_moves: float = Field(default=0.1, ge=0, le=1)
    """The share of the learning side's later moves that are random."""
    simulations: int = Field(default=20, ge=1, le=MOST_SIMULATIONS)
    """The simulations for each move of self-play."""
    gate_simulations: int = Field(default=32, ge=1, le=MOST_SIMULATIONS)
    """The simulations for each move of a model in the gate and in matches."""
    exploration: float = Field(default=1.5, ge=0, le=100)
    """The exploration constant of PUCT in self-play."""
    noise_weight: float = Field(default=0.0, ge=0, le=1)
    """The share of Dirichlet noise in the root's priors."""
    noise_alpha: float = Field(default=1.0, ge=0.01, le=100)
    temperature: float = Field(default=0.0, ge=0, le=100)
    """Moves are drawn in proportion to visits ** (1 / temperature). At 0 the best is played."""
    policy_target: Literal["values", "visits"] = "values"
    prior_weight: float = Field(default=Recipe.prior_weight, ge=0, le=1)
    value_weight: float = Field(default=Recipe.value_weight, ge=0, le=1000)
    """`values` is softmax(`prior_weight` * log prior + `value_weight` * move's value)."""
    hindsight: float = Field(default=0.85, ge=0, le=1)
    """The lambda of TD(lambda): how far later searches correct a position's value."""
    value_loss: float = Field(default=2.0, gt=0, le=1000)
    """The weight of the value's loss, where the policy's is 1."""

    @property
    def recipe(self) -> Recipe:
        own: dict[str, Any] = {**dict(self), "td_lambda": self.hindsight}
        return Recipe(**{key.name: own[key.name] for key in fields(Recipe) if key.name in own})
