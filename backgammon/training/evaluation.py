"""How often a backgammon model agrees with people's plays."""

from pathlib import Path
from typing import Any

import numpy as np

from backgammon.keras import KerasModel
from backgammon.policies import policy_of
from backgammon.training.dataset import Dataset
from backgammon.training.scoring import ROWS, TOPS, score
from backgammon.training.seen import SeenBoards
from backgammon.weights import BackgammonWeights
from selfplay_common.errors import InputError


def on_dataset(model: BackgammonWeights | KerasModel, path: Path, held_out: bool) -> dict[str, Any]:
    """Score a model on the positions that it was not trained on.

    With `held_out`, it is taken to have trained on all but the held-out tenth of the matches too.
    """
    dataset, seen = Dataset.load(path), SeenBoards()
    trained = ~dataset.held_out & held_out
    if isinstance(model, BackgammonWeights):
        seen = SeenBoards.recorded_in(model.strings)
        trained |= model.has_seen(dataset.matches)
    if not len(fresh := seen.including(dataset[trained]).unseen(dataset[~trained])):
        raise InputError(f"{path}: no position is left that was kept out of training")
    scored, every = (len(np.unique(some.matches)) for some in (fresh, dataset))
    left_out = {"matches_left_out": every - scored, "plays_left_out": len(dataset) - len(fresh)}
    return {"matches": scored} | left_out | score(policy_of(model), fresh)


def describe_scores(found: dict[str, Any]) -> str:
    def percent(share: float | None) -> str:
        return "-" if share is None else f"{share:.1%}"

    width = max(map(len, ROWS.values()))
    lines = [
        f"{found['matches']:,} matches scored; {found['matches_left_out']:,} left out. "
        f"Plays left out, as positions that training had: {found['plays_left_out']:,}.",
        f"{'':{width}}{'Count':>10}" + "".join(f"{f'Top-{top}':>8}" for top in TOPS),
    ]
    for row, title in ROWS.items():
        shares = "".join(f"{percent(found[f'{row}_top{top}']):>8}" for top in TOPS)
        lines.append(f"{title:{width}}{found[f'{row}_count']:10,}{shares}")
    return "\n".join([*lines, f"The top answer is illegal in {percent(found['illegal_top'])}."])
