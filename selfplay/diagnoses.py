"""Finding out what a machine or a cluster can do, before training on it."""

from cluster.doctor.diagnosis import Diagnosis as Diagnosis
from cluster.doctor.diagnosis import diagnose
from cluster.subprocesses import call_in_subprocess
from selfplay.training import cluster_at
from selfplay_rules.arguments import Overrides, PathLike, as_settings, as_text, check_positive


def doctor(
    config: PathLike | None = None,
    *,
    overrides: Overrides | None = None,
    address: str | None = None,
    seconds: float = 10,
) -> list[Diagnosis]:
    """Check and time this machine, or each kind of node in a cluster, for about a minute.

    A worker and the learner are each timed for `seconds`. The other arguments are as in `train`.
    """
    check_positive("seconds", seconds, 600)
    arguments = as_text(config), cluster_at(address), as_settings(overrides), seconds
    if (found := call_in_subprocess(lambda _: diagnose(*arguments))) is None:
        raise KeyboardInterrupt  # There was nothing to save, and there is nothing to return.
    return found
