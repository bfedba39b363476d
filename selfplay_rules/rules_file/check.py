"""Checking by random play that rules keep their promises, before anything trains on them."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import Generator

from selfplay_common.errors import InputError
from selfplay_rules.engine.engine import States
from selfplay_rules.rules_file.engine import FileEngine
from selfplay_rules.rules_file.entry_points import UNCOMPILED
from selfplay_rules.rules_file.memory import write
from selfplay_rules.rules_file.rules import Rules
from selfplay_rules.rules_file.stalling import REPEATS, longest_game
from selfplay_rules.rules_file.states import OVER

CLOSE_MOVES = 1000
"""Whole games are examined closely, in Python, until they have had this many moves."""
QUICK_MOVES = 200_000
"""Compiled rules then play about this many more, which reach rarer endings."""
_MOST_GAMES = 4096
STALLED_GAMES, STALLED_MOVES = 32, 3000
"""Up to this many games are drawn out, or fewer once they have had this many moves."""
BLIND_SHARE, DOUBTFUL_SHARE = 0.08, 0.01
"""Rules are refused, or draw a warning, if the features hide the legal actions this often."""


def check_rules(engine: FileEngine) -> list[str]:
    """Raise InputError, naming a position and the promise that is broken there.

    Returns warnings about what is allowed, but is more often a mistake.
    """
    rng, plain = np.random.default_rng(0), FileEngine(engine.rules, compiled=False)
    moves: list[tuple[States, int]] = []
    while len(moves) < CLOSE_MOVES:
        moves += _examined_game(plain, rng)
    states, actions = np.concatenate([one[0] for one in moves]), np.array([one[1] for one in moves])
    after = plain.fields(plain.play(states, actions))
    if engine.compiled:
        _check_compiled(plain, engine, states, actions)
        _play_quickly(engine, after["over"].sum() * QUICK_MOVES // len(moves), rng)
    longest_game(engine, STALLED_GAMES, STALLED_MOVES)
    hidden, example = _hidden_share(engine, states)
    blind = (
        f"in {hidden:.0%} of random positions, the features are those of another position with "
        "other legal actions"
    )
    with engine.rules.about(example):
        _promise(
            hidden < BLIND_SHARE,
            f"a network could not see the game, since {blind}; features must show more",
        )
    never_lost = (after["value"] >= 0).all()
    one_mover = np.ptp(plain.fields(states)["mover"]) == 0
    doubts = {
        "seat 0 lost no random game: result must give its score, not the winner's seat": never_lost,
        "only one seat ever moved in random games": one_mover,
        blind: hidden >= DOUBTFUL_SHARE,
    }
    return [f"{engine.rules.file.name}: {doubt}" for doubt in doubts if doubts[doubt]]


def _hidden_share(engine: FileEngine, states: States) -> tuple[float, np.ndarray]:
    """The share of the states whose legal actions are not the usual ones for their features.

    One of those positions comes with it, if there are any.
    """
    fields, kinds = engine.fields(states), defaultdict[tuple[int, int], Counter[bytes]](Counter)
    keys = list(zip(map(zlib.crc32, engine.features(states)), fields["mover"], strict=True))
    for key, legal in zip(keys, fields["legal"], strict=True):
        kinds[key][legal.tobytes()] += 1
    usual = {key: counts.most_common(1)[0][0] for key, counts in kinds.items()}
    odd = [usual[key] != legal.tobytes() for key, legal in zip(keys, fields["legal"], strict=True)]
    return float(np.mean(odd)), fields["position"][np.argmax(odd)]


def _examined_game(engine: FileEngine, rng: Generator) -> Iterator[tuple[States, int]]:
    rules, state, seen = engine.rules, engine.start(), set[bytes]()
    with rules.about(rules.start):
        _promise(
            np.array_equal(rules.functions.start(), rules.start), "start is not always the same"
        )
    while not state[0, OVER]:
        position = engine.fields(state)["position"][0].copy()
        action = int(engine.best_actions(state, 0, rng)[0])
        with rules.about(position):
            _promise(position.tobytes() not in seen, REPEATS)
            _check_position(rules, position)
        with rules.about(position, action):
            _check_move(rules, position, action)
        seen.add(position.tobytes())
        yield state, action
        after = engine.play(state, action)
        with rules.about(position, action):
            _check_symmetries(rules, position, action)
        state = after


def _promise(kept: object, broken: str) -> None:
    if not kept:
        raise InputError(broken)


def _pure(rules: Rules, name: str, position: np.ndarray, *arguments: int) -> Any:
    """What a function gives, provided that it leaves its position alone and repeats its answer."""
    given, function = position.copy(), getattr(rules.functions, name)
    answer = function(given, *arguments)
    _promise(given.tobytes() == position.tobytes(), f"{name} changed its position in place")
    kept, again = np.array(answer), function(position.copy(), *arguments)
    _promise(
        kept.tobytes() == np.array(again).tobytes(),
        f"{name} gave two different answers (games of chance need the full Game protocol)",
    )
    return answer


def _check_position(rules: Rules, position: np.ndarray) -> None:
    seat, features = _pure(rules, "mover", position), np.empty(rules.feature_shape, np.float32)
    _promise(np.ndim(seat) == 0, "mover must give 0 or 1")
    legal = np.asarray(_pure(rules, "legal", position))
    _promise(legal.dtype == np.bool_, f"legal gave {legal.dtype}, and not True or False")
    write(_pure(rules, "features", position), features, "features")
    _promise(np.isfinite(features).all(), "features gave a number that is not finite")


def _check_move(rules: Rules, position: np.ndarray, action: int) -> None:
    after, kind = _pure(rules, "move", position, action), rules.start.dtype
    _promise(isinstance(after, np.ndarray), f"move must give an array, not {after!r:.40}")
    _promise(
        after.dtype == kind, f"move gave an array of {after.dtype}, where the start has {kind}"
    )
    write(after, position.copy(), "move")
    if (score := _pure(rules, "result", after)) is not None:
        _promise(
            np.ndim(score) == 0 and np.asarray(score).dtype.kind in "iuf",
            f"result must give None or one number, seat 0's score, and not {score!r:.40}",
        )
        _promise(
            abs(score) <= rules.stakes,
            f"result gave {score}: set STAKES, now {rules.stakes}, to the largest score possible",
        )


def _check_symmetries(rules: Rules, position: np.ndarray, action: int) -> None:
    """An image must have the same mover and the same moves, which lead to images again."""
    functions, given = rules.functions, position.copy()
    images, after = rules.symmetries(given), functions.move(position, action)
    _promise(given.tobytes() == position.tobytes(), "symmetries changed its position in place")
    _promise(len(images) == rules.symmetry_count, "symmetries gave another number of images")
    later = [after, *(image for image, _ in rules.symmetries(after))]
    legal, ended = np.asarray(functions.legal(position)), functions.result(after) is not None
    for number, (found, order) in enumerate(images):
        none, image = f"symmetry {number} is not one", position.copy()
        write(found, image, "symmetries")
        _promise(
            sorted(order) == list(range(rules.actions)),
            f"{none}: it must list each action once, not {order.tolist()!s:.60}",
        )
        _promise(functions.result(image) is None, f"{none}: the game is over in its image")
        _promise(functions.mover(image) == functions.mover(position), f"{none}: the mover differs")
        allowed = np.asarray(functions.legal(image))[order]
        _promise(np.array_equal(allowed, legal), f"{none}: the legal actions differ")
        moved = functions.move(image, int(order[action]))
        _promise(functions.result(moved) == functions.result(after), f"{none}: the results differ")
        _promise(
            ended or any(np.array_equal(moved, other) for other in later),
            f"{none}: the same move in its image leads somewhere else",
        )


def _check_compiled(
    plain: FileEngine, compiled: FileEngine, states: States, actions: np.ndarray
) -> None:
    same = (plain.play(states, actions) == compiled.play(states, actions)).all(axis=1)
    same &= np.isclose(plain.features(states), compiled.features(states), 1e-4, 1e-6).all(axis=1)
    for number in range(plain.rules.symmetry_count):
        images = (np.hstack(engine.images(states, number)) for engine in (plain, compiled))
        same &= np.equal(*images).all(axis=1)
    first = int(same.argmin())
    with plain.rules.about(plain.fields(states)["position"][first], int(actions[first])):
        _promise(
            same.all(),
            f"the rules give other answers when compiled, as they may if a small integer overflows "
            f"({UNCOMPILED})",
        )


def _play_quickly(engine: FileEngine, games: int, rng: Generator) -> None:
    states = engine.start(min(games, _MOST_GAMES))
    while len(states):
        finite = np.isfinite(engine.features(states)).all(axis=1)
        with engine.rules.about(engine.fields(states)["position"][finite.argmin()]):
            _promise(finite.all(), "features gave a number that is not finite")
        states = engine.play(states, engine.best_actions(states, 0, rng))
        states = states[states[:, OVER] == 0]
