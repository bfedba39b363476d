"""Fitting the defaults to a game's size, so that no job outgrows the memory or its deadline."""

from collections.abc import Mapping
from typing import Any

from selfplay_rules.checking.profile import profile
from selfplay_rules.checking.stalling import game_length
from selfplay_rules.rules_file.engine import FileEngine, engine_for
from selfplay_rules.settings import Source

JOB_BYTES, JOB_MOVES = 2**29, 2**17
JOB_STEPS = 2**31
"""The work in a job's rules, as `profile` counts it: a few seconds when they are compiled."""
DICE_JOB_DECISIONS = 5000
BUFFER_BYTES = 2**29
LONG_MOVES, WIDE_ACTIONS = 200, 64
_GAME_COUNTS = {
    "selfplay": ("games",),
    "gate": ("battery_pairs", "round_pairs", "ladder_pairs", "probes"),
}
_FEWEST = {"probes": 10}
_FEWEST_SLOW_GAMES, _FEWEST_DICE_GAMES = 32, 64


def kinds_of(source: Source) -> dict[str, bool]:
    """Which of the tables in `defaults.toml` suit a game."""
    engine = _plain(source)
    sizes = engine.sizes
    return {
        "large": sizes.edges > WIDE_ACTIONS or game_length(source) > LONG_MOVES,
        "dice": sizes.outcomes > 0,
        "solo": engine.is_cooperative,
        "survival": engine.tuning.caution > 0,
    }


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
        decisions = engine.rules.survey.decisions * (4 if engine.tuning.caution else 1)
        found["rules"] = {"hindsight": round(min(max(1 - 1.1 / decisions**0.5, 0.5), 0.95), 2)}
        fresh = max(round(DICE_JOB_DECISIONS / decisions), _FEWEST_DICE_GAMES)
        found["selfplay"]["games"] = min(fitting, fresh)
    return found | {"buffer": {"capacity": min(usual["buffer"]["capacity"], records)}}


def _plain(source: Source) -> FileEngine:
    return engine_for(source, compiled=False)
