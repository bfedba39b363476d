"""The commands that answer about boards: `analyse` and `solve`."""

import json
from collections.abc import Callable
from dataclasses import asdict
from itertools import groupby
from operator import itemgetter
from typing import Any

from cluster.config import Config
from cluster.console import answer_lines, end_on_ctrl_c
from cluster.display import building
from cluster.games import make_compiler
from common.errors import InputError, RunError
from mancala import rules
from mancala.endgames import built_table
from mancala.features import features
from mancala.forward import forward
from mancala.game import Kalah, runnable
from mancala.model import Model
from mancala.notation import parse_position
from mancala.rules import Positions
from mancala.settings import KalahSettings
from mancala.solver import ILLEGAL, UNKNOWN, Solver
from mancala.study import Student
from mancala.variant import Variant

Answer = dict[str, Any]


def game_of(model: Model, settings: KalahSettings) -> Kalah:
    """Kalah in the model's variant, with the rest of `settings`."""
    return Kalah(settings.model_copy(update=asdict(model.variant)))


def analyse(model: Model, board: str | None, side: int, seconds: float, as_json: bool) -> None:
    game, variant = game_of(model, KalahSettings()), model.variant
    network = runnable(model, make_compiler(game))
    student = Student(network, variant, built_table(variant, game.table_stones))
    student.study(variant.start(), 0)  # Loads the kernels, outside any board's time.

    def answer(position: Positions) -> Answer:
        inputs = features(position, variant)
        logits, values = forward(model, inputs)
        own = {
            "features": inputs[0].tolist(),
            "logits": logits[0].tolist(),
            "value": float(values[0]),
        }
        return own | asdict(student.study(position, seconds))

    _answer_boards(board, side, variant, answer, json.dumps if as_json else _describe_analysis)


def solve(config: Config, board: str | None, side: int, seconds: float, as_json: bool) -> None:
    game, solvers = Kalah(config.kalah), list[Solver]()

    def answer(position: Positions) -> Answer:
        if not solvers:  # A bad board is refused before minutes are spent on the table.
            with building("the endgame table") as report:
                game.prepare(report)
            solvers.append(Solver(game.solver.table, bits=24))
        if rules.stones_left(position)[0] > (most := solvers[0].most_stones):
            raise InputError(f"the solver takes at most {most} stones in play")
        margins = solvers[0].margins(position, seconds)[0].tolist()
        if UNKNOWN in margins:
            raise RunError(f"not solved in {seconds:g} seconds: --seconds allows more")
        return {"margins": [None if margin == ILLEGAL else margin for margin in margins]}

    _answer_boards(board, side, game.variant, answer, json.dumps if as_json else _describe_margins)


def _answer_boards(
    board: str | None,
    side: int,
    variant: Variant,
    answer: Callable[[Positions], Answer],
    describe: Callable[[Answer], str],
) -> None:
    """Answer `board`, or else each line of standard input as it arrives, up to a bad one."""

    def respond(line: str) -> str:
        return describe(answer(parse_position(line, side, variant)))

    if board is None:
        answer_lines(respond)
    else:
        end_on_ctrl_c()
        print(respond(board), flush=True)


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
