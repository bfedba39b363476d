"""GNU Backgammon's SGF: a tree for each game, of which the main line is read."""

import re
from collections.abc import Iterator
from dataclasses import replace

from backgammon.cube.stakes import CENTRED, LARGEST_CUBE, OWN, THEIRS, USUAL_LIMIT
from backgammon.engine.rules import BAR, OFF
from backgammon.engine.written import packed
from backgammon.importing.transcript import Match, RecordedGame, Roll

_TOKEN = re.compile(r"[()]|([A-Z]++)\s*+|\[((?:[^\]\\]++|\\.)*+)(\]?)", re.DOTALL)
_PLAY = re.compile(r"([1-6])([1-6])((?:[a-y][a-xz]){0,4})")
_CUBE = {"double", "take", "drop", "beaver", "raccoon"}
_CUBE_VALUES = {str(2**power) for power in range(LARGEST_CUBE.bit_length())}
_OWNERS = {"w": OWN, "c": CENTRED, "b": THEIRS}
_LETTERS = "abcdefghijklmnopqrstuvwx"
_POINTS = {
    colour: {"y": BAR, "z": OFF} | dict(zip(letters, range(1, BAR), strict=True))
    for colour, letters in (("W", _LETTERS), ("B", _LETTERS[::-1]))
}


def is_sgf(text: str) -> bool:
    return bool(re.match(r"\s*\(\s*;", text))


def read_sgf(text: str) -> list[Match]:
    matches: list[Match] = [[]]
    game = RecordedGame()
    for line, name, value in _main_lines(text):
        if name == "(":
            matches[-1].append(game := RecordedGame())
        elif name == "...":
            game.stop(line, "the file ends in the middle of a game")
        elif name == "MI" and value == "game:0" and len(matches[-1]) > 1:
            matches.append([matches[-1].pop()])
        elif (name == "GM" and value != "6") or (name == "RU" and "gammon" in value):
            game.stop(line, f"{name} is {value!r:.30}, which is not standard backgammon")
        elif name in ("AB", "AE", "AW"):
            game.stop(line, "the position is set up by hand")
        elif name == "DI":
            game.unplayed_rolls = int(not game.fault)
        elif name in ("MI", "RU", "PW", "PB"):
            _read_heading(name, value, game)
        elif name in ("CV", "CO", "CP"):
            _read_cube(line, name, value.lower(), game)
        elif name in _POINTS and value in _CUBE:
            game.add_cube(line, value)
        elif name in _POINTS:
            if play := _PLAY.fullmatch(value):
                hops = packed([_POINTS[name][letter] for letter in play[3]])
                game.add(Roll(line, int(name == "B"), (int(play[1]), int(play[2])), hops))
            else:
                game.stop(line, f"cannot read the play {value!r:.40}")
    return matches


def _read_heading(name: str, value: str, game: RecordedGame) -> None:
    stakes, (white, black) = game.stakes, game.stakes.score
    if name in ("PW", "PB"):
        game.names = (value, game.names[1]) if name == "PW" else (game.names[0], value)
    elif name == "RU":
        crawford, jacoby = "CrawfordGame" in value, "Jacoby" in value
        limit = 1 if "NoCube" in value else USUAL_LIMIT
        game.stakes = replace(stakes, crawford=crawford, jacoby=jacoby, limit=limit)
    elif fact := re.fullmatch(r"(length|ws|bs):([0-9]{1,6})", value):
        facts = {"length": stakes.length, "ws": white, "bs": black, fact[1]: int(fact[2])}
        game.stakes = replace(stakes, length=facts["length"], score=(facts["ws"], facts["bs"]))
        game.has_score = True


def _read_cube(line: int, name: str, value: str, game: RecordedGame) -> None:
    """The standard gives the owner as CO, and GNU Backgammon as CP, which is also copyright."""
    if name == "CV" and value in _CUBE_VALUES:
        game.set_cube(cube=int(value))
    elif name == "CV":
        game.stop(line, f"the cube is set to {value!r:.20}, which is no value of a cube")
    elif value in _OWNERS:
        game.set_cube(owner=_OWNERS[value])
    elif (name, value) == ("CO", "n") and not game.stakes.crawford:
        game.stakes = replace(game.stakes, limit=1)


def _main_lines(text: str) -> Iterator[tuple[int, str, str]]:
    """(line, property, value). The property `(` begins a game, and `...` is a missing end."""
    line, counted, depth, name, on_main_line = 1, 0, 0, "", False
    for token in _TOKEN.finditer(text):
        line, counted = line + text.count("\n", counted, token.start()), token.start()
        if token[0] == "(":
            depth += 1
            if depth == 1:
                on_main_line, name = True, ""
                yield line, "(", ""
        elif token[0] == ")":
            # The main line takes the first branch at every fork, so it is the first to close.
            depth, on_main_line = max(depth - 1, 0), False
        elif token[1]:
            name = token[1]
        elif on_main_line and token[3]:
            yield line, name, token[2].strip()
    if depth:
        yield line, "...", ""
