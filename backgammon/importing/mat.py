"""The two-column text of Jellyfish, Snowie, GNU Backgammon, eXtreme Gammon and online sites."""

import re

from backgammon.engine.written import read_hops
from backgammon.importing.transcript import Game, Match, Roll

_HEADING = re.compile(
    r'game\s+(?P<game>[0-9]{1,6})$|[0-9]+\s+point\s+match|;\s*\[variation\s+"(?P<variation>[^"]*)'
)
_NUMBERED = re.compile(r"([0-9]{1,4})\)")
_CELL = re.compile(
    r"(?<![^\s)])(?:([0-9])([0-9]):|(?:doubles|takes|drops|passes|accepts|rejects|beavers"
    r"|raccoons|wins|losses|loses|resigns)\b|[0-9]{1,4}\))"
)
_ANY_PLAY = re.compile(r"^[^\S\n]{0,80}[0-9]{1,4}\).{0,200}?[0-9][0-9]:", re.MULTILINE)
_STRAY_PLAY = re.compile(r"(?![;#]).*?\b[1-6][1-6]:\s+(?:bar|[0-9]{1,2})/")
_RIGHT_COLUMN = 12
"""A cell that begins further than this after the move number is the second player's."""


def is_mat(text: str) -> bool:
    return bool(_ANY_PLAY.search(text, 0, 2**16))


def read_mat(text: str) -> list[Match]:
    matches: list[Match] = [[]]
    game, variation, last_move = None, "backgammon", 0
    for number, raw in enumerate(text.lower().split("\n"), start=1):
        line = raw.strip()
        if numbered := _NUMBERED.match(line):
            move = int(numbered[1])
            if game is None or move == 1 <= last_move:
                matches[-1].append(game := Game())
            if variation != "backgammon":
                game.stop(number, f"the game is {variation!r:.30}, not standard backgammon")
            _read_cells(line[numbered.end() :].expandtabs(), number, game)
            last_move = move
        elif heading := _HEADING.match(line):
            if not heading["game"] or int(heading["game"]) == 1:
                if matches[-1]:
                    matches.append([])
                    variation = "backgammon"
                variation = heading["variation"] or variation
            game, last_move = None, 0
            if heading["game"]:
                matches[-1].append(game := Game())
        elif game and _STRAY_PLAY.match(line):
            game.stop(number, "a play on a line with no move number")
    return [match for match in matches if match]


def _read_cells(text: str, line: int, game: Game) -> None:
    cells = list(_CELL.finditer(text))
    ends = [cell.start() for cell in cells[1:]] + [len(text)]
    if "/" in text[: cells[0].start() if cells else None]:
        game.stop(line, "a play with no roll before it")
    for place, (cell, end) in enumerate(zip(cells, ends, strict=False)):
        if not cell[1]:
            continue
        dice, play = (int(cell[1]), int(cell[2])), text[cell.end() : end].strip()
        # Where the spaces have been squeezed, an opening play alone on its line is still the
        # second player's, as the next line shows.
        if place == 0 and len(game.rolls) == 1 and cell.start() <= _RIGHT_COLUMN:
            game.rolls[0] = game.rolls[0]._replace(player=1)
        if play and not play.strip("?"):
            game.unplayed_rolls += not game.fault
        elif play.startswith("illegal play"):
            game.stop(line, "the file marks an illegal play")
        elif not 1 <= min(dice) <= max(dice) <= 6:
            game.stop(line, f"{cell[1]}{cell[2]} is not a roll")
        elif (hops := read_hops(play)) is None:
            game.stop(line, f"cannot read the play {play!r:.40}")
        else:
            second = place > 0 or (len(cells) == 1 and cell.start() > _RIGHT_COLUMN)
            game.add(Roll(line, int(second), dice, hops))
