"""Turning a sweep's minutes into a budget of work."""

from cluster.doctor.examination import examine
from cluster.games import for_variant, make_game, read_run_files
from cluster.run.config import Config
from cluster.runtime.placement import Node
from selfplay_common.errors import InputError

TIMING_SECONDS = 3.0
BUSY_SHARE = 0.6
"""The share of a trial's cores that plays and learns. The rest starts up, waits and judges."""


def records_in(minutes: float, config: Config, cores: int) -> int:
    """About the records that a run on that many of this machine's cores makes in that time.

    It times a worker and the learner on one core.
    """
    game = make_game(config)
    config = for_variant(config, game, lambda _: None)
    found = examine(config, read_run_files(game, config), Node(1), TIMING_SECONDS)
    if not (found.records_per_second and found.samples_per_second):
        raise InputError(found.checks[0].detail)
    seconds = (
        1 / found.records_per_second + config.buffer.lockstep_samples / found.samples_per_second
    )
    records = 60 * minutes * cores * BUSY_SHARE / seconds
    return max(int(float(f"{records:.2g}")), config.learner.batch)
