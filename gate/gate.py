"""Measures candidates and decides which become the champion."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import fmean
from typing import Literal

import numpy as np
from pydantic import Field

from actors.game import Compiler, Game
from gate.export import checked_export
from gate.match import play_match, play_pairs
from gate.ratings import Pairing
from gate.statistics import SequentialResult, describe, points_per_game, summarise
from selfplay_common.arrays import Evaluator
from selfplay_common.seam import Candidate
from selfplay_common.settings import Settings

COMPOSITE = {"battery": 0.1, "tactics": 0.1, "agreement": 0.8}
"""Each group of measurements' share in the composite score. Agreement has the least noise."""
LAST_MATCH = 16
"""A run's last weights may play this many times `most_pairs`, since no later ones will."""
VETO_ERRORS = 3
"""A composite score overrules a match only if it is this many standard errors below the other."""
FIXED_PAIRS = 16
"""The pairs of games between two fixed opponents on the ladder: few, as some are slow."""


class GateSettings(Settings):
    interval_seconds: float = Field(default=90, gt=0)
    """The seconds of training between one candidate and the next."""
    battery: list[str] = ["random"]
    """The names of the fixed opponents that every candidate plays."""
    battery_pairs: int = Field(default=32, ge=1, le=10_000)
    """The number of pairs of games against each opponent of the battery."""
    probes: int = Field(default=8000, ge=10, le=100_000)
    """The number of solved positions on which agreement and tactics are measured."""
    round_pairs: int = Field(default=128, ge=1, le=10_000)
    """Pairs of games against the champion between looks at the sequential test."""
    most_pairs: int = Field(default=1024, ge=1, le=100_000)
    """The most pairs of games in a match against the champion."""
    false_promotions: float = Field(default=0.05, gt=0, le=0.5)
    """The highest chance that a candidate no stronger than the champion passes the match."""
    promotes: Literal["stronger", "no_weaker"] = "stronger"
    """What the match must show. `no_weaker` passes any candidate that is not clearly weaker.

    That suits dice, where a gain that a player would notice takes many thousands of games to show.
    """
    ladder_pairs: int = Field(default=64, ge=1, le=10_000)
    """Pairs of games between a new champion and each of up to four past ones, for the ratings."""
    candidates: int = Field(default=4, ge=1, le=10_000)
    """In lockstep, the number of evenly spaced candidates, in place of `interval_seconds`."""


@dataclass(frozen=True)
class LadderEntry:
    """The name that a candidate takes on the rating ladder if promoted, and whom it plays there."""

    name: str
    rivals: Mapping[str, bytes]
    """The contents of past champions' weights files by name, the most informative rival first."""
    played: frozenset[frozenset[str]]
    """The pairs of players who have met on the ladder already."""


@dataclass(frozen=True)
class Verdict:
    measurements: dict[str, float]
    """The candidate's measurements by name, with the composite score under `score`."""
    match: SequentialResult | None
    """The result of the match against the champion, or None if there was no champion."""
    reason: str
    files: dict[str, bytes]
    """The exported files by name if the candidate is promoted, and otherwise empty."""

    @property
    def promoted(self) -> bool:
        return bool(self.files)


def composite(measurements: Mapping[str, float]) -> float:
    """The weighted mean of the groups' means, over the groups that were measured."""
    total = weight = 0.0
    for group, share in COMPOSITE.items():
        if found := [value for name, value in measurements.items() if name.startswith(group)]:
            total, weight = total + share * fmean(found), weight + share
    return total / weight if weight else 0.0


def battery_shares(
    measurements: Mapping[str, float], by: Literal["opponent", "seat"] = "opponent"
) -> dict[str, float]:
    """The mean share of the points against each fixed opponent, or from each seat."""
    shares = defaultdict(list)
    for name, share in measurements.items():
        if name.startswith("battery/"):
            opponent, _, seat = name.removeprefix("battery/").rpartition("/")  # It may be a path.
            shares[opponent if by == "opponent" else seat].append(share)
    return {name: fmean(some) for name, some in shares.items()}


def why_not_passed(match: SequentialResult, most_pairs: int) -> str:
    """What ended a match that the candidate did not pass, and that could have had `most_pairs`."""
    if match.score + match.margin_of_error < 0.5:
        return "the candidate is clearly weaker"
    lacking = "pairs" if match.pairs >= most_pairs else "time"
    return f"the test ran out of {lacking} before it could decide"


class Gate:
    """Every candidate meets the same probes and battery games, and a match of fresh openings."""

    def __init__(
        self,
        game: Game,
        settings: GateSettings,
        seed: int,
        files: Mapping[str, bytes],
        compiler: Compiler,
    ) -> None:
        self._game, self._settings, self._seed, self._compiler = game, settings, seed, compiler
        self._battery = {name: game.opponent(name, files, compiler) for name in settings.battery}
        rng = self._rng(0)
        self._probes = game.probes(settings.probes, rng)
        self._openings = game.openings(settings.battery_pairs, rng)
        self._champion_score: tuple[bytes, float] | None = None

    def _rng(self, *key: int) -> np.random.Generator:
        # Spawn keys keep these streams apart from those of self-play jobs.
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=key))

    def measure(self, evaluator: Evaluator) -> dict[str, float]:
        """Measure a network on the probes and, from each seat, against the battery.

        The composite of those measurements is under `score`.
        """
        measurements = self._probes.measure(evaluator)
        player = self._game.contender(evaluator)
        for name, opponent in self._battery.items():
            points, scores = play_pairs(self._game, player, opponent, self._openings, self._rng(1))
            for seat, share in enumerate(points.mean(axis=0)):
                measurements[f"battery/{name}/seat_{seat}"] = float(share)
            if scores is not None:
                measurements["mean_score"] = float(scores[:, 0].mean())
            if self._game.stakes > 1:
                mean, error = points_per_game(*summarise(points.mean(axis=1)), self._game.stakes)
                measurements |= {f"points/{name}/mean": mean, f"points/{name}/error": error}
        return measurements | {"score": composite(measurements)}

    def judge(
        self,
        candidate: Candidate,
        champion: bytes | None,
        provenance: Mapping[str, str],
        seconds: float = float("inf"),
        is_last: bool = False,
    ) -> Verdict:
        """Test a candidate against the `champion`'s exported weights file, if there is one.

        The match stops early rather than go past `seconds` from now. It decides alone in a game
        whose probes are not representative.
        """
        deadline = time.monotonic() + seconds
        game, settings, rng = self._game, self._settings, self._rng(2, candidate.steps)
        evaluator = self._compiler(candidate.weights)
        measurements = self.measure(evaluator)
        score, match, reason = measurements["score"], None, "the first candidate"
        if champion is not None:
            holder = self._compiler(game.load(champion))
            to_beat = self._score_of(champion, holder) if self._probes.representative else None
            openings: list[np.ndarray] = []
            match = play_match(
                game,
                game.contender(evaluator),
                game.contender(holder),
                self._fresh_openings(openings, is_last, rng),
                rng,
                round_pairs=settings.round_pairs,
                false_promotions=settings.false_promotions,
                deadline=deadline,
            )
            if settings.promotes == "no_weaker":
                match = replace(match, passed=match.score + match.margin_of_error >= 0.5)
            improved = True
            reason = (
                f"match {'passed' if match.passed else 'not passed'} at "
                f"{describe(match.score, match.margin_of_error, game.stakes)} "
                f"over {match.pairs} pairs"
            )
            if not match.passed:
                reason += f": {why_not_passed(match, sum(map(len, openings)))}"
            if to_beat is not None:
                improved = score > to_beat - VETO_ERRORS * self._error(to_beat)
                verb = "is within luck of" if improved else "is clearly below"
                verb = "beats" if score > to_beat else verb
                reason = f"score {score:.4f} {verb} {to_beat:.4f}; {reason}"
            if not (improved and match.passed):
                return Verdict(measurements, match, reason, {})
        files = checked_export(game, candidate, provenance)
        self._champion_score = files[game.weights_file], score
        return Verdict(measurements, match, reason, files)

    def _fresh_openings(
        self, given: list[np.ndarray], is_last: bool, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Batches of distinct openings, each of which is also added to `given`."""
        most, seen = self._settings.most_pairs, set[bytes]()
        for size in (most, LAST_MATCH * most)[: 1 + is_last]:
            found = self._game.openings(size, rng)
            is_new = np.array([row.tobytes() not in seen for row in found], np.bool_)
            given.append(found[is_new][: size - len(seen)])
            seen.update(row.tobytes() for row in found)
            yield given[-1]

    def _error(self, score: float) -> float:
        """Roughly the standard error of a difference between two composite scores near this."""
        settings = self._settings
        games = 2 * settings.battery_pairs * max(len(settings.battery), 1)
        trials = {"battery": games, "tactics": settings.probes / 8, "agreement": settings.probes}
        share = sum(COMPOSITE[group] ** 2 / count for group, count in trials.items())
        return float((2 * score * (1 - score) * share) ** 0.5)

    def _score_of(self, champion: bytes, evaluator: Evaluator) -> float:
        if self._champion_score is None or self._champion_score[0] != champion:
            self._champion_score = champion, self.measure(evaluator)["score"]
        return self._champion_score[1]

    def place(
        self,
        candidate: Candidate,
        verdict: Verdict,
        rung: LadderEntry,
        seconds: float = float("inf"),
    ) -> list[Pairing]:
        """Play the games that rate a new champion. Its own results come first in the list.

        Its games against past champions are fresh, since the match that promoted it flatters it.
        After `seconds` no further games are begun.
        """
        deadline, game = time.monotonic() + seconds, self._game
        rng, pairs, pairings = self._rng(3, candidate.steps), len(self._openings), []
        for name in self._battery if pairs else ():
            share = battery_shares(verdict.measurements)[name]
            pairings.append(Pairing(rung.name, name, pairs, share))
        player = game.contender(self._compiler(candidate.weights))
        openings = game.openings(self._settings.ladder_pairs, rng)
        for name, data in rung.rivals.items() if len(openings) else ():
            rival = game.contender(self._compiler(game.load(data)))
            points, _ = play_pairs(game, player, rival, openings, rng)
            pairings.append(Pairing(rung.name, name, len(openings), float(points.mean())))
            if time.monotonic() > deadline:
                break
        # Champions soon sweep the weaker fixed opponents, which says little about those.
        for first, second in combinations(self._battery, 2) if pairs else ():
            if {first, second} not in rung.played and time.monotonic() < deadline:
                players = self._battery[first], self._battery[second]
                points, _ = play_pairs(game, *players, self._openings[:FIXED_PAIRS], rng)
                pairings.append(Pairing(first, second, len(points), float(points.mean())))
        return pairings
