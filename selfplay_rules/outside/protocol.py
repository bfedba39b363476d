"""What both ends of GTP take from a game: its colours, its pass and the size of its board."""

import re

from selfplay_common.errors import InputError
from selfplay_rules.engine.engine import Engine

COLOURS, PASS = ("black", "white"), "pass"


def check_suits(engine: Engine) -> None:
    if not engine.sizes.is_duel:
        raise InputError(
            f"GTP is for two players with opposite scores and no dice, unlike {engine.name}"
        )


def board_size(engine: Engine) -> int | None:
    """The side of the board, if the actions are named as the cells of a square, from a1 on."""
    cells = [name for name in engine.action_names if re.fullmatch(r"[A-Za-z][0-9]{1,2}", name)]
    size = max((int(name[1:]) for name in cells), default=0)
    return size if size and size * size == len(cells) else None
