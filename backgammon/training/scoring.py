"""How often a policy agrees with people's plays."""

from collections import defaultdict

import numpy as np

from backgammon.engine.plays import Indices, Plays
from backgammon.engine.steps import every_step, first_labels, firsts
from backgammon.moves import chunks
from backgammon.policies import Odds, Policy
from backgammon.training.dataset import Dataset

ROWS = {
    "first_step": "First step, all plays",
    "first_step_unforced": "First step, more than one legal play",
    "any_first_step": "The same, counting any step that can begin the play",
    "every_step": "Every step",
    "whole_play": "Whole play, more than one legal",
    "whole_play_wide": "Whole play, more than ten legal",
    "random_first_step": "For scale: a random legal first step, all plays",
}
TOPS = (1, 10)
Scores = dict[str, float | int | None]


def score(policy: Policy, dataset: Dataset) -> Scores:
    """Return `ROW_top1`, `ROW_top10` and `ROW_count` for each of `ROWS`, and `illegal_top`.

    `illegal_top` is the share of turns on which the policy's likeliest step is illegal.

    A roll with no legal move is a play of one step. A share of nothing is None.
    """
    hits: dict[str, list[np.ndarray]] = defaultdict(list)
    illegal = 0
    for rows, turns, plays in chunks(dataset.turns):
        codes, whole, each = dataset.codes[rows], dataset.whole[rows], np.arange(len(turns.boards))
        odds, found = policy.steps(turns, plays), firsts(turns, plays)
        legal, begins = np.zeros((2, *odds.shape), np.bool_)
        made = (plays.codes == codes[plays.owners]) & whole[plays.owners]
        legal[found.rows, found.labels] = True
        begins[found.rows[made[found.plays]], found.labels[made[found.plays]]] = True
        begins[each, target := first_labels(codes, turns.sides)] = True
        illegal += int((~legal[each, odds.argmax(axis=1)]).sum())

        first, unforced = _within(_step_ranks(odds, target)), plays.counts > 1
        hits["first_step"].append(first)
        hits["first_step_unforced"].append(first[unforced])
        likeliest = np.where(begins, odds, -1).argmax(axis=1)
        hits["any_first_step"].append(_within(_step_ranks(odds, likeliest))[unforced])
        play = _within(_play_ranks(plays, policy.plays(turns, plays), plays.best(made * 1.0)))
        hits["whole_play"].append(play[whole & unforced])
        hits["whole_play_wide"].append(play[whole & (plays.counts > 10)])
        hits["random_first_step"].append(np.minimum(TOPS / legal.sum(axis=1, keepdims=True), 1))
        stages, labels = every_step(turns, codes)
        for some, stage, options in chunks(stages):
            hits["every_step"].append(
                _within(_step_ranks(policy.steps(stage, options), labels[some]))
            )

    scores: Scores = {}
    for row in ROWS:
        shares = np.concatenate([np.empty((0, len(TOPS))), *hits[row]])
        for top, column in zip(TOPS, shares.T, strict=True):
            scores[f"{row}_top{top}"] = float(column.mean()) if len(column) else None
        scores[f"{row}_count"] = len(shares)
    return scores | {"illegal_top": illegal / len(dataset) if len(dataset) else None}


def _step_ranks(odds: Odds, labels: Indices) -> Indices:
    """Return each label's rank, from 0. A tie goes to the earlier label, as in `rank_moves`."""
    own = odds[np.arange(len(odds)), labels, None]
    ahead = (odds > own) | ((odds == own) & (np.arange(odds.shape[1]) < labels[:, None]))
    return ahead.sum(axis=1)


def _play_ranks(plays: Plays, odds: Odds, made: Indices) -> Indices:
    own = made[plays.owners]
    ahead = (odds > odds[own]) | ((odds == odds[own]) & (np.arange(len(odds)) < own))
    return np.add.reduceat(ahead.astype(np.int64), plays.starts[:-1])


def _within(ranks: Indices) -> np.ndarray:
    return ranks[:, None] < TOPS
