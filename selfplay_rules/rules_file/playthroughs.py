"""Playthroughs: random games that are stored with a run and its models, and then played again.

The same text can be another game tomorrow, or in the next process, if it reads a file or draws a
random number. `docs/reference/formats.md` describes what is stored.
"""

import json
import zlib
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.random import Generator

from selfplay_common.errors import InputError, OtherRulesError
from selfplay_rules.engine.engine import States
from selfplay_rules.rules_file.engine import FileEngine
from selfplay_rules.rules_file.notation import FileNotation
from selfplay_rules.rules_file.states import OVER

FORMAT_VERSION = 1
MOST_GAMES, MOVES = 128, 2000
"""Games are added until there are this many of them, or this many moves in all."""
TOLERANCE = 1e-4
"""Compilers and processors differ in the last digits of a float."""
_MALFORMED = KeyError, TypeError, ValueError, IndexError, OverflowError, RecursionError


def _random_game(engine: FileEngine, rng: Generator) -> tuple[list[int], States]:
    """Its actions, and its states from the first to the finished one."""
    actions, states = [], [engine.start()]
    while not states[-1][0, OVER]:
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
    return json.dumps(whole | {"games": games}, separators=(",", ":"))


def are_of(engine: FileEngine, playthroughs: str) -> bool:
    """Whether they were recorded from a file with this text."""
    return f'"rules_sha256":"{engine.rules.file.digest}"' in playthroughs


@cache
def replay(engine: FileEngine, playthroughs: str) -> None:
    """Raise OtherRulesError unless the rules play these games as they did."""
    _compare(engine, playthroughs, "games", _game_difference)


def check_test_vectors(engine: FileEngine, vectors: bytes) -> None:
    """The same for a `test_vectors.json`, which is all that a model without playthroughs has."""
    _compare(engine, vectors, "vectors", _vector_difference)


def _compare(
    engine: FileEngine,
    text: str | bytes,
    key: str,
    difference: Callable[[FileEngine, Any], str | None],
) -> None:
    try:
        if (version := (stored := json.loads(text))["format_version"]) != FORMAT_VERSION:
            raise InputError(
                f"its stored {key} have format {version!r:.20}: upgrade selfplay-cluster"
            )
        found = next(filter(None, (difference(engine, one) for one in stored[key])), None)
    except InputError:
        raise
    except _MALFORMED as error:
        raise InputError(f"its stored {key} are damaged ({error!r:.60})") from error
    if found:
        raise OtherRulesError(
            f"{engine.rules.file.name} does not behave as it did, though its text is the same "
            f"({found}): a file that it reads or a module that it imports has changed, or it draws "
            "a random number as it is imported"
        )


def _game_difference(engine: FileEngine, game: Mapping[str, Any]) -> str | None:
    names, states = engine.rules.action_names, [engine.start()]
    for action in game["actions"]:
        if not (action < len(names) and engine.fields(states[-1])["legal"][0, action]):
            played = " ".join(names[one] for one in game["actions"][: len(states) - 1])
            return f"action {action} is not legal after {played or 'the start':.200}"
        states.append(engine.play(states[-1], action))
    now = _summary(engine, np.concatenate(states))
    played = " ".join(names[one] for one in game["actions"])
    differences = {
        "the legal actions or the movers differ": now["moves"] != game["moves"],
        "the result differs": abs(now["result"] - game["result"]) > TOLERANCE * abs(now["result"]),
        "the features differ": abs(now["features"] - game["features"]) > TOLERANCE * now["scale"],
    }
    found = (f"{what} in the game {played:.200}" for what in differences if differences[what])
    return next(found, None)


def _summary(engine: FileEngine, states: States) -> dict[str, Any]:
    """A game in four numbers. Floats cannot be hashed, so the features get a weighted sum."""
    fields, features = engine.fields(states), engine.features(states[:-1]).ravel()
    places = np.flatnonzero(features)
    terms = features[places] * np.sin(np.square(places % 10_007 + 1.0))
    return {
        "moves": zlib.crc32(fields["legal"].tobytes() + fields["mover"].tobytes()),
        "result": float(fields["value"][-1]) * engine.rules.stakes,
        "features": float(f"{terms.sum():.7g}"),
        "scale": float(f"{np.sqrt(np.square(terms).sum()):.3g}"),
    }


def _vector_difference(engine: FileEngine, vector: Mapping[str, Any]) -> str | None:
    fields = engine.fields(state := FileNotation(engine).read([vector["position"]]))[0]
    place = f"in the position {vector['position']!s:.200}"
    if fields["mover"] != vector["mover"] or fields["legal"].tolist() != vector["legal"]:
        return f"the legal actions or the mover differ {place}"
    same = np.allclose(engine.features(state)[0], vector["features"], TOLERANCE, 1e-6)
    return None if same else f"the features differ {place}"
