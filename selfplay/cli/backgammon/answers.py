"""`moves` and `best`: an answer for each line of 31 numbers."""

import json
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from backgammon.engine.lines import Turns, black_turns, parse_line, to_lines
from backgammon.engine.notation import LABELS, label_notation, play_notation
from backgammon.engine.rules import ROLLS, START
from backgammon.keras import KerasModel
from backgammon.model import Model
from selfplay.backgammon import BackgammonModel
from selfplay_common.console import answer_lines

Answer = dict[str, Any]
PROMPT = "31 numbers (Ctrl-D ends):"


def moves(
    model: Model | KerasModel, top: int, whole: bool, black_first: bool, as_json: bool
) -> None:
    ranker = BackgammonModel(model)

    def steps(turn: Turns) -> Answer:
        labels, odds = ranker.rank_moves(to_lines(turn), top=top)
        board, side = turn.boards[0], int(turn.sides[0])
        ranked = [
            {"label": LABELS[at], "notation": label_notation(board, at, side), "probability": share}
            for at, share in zip(labels[0].tolist(), odds[0].tolist(), strict=True)
            if at >= 0
        ]
        return {"moves": ranked}

    def plays(turn: Turns) -> Answer:
        found = ranker.rank_plays(to_lines(turn, black_first), top=top, black_first=black_first)
        ranked = [
            {"notation": play_notation(turn.boards[0], code), "probability": share, "after": after}
            for code, share, after in zip(*(column[0].tolist() for column in found), strict=True)
            if code
        ]
        return {"plays": ranked}

    _serve(plays if whole else steps, json.dumps if as_json else _describe_ranking, black_first)


def best(
    model: Model | KerasModel, plies: int, keep: int, black_first: bool, as_json: bool
) -> None:
    analyst = BackgammonModel(model)

    def answer(turn: Turns) -> Answer:
        line = to_lines(turn, black_first)
        found = asdict(analyst.analyse(line, plies=plies, keep=keep, black_first=black_first))
        return {"notation": found.pop("action"), **found}

    describe = "{notation}  equity {equity:+.3f}".format_map
    _serve(answer, json.dumps if as_json else describe, black_first)


def _serve(
    answer: Callable[[Turns], Answer], describe: Callable[[Answer], str], black_first: bool
) -> None:
    answer(black_turns(START[None], ROLLS[1:2]))  # Loads the kernels.
    answer_lines(lambda line: describe(answer(parse_line(line, black_first).in_play())), PROMPT)


def _describe_ranking(answer: Answer) -> str:
    (ranked,) = answer.values()
    width = max((len(entry["notation"]) for entry in ranked), default=0)
    lines = [
        f"{place:3}. {entry['notation']:{width}}  {entry['probability']:.3f}\n"
        for place, entry in enumerate(ranked, start=1)
    ]
    return "".join(lines) or "No legal move.\n"
