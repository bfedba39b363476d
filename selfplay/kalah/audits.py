"""Looking for a way to beat a model as it plays in the client."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from cluster.display import building
from cluster.games import make_compiler
from cluster.run.config import load_config
from mancala.client.checks import CLIENT
from mancala.client.player import ClientPlayer
from mancala.engine import rules
from mancala.engine.variant import Variant
from mancala.playing.audit import Auditor, Line, SeatAudit
from mancala.playing.levels import valuing_by_stores
from mancala.settings import ClientSearch
from mancala.training.game import game_of, runnable
from selfplay._arguments import Overrides, PathLike, as_settings, check_positive, check_whole
from selfplay.kalah.model import load_kalah
from selfplay.kalah.reviews import write_starts
from selfplay.kalah.searches import client_settings
from selfplay.models import Model

USUAL_SEARCH = ClientSearch(search="puct", simulations=200)


@dataclass(frozen=True)
class Audit:
    plays: str
    """How the model chose its moves."""
    seats: tuple[SeatAudit, ...]
    from_won_positions: bool
    """Whether every game began from a proven win for the model. That is known only in kalah-6-4."""
    search: ClientSearch = field(repr=False)
    variant: Variant = field(repr=False)

    @property
    def lines(self) -> tuple[Line, ...]:
        """Every game found that the model did not win."""
        return tuple(line for seat in self.seats for line in seat.lines)

    def save_starts(self, path: PathLike) -> int:
        """Write the model's positions on those lines, for `selfplay.start_file`, and count them."""
        found = []
        for line in self.lines:
            position = self.variant.start()
            for action in line.moves:
                if position[0, -1] == line.model_side:
                    found.append(position[0])
                position = rules.play(position, np.array([action]), self.variant)
        return write_starts(path, np.unique(np.array(found, np.uint8), axis=0), self.variant)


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
    on_progress: Callable[[str], None] = lambda _: None,
) -> Audit:
    """Look for games that a model does not win, with the model in each seat or only as `side`.

    The seats share the `minutes`, and each stops early once it has so many `lines`. The model
    searches as the client does, by default with PUCT at 200 simulations.
    """
    check_positive("minutes", minutes, 525_600)
    check_whole("lines", lines, 1, 100_000)
    check_whole("side", side or 0, 0, 1)
    settings = as_settings(overrides) + client_settings(search, milliseconds, depth, simulations)
    config, weights = load_config("default", settings), load_kalah(model).weights
    game, setting = game_of(weights, config.kalah), config.kalah.client.otherwise(USUAL_SEARCH)
    with building("the endgame table") as report:
        game.prepare(report)
    # The model has the client's own precision, since a rounding can decide a move.
    client = ClientPlayer(weights, runnable(weights, make_compiler(game, "float32")), setting)
    fast = runnable(weights, make_compiler(game))
    auditor = Auditor(
        client, game, fast if weights.has_value else valuing_by_stores(fast, game.variant)
    )
    sides, end, seats = [0, 1] if side is None else [side], time.monotonic() + 60 * minutes, []
    for done, seat in enumerate(sides):
        seconds = (end - time.monotonic()) / (len(sides) - done)
        seats.append(auditor.audit(seat, seconds, lines, on_progress))
    return Audit(client.manner, tuple(seats), game.variant == CLIENT, setting, game.variant)
