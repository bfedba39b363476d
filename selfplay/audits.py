"""Looking for a way to beat a model as it plays for its users."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cluster.display import building
from selfplay.models import Model, load_rules_model
from selfplay_common.errors import InputError
from selfplay_rules.arguments import (
    Overrides,
    PathLike,
    SearchOptions,
    as_path,
    as_settings,
    check_positive,
    check_whole,
)
from selfplay_rules.engine.notation import Notation
from selfplay_rules.engine.position_files import write_starts
from selfplay_rules.playing.audit import Auditor, Line, SeatAudit


@dataclass(frozen=True)
class Audit:
    plays: str
    """How the model chose its moves."""
    seats: tuple[SeatAudit, ...]
    from_won_positions: bool
    """Whether every game began from a known win for the model. If not, each line has a mistake."""
    options: Mapping[str, Any] = field(repr=False)
    """Those of `play` that give the model the same search."""
    notation: Notation = field(repr=False)

    @property
    def lines(self) -> tuple[Line, ...]:
        """Every game found that the model did not win."""
        return tuple(line for seat in self.seats for line in seat.lines)

    def save_starts(self, path: PathLike) -> int:
        """Write the model's positions on those lines, for `selfplay.start_file`, and count them."""
        engine = self.notation.engine
        found = [engine.start(0)]
        for line in self.lines:
            state = engine.start()
            for action in line.moves:
                found.append(state[engine.movers(state) == line.model_side])
                state = engine.play(state, action)
        return write_starts(self.notation, np.unique(np.concatenate(found), axis=0), as_path(path))


def audit(
    model: Model | PathLike | None = None,
    *,
    minutes: float = 10,
    lines: int = 5,
    side: int | None = None,
    search: str | None = None,
    milliseconds: float | None = None,
    depth: int | None = None,
    simulations: int | None = None,
    overrides: Overrides | None = None,
    rules: PathLike | None = None,
    on_progress: Callable[[str], None] = lambda _: None,
) -> Audit:
    """Look for games that a model does not win, with the model in each seat or only as `side`.

    The seats share the `minutes`, and each stops early once it has so many `lines`. The model has
    200 `simulations` by default, of its client's search if the game has a client, or else of ours.
    """
    check_positive("minutes", minutes, 525_600)
    check_whole("lines", lines, 1, 100_000)
    check_whole("side", side or 0, 0, 1)
    found, settings = load_rules_model(model, rules), as_settings(overrides)
    config, game = found._setting(settings)
    if not game.engine.sizes.is_duel:
        raise InputError(
            f"an audit looks for a line that always beats the model, which needs two players with "
            f"opposite scores and no dice; for {game.name}, use `match` or `review`"
        )
    trained = found._opened(game, config.cluster.precision)
    options = SearchOptions(simulations, search, milliseconds, depth)
    victim, setting = found._deployed(trained, settings, options)
    with building("the endgame table") as report:
        game.prepare(report)
    auditor = Auditor(game, victim, trained)
    sides, end, seats = [0, 1] if side is None else [side], time.monotonic() + 60 * minutes, []
    for done, seat in enumerate(sides):
        seconds = (end - time.monotonic()) / (len(sides) - done)
        audited = auditor.audit(seat, found._won_after(seat), seconds, lines, on_progress)
        seats.append(replace(audited, lines=tuple(map(found._described, audited.lines))))
    return Audit(victim.manner, tuple(seats), bool(found._won_after(0)), setting, game.notation)
