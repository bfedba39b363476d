"""Self-play as tables: a model's games in a Parquet file, and a run's buffer in a DataFrame."""

import importlib
import itertools
import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow
import pyarrow.parquet

from actors.game import Game, Player, scores_of, seats_of
from actors.loop import play_games
from cluster.display import building
from cluster.games import make_game
from cluster.registration import registration_of
from cluster.run.checkpoints import load_checkpoint
from cluster.run.config import Config
from cluster.run.directory import RunDirectory
from cluster.runtime.sizes import check_job_memory
from selfplay.models import Model, load_model
from selfplay_common.errors import InputError
from selfplay_common.files import replacing
from selfplay_common.reading import naming
from selfplay_common.seam import Trace
from selfplay_common.user_files import check_allowed
from selfplay_rules.arguments import Overrides, PathLike, as_path, as_settings, check_whole

if TYPE_CHECKING:
    import pandas

FORMAT_VERSION = 1
MOST_GAMES = 10_000_000
Columns = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Games:
    """What `games` wrote."""

    path: Path
    games: int
    rows: int
    """One for each move."""


def games(
    model: Model | PathLike | None = None,
    *,
    count: int,
    out: PathLike,
    overrides: Overrides | None = None,
) -> Games:
    """Write `count` games of a model against itself to the Parquet file `out`, a row for each move.

    They are played as in training, with its varied starts and exploring moves, under the game's
    usual config and `overrides`. The same `seed` there gives the same games.
    """
    check_whole("count", count, 1, MOST_GAMES)
    if (path := as_path(out)).suffix.lower() != ".parquet":
        raise InputError(f"expected a file that ends in .parquet, not {out}")
    found = load_model(model)
    config, game = found._setting(as_settings(overrides))
    check_job_memory(config, game, min(count, config.selfplay.games))
    network = found._network(config, game)
    facts = {"format_version": str(FORMAT_VERSION), "game": game.name, "config": config.as_toml()}
    with naming(f"cannot write {path}"):
        if path.is_dir():
            raise InputError("it is a folder")
        path.parent.mkdir(parents=True, exist_ok=True)
    with building("the endgame table") as report:
        game.prepare(report)
    tables, rows = _played(config, game, game.explorer(network), count), 0
    first = next(tables)
    with (
        naming(f"cannot write {path}"),
        replacing(path) as partial,
        partial.open("wb") as file,
        pyarrow.parquet.ParquetWriter(file, first.schema.with_metadata(facts)) as writer,
    ):
        for table in itertools.chain([first], tables):
            writer.write_table(table)
            rows += len(table)
    return Games(path, count, rows)


def _played(config: Config, game: Game, player: Player, count: int) -> Iterator[pyarrow.Table]:
    rng, at_once = np.random.default_rng(config.seed), config.selfplay.games
    module = registration_of(config).tables
    describe = importlib.import_module(module).move_columns if module else _own_fields
    for done in range(0, count, at_once):
        starts = game.starts(min(at_once, count - done), rng)
        seating = np.zeros((len(starts), seats_of(game)), np.int64)
        trace = play_games(game, starts, [player], seating, rng)
        movers = game.movers(trace.positions)
        yield _table(
            {
                "game": done + trace.games,
                "ply": np.arange(len(movers)) - np.searchsorted(trace.games, trace.games),
                "mover": movers.astype(np.uint8) if module else movers,
                **describe(game, trace),
                "result": np.round(scores_of(game, trace.finals[trace.games], movers), 5),
            }
        )


def _own_fields(game: Game, trace: Trace) -> Columns:
    """Only the game knows what a move's notes say, so they stand as they are."""
    unknown = dict.fromkeys(("action", "policy", "value"), np.full(len(trace.games), None))
    return {"position": trace.positions, **unknown, "notes": trace.notes}


def buffer_of(run: RunDirectory, rules: str | None) -> "pandas.DataFrame":
    """The records of the run's last checkpoint, oldest first."""
    config = run.config()
    with naming(run.path):
        check_allowed(config.code, rules)
    game, saved = make_game(config), load_checkpoint(run.checkpoints, warnings.warn)
    if not saved or "records" not in saved.buffer:
        raise InputError(f"the run in {run.path} has saved no records")
    records = saved.buffer["records"].view(game.record)[:, 0]
    if module := registration_of(config).tables:
        return _table(importlib.import_module(module).record_columns(game, records)).to_pandas()
    return _table({name: records[name] for name in game.record.names or ()}).to_pandas()


def _table(columns: Columns) -> pyarrow.Table:
    return pyarrow.table({name: _column(values) for name, values in columns.items()})


def _column(values: np.ndarray) -> pyarrow.Array:
    """A row's array becomes a flat list, and its record a struct."""
    if values.ndim > 1:
        ends = math.prod(values.shape[1:]) * np.arange(len(values) + 1)
        return pyarrow.ListArray.from_arrays(ends, _column(values.ravel()))
    if names := values.dtype.names:
        return pyarrow.StructArray.from_arrays([_column(values[name]) for name in names], names)
    return pyarrow.array(values.astype(np.float32) if values.dtype == np.float16 else values.copy())
