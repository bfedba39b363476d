"""The self-play worker: short jobs of whole games against a mix of opponents."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from numpy.random import Generator
from pydantic import Field, field_validator

from actors.game import Compiler, Game, Player, seats_of
from actors.loop import play_games
from actors.mistakes import disagreement, in_proportion
from selfplay_common.arrays import Evaluator, Weights
from selfplay_common.settings import Settings

SELF, PAST_CHAMPION = "self", "champions"


class SelfPlaySettings(Settings):
    games: int = Field(default=1024, ge=1, le=65536)
    """The number of games that a worker plays at once, as one job."""
    opponents: dict[str, Annotated[float, Field(ge=0)]] = {SELF: 1.0}
    """Each opponent's share of the games. `champions` is a past champion of this run."""
    start_file: str | None = Field(default=None, min_length=1)
    """Positions to begin games from, such as those that `review --save-starts` writes."""
    start_share: float = Field(default=0.1, ge=0, le=1)
    """The share of the games that begin from a position of `start_file`, if that is set."""
    focus: float = Field(default=0, ge=0, le=2)
    """Records reach the buffer in proportion to the network's error on them, to this power."""
    kept_share: float = Field(default=1, gt=0, le=1)
    """How many records reach the buffer, repeats included, for each one that is made."""
    round_jobs: int = Field(default=4, ge=1, le=1024)
    """The jobs in a round of lockstep, and so the most workers that it keeps busy."""

    @field_validator("opponents")
    @classmethod
    def _someone_plays(cls, shares: dict[str, float]) -> dict[str, float]:
        if not any(shares.values()):
            raise ValueError("at least one share must be above 0")
        return shares

    @property
    def fixed_opponents(self) -> list[str]:
        names = [name for name, share in self.opponents.items() if share]
        return [name for name in names if name not in (SELF, PAST_CHAMPION)]


@dataclass(frozen=True)
class Job:
    """One batch of self-play games for a worker to play.

    `id` is never used twice in a run, and with the run's seed it decides every random choice.
    """

    id: tuple[int, ...]
    version: int
    """The version number of the weights that come with the job."""


class Played(NamedTuple):
    records: np.ndarray
    games: dict[str, int]
    """The number of games played against each opponent, by its name."""


class Worker:
    def __init__(
        self,
        game: Game,
        settings: SelfPlaySettings,
        seed: int,
        files: Mapping[str, bytes],
        compiler: Compiler,
    ) -> None:
        """`files` holds the contents of the opponents' files and of `start_file`, by path."""
        self._game, self._settings, self._seed, self._compiler = game, settings, seed, compiler
        self._fixed = {
            name: game.opponent(name, files, compiler) for name in settings.fixed_opponents
        }
        self._given = game.read_starts(files[settings.start_file]) if settings.start_file else None
        self._learning: tuple[int, Evaluator, Player] | None = None

    def play(self, job: Job, weights: Weights, champion: Weights | None = None) -> Played:
        """Play one job's games. With no `champion`, its share of them is pure self-play."""
        game, settings = self._game, self._settings
        rng = np.random.default_rng([self._seed, *job.id])
        if self._learning is None or self._learning[0] != job.version:
            evaluator = self._compiler(weights)
            self._learning = job.version, evaluator, game.explorer(evaluator)
        _, evaluator, explorer = self._learning
        players = {SELF: explorer, **self._fixed}
        if champion is not None and settings.opponents.get(PAST_CHAMPION):
            players[PAST_CHAMPION] = game.contender(self._compiler(champion))
        seating = self._seating(list(players), rng)
        trace = play_games(game, self._starts(seating, rng), list(players.values()), seating, rng)
        records = game.records(trace, rng)
        if len(records) and (settings.focus or settings.kept_share < 1):
            errors = disagreement(game.layout, evaluator, game.batch(records, rng))
            count = math.ceil(settings.kept_share * len(records))
            records = records[in_proportion(errors**settings.focus, count, rng)]
        counts = np.bincount(seating.max(axis=1), minlength=len(players)).tolist()
        return Played(records, dict(zip(players, counts, strict=True)))

    def _starts(self, seating: np.ndarray, rng: Generator) -> np.ndarray:
        """Reseats in place, since a given start teaches nothing if an opponent moves there."""
        starts = self._game.starts(len(seating), rng)
        if self._given is not None:
            games = np.flatnonzero(rng.random(len(starts)) < self._settings.start_share)
            starts[games] = rng.choice(self._given, len(games))
            theirs = games[seating[games, self._game.movers(starts[games])] != 0]
            seating[theirs] = np.roll(seating[theirs], 1, axis=1)
        return starts

    def _seating(self, names: Sequence[str], rng: Generator) -> np.ndarray:
        """Return (games, seats) indices into `names`, which say who takes each seat of each game.

        An opponent drawn from the mix takes a random seat, and the learning side takes the others.
        """
        mix, count = self._settings.opponents, self._settings.games
        indices = [names.index(name) if name in names else 0 for name in mix]
        shares = np.array(list(mix.values())) / max(mix.values())  # So that the sum is finite.
        seating = np.zeros((count, seats := seats_of(self._game)), np.int64)
        opponents = rng.choice(indices, count, p=shares / shares.sum())
        seating[np.arange(count), rng.integers(seats, size=count)] = opponents * (seats > 1)
        return seating
