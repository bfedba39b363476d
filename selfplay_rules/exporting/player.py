"""An exported player: the rules and the search, as the functions that `c/player.c` calls.

Only an export compiles them. Each takes the player and whole numbers, most of them addresses, and
gives a count or one of the errors that `c/selfplay.h` describes.
"""

from typing import Any, NamedTuple

import numpy as np

from selfplay_common.arrays import Floats
from selfplay_common.jit import helper, int64
from selfplay_common.splitmix import STRIDE, mixed
from selfplay_rules.engine.portable import UNBOUNDED, Bounds, PortableRules, Prover
from selfplay_rules.exporting.image import Piece, view_of
from selfplay_rules.exporting.networks import PortableNetwork
from selfplay_rules.search import rounds
from selfplay_rules.search.evaluation_cache import forget
from selfplay_rules.search.moves import NOBODY, Boards
from selfplay_rules.search.rounds import SearchRun
from selfplay_rules.search.tree import (
    ACTION,
    MEAN,
    NONE,
    PREFERENCE,
    SCALED,
    VISITS,
    Forest,
    Tuning,
    copy_into,
)

MALFORMED, ILLEGAL, NO_CHOICE, RULES_FAILED, NO_MEMORY = range(-3, -8, -1)
NARROW, WIDE, CARELESS = range(3)
"""The kinds of search."""
FIRST_SIMULATIONS = 64
"""What a search by time begins with."""
BUDGET = np.dtype([("simulations", "i8"), ("milliseconds", "f8"), ("temperature", "f8")])
CHOICE = np.dtype(
    [(name, "i4") for name in ("action", "simulations", "low", "high")] + [("value", "f8")]
)
PLAN = np.dtype(
    [(name, "i8") for name in ("kind", "nodes", "left", "rows")]
    + [("temperature", "f8"), ("luck", "u8")]
)
"""The search in hand. `left` counts the simulations that it may still be given, and `rows` the
network's outputs that wait for it."""
_BYTE, _WHOLE, _FLOAT, _DOUBLE = map(np.dtype, (np.uint8, np.int32, np.float32, np.float64))
_advance = helper(rounds.advance)


class Facts(NamedTuple):
    """It comes first in the image, where `c/player.c` reads it as a struct."""

    players: int
    actions: int
    outcomes: int
    position_bytes: int
    stakes: float
    description: Piece
    """JSON, for the JavaScript module."""
    names: Piece
    """The address of each action's name, and then of each outcome's."""
    levels: tuple[tuple[int, float, float], ...]
    """A `BUDGET` for each."""


class WholePlayer(NamedTuple):
    facts: Facts
    start: Boards
    rules: PortableRules
    prover: Prover
    network: PortableNetwork
    run: SearchRun
    tunings: tuple[Tuning, ...]
    spare_nodes: tuple[int, ...]
    """With `tunings`, by the kind of search."""
    most_narrow: int
    listed: bool
    states: Boards
    """The one that a call was given, the one after it, and the root of the search."""
    options: np.ndarray
    bounds: Bounds
    plan: np.ndarray


@helper
def mover(player: WholePlayer, position: int) -> int:
    """Every call that takes a position begins with this, which leaves it in the first state."""
    rules, state = player.rules, player.states[0]
    is_read = rules.read_into(view_of(position, player.start.shape, _BYTE), state)
    return MALFORMED if rules.have_failed() or not is_read else rules.mover_of(state)


@helper
def start(player: WholePlayer, target: int) -> int:
    copy_into(player.start, view_of(target, player.start.shape, _BYTE))
    return 0


@helper
def _listed(player: WholePlayer, position: int) -> int:
    """Fill the player's `options`, and count them."""
    seat = mover(player, position)
    if seat <= NOBODY:
        return 0 if seat == NOBODY else seat
    count = player.rules.options_into(player.states[0], player.options)
    return MALFORMED if player.rules.have_failed() else count


@helper
def options(player: WholePlayer, position: int, actions: int, odds: int) -> int:
    """Write the legal actions or the possible outcomes, and their odds. Either address may be 0."""
    count = _listed(player, position)
    for at in range(count):
        option = player.options[at]
        if actions:
            view_of(actions, (count,), _WHOLE)[at] = option.action
        if odds:
            view_of(odds, (player.facts.outcomes,), _DOUBLE)[option.action] = option.odds
    return count


@helper
def move(player: WholePlayer, position: int, action: int, target: int) -> int:
    count, allowed = _listed(player, position), False
    for at in range(count):
        allowed |= player.options[at].action == action
    if not allowed:
        return count if count < 0 else ILLEGAL
    player.rules.step_into(player.states[0], action, player.states[1])
    if player.rules.have_failed():
        return RULES_FAILED
    player.rules.write_into(player.states[1], view_of(target, player.start.shape, _BYTE))
    return 0


@helper
def result(player: WholePlayer, position: int, target: int) -> int:
    seat = mover(player, position)
    if seat != NOBODY:
        return seat if seat < NOBODY else 0
    scores = view_of(target, (player.facts.players,), _DOUBLE)
    for seat in range(len(scores)):
        score = player.facts.stakes * player.rules.result_of(player.states[0], int64(seat))
        # A state holds a share of the stakes in float32, which leaves a whole number a little off.
        whole = np.floor(score + 0.5)
        scores[seat] = whole if abs(score - whole) <= 2e-7 * abs(score) else score
    return 1


@helper
def draw(player: WholePlayer, position: int, action: int, target: int) -> int:
    seat = mover(player, position)
    if seat < NOBODY:
        return seat
    player.rules.draw_into(player.states[0], action, view_of(target, (1,), _WHOLE))
    return RULES_FAILED if player.rules.have_failed() else 0


@helper
def features(player: WholePlayer, position: int, target: int) -> int:
    seat = mover(player, position)
    if seat < 0:
        return seat if seat < NOBODY else NO_CHOICE
    row = view_of(target, (1, player.run.routine.inputs), _FLOAT)
    player.run.moves.encode_into(player.states[:1], row)
    return RULES_FAILED if player.rules.have_failed() else 0


@helper
def _evaluated(player: WholePlayer, inputs: Floats, outputs: Floats) -> int:
    return len(inputs) if player.network.evaluate_into(inputs, outputs) else NO_MEMORY


@helper
def evaluate(player: WholePlayer, source: int, count: int, target: int) -> int:
    routine = player.run.routine
    inputs = view_of(source, (count, routine.inputs), _FLOAT)
    return _evaluated(player, inputs, view_of(target, (count, routine.outputs), _FLOAT))


@helper
def prepare(player: WholePlayer) -> int:
    forget(player.run.cache)
    return 0


@helper
def seed(player: WholePlayer, luck: int) -> int:
    player.plan[0].luck = luck
    return 0


@helper
def begin(player: WholePlayer, position: int, address: int) -> int:
    """Plant a tree for the `BUDGET` at an address, and count the simulations of its first run."""
    seat = mover(player, position)
    if seat < 0:
        return seat if seat < NOBODY else NO_CHOICE
    choices = _listed(player, position)
    if choices < 0:
        return choices
    budget, plan, run = view_of(address, (1,), BUDGET)[0], player.plan[0], player.run
    most = budget.simulations
    if budget.temperature:
        plan.kind, most = CARELESS, most + min(choices, run.roots.noise.shape[1])
    else:
        plan.kind = WIDE if most > player.most_narrow else NARROW
    spare = player.spare_nodes[plan.kind] + 1
    most = first = min(most, len(run.forest.nodes) - spare)
    if budget.milliseconds:
        first = min(most, FIRST_SIMULATIONS + choices * (plan.kind == CARELESS))
    elif plan.kind == WIDE:
        forget(run.cache)  # What it holds affects the order in which a wide search goes.
    plan.nodes, plan.left, plan.rows = most + spare, (most - first) * (choices > 1), 0
    plan.temperature, run.roots.simulations[0] = budget.temperature, first
    copy_into(player.states[0], player.states[2])
    copy_into(player.states[0, : run.roots.boards.shape[1]], run.roots.boards[0])
    tree, tally = run.forest.trees[0], run.forest.tally[0]
    tree.root, tree.left, tree.waiting, tree.in_flight, tally.planted, tally.waiting = (
        NONE,
        0,
        0,
        0,
        0,
        0,
    )
    player.bounds[:, 0], player.bounds[:, 1] = -UNBOUNDED, UNBOUNDED
    return first


@helper
def prove(player: WholePlayer) -> int:
    return int64(player.prover.prove(player.states[2], player.bounds))


@helper
def search(player: WholePlayer) -> int:
    """Search until a batch waits, and evaluate it. Gives 0 once the simulations are made."""
    plan = player.plan[0]
    forest, roots, moves, edges, backup, _, cache, batch, routine = player.run
    forest = Forest(forest.nodes[: plan.nodes], *forest[1:])
    tuning = player.tunings[plan.kind]
    run = SearchRun(forest, roots, moves, edges, backup, tuning, cache, batch, routine)
    plan.rows = _advance(run, plan.rows)
    if player.rules.have_failed():
        return RULES_FAILED
    if plan.rows == 0:
        backup.rank(roots, int64(0), player.listed, tuning)
        return 0
    return _evaluated(player, batch.inputs[: plan.rows], batch.outputs)


@helper
def extend(player: WholePlayer, wanted: int) -> int:
    """Give a search that has paused up to so many more simulations, and count them."""
    plan, (low, high) = player.plan[0], _bounds(player)
    more = 0 if player.run.roots.proven[0] or low == high else min(wanted, plan.left)
    player.run.forest.trees[0].left, plan.left = more, plan.left - more
    return more


@helper
def _bounds(player: WholePlayer) -> tuple[int, int]:
    """The prover's, on the margin of the root."""
    low = high = -UNBOUNDED
    for action in player.run.roots.found[ACTION, 0]:
        if action != NONE:
            low = max(low, player.bounds[int(action), 0])
            high = max(high, player.bounds[int(action), 1])
    return low, high


@helper
def report(player: WholePlayer, target: int) -> int:
    """Write the `CHOICE` of a search that has ended."""
    plan, found, (low, high) = player.plan[0], player.run.roots.found[:, 0], _bounds(player)
    choice, best, visits = view_of(target, (1,), CHOICE)[0], -np.inf, 0.0
    sure = player.prover.worth_of(low) if low >= 0 else -np.inf
    choice.action = NONE
    for edge in range(found.shape[1]):
        action = int(found[ACTION, edge])
        if action == NONE:
            continue
        visits += found[VISITS, edge]
        least, most, value = player.bounds[action, 0], player.bounds[action, 1], found[MEAN, edge]
        if (least < low and (most <= low or low > 0 >= least or value < sure)) or most < 0 <= high:
            continue  # Another move is proven to be as good, or this one to lose needlessly.
        score = np.float64(found[PREFERENCE, edge])
        if plan.temperature:
            score = found[SCALED, edge] / plan.temperature + _gumbel(plan)
        if score > best or choice.action == NONE:
            value = player.prover.worth_of(least) if least == most else value
            best, choice.action, choice.value = score, action, min(max(value, -1), 1)
    choice.simulations, choice.low, choice.high = visits, low, high
    return 0


_mixed = helper(mixed)


@helper
def _gumbel(plan: Any) -> float:
    """The largest of logits plus such noise is a draw from their softmax."""
    plan.luck += STRIDE
    return float(-np.log(-np.log(((_mixed(plan.luck) >> np.uint64(24)) + 0.5) / 2**40)))


FUNCTIONS: tuple[Any, ...] = (start, mover, options, move, result, draw, features, evaluate)
FUNCTIONS += prepare, seed, begin, prove, search, extend, report
