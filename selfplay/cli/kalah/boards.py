"""The commands that answer about boards: `analyse` and `solve`."""

import json
from collections.abc import Callable
from dataclasses import asdict
from itertools import groupby
from operator import itemgetter
from typing import Any

from cluster.run.config import Config
from mancala.client.model import Model
from selfplay.kalah.model import KalahModel
from selfplay.kalah.solving import ExactSolver
from selfplay_common.console import answer_lines, end_on_ctrl_c

Answer = dict[str, Any]


def analyse(model: Model, board: str | None, side: int, seconds: float, as_json: bool) -> None:
    analyst = KalahModel(model)
    analyst.analyse(model.variant.start()[0], simulations=1)  # Loads it, before any board comes.

    def answer(line: str) -> Answer:
        found = asdict(analyst.analyse(line, side=side, seconds=seconds))
        return {name: found[name] for name in ("features", "logits", "value")} | found

    _answer_boards(board, answer, json.dumps if as_json else _describe_analysis)


def solve(config: Config, board: str | None, side: int, seconds: float, as_json: bool) -> None:
    solver = ExactSolver(config)

    def answer(line: str) -> Answer:
        return {"margins": solver.margins(line, side=side, seconds=seconds)}

    _answer_boards(board, answer, json.dumps if as_json else _describe_margins)


def _answer_boards(
    board: str | None, answer: Callable[[str], Answer], describe: Callable[[Answer], str]
) -> None:
    """Answer `board`, or else each line of standard input as it arrives, up to a bad one."""
    if board is None:
        answer_lines(lambda line: describe(answer(line)))
    else:
        end_on_ctrl_c()
        print(describe(answer(board)), flush=True)


def _describe_margins(answer: Answer) -> str:
    margins = enumerate(answer["margins"])
    legal = [f"action {action}: {margin:+}" for action, margin in margins if margin is not None]
    return "  ".join(legal) or "The game is over."


def _describe_analysis(answer: Answer) -> str:
    lines = [f"network's value {answer['value']:+.3f}"]
    if answer["action"] is None:
        return f"The game is over; {lines[0]}"
    lines = [f"play action {answer['action']}; {lines[0]}", "action   logit   visits   value"]
    names = "logits", "visits", "values", "outcomes", "margins"
    for action, row in enumerate(zip(*(answer[name] for name in names), strict=True)):
        logit, visits, value, outcome, margin = row
        if value is None:
            continue
        status = "estimated" if outcome is None else f"proven {('draw', 'win', 'loss')[outcome]}"
        status += f" by {abs(margin)}" if margin else ""
        lines.append(f"{action:6}{logit:8.2f}{visits:9}{value:+8.3f}  {status}")
    turns = groupby(zip(answer["line_sides"], answer["line"], strict=True), itemgetter(0))
    line = " ".join("-".join(str(action) for _, action in turn) for _, turn in turns)
    lines.append(f"main line, {'proven' if answer['line_proven'] else 'estimated'}: {line}")
    return "\n".join(lines)
