"""Fair matches and round robins between models and fixed opponents."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict, Unpack, overload

import numpy as np

from actors.game import Player, manner_of
from cluster.games import make_compiler, make_game
from cluster.models import find_opponent, names_a_model
from cluster.registration import registration_of, registrations
from cluster.run.config import Config, load_config
from gate.match import describe_match, games_a_pair, score_pairs
from gate.statistics import describe
from gate.tournament import Meeting, RoundRobin
from selfplay.models import Evaluation, Model, load_model
from selfplay_common.errors import InputError
from selfplay_rules.arguments import (
    Overrides,
    PathLike,
    SearchOptions,
    as_settings,
    as_text,
    check_whole,
    environment_kept,
)
from selfplay_rules.models.base import MOST_PAIRS

MOST_PLAYERS = 200
Entrant = Model | PathLike
"""Any model, or the name of a fixed opponent."""


@dataclass(frozen=True)
class MatchResult:
    score: float
    """The first player's share of the points, from 0 to 1."""
    low: float
    high: float
    """With `low`, the score's 95% interval."""
    games: int
    players: tuple[str, ...] = ()
    plays: tuple[str, ...] = ()
    """How each of the two players chooses its moves."""
    stakes: int = 1
    """The most that a game can win. The points per game are `stakes * (2 * score - 1)`."""
    mean_scores: tuple[float, ...] = ()
    """Each player's own, in a solo or a cooperative game. The higher of a pair takes its point."""

    def __str__(self) -> str:
        result = describe(
            self.score, max(self.high - self.score, self.score - self.low), self.stakes
        )
        lines = [
            f"{self.players[0]} scores {result} against {self.players[1]} in {self.games:,} games."
        ]
        if self.mean_scores:
            lines.append("Their mean scores are {:,.5g} and {:,.5g}.".format(*self.mean_scores))
        return "\n".join(
            lines + [f"{a} plays {b}." for a, b in zip(self.players, self.plays, strict=True)]
        )


@dataclass(frozen=True)
class PlayerRating:
    player: str
    elo: float
    """Above the mean of the field."""
    low: float
    high: float
    """With `low`, the rating's 95% interval."""
    plays: str


@dataclass(frozen=True)
class Tournament:
    ratings: tuple[PlayerRating, ...]
    """Strongest first."""
    clear: bool
    """Whether the first is above each of the others, with 95% confidence for each."""
    matches: tuple[MatchResult, ...]
    games: int

    @property
    def verdict(self) -> str:
        best = self.ratings[0].player
        rank = "the strongest" if self.ratings[2:] else "stronger"
        return f"{best} is {rank}." if self.clear else f"{best} leads, but not clearly."

    def __str__(self) -> str:
        width = max(len(one.player) for one in self.ratings)
        lines = [f"{'':{width}}{'Elo':>7}{'95% interval':>18}  plays"]
        for one in self.ratings:
            interval = f"{one.low:+.0f} to {one.high:+.0f}"
            lines.append(f"{one.player:{width}}{one.elo:+7.0f}{interval:>18}  {one.plays}")
        return "\n".join([*lines, f"{self.verdict} They played {self.games:,} games."])


class _MatchOptions(TypedDict, total=False):
    pairs: int
    simulations: int | None
    overrides: Overrides | None
    rules: PathLike | None
    game: PathLike | None
    search: str | None
    milliseconds: float | None
    depth: int | None


@overload
def match(model: Entrant, opponent: Entrant, **options: Unpack[_MatchOptions]) -> MatchResult: ...
@overload
def match(
    model: Entrant, opponent: Entrant, *others: Entrant, **options: Unpack[_MatchOptions]
) -> MatchResult | Tournament: ...
def match(
    model: Entrant,
    opponent: Entrant,
    *others: Entrant,
    pairs: int = 200,
    simulations: int | None = None,
    overrides: Overrides | None = None,
    rules: PathLike | None = None,
    game: PathLike | None = None,
    search: str | None = None,
    milliseconds: float | None = None,
    depth: int | None = None,
) -> MatchResult | Tournament:
    """Have every two players play each of `pairs` balanced openings from each seat.

    A player is a model, or a fixed opponent such as `minimax:4`. All models have the same search:
    the gate's, unless `simulations` or `overrides` change it. Two players give a `MatchResult`, and
    more a `Tournament`. A small game may have fewer openings than `pairs`.

    Given `search`, `milliseconds` or `depth`, models play as they would in their game's client.

    `rules` is as for `load_model`. Where the players do not say, `game` is a config as for `train`.
    """
    options = SearchOptions(simulations, search, milliseconds, depth)
    found = Field([model, opponent, *others], options, overrides, rules, game).tournament(pairs)
    return found if others else found.matches[0]


class Field:
    """Players of one game, ready to play."""

    @environment_kept()
    def __init__(
        self,
        entrants: Sequence[Entrant],
        options: SearchOptions | None = None,
        overrides: Overrides | None = None,
        rules: PathLike | None = None,
        game: PathLike | None = None,
    ) -> None:
        if len(entrants) > MOST_PLAYERS:
            raise InputError(f"there are {len(entrants)} players, and the limit is {MOST_PLAYERS}")
        self.names = [
            one.source if isinstance(one, Model) else str(as_text(one)) for one in entrants
        ]
        self._rules, settings = rules, as_settings(overrides)
        named = None if game is None else load_config(str(as_text(game)), settings)
        entrants = [_shipped_with(named, one) for one in entrants] if named else entrants
        # A name that several games ship, such as `champion`, does not say what the game is.
        models = sorted(filter(_is_a_model, entrants), key=_games_that_ship)
        self._host = host = load_model(models[0], rules=rules) if models else None
        if host:
            settings += host._search_of(options or SearchOptions())
            self._config, self._game = host._setting(settings)
        elif any(options or ()):
            raise InputError(
                "a search or its simulations are for models, and none of these players is one"
            )
        else:
            self._config = named or load_config("default", settings)
            self._game = make_game(self._config)
        if named and named.game != self._config.game:
            raise InputError(f"the models play {self._game.name}, which is not the game of {game}")
        self._players = [self._player(one) for one in entrants]

    def _player(self, entrant: Entrant) -> Player:
        config, game = self._config, self._game
        if not (self._host and _is_a_model(entrant)):
            return find_opponent(game, str(entrant), make_compiler(game, config.cluster.precision))
        if (
            model := load_model(_shipped_with(config, entrant), rules=self._rules)
        ).game != self._host.game:
            raise InputError(f"{model.source} plays {model.game}, not {self._host.game}")
        return model._player(config, game)

    def round_robin(self, pairs: int) -> RoundRobin:
        check_whole("pairs", pairs, 1, MOST_PAIRS)
        return RoundRobin.play(self._game, self._players, pairs, self._config.seed)

    def evaluation(self, pairs: int) -> Evaluation:
        """The result of the first of two players, as `evaluate` gives it."""
        game, (player, opponent) = self._game, self._players
        found = score_pairs(game, player, opponent, pairs, np.random.default_rng(self._config.seed))
        found = {"against": self.names[1]} | found
        return Evaluation(found, describe_match(found) if game.stakes > 1 else None)

    def tournament(self, pairs: int) -> Tournament:
        played, plays = self.round_robin(pairs), list(map(manner_of, self._players))
        standings = played.standings()
        best, *rest = order = sorted(range(len(plays)), key=lambda number: -standings[number].elo)
        leads = played.leads(best)
        ratings = [
            PlayerRating(name, elo, elo - error, elo + error, manner)
            for name, (elo, error), manner in zip(self.names, standings, plays, strict=True)
        ]
        matches = [self._result(couple, meeting) for couple, meeting in played.meetings.items()]
        return Tournament(
            ratings=tuple(ratings[number] for number in order),
            clear=all(leads[number].elo > leads[number].margin_of_error for number in rest),
            matches=tuple(matches),
            games=sum(one.games for one in matches),
        )

    def _result(self, couple: tuple[int, int], meeting: Meeting) -> MatchResult:
        score, error, pairs, mean_scores = meeting
        return MatchResult(
            score=score,
            low=max(score - error, 0.0),
            high=min(score + error, 1.0),
            games=games_a_pair(self._game) * pairs,
            players=tuple(self.names[number] for number in couple),
            plays=tuple(manner_of(self._players[number]) for number in couple),
            stakes=self._game.stakes,
            mean_scores=mean_scores,
        )


def _shipped_with(config: Config, entrant: Entrant) -> Entrant:
    """The file that the config's game ships under this name, unless the user has their own."""
    if isinstance(entrant, str) and not os.path.exists(entrant):
        return registration_of(config).shipped_models.get(entrant, entrant)
    return entrant


def _is_a_model(entrant: Entrant) -> bool:
    return not isinstance(entrant, str) or names_a_model(entrant)


def _games_that_ship(entrant: Entrant) -> int:
    return sum(
        entrant in game.shipped_models for game in registrations() if isinstance(entrant, str)
    )
