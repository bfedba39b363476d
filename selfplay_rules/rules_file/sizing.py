"""Fitting the defaults to a game's size, so that no job outgrows the memory or its deadline."""

from collections.abc import Mapping
from typing import Any

from selfplay_rules.rules_file.engine import FileEngine, engine_for
from selfplay_rules.rules_file.stalling import game_length
from selfplay_rules.settings import Source

JOB_BYTES, JOB_MOVES = 2**29, 2**17
BUFFER_BYTES = 2**29
LONG_MOVES, WIDE_ACTIONS = 200, 64
_GAME_COUNTS = {
    "selfplay": ("games",),
    "gate": ("battery_pairs", "round_pairs", "ladder_pairs", "probes"),
}
_FEWEST = {"probes": 10}


def bytes_a_game(source: Source) -> int:
    """What a job holds for each game at its peak.

    That is four copies of each move's state and policy, as they are gathered, sorted and made into
    records, and the features, which `selfplay.focus` and `rules.held_out` look at.
    """
    sizes = _plain(source).sizes
    return game_length(source) * 4 * (sizes.board_bytes + 4 * sizes.actions + sizes.inputs)


def is_large(source: Source) -> bool:
    """Whether opponents that look far ahead would cost more than the search does."""
    return _plain(source).sizes.actions > WIDE_ACTIONS or game_length(source) > LONG_MOVES


def fitted(source: Source, usual: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, int]]:
    """The config that goes over the `usual` one. The gate's games shrink as the job's do."""
    games, sizes = usual["selfplay"]["games"], _plain(source).sizes
    fitting = min(games, JOB_BYTES // bytes_a_game(source), JOB_MOVES // game_length(source))
    records = BUFFER_BYTES // (sizes.board_bytes + 2 * sizes.actions)
    return {"buffer": {"capacity": min(usual["buffer"]["capacity"], records)}} | {
        section: {
            key: max(usual[section][key] * fitting // games, _FEWEST.get(key, 1)) for key in keys
        }
        for section, keys in _GAME_COUNTS.items()
    }


def _plain(source: Source) -> FileEngine:
    return engine_for(source, compiled=False)
