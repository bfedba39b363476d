"""Fitting the defaults to a game's size, so that no job outgrows the memory or its deadline."""

from collections.abc import Mapping
from typing import Any

from selfplay_common.machine import cores
from selfplay_rules.checking.profile import profile
from selfplay_rules.checking.stalling import game_length
from selfplay_rules.rules_file.board import board_of
from selfplay_rules.rules_file.engine import FileEngine, engine_for
from selfplay_rules.settings import OPENSPIEL, Source

JOB_BYTES, JOB_MOVES = 2**29, 2**17
JOB_STEPS = 2**31
"""The work in a job's rules, as `profile` counts it: a few seconds when they are compiled."""
DICE_JOB_DECISIONS = 5000
BUFFER_BYTES = 2**29
BRIEF_SECONDS, LONG_SECONDS = 600, 6000
"""The CPU time below which a run gets a smaller network, and from which it gets a larger one."""
STEADY_BOARD_SECONDS, LONG_BOARD_SECONDS = 3000, 20_000
"""From these, a duel on a board gets larger batches, and then a larger network."""
RECORD_SECONDS = 1e-4
LONG_MOVES, WIDE_ACTIONS = 200, 64
_GAME_COUNTS = {
    "selfplay": ("games",),
    "gate": ("battery_pairs", "round_pairs", "ladder_pairs", "probes"),
}
_ROLLOUTS = 256, 128, 64, 32, 16
_FEWEST = {"probes": 10}
_FEWEST_SLOW_GAMES, _FEWEST_DICE_GAMES = 32, 64


def kinds_of(source: Source, asked: Mapping[str, Any]) -> dict[str, bool]:
    """Which of the tables in `defaults.toml` suit a game and the keys that the user has set."""
    engine, budget = _plain(source), _cpu_seconds(asked)
    sizes, kind = engine.sizes, asked.get("network.kind")
    by_torch = kind == "conv" or bool(asked.get("network.module"))
    uncompiled = str(source).startswith(OPENSPIEL) or asked.get("rules.compile") is False
    may_have_patterns = not (kind or by_torch or uncompiled)
    board = kind == "patterns" or (may_have_patterns and board_of(engine) is not None)
    brief, long = budget < BRIEF_SECONDS, budget >= LONG_SECONDS and not (by_torch or uncompiled)
    return {
        "all": True,
        "brief": brief,
        "long": long and sizes.is_duel,
        "large": _is_large(source),
        "dice": sizes.outcomes > 0,
        "board": board,
        "board_duel": board and sizes.is_duel,
        "brief_board": board and brief,
        "steady_board": board and sizes.is_duel and budget >= STEADY_BOARD_SECONDS,
        "long_board": board and sizes.is_duel and budget >= LONG_BOARD_SECONDS,
        "solo": engine.is_cooperative,
        "survival": engine.tuning.caution > 0,
        "torch": by_torch,
        "uncompiled": uncompiled,
    }


def _cpu_seconds(asked: Mapping[str, Any]) -> float:
    """About what the run may spend. A key that is no number is refused later."""

    def given(*keys: str) -> float:
        numbers = (asked.get(key) for key in keys)
        return next((max(min(one, 1e15), 0) for one in numbers if isinstance(one, int | float)), 0)

    by_clock = (
        60 * (given("minutes") or 10) * (given("cluster.share.cpus", "cluster.cpus") or cores())
    )
    return given("cpu_seconds") or given("records") * RECORD_SECONDS or by_clock


def _is_large(source: Source) -> bool:
    return _plain(source).sizes.edges > WIDE_ACTIONS or game_length(source) > LONG_MOVES


def bytes_a_game(source: Source) -> int:
    """What a job holds for each game at its peak.

    That is four copies of each move's state and policy, as they are gathered, sorted and made into
    records, and the features, which `selfplay.focus` and `rules.held_out` look at.
    """
    sizes = _plain(source).sizes
    return game_length(source) * 4 * (sizes.board_bytes + 4 * sizes.edges + sizes.inputs)


def fitted(source: Source, usual: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """The config that goes over the `usual` one. The gate's games shrink as the job's do."""
    games, engine, length = usual["selfplay"]["games"], _plain(source), game_length(source)
    steps = length * usual["rules"]["simulations"] * profile(engine).steps
    quick = max(int(JOB_STEPS / max(steps, 1)), _FEWEST_SLOW_GAMES)
    fitting = min(games, JOB_BYTES // bytes_a_game(source), JOB_MOVES // length, quick)
    records = BUFFER_BYTES // (engine.sizes.board_bytes + 2 * engine.sizes.edges)
    found: dict[str, dict[str, Any]] = {
        section: {
            key: max(usual[section][key] * fitting // games, _FEWEST.get(key, 1)) for key in keys
        }
        for section, keys in _GAME_COUNTS.items()
    }
    if engine.sizes.outcomes:
        # Labels reach further ahead in a longer game, at the price of more of the network's noise.
        decisions = engine.rules.survey.decisions
        found["rules"] = {"hindsight": round(min(max(1 - 1.1 / decisions**0.5, 0.5), 0.95), 2)}
        fresh = max(round(DICE_JOB_DECISIONS / decisions), _FEWEST_DICE_GAMES)
        found["selfplay"]["games"] = min(fitting, fresh)
    if _is_large(source) and usual["gate"]["battery"][1:]:
        # The strongest fixed opponent that takes about as long as a job: each move plays games out.
        work = found["gate"]["battery_pairs"] * length**2 / 2 * max(profile(engine).steps, 1)
        strongest = [f"rollouts:{count}" for count in _ROLLOUTS if count * work <= JOB_STEPS][:1]
        found["gate"]["battery"] = [*usual["gate"]["battery"], *strongest]
    return found | {"buffer": {"capacity": min(usual["buffer"]["capacity"], records)}}


def _plain(source: Source) -> FileEngine:
    return engine_for(source, compiled=False)
