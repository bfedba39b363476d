"""A run's rating ladder. Each promotion stores the results that it added."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from cluster.run.directory import RunDirectory
from gate.ratings import Pairing, Rating, fit_ratings

FILE = "ladder.json"
RIVALS = (1, 2, 4, 8)
"""A new champion plays the champions this many promotions back. Far ones stop errors adding up."""


class _Results(BaseModel):
    format_version: Literal[1] = 1
    pairings: list[
        tuple[str, str, Annotated[int, Field(ge=1)], Annotated[float, Field(ge=0, le=1)]]
    ]


def champion_name(number: int) -> str:
    return f"champion {number}"


def rivals(numbers: Sequence[int]) -> list[int]:
    """Those of the past promotions that the next one plays, latest first."""
    return [numbers[-back] for back in RIVALS if back <= len(numbers)]


def encode_pairings(pairings: Sequence[Pairing]) -> bytes:
    return _Results(pairings=list(pairings)).model_dump_json().encode() + b"\n"


def read_pairings(run: RunDirectory, last: int | None = None) -> list[Pairing]:
    """Read the ladder's results up to promotion `last`, skipping any that cannot be read."""
    pairings = []
    for number in run.promotions():
        with suppress(OSError, ValidationError):
            if last is None or number <= last:
                stored = _Results.model_validate_json((run.promotion(number) / FILE).read_bytes())
                pairings += [Pairing(*row) for row in stored.pairings]
    return pairings


def ratings(run: RunDirectory, last: int | None = None) -> dict[str, Rating]:
    """Fit Elo ratings up to promotion `last`, strongest first. The earliest rated champion is 0."""
    pairings = read_pairings(run, last)
    players = {name for one in pairings for name in one[:2]}
    anchor = next((name for name in map(champion_name, run.promotions()) if name in players), None)
    return fit_ratings(pairings, anchor) if anchor else {}
