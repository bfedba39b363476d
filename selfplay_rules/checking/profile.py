"""Where some rules spend their time, from the lines that they run in plain Python.

Counting lines gives the same answer on any machine, and compiled code keeps the proportions.
"""

import ast
import sys
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cache
from types import FrameType
from typing import Any

import numpy as np

from selfplay_common.user_files import UserFile
from selfplay_rules.engine.engine import States
from selfplay_rules.rules_file.engine import FileEngine, engine_of

SLOW_MICROSECONDS = 8
"""About twice what the default network takes for a position."""
ALLOCATION_STEPS = 20
"""A line that makes a list or an array costs about as much as this many others."""
_POSITIONS, _MOST_LINES = 24, 2_000_000
_ALLOCATING = {"copy", "astype", "flatten", "append", "extend"}


@dataclass
class Function:
    """Totals over the positions that were profiled."""

    calls: int = 0
    steps: int = 0
    allocations: Counter[int] = field(default_factory=Counter)
    """By line."""
    through: Counter[str] = field(default_factory=Counter)
    """Its calls, by the function that the trainer called."""


@dataclass
class Profile:
    functions: dict[str, Function]
    positions: int

    @property
    def steps(self) -> float:
        """The work of one simulation: a move, the legal actions after it, and the features."""
        return sum(one.steps for one in self.functions.values()) / self.positions


def _simulate(engine: FileEngine, states: States, actions: np.ndarray) -> None:
    after = engine.play(states, actions)
    engine.options(after)
    engine.features(after[~(engine.finished(after) | engine.at_chance(after))])


@cache
def _sample(engine: FileEngine) -> tuple[States, np.ndarray]:
    """Moves from all through a random game."""
    rng, states = np.random.default_rng(0), [engine.start()]
    while not engine.finished(states[-1])[0] and len(states) <= 10 * _POSITIONS:
        states.append(engine.play(states[-1], engine.best_actions(states[-1], 0, rng)))
    some = rng.permutation(np.concatenate(states[:-1]))[:_POSITIONS]
    return some, engine.best_actions(some, 0, rng)


@cache
def profile(engine: FileEngine) -> Profile:
    """`engine` is not compiled."""
    file, functions = engine.rules.file, defaultdict[str, Function](Function)
    allocating, stack = _allocating_lines(file), list[str]()

    def on_call(frame: FrameType, *_: Any) -> Any:
        if not file.holds(path := frame.f_code.co_filename):
            return None
        is_part = frame.f_code.co_name[0] in "<_" and frame.f_code.co_name[1:4] in (
            "any",
            "all",
            "lis",
            "gen",
        )
        stack.append(stack[-1] if is_part and stack else frame.f_code.co_name)
        function, lines = functions[stack[-1]], allocating[file.name_at(path)]
        function.calls += not is_part
        function.through[stack[0]] += not is_part

        def on_line(frame: FrameType, event: str, _: Any) -> Any:
            if event == "return":
                stack.pop()
            elif event == "line" and frame.f_lineno in lines and not is_part:
                function.steps += ALLOCATION_STEPS
                function.allocations[frame.f_lineno] += 1
            else:
                function.steps += 1
            return on_line

        return on_line

    (states, actions), before, done = _sample(engine), sys.gettrace(), 0
    while done < len(states) and sum(one.steps for one in functions.values()) < _MOST_LINES:
        sys.settrace(on_call)
        try:
            _simulate(engine, states[done : done + 1], actions[done : done + 1])
        finally:
            sys.settrace(before)
        done += 1
    return Profile(dict(functions), done)


def _allocating_lines(file: UserFile) -> dict[str, set[int]]:
    def allocates(node: ast.AST) -> bool:
        match node:
            case ast.Call(ast.Attribute(owner, name)):
                return name in _ALLOCATING or ast.unparse(owner) in ("np", "numpy")
        return isinstance(node, ast.List | ast.ListComp | ast.Set | ast.Dict)

    nodes = {path: ast.walk(ast.parse(text)) for path, text in file.texts.items()}
    return {
        path: {getattr(node, "lineno", 0) for node in nodes[path] if allocates(node)}
        for path in nodes
    }


def microseconds(engine: FileEngine) -> float:
    """What the rules take in one simulation, at the best of a few tries."""
    states, actions = (
        np.concatenate([part] * 16)
        for part in _sample(engine_of(engine.rules, False, engine.sizes.slots))
    )
    times = []
    for _ in range(4):
        began = time.process_time()
        _simulate(engine, states, actions)
        times.append(time.process_time() - began)
    return 1e6 * min(times) / len(states)


def advice_on_speed(engine: FileEngine) -> list[str]:
    """If compiled rules take longer than the network does, which function that is, and why."""
    if not engine.compiled or (spent := microseconds(engine)) < SLOW_MICROSECONDS:
        return []
    found = profile(engine_of(engine.rules, False, engine.sizes.slots))
    name, worst = max(found.functions.items(), key=lambda item: item[1].steps)
    calls, made = worst.calls / found.positions, worst.allocations.total() / found.positions
    reasons = []
    if calls >= 2 and (callers := [one for one, _ in worst.through.most_common(2) if one != name]):
        reasons.append(f"it is called {calls:,.0f} times a move, through {' and '.join(callers)}")
    if ALLOCATION_STEPS * worst.allocations.total() > worst.steps / 4:
        line = worst.allocations.most_common(1)[0][0]
        reasons.append(f"it makes or grows {made:,.0f} lists or arrays a move, most on line {line}")
    reasons = reasons or [f"it runs {worst.steps / found.positions:,.0f} lines a move"]
    return [
        f"{engine.rules.file.name} takes {spent:,.0f} microseconds a move, several times what a "
        f"network does, so faster rules would gain more than more cores. About "
        f"{worst.steps / found.positions / found.steps:.0%} of that is in {name}: "
        f"{', and '.join(reasons)}. Keep in the position what you would otherwise work out again, "
        "stop a loop once its answer is known, and count or fill an array in place of making lists."
    ]
