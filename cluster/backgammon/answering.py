"""`moves` and `best`: an answer for each line of 31 numbers."""

import json
from collections.abc import Callable
from typing import Any

from backgammon import bearoff
from backgammon.game import Backgammon
from backgammon.keras import KerasModel
from backgammon.lines import Turns, black_turns, board_numbers, parse_line, to_lines
from backgammon.model import Model
from backgammon.moves import rank_moves, rank_plays
from backgammon.notation import LABELS, label_notation, play_notation
from backgammon.outcomes import NAMES, equities
from backgammon.policies import policy_of
from backgammon.rules import ROLLS, START, played
from backgammon.search import Engine
from backgammon.settings import BackgammonSettings
from cluster.console import answer_lines
from cluster.games import make_compiler
from common.errors import InputError

Answer = dict[str, Any]
PROMPT = "31 numbers (Ctrl-D ends):"


def engine_of(model: Model | KerasModel) -> Engine:
    if not (isinstance(model, Model) and model.kind == "value"):
        raise InputError("this model ranks moves and has no values: see `backgammon moves`")
    bearoff.tables()
    return Engine(make_compiler(Backgammon(BackgammonSettings()), "float32")(dict(model.arrays)))


def moves(
    model: Model | KerasModel, top: int, whole: bool, black_first: bool, as_json: bool
) -> None:
    policy = policy_of(model)

    def steps(turn: Turns) -> Answer:
        labels, odds = rank_moves(to_lines(turn), policy, top)
        board, side = turn.boards[0], int(turn.sides[0])
        ranked = [
            {"label": LABELS[at], "notation": label_notation(board, at, side), "probability": share}
            for at, share in zip(labels[0].tolist(), odds[0].tolist(), strict=True)
            if at >= 0
        ]
        return {"moves": ranked}

    def plays(turn: Turns) -> Answer:
        found = rank_plays(to_lines(turn, black_first), policy, top, black_first)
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
    engine = engine_of(model)

    def answer(turn: Turns) -> Answer:
        codes, outcomes = engine.choose(turn.boards, turn.dice, plies, keep)
        after = board_numbers(played(turn.boards, codes), turn.sides, black_first)
        return {
            "notation": play_notation(turn.boards[0], codes[0]),
            "after": after[0].tolist(),
            "equity": float(equities(outcomes)[0]),
            "outcomes": dict(zip(NAMES, outcomes[0].tolist(), strict=True)),
        }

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
