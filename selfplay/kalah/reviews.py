"""Finding the mistakes in games that people played against the client."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from cluster.games import make_compiler
from mancala.client.log_files import log_files, read_files
from mancala.client.logs import SIZE_LIMIT, Log, parse_logs, usual_judge
from mancala.client.model import Model as Weights
from mancala.client.review import Mistake, Review, Reviewer
from mancala.engine import rules
from mancala.engine.endgames import built_table
from mancala.engine.rules import Positions
from mancala.engine.variant import Variant
from mancala.lookup import find_model
from mancala.settings import KalahSettings
from mancala.training.game import game_of, runnable
from mancala.training.starts import encode_starts
from selfplay._arguments import PathLike, as_path, check_whole
from selfplay.kalah.model import load_kalah
from selfplay.models import Model
from selfplay_common.errors import InputError
from selfplay_common.files import write_atomically
from selfplay_common.reading import naming, read_file

OUTCOMES = {1: "win", 0: "draw", -1: "loss"}


@dataclass(frozen=True)
class Findings:
    log: Log = field(repr=False)
    """The games that were read, and the `problems` of the entries that were skipped."""
    review: Review
    """The model's record in each seat, every mistake, and the positions where the model lost."""
    variant: Variant

    def as_json(self) -> dict[str, Any]:
        """What `selfplay review --json` prints."""
        return findings(self.log, self.review)

    def save_starts(self, path: PathLike) -> int:
        """Write the positions where the model lost, for `selfplay.start_file`, and count them.

        With none, nothing is written.
        """
        positions = np.array([one.position for one, _ in self.review.losses], np.uint8)
        return write_starts(path, positions, self.variant)


def review(
    log: Log | PathLike | Sequence[PathLike],
    model: Model | PathLike | None = None,
    *,
    solve_stones: int | None = None,
    on_progress: Callable[[int], None] = lambda games: None,
) -> Findings:
    """Find the moves that threw away a win or a draw, in the client's game logs.

    `log` is a file, a folder, or a list of them. With no `model`, it is the shipped one for the
    variant that the games record.

    Moves with at most `solve_stones` in play are proven, and the model's search judges the rest.
    By default that is as many as is quick. `on_progress` is told how many games are done.
    """
    if isinstance(log, Log):
        games, weights = log, load_kalah(model).weights
    else:
        games, weights = games_and_judge(log, None if model is None else load_kalah(model).weights)
    game, variant = game_of(weights, KalahSettings()), weights.variant
    if not weights.has_value:
        raise InputError("this model has no value head, so it cannot judge moves")
    if solve_stones is not None:
        check_whole("solve_stones", solve_stones, 0, 128)
    network, table = runnable(weights, make_compiler(game)), built_table(variant, game.table_stones)
    reviewer = Reviewer(network, variant, table, solve_stones, weights.margin_weight)
    found = reviewer.review(games, on_progress)
    return Findings(games, found, variant)


def games_and_judge(
    logs: PathLike | Sequence[PathLike], model: Weights | None
) -> tuple[Log, Weights]:
    paths = logs if isinstance(logs, Sequence) and not isinstance(logs, str) else [logs]
    files = log_files([as_path(path) for path in paths])
    contents = read_files(files)
    model = model or find_model(usual_judge(contents.values()))
    with naming(f"the set of {len(files):,} files" if files[1:] else files[0]):
        return parse_logs(contents, model.variant), model


def write_starts(path: PathLike, positions: Positions, variant: Variant) -> int:
    """Write the positions for `selfplay.start_file`, if there are any, and count them."""
    check_starts_file(as_path(path), variant)
    if len(positions):
        with naming(as_path(path)):
            write_atomically(as_path(path), encode_starts(positions, variant))
    return len(positions)


def check_starts_file(starts: Path, variant: Variant) -> None:
    """Raise InputError unless `starts` can be written without losing a file of another kind."""
    with naming(starts):
        if starts.suffix.lower() != ".jsonl":
            raise InputError("--save-starts takes a file that ends in .jsonl")
        if not starts.parent.is_dir():
            raise InputError("its folder does not exist")
        if starts.exists() and not _holds_only_starts(read_file(starts, SIZE_LIMIT), variant):
            raise InputError("is not a file of start positions: give --save-starts another file")


def _holds_only_starts(data: bytes, variant: Variant) -> bool:
    """By their fields alone: a run may refuse a file that `review` wrote, as for its variant."""
    fields = json.loads(encode_starts(variant.start(), variant)).keys()
    try:
        return all(json.loads(line).keys() == fields for line in data.splitlines() if line.strip())
    except (ValueError, AttributeError, RecursionError):
        return False


def findings(log: Log, found: Review) -> dict[str, Any]:
    """What `--json` prints."""

    def described(mistake: Mistake) -> dict[str, Any]:
        game = log.games[mistake.game]
        return {
            "game": mistake.game + 1,
            "file": log.game_files[mistake.game] if log.game_files else None,
            "line": game.place.line,
            "game_id": game.game_id,
            "move": mistake.move,
            "by": "model" if mistake.by_model else "human",
            "pockets": rules.to_absolute(np.array([mistake.position], np.uint8))[0].tolist(),
            "side": mistake.position[-1],
            "action": mistake.action,
            "better": mistake.better,
            "before": OUTCOMES[mistake.before],
            "after": OUTCOMES[mistake.after],
            "proven": mistake.proven,
        }

    return {
        "games": len(log.games),
        "solve_stones": found.solve_stones,
        "seats": [
            {"model_side": side, "games": sum(record), **record._asdict()}
            for side, record in enumerate(found.seats)
        ],
        "mistakes": [described(mistake) for mistake in found.mistakes],
        "losses": [described(mistake) | {"games": count} for mistake, count in found.losses],
        "unexplained_losses": found.unexplained,
        "problems": [
            {"file": file, **place._asdict(), "cause": cause}
            for (place, cause), file in zip_longest(log.problems, log.problem_files)
        ],
    }
