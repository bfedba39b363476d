"""Checking by random play that rules keep their promises, before anything trains on them."""

import random
from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from numpy.random import Generator

from selfplay_common.errors import InputError
from selfplay_rules.checking.feature_checks import TURNED, hidden_share, turns_features_alone
from selfplay_rules.checking.stalling import REPEATS, longest_game
from selfplay_rules.compiling.faults import UNCOMPILED
from selfplay_rules.compiling.memory import write, write_scores
from selfplay_rules.engine.engine import States
from selfplay_rules.rules_file.engine import FileEngine, engine_of
from selfplay_rules.rules_file.entry_points import NEVER_ENDS
from selfplay_rules.rules_file.rules import Rules
from selfplay_rules.rules_file.states import OVER
from selfplay_rules.rules_file.survey import LONGEST_GAME, checked_odds

CLOSE_MOVES = 1000
"""Whole games are examined closely, in Python, until they have had this many moves."""
QUICK_MOVES = 200_000
"""Compiled rules then play about this many more, which reach rarer endings."""
_MOST_GAMES = 4096
STALLED_GAMES, STALLED_MOVES = 32, 3000
"""Up to this many games are drawn out, or fewer once they have had this many moves."""
BLIND_SHARE, DOUBTFUL_SHARE = 0.08, 0.01
"""Rules are refused, or draw a warning, if the features hide the legal actions this often."""
USE_CHANCES = (
    "the trainer rolls the dice: where luck comes next, let mover give -1 and chances(position) "
    "the probability of each outcome, and let move(position, outcome) apply the one it is given"
)
_TRIES = 3


def check_rules(engine: FileEngine) -> list[str]:
    """Raise InputError, naming a position and the promise that is broken there.

    Returns warnings about what is allowed, but is more often a mistake.
    """
    rng, rules = np.random.default_rng(0), engine.rules
    plain, moves = engine_of(rules, False, engine.sizes.slots), list[tuple[States, int]]()
    while len(moves) < CLOSE_MOVES:
        moves += _examined_game(plain, rng)
    states, actions = np.concatenate([one[0] for one in moves]), np.array([one[1] for one in moves])
    after = plain.play(states, actions)
    finals, decisions = after[plain.finished(after)], states[~plain.at_chance(states)]
    if engine.compiled:
        _check_compiled(plain, engine, states, actions)
        _play_quickly(engine, len(finals) * QUICK_MOVES // len(moves), rng)
    if not rules.outcomes:
        longest_game(engine, STALLED_GAMES, STALLED_MOVES)
    hidden, example = hidden_share(engine, decisions)
    blind = (
        f"in {hidden:.0%} of random positions, the features are those of another position with "
        "other legal actions"
    )
    with rules.about(example):
        _promise(
            hidden < BLIND_SHARE,
            f"a network could not see the game, since {blind}; features must show more",
        )
    results = plain.results(finals)
    never_lost = (rules.seats, rules.values) == (2, 1) and results.min() >= 0
    never_lost &= results.min() == 0 or len(results) >= 12  # A few wins in a row may be luck.
    idle = sorted(set(range(rules.seats)) - set(plain.movers(decisions).tolist()))
    only = (
        "only one seat ever moved" if len(idle) == rules.seats - 1 else f"seats {idle} never moved"
    )
    doubts = {
        "seat 0 lost no random game: result must give its score, not the winner's seat": never_lost,
        f"{only} in random games": bool(idle),
        blind: hidden >= DOUBTFUL_SHARE,
        TURNED: turns_features_alone(engine, rng),
    }
    return [f"{rules.file.name}: {doubt}" for doubt in doubts if doubts[doubt]]


def _examined_game(engine: FileEngine, rng: Generator) -> Iterator[tuple[States, int]]:
    rules, state, seen = engine.rules, engine.start(), set[bytes]()
    with rules.about(rules.start):
        same = all(np.array_equal(rules.functions.start(), rules.start) for _ in range(_TRIES))
        _promise(same, f"start is not always the same ({USE_CHANCES})")
    for made in count(1):
        position, is_roll = engine.fields(state)["position"][0].copy(), engine.at_chance(state)[0]
        with rules.about(position):
            _promise(made < LONGEST_GAME, NEVER_ENDS)
            _promise(rules.outcomes or position.tobytes() not in seen, REPEATS)
            (_check_roll if is_roll else _check_position)(rules, position)
        action = int(engine.best_actions(state, 0, rng)[0])
        with rules.about(position, action):
            _check_move(rules, position, action)
        seen.add(position.tobytes())
        yield state, action
        state = engine.play(state, action)
        if not is_roll:
            with rules.about(position, action):
                _check_symmetries(rules, position, action)
        if state[0, OVER]:
            return


def _promise(kept: object, broken: str) -> None:
    if not kept:
        raise InputError(broken)


def _pure(rules: Rules, name: str, position: np.ndarray, *arguments: int) -> Any:
    """What a function gives, provided that it leaves its position alone and repeats its answer."""
    given, function = position.copy(), getattr(rules.functions, name)
    before = _generators()
    answer = function(given, *arguments)
    _promise(_generators() == before, f"{name} draws a random number ({USE_CHANCES})")
    _promise(given.tobytes() == position.tobytes(), f"{name} changed its position in place")
    kept, again = np.array(answer), function(position.copy(), *arguments)
    _promise(
        kept.tobytes() == np.array(again).tobytes(),
        f"{name} gave two different answers ({USE_CHANCES})",
    )
    return answer


def _generators() -> tuple[Any, ...]:
    """What changes whenever NumPy's or Python's shared generator is used."""
    _, words, place, *_ = np.random.get_state()
    return words[0], place, random.getstate()[1][-1]


def _check_roll(rules: Rules, position: np.ndarray) -> None:
    _pure(rules, "mover", position)
    write(checked_odds(_pure(rules, "chances", position)), np.empty(rules.outcomes), "chances")


def _check_position(rules: Rules, position: np.ndarray) -> None:
    seat, features = _pure(rules, "mover", position), np.empty(rules.feature_shape, np.float32)
    _promise(np.ndim(seat) == 0, "mover must give one number, which is a seat")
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
        is_a_number = np.asarray(score).dtype.kind in "iuf"
        _promise(is_a_number, f"result must give None or numbers, and not {score!r:.40}")
        write_scores(score, np.empty(rules.values), rules.stakes)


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
        own, its = (np.array(functions.result(one), np.float64) for one in (after, moved))
        _promise(np.isclose(own, its, equal_nan=True).all(), f"{none}: the results differ")
        _promise(
            ended or any(np.array_equal(moved, other) for other in later),
            f"{none}: the same move in its image leads somewhere else",
        )


def _check_compiled(
    plain: FileEngine, compiled: FileEngine, states: States, actions: np.ndarray
) -> None:
    expected, found = (engine.fields(engine.play(states, actions)) for engine in (plain, compiled))
    same, deciding = np.ones(len(states), np.bool_), ~plain.at_chance(states)
    for name in expected.dtype.names or ():  # Scores may be rounded in other ways.
        agree: Any = partial(np.isclose, atol=1e-12) if name in ("value", "scores") else np.equal
        same &= agree(expected[name], found[name]).all(axis=tuple(range(1, found[name].ndim)))
    ours, theirs = (engine.options(states) for engine in (plain, compiled))
    width = min(ours.shape[1], theirs.shape[1])
    ours, theirs, decisions = ours[:, :width], theirs[:, :width], states[deciding]
    same &= (ours["action"] == theirs["action"]).all(axis=1)
    same &= np.isclose(ours["odds"], theirs["odds"], equal_nan=True).all(axis=1)
    close = np.isclose(plain.features(decisions), compiled.features(decisions), 1e-4, 1e-6)
    same[deciding] &= close.all(axis=1)
    for number in range(plain.rules.symmetry_count):
        listed = ours["action"][deciding]
        images = (
            np.hstack(engine.images(decisions, number, listed)) for engine in (plain, compiled)
        )
        same[deciding] &= np.equal(*images).all(axis=1)
    first = int(same.argmin())
    with plain.rules.about(plain.fields(states)["position"][first], int(actions[first])):
        _promise(
            same.all(),
            f"the rules give other answers when compiled, as they may if a small integer overflows "
            f"({UNCOMPILED})",
        )


def _play_quickly(engine: FileEngine, games: int, rng: Generator) -> None:
    states = engine.wander(np.zeros(min(games, _MOST_GAMES), np.int64), rng)
    while len(states):
        finite = np.isfinite(engine.features(states)).all(axis=1)
        with engine.rules.about(engine.fields(states)["position"][finite.argmin()]):
            _promise(finite.all(), "features gave a number that is not finite")
        states = engine.advance(states, engine.best_actions(states, 0, rng))
        states = states[states[:, OVER] == 0]
