"""The two-column text of Jellyfish, Snowie, GNU Backgammon, eXtreme Gammon and online sites."""

import re
from dataclasses import replace

from backgammon.cube.stakes import USUAL_LIMIT, Stakes
from backgammon.engine.written import read_hops
from backgammon.importing.transcript import Match, RecordedGame, Roll
from backgammon.playing.ids import lettered_board
from selfplay_common.errors import InputError

_HEADING = re.compile(
    r"game\s+(?P<game>[0-9]{1,6})$|(?P<length>[0-9]{1,6})[\s-]+points?\s+match"
    r"|;\s*\[(?P<tag>variation|jacoby|beaver|crawford|cubelimit|match ?length)"
    r'\s+"(?P<value>[^"]*)'
)
_SCORES = re.compile(r"(?!;)(.{0,80}?):\s*([0-9]{1,6})\s(.{0,160}?):\s*([0-9]{1,6})(?:\s.*)?")
_SET_POSITION = re.compile(
    r"\W*set\s*pos\w*[\s=:\"]*([a-p-]{26}(?=/0\b|[^/\w-]|$))?", re.IGNORECASE
)
_NUMBERED = re.compile(r"([0-9]{1,4})\)")
_CELL = re.compile(
    r"(?<![^\s)])(?:([0-9?])-?([0-9?]):|(?:doubles|takes|drops|passes|accepts|rejects|beavers"
    r"|raccoons|wins|losses|loses|resign\w*|concede\w*)\b|[0-9]{1,4}\))"
)
_ANY_PLAY = re.compile(r"^[^\S\n]{0,80}[0-9]{1,4}\).{0,200}?[0-9]-?[0-9]:", re.MULTILINE)
_HOP = re.compile(r"/|(?:bar|b|[0-9])-(?:off|o|[0-9]{1,2})\*?\s")
_STRAY_PLAY = re.compile(r"(?![;#]).*?\b[1-6]-?[1-6]:\s+(?:bar|b|[0-9]{1,2})[/-]")
_RIGHT_COLUMN = 12
"""A cell that begins further than this after the move number is the second player's."""


def is_mat(text: str) -> bool:
    return bool(_ANY_PLAY.search(text, 0, 2**16))


def read_mat(text: str) -> list[Match]:
    reader = _Reader()
    for number, line in enumerate(text.split("\n"), start=1):
        reader.read(number, line.strip())
    for match in reader.matches:
        _keep_one_crawford_game(match)
    return [match for match in reader.matches if match]


class _Reader:
    def __init__(self) -> None:
        self.matches: list[Match] = [[]]
        self._game: RecordedGame | None = None
        self._tags, self._length, self._last_move = dict[str, str](), 0, 0
        self._setting: tuple[int, str] | None = None
        """The line and the letters of a set position that no play has followed yet."""

    def read(self, number: int, written: str) -> None:
        line = written.lower()
        if numbered := _NUMBERED.match(line):
            game = self._game_of(int(numbered[1]), number)
            _read_cells(line[numbered.end() :].expandtabs(), number, game)
        elif heading := _HEADING.match(line):
            self._read_heading(heading)
        elif setting := _SET_POSITION.match(written):
            # After a game's plays, it could belong to that game or to the next.
            self._setting = number, "" if self._last_move else setting[1] or ""
        elif not self._last_move and (scores := _SCORES.fullmatch(written)):
            game = self._game or self._begin()
            game.names, game.has_score = (scores[1].strip(), scores[3].strip()), True
            game.stakes = replace(game.stakes, score=(int(scores[2]), int(scores[4])))
        elif self._game and _STRAY_PLAY.match(line):
            self._game.stop(number, "a play on a line with no move number")

    def _begin(self) -> RecordedGame:
        tags = self._tags
        limit = re.fullmatch("[1-9][0-9]{0,5}", tags.get("cubelimit", ""))
        stakes = Stakes(
            length=self._length,
            crawford=tags.get("crawford") != "off",
            jacoby=tags.get("jacoby") == "on",
            beavers=tags.get("beaver") == "on",
            limit=int(limit[0]) if limit else USUAL_LIMIT,
        )
        self._game, self._last_move = RecordedGame(stakes=stakes), 0
        self.matches[-1].append(self._game)
        return self._game

    def _game_of(self, move: int, line: int) -> RecordedGame:
        game = self._begin() if not self._game or move == 1 <= self._last_move else self._game
        if (variation := self._tags.get("variation") or "backgammon") != "backgammon":
            game.stop(line, f"the game is {variation!r:.30}, not standard backgammon")
        if self._setting:
            try:
                game.start = lettered_board(self._setting[1])
            except InputError:
                game.stop(self._setting[0], "cannot follow the position that is set here")
        elif move > self._last_move + 1:
            game.add_gap(line, rolled=False)
        self._last_move, self._setting = move, None
        return game

    def _read_heading(self, heading: re.Match[str]) -> None:
        if (not heading["game"] or int(heading["game"]) == 1) and self.matches[-1]:
            self.matches.append([])
            self._tags = {}
        if tag := heading["tag"]:
            self._tags[tag] = heading["value"]
        length = heading["value"] if tag and tag.startswith("match") else heading["length"]
        if length and re.fullmatch("[0-9]{1,6}", length):
            self._length = int(length)
        self._game, self._last_move = None, 0
        if heading["game"]:
            self._begin()


def _keep_one_crawford_game(match: Match) -> None:
    """The rule applies to the first game at match point, unless somebody doubles in it.

    If that game is abandoned, it applies again to the next, which has the same score.
    """
    first = next((game.stakes.score for game in match if game.stakes.at_match_point), None)
    for game in match:
        if game.stakes.score != first or any(one.action == "double" for one in game.cube_actions):
            game.stakes = replace(game.stakes, crawford=False)


def _read_cells(text: str, line: int, game: RecordedGame) -> None:
    cells = list(_CELL.finditer(text))
    ends = [cell.start() for cell in cells[1:]] + [len(text)]
    if _HOP.search(before := text[: cells[0].start() if cells else None] + " "):
        game.stop(line, "a play with no roll before it")
    elif not cells or "?" in before:
        game.add_gap(line, rolled=False)
    for place, (cell, end) in enumerate(zip(cells, ends, strict=False)):
        if not cell[1]:
            game.add_cube(line, cell[0])
            continue
        play = text[cell.end() : end].strip()
        # Where the spaces have been squeezed, an opening play alone on its line is still the
        # second player's, as the next line shows.
        if place == 0 and len(game.rolls) == 1 and cell.start() <= _RIGHT_COLUMN:
            game.rolls[0] = game.rolls[0]._replace(player=1)
        if "?" in cell[0] or (play and not play.strip("? ")):
            game.add_gap(line, rolled=True)
        elif play.startswith("illegal play"):
            game.stop(line, "the file marks an illegal play")
        elif not 1 <= min(dice := (int(cell[1]), int(cell[2]))) <= max(dice) <= 6:
            game.stop(line, f"{cell[1]}{cell[2]} is not a roll")
        elif (hops := read_hops(play)) is None:
            game.stop(line, f"cannot read the play {play!r:.40}")
        else:
            second = place > 0 or (len(cells) == 1 and cell.start() > _RIGHT_COLUMN)
            game.add(Roll(line, int(second), dice, hops))
