"""Reading and writing XGIDs, GNU Backgammon's IDs, OGIDs, FIBS boards and lines of numbers.

Black is GNU Backgammon's player 1, an XGID's capitals, an OGID's second list of checkers, and the
side of a FIBS board that moves from 24 down to 1.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from backgammon.cube.stakes import CENTRED, CUBELESS, MONEY, OWN, THEIRS, USUAL_LIMIT, Stakes
from backgammon.engine.lines import BLACK, WHITE, Turns, from_lines, parse_line, to_lines
from backgammon.engine.rules import BAR, CELLS, CHECKERS, OFF, THEIR_BAR, THEIR_OFF, Boards, turned
from backgammon.playing.pasted import NO_POSITION, IdFormat, Written, positions_in
from selfplay_common.errors import InputError
from selfplay_common.numbers import whole_number

_LETTERS = "ponmlkjihgfedcba-ABCDEFGHIJKLMNOP"
_OGID = re.compile(
    r"(?P<white>[0-9A-Q]*):(?P<black>[0-9A-Q]*):(?P<owner>[WBND?])(?P<cube>[0-9]{1,2})"
    r"(?P<action>[NOTP])(:(?P<dice>[0-6]{2})?(:(?P<colour>[WB])?(:(?P<state>[A-Z]*)"
    r"(:(?P<white_score>[0-9]{0,4})(:(?P<black_score>[0-9]{0,4})"
    r"(:(?P<length>[0-9]{0,4})(?P<rule>[CLG]?)[0-9]*(:-?[0-9]*(:(?P<checkers>[0-9]*))?)?)?)?)?)?)?)?"
)
_OGID_POINTS = "0123456789ABCDEFGHIJKLMNOP"
"""From White's bar to Black's. A Q is a checker that is off."""
_FIBS_FIELDS, _UNLIMITED = 53, 9999
_MATCH_ID = {
    **{"cube": 4, "owner": 2, "mover": 1, "crawford": 1, "state": 3, "decider": 1, "doubled": 1},
    **{"resigned": 2, "die": 3, "other_die": 3, "length": 15, "white": 15, "black": 15},
    "no_jacoby": 1,
}
"""The fields of a match ID from its lowest bit up, and their widths."""


@dataclass(frozen=True, eq=False)
class Situation:
    """All that an ID says, from the side on roll."""

    board: Boards
    dice: tuple[int, int] = (0, 0)
    side: int = BLACK
    stakes: Stakes = MONEY
    doubled: bool = False
    """Whether the side on roll has doubled, and waits for the answer."""
    is_bare: bool = False
    """Whether it came from a line of numbers, which has no cube."""

    @classmethod
    def of(cls, turns: Turns) -> Self:
        if len(turns.boards) != 1:
            raise InputError(f"expected one position, not {len(turns.boards)}")
        return cls(
            turns.boards[0], tuple(turns.dice[0].tolist()), int(turns.sides[0]), is_bare=True
        )

    @property
    def stakes_of_plays(self) -> Stakes:
        return CUBELESS if self.is_bare else self.stakes

    @property
    def turn(self) -> Turns:
        dice, sides = np.array([self.dice], np.uint8), np.array([self.side], np.int8)
        return Turns(self.board[None], dice, sides)

    def repeats(self, other: "Situation") -> bool:
        """Whether the board and the roll are the same. Notations differ in what else they hold."""
        return np.array_equal(self.board, other.board) and sorted(self.dice) == sorted(other.dice)

    def owning(self) -> Self:
        """The same, if the side on roll had taken a cube that is in the centre."""
        if self.stakes.owner != CENTRED:
            return self
        return replace(self, stakes=self.stakes.turned().doubled().turned())

    def seen_by(self, side: int) -> tuple[Boards, Stakes]:
        if side == self.side:
            return self.board, self.stakes
        return turned(self.board[None])[0], self.stakes.turned()

    @property
    def gnu_id(self) -> str:
        """GNU Backgammon's position ID and match ID."""
        views = (self.seen_by(side)[0] for side in (-self.side, self.side))
        bits = "".join("1" * max(n, 0) + "0" for view in views for n in view[1 : BAR + 1].tolist())
        stakes, mover = self.seen_by(BLACK)[1], int(self.side == BLACK)
        fields = {
            "cube": stakes.cube.bit_length() - 1,
            "owner": 3 if stakes.owner == CENTRED else int(stakes.owner > 0),
            "mover": mover,
            "crawford": stakes.crawford,
            "state": 1,
            "decider": mover ^ self.doubled,
            "doubled": self.doubled,
            "die": max(self.dice),
            "other_die": min(self.dice),
            "length": stakes.length,
            "white": stakes.score[1],
            "black": stakes.score[0],
            "no_jacoby": not stakes.jacoby,
        }
        match = "".join(f"{fields.get(name, 0):0{n}b}"[::-1] for name, n in _MATCH_ID.items())
        return f"{_encoded(bits, 10)}:{_encoded(match, 9)}"

    @property
    def xgid(self) -> str:
        board, stakes = self.seen_by(BLACK)
        counts = [-int(board[THEIR_BAR]), *board[1 : BAR + 1].tolist()]
        rules = (stakes.crawford or stakes.jacoby) + 2 * stakes.beavers
        fields = (
            "".join(_LETTERS[count + 16] for count in counts),
            *(stakes.cube.bit_length() - 1, stakes.owner, -self.side),
            "D" if self.doubled else f"{max(self.dice)}{min(self.dice)}",
            *(*stakes.score, rules, stakes.length, stakes.limit.bit_length() - 1),
        )
        return "XGID=" + ":".join(map(str, fields))


def read_situation(position: str | ArrayLike, black_first: bool = False) -> Situation:
    """One unfinished position, in any notation. `black_first` is for a line of numbers."""
    if not isinstance(position, str):
        return Situation.of(from_lines(position, black_first).in_play())
    found = [read_written(written, black_first) for written in positions_in(position)]
    if not all(map(found[0].repeats, found)):
        raise InputError(f"expected one position, not {len(found)}")
    return found[0]


def read_written(written: Written, black_first: bool = False) -> Situation:
    match written.notation:
        case IdFormat.NUMBERS:
            found = Situation.of(parse_line(written.text, black_first))
        case IdFormat.FIBS:
            found = read_fibs(written.text)
        case IdFormat.XGID:
            found = _from_xgid(written.text.split(":"))
        case IdFormat.OGID:
            found = _from_ogid(written.text.upper())
        case IdFormat.GNU:
            found = _from_gnu(written.text.split(":"))
        case IdFormat.NONE:
            raise InputError(NO_POSITION)
    found.turn.in_play()
    return found


def as_lines(positions: ArrayLike, black_first: bool = False) -> ArrayLike:
    """Positions as lines of numbers, if they are one text or a column of texts."""
    with suppress(TypeError, ValueError, OverflowError):
        return np.asarray(positions, float)
    texts = np.atleast_1d(np.asarray(positions, object))
    if not all(isinstance(text, str) for text in texts):
        return positions
    turns = (read_situation(text, black_first).turn for text in texts)
    return np.vstack([to_lines(turn, black_first) for turn in turns])


def lettered_board(letters: str) -> Boards:
    """The board of an XGID's 26 letters, from the capitals' side."""
    if len(letters) != BAR + 1 or not set(letters) <= set(_LETTERS):
        raise InputError(f"an XGID's board is 26 of a-p, A-P and -, not {letters!r:.40}")
    counts = [_LETTERS.index(letter) - 16 for letter in letters]
    if counts[0] > 0 or counts[BAR] < 0:
        raise InputError("an XGID begins with the small letters' bar and ends with the capitals'")
    return _board(counts)


def _board(counts: Sequence[int]) -> Boards:
    """From the opponent's bar, the 24 points and the own bar. The other checkers are off."""
    their_bar, *points, bar = counts
    own = abs(bar) + sum(count for count in points if count > 0)
    other = abs(their_bar) - sum(count for count in points if count < 0)
    if max(own, other) > CHECKERS:
        raise InputError(f"one side has {max(own, other)} checkers, not {CHECKERS}")
    board = np.zeros(CELLS, np.int8)
    board[1:BAR], board[[BAR, THEIR_BAR]] = points, (abs(bar), abs(their_bar))
    board[[OFF, THEIR_OFF]] = CHECKERS - own, CHECKERS - other
    return board


def _on_roll(side: int, seen: Situation) -> Situation:
    """Check a situation that is `seen` from either side, and give it from `side`."""
    if not 0 <= min(seen.dice) <= max(seen.dice) <= 6:
        raise InputError("the dice are {} and {}, which is not a roll".format(*seen.dice))
    board, stakes = seen.seen_by(side)
    return replace(seen, board=board, side=side, stakes=stakes.checked())


def _from_xgid(fields: list[str]) -> Situation:
    board = lettered_board(fields[0])
    if len(fields) not in (9, 10):
        raise InputError(f"an XGID has 10 fields between colons, and this has {len(fields)}")
    names = "cube", "owner", "turn", "first score", "second score", "rules", "match length"
    cube, owner, turn, own, other, rules, length = (
        whole_number(word, f"the XGID's {name}")
        for word, name in zip(fields[1:4] + fields[5:9], names, strict=True)
    )
    if not (0 <= cube < 16 and abs(owner) <= 1 and abs(turn) == 1):
        raise InputError("an XGID's cube is 0 to 12, its owner -1, 0 or 1, and its turn 1 or -1")
    limit = whole_number("".join(fields[9:]) or "10", "the XGID's cube limit")
    if not 0 <= limit < 100:
        raise InputError(f"the XGID's cube limit is {limit}, expected a power of 2, such as 10")
    doubled = fields[4].upper() == "D"
    if not doubled and not re.fullmatch("[0-9]{2}", fields[4]):
        raise InputError(f"the XGID's dice are {fields[4]!r:.20}, expected two digits or D")
    dice = (0, 0) if doubled else divmod(int(fields[4]), 10)
    crawford = jacoby = bool(rules & 1)
    stakes = Stakes(2**cube, owner, length, (own, other), crawford, jacoby, rules > 1, 2**limit)
    return _on_roll(-turn, Situation(board, dice, BLACK, stakes, doubled))


def _from_ogid(text: str) -> Situation:
    if not (match := _OGID.fullmatch(text)):
        raise InputError(
            "an OGID has two lists of checkers, a cube such as N0N, and then the dice, the colour, "
            "the state, two scores and the match length, with colons between"
        )
    fields = match.groupdict("")
    if fields["checkers"] not in ("", str(CHECKERS)):
        raise InputError(f"the OGID is of a game with {fields['checkers']:.9} checkers a side")
    white, black = (
        [fields[side].count(point) for point in _OGID_POINTS] for side in ("white", "black")
    )
    if white[BAR] or black[0] or any(map(min, white, black)):
        raise InputError("the OGID has both colours on one point, or on one bar")
    board = _board([own - other for own, other in zip(black, white, strict=True)])
    dice, doubled = divmod(int(fields["dice"] or 0), 10), fields["action"] == "O"
    # OpenGammon writes a state, and the colour that acted last: the doubler, or else the side that
    # is not on roll. Programs that leave the state empty write the colour that is on roll.
    side = WHITE if fields["colour"] == "W" else BLACK
    if fields["state"] and not doubled:
        side = WHITE if fields["state"] == "IW" and not any(dice) else -side
    stakes = Stakes(
        cube=2 ** int(fields["cube"]),
        owner={"B": OWN, "W": THEIRS}.get(fields["owner"], CENTRED),
        length=int(fields["length"] or 0),
        score=(int(fields["black_score"] or 0), int(fields["white_score"] or 0)),
        crawford=fields["rule"] == "C",
        limit=1 if fields["owner"] == "D" and fields["rule"] != "C" else USUAL_LIMIT,
    )
    return _on_roll(side, Situation(board, dice, BLACK, stakes, doubled))


def _from_gnu(words: list[str]) -> Situation:
    position, *match = sorted(words, key=len, reverse=True)
    if [len(position), *map(len, match)] not in ([14], [14, 12]):
        raise InputError(
            "expected GNU Backgammon's position ID of 14 characters, with its match ID of 12 on "
            "the same line or the next if there is one"
        )
    runs = [len(run) for run in _decoded(position).split("0")]
    theirs, own = runs[:BAR], runs[BAR : 2 * BAR]
    if len(runs) < 2 * BAR or any(runs[2 * BAR :]) or any(map(min, own, theirs[-2::-1])):
        raise InputError(f"{position} is no position ID: its letter case must be kept")
    points = [mine - other for mine, other in zip(own, theirs[-2::-1], strict=False)]
    board = _board([theirs[-1], *points, own[-1]])
    if not match:
        return Situation(board)
    bits, fields = _decoded(match[0]), {}
    for name, width in _MATCH_ID.items():
        fields[name], bits = int(bits[:width][::-1], 2), bits[width:]
    side, score = BLACK if fields["mover"] else WHITE, (fields["black"], fields["white"])
    owner = {0: -1, 1: 1}.get(fields["owner"], CENTRED)
    rules = bool(fields["crawford"]), not fields["no_jacoby"]
    stakes = Stakes(2 ** fields["cube"], owner, fields["length"], score, *rules)
    stakes = stakes if side == BLACK else stakes.turned()
    dice = fields["die"], fields["other_die"]
    return _on_roll(side, Situation(board, dice, side, stakes, bool(fields["doubled"])))


def read_fibs(line: str, *, from_gnubg: bool = False) -> Situation:
    """GNU Backgammon's external protocol has the same fields, but its own order of the scores."""
    if len(words := line.split(":")) != _FIBS_FIELDS:
        raise InputError(f"a FIBS board has {_FIBS_FIELDS} fields, and this has {len(words)}")
    numbers = [whole_number(word.strip(), f"field {at}") for at, word in enumerate(words[3:], 3)]
    (length, own, other), points, (turn, *dice) = numbers[:3], numbers[3:29], numbers[29:34]
    cube, may_double, they_may, doubled, colour, direction, *_, did_crawford, redoubles = numbers[
        34:
    ]
    if {abs(turn), abs(colour), abs(direction)} != {1}:
        raise InputError("a FIBS board's turn, colour and direction are each 1 or -1")
    # FIBS allows redoubles only where there is no score. gnubg writes 1 for them, but in the
    # Crawford game it leaves the last six fields at 0. There it shows by writing the roll twice,
    # or else by a first name other than "You", which is always FIBS's.
    in_its_crawford_game = not any(numbers[-6:]) and (all(dice) or words[1] != "You")
    from_gnubg |= redoubles == 1 or in_its_crawford_game
    score = (other, own) if from_gnubg and not doubled else (own, other)
    owner, length = bool(may_double) - bool(they_may), 0 if length == _UNLIMITED else length
    stakes = Stakes(cube, owner, length, score, crawford=not (did_crawford or redoubles))
    board = _board([colour * count for count in points][::-direction])
    you, roll = BLACK if direction < 0 else WHITE, max((dice[0], dice[1]), (dice[2], dice[3]))
    seen = Situation(board, roll, you, stakes, bool(doubled))
    return _on_roll(you if turn == colour else -you, seen)


def _encoded(bits: str, size: int) -> str:
    return b64encode(int(bits[::-1], 2).to_bytes(size, "little")).decode().rstrip("=")


def _decoded(word: str) -> str:
    data = b64decode(word + "==")
    return f"{int.from_bytes(data, 'little'):0{8 * len(data)}b}"[::-1]
