"""`moves`, `best` and `cube`: an answer for each position that is read."""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from backgammon.api.model import BackgammonModel
from backgammon.cube.stakes import Stakes
from backgammon.engine.lines import Turns, to_lines
from backgammon.engine.notation import LABELS, label_notation, play_notation
from backgammon.engine.rules import START
from backgammon.keras import KerasModel
from backgammon.playing.drawing import draw
from backgammon.playing.ids import Situation, read_written
from backgammon.playing.pasted import IdFormat, positions_among
from backgammon.weights import BackgammonWeights
from selfplay_common.console import arriving, end_on_ctrl_c, print_result
from selfplay_common.errors import InputError

Answer = dict[str, Any]
PROMPT = "Paste a position, or type its ID or 31 numbers (Ctrl-D ends):"
_NO_SCORE = "A ranking of moves takes no account of the match score. `best` does."


def moves(
    model: BackgammonWeights | KerasModel, top: int, whole: bool, black_first: bool, as_json: bool
) -> None:
    ranker = BackgammonModel(model)

    def steps(turn: Turns) -> list[Answer]:
        labels, odds = ranker.rank_moves(to_lines(turn), top=top)
        board, side = turn.boards[0], int(turn.sides[0])
        return [
            {"label": LABELS[at], "notation": label_notation(board, at, side), "probability": share}
            for at, share in zip(labels[0].tolist(), odds[0].tolist(), strict=True)
            if at >= 0
        ]

    def plays(turn: Turns) -> list[Answer]:
        found = ranker.rank_plays(to_lines(turn, black_first), top=top, black_first=black_first)
        return [
            {"notation": play_notation(turn.boards[0], code), "probability": share, "after": after}
            for code, share, after in zip(*(column[0].tolist() for column in found), strict=True)
            if code
        ]

    def answer(now: Situation) -> str:
        ranked = (plays if whole else steps)(now.turn)
        if now.stakes.length:
            print(_NO_SCORE, file=sys.stderr)
        if as_json:
            ids = {"id": now.gnu_id, "xgid": now.xgid}
            return json.dumps({"plays" if whole else "moves": ranked, **ids})
        return f"{_describe_ranking(ranked)}     {now.gnu_id}\n"

    _serve(answer, black_first)


def best(
    model: BackgammonWeights | KerasModel,
    plies: int,
    keep: int,
    black_first: bool,
    as_json: bool,
    top: int | None = None,
) -> None:
    """A program that reads the text through a pipe gets a line an answer, unless it gives `top`."""
    analyst, drawn = BackgammonModel(model), top is not None or sys.stdout.isatty()
    options: Answer = {"plies": plies, "keep": keep, "top": 1 if top is None else top}

    def answer(now: Situation) -> str:
        position = to_lines(now.turn, black_first) if now.is_bare else now.xgid
        found = analyst.analyse(position, black_first=black_first, **options)
        if as_json:
            fields = asdict(found)
            return json.dumps({"notation": fields.pop("action"), **fields})
        return f"{_picture(now, now.stakes_of_plays)}\n{found.table()}\n" if drawn else str(found)

    _serve(answer, black_first)


def cube(
    model: BackgammonWeights | KerasModel,
    plies: int,
    keep: int,
    owned: bool,
    black_first: bool,
    as_json: bool,
) -> None:
    analyst = BackgammonModel(model)

    def answer(now: Situation) -> str:
        now = replace(now.owning() if owned else now, dice=(0, 0))
        found = analyst.cube(now.xgid, plies=plies, keep=keep)
        return json.dumps(asdict(found)) if as_json else f"{_picture(now, now.stakes)}\n{found}\n"

    _serve(answer, black_first)


def _serve(answer: Callable[[Situation], str], black_first: bool) -> None:
    """Print an answer to each position in standard input as it arrives.

    A bad one raises an error, unless a person typed it and so can try again. So does text with no
    position, except after an ID, where it may be the rest of that ID's board.
    """
    answer(Situation(START, (2, 1)))  # Loads the kernels.
    end_on_ctrl_c()
    lines, typed, last = arriving(), sys.stdin.isatty(), None
    _prompt()
    for written in positions_among(lines, typed):
        try:
            now = read_written(written, black_first)
            if last and written.may_repeat and now.repeats(last):
                continue
            print_result(answer(last := now))
        except InputError as error:
            message = error if typed else f"line {written.number}: {error}"
            if not (typed or (written.notation is IdFormat.NONE and last and not last.is_bare)):
                raise InputError(message) from error
            print(f"{'error' if typed else 'warning'}: {message}", file=sys.stderr)
        _prompt()


def _prompt() -> None:
    if sys.stdin.isatty():
        print(PROMPT, end=" ", file=sys.stderr, flush=True)


def _picture(now: Situation, stakes: Stakes) -> str:
    mover = "on roll" + " with {}-{}".format(*now.dice) * any(now.dice)
    facts = "".join(f"  {fact}\n" for fact in (stakes, now.gnu_id, now.xgid))
    return f"{draw(now.board, mover, 'the opponent')}\n{facts}"


def _describe_ranking(ranked: list[Answer]) -> str:
    width = max((len(entry["notation"]) for entry in ranked), default=0)
    lines = [
        f"{place:3}. {entry['notation']:{width}}  {entry['probability']:.3f}\n"
        for place, entry in enumerate(ranked, start=1)
    ]
    return "".join(lines) or "No legal move.\n"
