"""Kalah's part of the config. It does not import Numba."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mancala.engine.variant import MARGIN_WEIGHT, PITS, STONES, Variant
from selfplay_common.errors import InputError
from selfplay_common.settings import Settings

SHIPPED = {"ppo": Variant(6, 4), "champion": Variant(6, 4), "kalah66": Variant(6, 6)}


def shipped_path(name: str) -> Path:
    return Path(__file__).with_name("models") / f"{name}.bin"


class SearchSettings(Settings):
    simulations: int = Field(default=32, ge=1, le=10_000)
    """The number of simulations for each move in self-play."""
    endgame_boost: dict[int, Annotated[int, Field(ge=1, le=64)]] = {}
    """Maps a number of stones in play to a factor that multiplies simulations at or below it.

    The lowest number that applies decides, so `{48 = 4, 36 = 1}` deepens only the opening.
    """
    exploration: float = Field(default=1.0, gt=0, le=100)
    """The exploration constant of PUCT."""
    noise_weight: float = Field(default=0.25, ge=0, le=1)
    """The share of Dirichlet noise in the root's priors."""
    noise_alpha: float = Field(default=1.0, ge=0.01, le=100)
    temperature: float = Field(default=0.5, ge=0, le=100)
    """Moves are drawn in proportion to visits ** (1 / temperature). At 0 the most visited plays."""
    detours: float = Field(default=0.5, ge=0, le=1)
    """The share of moves at which self-play records its search but plays a shallow player's."""
    detour_depth: int = Field(default=2, ge=2, le=8)
    """The shallow player of `detours` looks this many changes of turn ahead, or one less."""
    tactical_priors: bool = False
    """Blend the client's liking for extra turns and captures into every node's priors."""
    gate_simulations: int = Field(default=16, ge=1, le=10_000)
    """The number of simulations for each move in the gate's games, and for past champions."""
    cache_bits: int = Field(default=17, ge=0, le=26)
    """The evaluation cache holds 2 ** this many boards."""


class LabelSettings(Settings):
    solve_stones: int = Field(default=24, ge=0, le=40)
    """Self-play solves positions with at most this many stones in play, and searches the rest."""
    exact_policy: bool = True
    """Whether solved positions take their policy from the solver too.

    If false they are searched as well, and only their value comes from the solver.
    """
    policy_target: Literal["visits", "values"] = "visits"
    """Whether a searched position teaches its shares of the visits, or its moves' values."""
    easy_stones: int = Field(default=0, ge=0, le=128)
    """Only a quarter of the positions with at most this many stones in play become records."""
    easy_value: float = Field(default=1.0, gt=0, le=1)
    """Only a quarter of the positions whose value is further than this from 0 become records."""
    outcome_weight: float = Field(default=0.0, ge=0, le=1)
    """The outcome's share in an unproven position's value label. The search has the rest."""
    hindsight: float | None = Field(default=None, ge=0, lt=1)
    """The lambda of TD(lambda). If unset, it is 0.7 in a variant that can be solved, or 0.9."""
    margin_weight: float = Field(default=MARGIN_WEIGHT, ge=0, le=1)
    """With this weight w, a final margin m is worth w * tanh(m / 10) + (1 - w) * sign(m)."""
    margin_loss: float = Field(default=4.0, ge=0, le=100)
    """The weight of a head, used only in training, that predicts every move's margin."""
    value_loss: float = Field(default=3.0, gt=0, le=100)
    """The weight of the value's loss, beside 1 for the policy's."""


class ClientSearch(Settings):
    """How the game client is set to search. A limit with no time means that no clock stops it."""

    search: Literal["alphabeta", "puct", "none"] | None = None
    """If unset, it is PUCT where `simulations` is set, and otherwise alpha-beta."""
    milliseconds: float | None = Field(default=None, gt=0, le=60_000)
    """The time for a move. With no limit either, it is the client's default of 600."""
    depth: int | None = Field(default=None, ge=1, le=8)
    """The depth limit of alpha-beta. If unset, it is the client's default of 6."""
    simulations: int | None = Field(default=None, ge=1, le=100_000)
    """The most simulations of PUCT."""

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        if self.depth and self.kind != "alphabeta":
            raise InputError("a depth is for the search alphabeta")
        if self.simulations and self.kind != "puct":
            raise InputError("simulations are for the search puct")
        if self.milliseconds and self.kind == "none":
            raise InputError("a time is for the searches alphabeta and puct")
        return self

    @property
    def kind(self) -> str:
        return self.search or ("puct" if self.simulations else "alphabeta")

    @property
    def given(self) -> dict[str, str | float]:
        """The keys that are set."""
        return self.model_dump(exclude_none=True)

    def otherwise(self, usual: "ClientSearch") -> "ClientSearch":
        return self if self.given else usual


class KalahSettings(Settings):
    pits: int = Field(default=6, ge=PITS[0], le=PITS[-1])
    stones: int = Field(default=4, ge=STONES[0], le=STONES[-1])
    """The number of stones in each pit at the start."""
    empty_capture: bool = False
    """A last stone in an empty own pit is banked even if the facing pit is empty."""
    table_megabytes: float = Field(default=600, ge=0, le=64_000)
    """The endgame table is the largest that fits: 22 stones of six pits in 600 MB."""
    opening_moves: int = Field(default=16, ge=0, le=200)
    """Self-play starts after up to this many moves by shallow players that slip at random."""
    search: SearchSettings = SearchSettings()
    labels: LabelSettings = LabelSettings()
    client: ClientSearch = ClientSearch()

    @property
    def variant(self) -> Variant:
        return Variant(self.pits, self.stones, self.empty_capture)
