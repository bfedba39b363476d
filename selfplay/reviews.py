"""Finding the mistakes in people's games."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import numpy as np

from selfplay.models import Model, load_rules_model
from selfplay_common.errors import InputError
from selfplay_common.reading import naming
from selfplay_rules.arguments import PathLike, as_path, check_whole
from selfplay_rules.engine.notation import Notation
from selfplay_rules.engine.position_files import write_starts
from selfplay_rules.models.rules_model import RulesModel
from selfplay_rules.playing.expected_losses import review_losses
from selfplay_rules.playing.log_files import log_files, read_files
from selfplay_rules.playing.logs import Log
from selfplay_rules.playing.review import GameReview, Mistake, Reviewer

OUTCOMES = {1: "win", 0: "draw", -1: "loss"}


@dataclass(frozen=True)
class Findings:
    log: Log = field(repr=False)
    """The games that were read, and the `problems` of the entries that were skipped."""
    review: GameReview
    """The model's record in each seat, every mistake, and the positions where the model lost."""
    notation: Notation = field(repr=False)

    def as_json(self) -> dict[str, Any]:
        """What `selfplay review --json` prints."""
        log, found = self.log, self.review
        return {
            "games": len(log.games),
            "solve_stones": found.solve_stones,
            "seats": [
                {"model_side": side, "games": sum(record), **record._asdict()}
                for side, record in enumerate(found.seats)
            ],
            "mistakes": [self._described(mistake) for mistake in found.mistakes],
            "losses": [self._described(one) | {"games": count} for one, count in found.losses],
            "unexplained_losses": found.unexplained,
            "lost_from_start": [game + 1 for game in found.lost_from_start],
            "problems": [
                {"file": file, **place._asdict(), "cause": cause}
                for (place, cause), file in zip_longest(log.problems, log.problem_files)
            ],
        }

    def _described(self, mistake: Mistake) -> dict[str, Any]:
        game, files = self.log.games[mistake.game], self.log.game_files
        is_duel = self.notation.engine.sizes.is_duel
        return {
            "game": mistake.game + 1,
            "file": files[mistake.game] if files else None,
            "line": game.place.line,
            "game_id": game.game_id,
            "move": mistake.move,
            "by": "model" if mistake.by_model else "human",
            **self.notation.row(np.array([mistake.position], np.uint8)),
            "action": mistake.action,
            "better": mistake.better,
            "before": OUTCOMES[int(mistake.before)] if is_duel else mistake.before,
            "after": OUTCOMES[int(mistake.after)] if is_duel else mistake.after,
            "proven": mistake.proven,
        }

    def save_starts(self, path: PathLike) -> int:
        """Write the positions where the model lost, for `selfplay.start_file`, and count them.

        If no game names a model's seat, they are those of all the mistakes. With none, nothing is
        written.
        """
        lost = [mistake for mistake, _ in self.review.losses]
        mistakes = lost if any(map(sum, self.review.seats)) else self.review.mistakes
        states = np.array([*dict.fromkeys(one.position for one in mistakes)], np.uint8)
        return write_starts(self.notation, states, as_path(path))


def review(
    log: Log | PathLike | Sequence[PathLike],
    model: Model | PathLike | None = None,
    *,
    solve_stones: int | None = None,
    rules: PathLike | None = None,
    on_progress: Callable[[int], None] = lambda games: None,
) -> Findings:
    """Find the moves that threw away a win or a draw, in a file of games, a folder, or a list.

    In a game with dice, or without two opposite scores, it finds those that lowered their player's
    expected score.

    With no `model`, it is the shipped one that suits the games. In a game that has a solver, that
    proves the moves with at most `solve_stones` in play, by default as many as is quick. The
    model's search judges the rest. `on_progress` is told how many games are done.
    """
    games, judge = games_and_judge(log, model, rules)
    if solve_stones is not None:
        check_whole("solve_stones", solve_stones, 0, 128)
        if not judge._trained.engine.oracle_at_hand():
            raise InputError(f"solve_stones does not apply to {judge.game}, which has no solver")
    if judge._game.engine.sizes.is_duel:
        found = Reviewer(judge._trained, solve_stones, judge._won_after(0) == [[]]).review(
            games, on_progress
        )
    else:
        found = review_losses(judge._trained, games, on_progress)
    return Findings(games, found, judge._game.notation)


def games_and_judge(
    logs: Log | PathLike | Sequence[PathLike],
    model: Model | PathLike | None,
    rules: PathLike | None = None,
) -> tuple[Log, RulesModel]:
    judge = load_rules_model(model, rules)
    if not judge._trained.has_value:
        raise InputError("this model has no value head, so it cannot judge moves")
    if isinstance(logs, Log):
        return logs, judge
    paths = logs if isinstance(logs, Sequence) and not isinstance(logs, str) else [logs]
    contents = read_files(files := log_files([as_path(path) for path in paths]))
    judge = judge._judge_of([*contents.values()]) if model is None else judge
    with naming(f"the set of {len(files):,} files" if files[1:] else files[0]):
        return judge._log_reader().read(contents), judge
