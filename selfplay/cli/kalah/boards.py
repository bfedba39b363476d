"""The commands that answer about Kalah's boards."""

import json

from cluster.run.config import Config
from mancala.client.model import Model
from selfplay.cli.analyse import analyse_with
from selfplay.kalah.model import KalahModel
from selfplay.kalah.solving import ExactSolver
from selfplay_common.console import answer_given


def analyse(model: Model, board: str | None, side: int, seconds: float, as_json: bool) -> None:
    analyse_with(KalahModel(model), board, {"side": side, "seconds": seconds}, as_json)


def solve(config: Config, board: str | None, side: int, seconds: float, as_json: bool) -> None:
    solver = ExactSolver(config)

    def answer(line: str) -> str:
        margins = solver.margins(line, side=side, seconds=seconds)
        if as_json:
            return json.dumps({"margins": margins})
        legal = (f"action {at}: {one:+}" for at, one in enumerate(margins) if one is not None)
        return "  ".join(legal) or "The game is over."

    answer_given(board, answer)
