"""The budget that a request to a served model may give, as MLflow's `params`."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from selfplay_common.errors import InputError

LEVELS = "easy", "medium", "hard"
MOST_SIMULATIONS = 1_000_000
_LIMITS = {"simulations": MOST_SIMULATIONS, "milliseconds": 60_000}


class Budget(NamedTuple):
    """At most one is given. With none, the network answers alone."""

    simulations: int = 0
    milliseconds: float = 0.0
    level: str = ""

    @classmethod
    def of(cls, params: Mapping[str, Any] | None) -> Self:
        budget = cls(
            **{name: value for name, value in (params or {}).items() if name in cls._fields}
        )
        if sum(map(bool, budget)) > 1:
            raise InputError("give only one of simulations, milliseconds and level")
        for name, most in _LIMITS.items():
            if not 0 <= (value := getattr(budget, name)) <= most:
                raise InputError(f"{name} is {value}: it should be from 0 to {most:,}")
        if (level := budget.level.strip().lower()) not in ("", *LEVELS):
            raise InputError(f"level is {budget.level!r:.40}, expected {', '.join(LEVELS)}")
        return budget._replace(level=level)
