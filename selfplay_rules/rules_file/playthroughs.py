"""Playthroughs: random games that are stored with a run and its models, and then played again.

Rules are the same if they play those the same, whatever their text. The same text can be another
game tomorrow, or in the next process, if it reads a file or draws a random number.
 `docs/reference/formats.md` describes what is stored.
"""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from selfplay_common.arrays import Floats
from selfplay_common.errors import InputError, OtherRulesError
from selfplay_rules.engine.engine import States
from selfplay_rules.rules_file.engine import FileEngine
from selfplay_rules.rules_file.notation import FileNotation
from selfplay_rules.rules_file.states import OVER
from selfplay_rules.rules_file.survey import LONGEST_GAME
from selfplay_rules.rules_file.weights import INIT

FORMAT_VERSION = 1
MOST_GAMES, MOVES = 128, 2000
"""Games are added until there are this many of them, or this many moves in all."""
TOLERANCE = 1e-4
"""Compilers and processors differ in the last digits of a float."""
_MALFORMED = KeyError, TypeError, ValueError, IndexError, OverflowError, RecursionError


class Changes(NamedTuple):
    """How some rules differ from those that played some games. Each is a phrase, or empty."""

    play: str = ""
    features: str = ""
    positions: str = ""


def _random_game(engine: FileEngine, rng: Generator) -> tuple[list[int], States]:
    """Its actions, and its states from the first to the finished one."""
    actions, states = list[int](), [engine.start()]
    while not states[-1][0, OVER] and len(actions) < LONGEST_GAME:
        actions.append(int(engine.best_actions(states[-1], 0, rng)[0]))
        states.append(engine.play(states[-1], actions[-1]))
    return actions, np.concatenate(states)


@cache
def record(engine: FileEngine) -> str:
    """New playthroughs, as JSON."""
    rng, games = np.random.default_rng(0), list[dict[str, Any]]()
    while len(games) < MOST_GAMES and sum(len(game["actions"]) for game in games) < MOVES:
        actions, states = _random_game(engine, rng)
        games.append({"actions": actions, **_summary(engine, states)})
    whole = {"format_version": FORMAT_VERSION, "rules_sha256": engine.rules.file.digest}
    return json.dumps(whole | {"stakes": engine.stakes, "games": games}, separators=(",", ":"))


def are_of(digest: str | None, playthroughs: str) -> bool:
    """Whether they were recorded from a file with this digest."""
    return f'"rules_sha256":"{digest}"' in playthroughs


@cache
def changes(engine: FileEngine, playthroughs: str) -> Changes:
    with _reading(playthroughs, "games") as stored:
        if stored.get("stakes", engine.stakes) != engine.stakes:
            return Changes(f"STAKES was {stored['stakes']!r:.20}")
        found = Changes()
        for game in stored["games"]:
            found = Changes(*map(lambda a, b: a or b, found, _game_changes(engine, game)))
            if found.play:
                break
        return found


def replay(engine: FileEngine, playthroughs: str, *, for_records: bool = False) -> None:
    """Raise OtherRulesError unless a network that was trained on those games' rules suits these.

    Records hold positions, so `for_records` those must be the same too.
    """
    found = changes(engine, playthroughs)
    if change := found.play or found.features or found.positions * for_records:
        has_same_text = are_of(engine.rules.file.digest, playthroughs)
        raise _refusal(engine, change, has_same_text)


def check_test_vectors(engine: FileEngine, vectors: bytes) -> None:
    """The same for a `test_vectors.json`, which is all that a model without playthroughs has."""
    with _reading(vectors, "vectors") as stored:
        differences = (_vector_difference(engine, vector) for vector in stored["vectors"])
        if change := next(filter(None, differences), None):
            raise _refusal(engine, change, has_same_text=True)


def _refusal(engine: FileEngine, change: str, has_same_text: bool) -> OtherRulesError:
    refusal = f"{engine.rules.file.name} does not behave as it did"
    if has_same_text:
        return OtherRulesError(
            f"{refusal}, though its text is the same ({change}): a file that it reads or a module "
            f"that it imports has changed, or it draws a random number as it is imported; {INIT}"
        )
    return OtherRulesError(f"{refusal} ({change}); {INIT}")


@contextmanager
def _reading(text: str | bytes, what: str) -> Iterator[Any]:
    try:
        if (version := (stored := json.loads(text))["format_version"]) != FORMAT_VERSION:
            raise InputError(
                f"its stored {what} have format {version!r:.20}: upgrade selfplay-cluster"
            )
        yield stored
    except InputError:
        raise
    except _MALFORMED as error:
        raise InputError(f"its stored {what} are damaged ({error!r:.60})") from error


def _game_changes(engine: FileEngine, game: Mapping[str, Any]) -> Changes:
    notation, states, names = FileNotation(engine), [engine.start()], list[str]()
    for action in game["actions"]:
        if action not in engine.options(states[-1])["action"]:
            return Changes(
                f"action {action} is not legal after {' '.join(names) or 'the start':.200}"
            )
        names.append(notation.names_at(states[-1]).names[action])
        states.append(engine.play(states[-1], action))
    now, place = _summary(engine, np.concatenate(states)), f"in the game {' '.join(names):.200}"

    def differs(key: str, size: Any) -> bool:
        same_shape = np.shape(now[key]) == np.shape(then := game.get(key, now[key]))
        return not (same_shape and np.all(abs(np.subtract(now[key], then)) <= TOLERANCE * size))

    play = {
        "the legal actions or the movers differ": now["moves"] != game["moves"],
        "the chances differ": differs("odds", 1),
        "the result differs": differs("result", np.abs(now["result"])),
    }
    return Changes(
        next((f"{what} {place}" for what in play if play[what]), ""),
        f"the features differ {place}" * differs("features", now["scale"]),
        f"its positions hold other numbers {place}" * differs("positions", 0),
    )


def _summary(engine: FileEngine, states: States) -> dict[str, Any]:
    """A game in a few numbers."""
    deciding = ~(engine.finished(states) | engine.at_chance(states))
    features, positions = (
        _terms(engine.features(states[deciding])),
        engine.fields(states)["position"],
    )
    scores = engine.stakes * engine.scores(states[-1:])[0].astype(float)
    return {
        "moves": zlib.crc32(engine.legal(states).tobytes() + engine.movers(states).tobytes()),
        "odds": float(f"{_terms(engine.odds(states)).sum():.7g}"),
        "result": scores.tolist() if engine.sizes.values > 1 else float(scores[0]),
        "features": float(f"{features.sum():.7g}"),
        "scale": float(f"{np.sqrt(np.square(features).sum()):.3g}"),
        "positions": zlib.crc32(
            positions.round(3).tobytes() if positions.dtype.kind == "f" else positions.tobytes()
        ),
    }


def _terms(floats: Floats) -> np.ndarray:
    """Floats cannot be hashed, so they get a weighted sum of these."""
    places = np.flatnonzero(floats)
    return np.asarray(floats.ravel()[places] * np.sin(np.square(places % 10_007 + 1.0)))


def _vector_difference(engine: FileEngine, vector: Mapping[str, Any]) -> str | None:
    state = FileNotation(engine).read([vector["position"]])
    place = f"in the position {vector['position']!s:.200}"
    if (
        engine.movers(state)[0] != vector["mover"]
        or engine.legal(state)[0].tolist() != vector["legal"]
    ):
        return f"the legal actions or the mover differ {place}"
    same = np.allclose(engine.features(state)[0], vector["features"], TOLERANCE, 1e-6)
    return None if same else f"the features differ {place}"
