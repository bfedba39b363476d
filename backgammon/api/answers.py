"""What a backgammon model says about one position."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from backgammon.cube.analyst import CubeAnalyst
from backgammon.cube.equity import chance_of_match
from backgammon.engine.lines import board_numbers
from backgammon.engine.notation import play_notation
from backgammon.engine.outcomes import NAMES, equities
from backgammon.engine.rules import played
from backgammon.playing.ids import Situation
from selfplay_common.arrays import Floats

_CHANCES = "   win  gammon  backg.    lose  gammon  backg."


@dataclass(frozen=True)
class CandidatePlay:
    """One play. Its fields are as in `BestPlay`."""

    notation: str
    after: list[int]
    equity: float
    outcomes: Mapping[str, float]
    match_chance: float | None
    cubeful_equity: float | None = None


@dataclass(frozen=True)
class BestPlay:
    action: str
    """The play in standard notation, from the mover's side. It is empty before the roll."""
    after: list[int]
    """The first 28 numbers of the line after it."""
    equity: float
    """In cubeless points, for the side that plays it."""
    outcomes: Mapping[str, float]
    """The chances of the six results."""
    match_chance: float | None = None
    """In a match, the chance to win it, with the cube."""
    plays: tuple[CandidatePlay, ...] = ()
    id: str = ""
    """GNU Backgammon's ID of the position that was asked about."""
    xgid: str = ""
    cubeful_equity: float | None = None
    """With the cube counted as 1, and normalised in a match. Plays are ranked by this.

    It is None for a money game without a cube, where they are ranked by `equity`.
    """

    def __str__(self) -> str:
        ranked_by = "".join(f"  {name} {figure}" for name, figure in _ranked_by(self).items())
        return (
            f"{self.action or 'Before the roll'}  equity {self.equity:+.3f}{ranked_by}  {self.id}"
        )

    def table(self) -> str:
        """The candidates, or the position itself if there are none, with their chances."""
        names = [row.notation for row in self.plays] or [self.action or "Before the roll"]
        rows: Sequence[CandidatePlay | BestPlay] = self.plays or (self,)
        width = max(map(len, names))
        lines = [
            f"{'':{width + 7}}equity  {_CHANCES}" + "".join(map("{:>9}".format, _ranked_by(self)))
        ]
        for place, (name, row) in enumerate(zip(names, rows, strict=True), start=1):
            ranked_by = "".join(map("{:>9}".format, _ranked_by(row).values()))
            numbers = f"{row.equity:+.3f}  {_chances(row.outcomes)}{ranked_by}"
            lines.append(f"{place:3}. {name:{width}}  {numbers}")
        return "\n".join(lines)


@dataclass(frozen=True)
class CubeDecision:
    """Equities are the side on roll's, with the cube counted as 1, and normalised in a match.

    Where that side cannot double, the fields about a double's answer are None.
    """

    no_double: float
    double_take: float | None
    double_pass: float | None
    double: bool
    take: bool | None
    outcomes: Mapping[str, float]
    id: str
    xgid: str
    beaver: bool = False
    """Whether the rules allow a beaver, and the double should be taken with one."""

    @property
    def advice(self) -> str:
        if self.take is None:
            return "The side on roll cannot double"
        held = "No double" if self.take or self.no_double <= 1 else "Too good to double"
        answer = "beaver" if self.beaver else "take" if self.take else "pass"
        return f"{'Double' if self.double else held}, {answer}"

    def __str__(self) -> str:
        names = "No double", "Double, take", "Double, pass"
        rows = zip(names, (self.no_double, self.double_take, self.double_pass), strict=True)
        lines = [f"  {name:14}{equity:+.3f}" for name, equity in rows if equity is not None]
        return "\n".join([_CHANCES, _chances(self.outcomes), *lines, f"{self.advice}."])


def best_play(analyst: CubeAnalyst, now: Situation, top: int, black_first: bool) -> BestPlay:
    stakes = now.stakes_of_plays

    def candidate(notation: str, code: int, outcomes: Floats, score: float) -> CandidatePlay:
        after = played(now.board[None], np.array([code], np.uint32))
        numbers = board_numbers(after, now.turn.sides, black_first)[0].tolist()
        equity = float(equities(outcomes[None])[0])
        chance = chance_of_match(score, stakes) if stakes.length else None
        cubeful = float(score) if stakes.length or stakes.has_cube else None
        return CandidatePlay(notation, numbers, equity, _named(outcomes), chance, cubeful)

    if any(now.dice):
        codes, scores = analyst.plays(now.board, np.array(now.dice), stakes, least=top)
        outcomes = analyst.outcomes(now.board, codes[:top], analyst.plies)
        found = [
            candidate(play_notation(now.board, code), code, outcomes[at], scores[at])
            for at, code in enumerate(codes[:top])
        ]
        best, plays = found[0], tuple(found) if codes[0] else ()
    else:
        score = analyst.before_the_roll(now.board, stakes)
        best, plays = candidate("", 0, _before_the_roll(analyst, now), score), ()
    fields = best.notation, best.after, best.equity, best.outcomes, best.match_chance
    return BestPlay(*fields, plays, now.gnu_id, now.xgid, best.cubeful_equity)


def cube_decision(analyst: CubeAnalyst, now: Situation) -> CubeDecision:
    cube = analyst.cube(now.board, now.stakes, offered=now.doubled)
    possible = cube.double_take is not None
    return CubeDecision(
        no_double=cube.no_double,
        double_take=cube.double_take,
        double_pass=1.0 if possible else None,
        double=cube.double,
        take=cube.take if possible else None,
        outcomes=_named(_before_the_roll(analyst, now)),
        id=now.gnu_id,
        xgid=now.xgid,
        beaver=cube.beaver,
    )


def _before_the_roll(analyst: CubeAnalyst, now: Situation) -> Floats:
    return np.asarray(analyst.engine.outcomes(now.board[None], analyst.plies, analyst.keep)[0])


def _ranked_by(play: CandidatePlay | BestPlay) -> dict[str, str]:
    """The figure that ranks it, if that is not its cubeless equity."""
    if play.match_chance is not None:
        return {"match": f"{play.match_chance:.2%}"}
    return {} if play.cubeful_equity is None else {"cubeful": f"{play.cubeful_equity:+.3f}"}


def _named(outcomes: Floats) -> dict[str, float]:
    return dict(zip(NAMES, outcomes.tolist(), strict=True))


def _chances(outcomes: Mapping[str, float]) -> str:
    """As players read them: a win includes the gammons, and a gammon the backgammons."""
    wins, losses = np.reshape(list(outcomes.values()), (2, 3))
    shares = [*wins.cumsum()[::-1], *losses[::-1].cumsum()[::-1]]
    return "  ".join(f"{share:6.1%}" for share in shares)
