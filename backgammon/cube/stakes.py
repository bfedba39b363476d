"""What a game is played for: the cube, the score and the rules on doubling."""

from dataclasses import dataclass, replace
from typing import Self

from selfplay_common.errors import InputError

OWN, CENTRED, THEIRS = 1, 0, -1
LONGEST_MATCH, LARGEST_CUBE, USUAL_LIMIT = 64, 4096, 1024


@dataclass(frozen=True)
class Stakes:
    """From the side on roll. The default is a money game with the cube in the centre."""

    cube: int = 1
    owner: int = CENTRED
    length: int = 0
    """The points that win the match, or 0 for money."""
    score: tuple[int, int] = (0, 0)
    """The points of the side on roll, then the opponent's."""
    crawford: bool = False
    """Whether this is the first game at match point, in which nobody may double."""
    jacoby: bool = False
    """Whether, in a money game, gammons count only after a double."""
    beavers: bool = False
    """Whether, in a money game, a side that is doubled may redouble at once and keep the cube."""
    limit: int = USUAL_LIMIT
    """The highest value that the cube may be turned to. A game without a cube has 1."""

    def checked(self) -> Self:
        """The same stakes, or InputError if no game has them."""
        if not 0 <= self.length <= LONGEST_MATCH:
            raise InputError(f"the match is to {self.length} points; the limit is {LONGEST_MATCH}")
        if not 1 <= self.cube <= LARGEST_CUBE or self.cube.bit_count() != 1:
            raise InputError(f"the cube is {self.cube}, expected 1, 2, 4 or up to {LARGEST_CUBE}")
        if not self.length:
            return replace(self, score=(0, 0), crawford=False, jacoby=self.jacoby and self.has_cube)
        if not 0 <= min(self.score) <= max(self.score) < self.length:
            own, other = self.score
            raise InputError(f"no game of a match to {self.length} has the score {own}-{other}")
        crawford = self.crawford and self.at_match_point and self.cube == 1
        return replace(self, crawford=crawford, jacoby=False, beavers=False)

    @property
    def has_cube(self) -> bool:
        return self.limit > 1

    @property
    def at_match_point(self) -> bool:
        return self.length - max(self.score) == 1

    @property
    def cube_is_alive(self) -> bool:
        """Whether the side on roll, if it had the cube, could gain anything by turning it."""
        needed = self.length - self.score[0] if self.length else self.limit
        return not self.crawford and self.cube < needed and 2 * self.cube <= self.limit

    @property
    def may_double(self) -> bool:
        return self.owner != THEIRS and self.cube_is_alive

    @property
    def may_beaver(self) -> bool:
        """Whether a double at these stakes may be answered with a beaver."""
        return self.beavers and 4 * self.cube <= self.limit

    def turned(self) -> Self:
        """The stakes as the other side sees them."""
        return replace(self, owner=-self.owner, score=self.score[::-1])

    def doubled(self) -> Self:
        """The stakes once the side on roll has doubled and the other has taken."""
        return replace(self, cube=2 * self.cube, owner=THEIRS)

    def next_game(self, points: int) -> Self:
        """The stakes after the side on roll has won `points`, or lost them if they are negative."""
        score = self.score[0] + max(points, 0), self.score[1] + max(-points, 0)
        after = replace(self, cube=1, owner=CENTRED, score=score)
        return replace(after, crawford=after.at_match_point and not self.at_match_point)

    def __str__(self) -> str:
        owner = {OWN: "X owns it", CENTRED: "in the centre", THEIRS: "O owns it"}[self.owner]
        cube = "Crawford game" if self.crawford else f"cube {self.cube}, {owner}"
        if self.limit != USUAL_LIMIT:
            cube = f"{cube}, limit {self.limit}" if self.has_cube else "no cube"
        if not self.length:
            return (
                f"Money game, {cube}" + ", Jacoby rule" * self.jacoby + ", beavers" * self.beavers
            )
        return f"Match to {self.length}, X has {self.score[0]} and O has {self.score[1]}, {cube}"


MONEY, CUBELESS = Stakes(), Stakes(limit=1)
