"""What each decision in people's matches cost, by a model's judgement."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from backgammon.cube.analyst import CubeAnalyst
from backgammon.cube.stakes import Stakes
from backgammon.engine.lines import BLACK, WHITE
from backgammon.engine.notation import play_notation
from backgammon.engine.rules import Boards, finished, legal_plays, played
from backgammon.engine.written import Legality
from backgammon.importing.matches import read_matches, report_game
from backgammon.importing.replay import Replay, replay
from backgammon.importing.report import FileReport, ImportReport, printable
from backgammon.importing.sources import files_in
from backgammon.importing.transcript import CubeAction, Match, RecordedGame
from backgammon.playing.ids import Situation
from selfplay_common.errors import InputError

CLOSE = 0.2
"""A roll without a double counts as a decision only if doubling was at most this much worse."""


@dataclass(frozen=True)
class ReviewedDecision:
    file: str
    line: int
    id: str
    xgid: str
    played: str
    best: str
    loss: float
    """In points for money and normalised in a match, with the cube counted as 1."""


@dataclass(frozen=True)
class PlayerReview:
    name: str
    error_rate: float
    """The mean loss over `plays` and `cube_decisions` together, in thousandths."""
    plays: int
    """Those that had a choice."""
    play_loss: float
    cube_decisions: int
    cube_loss: float
    worst_plays: tuple[ReviewedDecision, ...]
    worst_cube_decisions: tuple[ReviewedDecision, ...]

    def __str__(self) -> str:
        lines = [f"{self.name}: error rate {self.error_rate:.1f}"]
        for count, what, loss, worst in (
            (self.plays, "plays with a choice", self.play_loss, self.worst_plays),
            (self.cube_decisions, "cube decisions", self.cube_loss, self.worst_cube_decisions),
        ):
            lines.append(f"  {count} {what} lost {loss:.3f}")
            for one in worst:
                lines.append(f"    {one.loss:.3f}  {one.played}, where {one.best} is best")
                lines.append(f"           {one.id}  {printable(one.file)}:{one.line}")
        return "\n".join(lines)


@dataclass(frozen=True)
class Review:
    games: int
    players: tuple[PlayerReview, ...]
    skipped: tuple[str, ...]
    """A line for each part of the files that could not be reviewed."""

    def __str__(self) -> str:
        skips = "".join(f"skipped {message}\n" for message in self.skipped)
        heading = f"Games: {self.games}. An error rate is thousandths of a point lost a decision."
        return "\n\n".join([skips + heading, *map(str, self.players)])


class _Judged(NamedTuple):
    is_cube: bool
    player: int
    decision: ReviewedDecision


def review(sources: Iterable[Path], analyst: CubeAnalyst, worst: int) -> Review:
    """Players are told apart by their names. A match that comes twice counts once."""
    report, games = ImportReport(), 0
    found: dict[str, list[_Judged]] = defaultdict(list)
    for file, match in _matches(sources, report):
        for game in match:
            report_game(file, game, (replayed := replay([game])).verdicts)
            try:
                if game.stakes.length and not game.has_score:
                    raise InputError("no line such as `Ann : 0   Bo : 2` gives the score")
                stakes = game.stakes.checked()
            except InputError as error:
                file.skip(game.rolls[0].line if game.rolls else 0, f"{error}; its game is left out")
                continue
            games += bool(game.rolls)
            for judged in _Judge(analyst, file.file, game, replayed).decisions(stakes):
                name = printable(game.names[judged.player]) or f"Player {judged.player + 1}"
                found[name].append(judged)
    if not found:
        causes = report.messages() or ["found no match in which a player had a choice"]
        raise InputError(f"nothing to review: {causes[0]}")
    players = tuple(_summed(name, judged, worst) for name, judged in found.items())
    return Review(games, players, tuple(report.messages()))


def _matches(sources: Iterable[Path], report: ImportReport) -> Iterator[tuple[FileReport, Match]]:
    seen = set[bytes]()
    for source in files_in(sources):
        if not (file := report.begin(source)):
            continue
        with file.skipping():
            if (matches := read_matches(source.text)) is None:
                raise InputError("not a match file or SGF, in UTF-8")
            for match in matches:
                codes = replay(match).codes
                if (key := codes[codes > 0].tobytes()) in seen:
                    file.skip(0, "a match that an earlier file also holds")
                else:
                    seen.add(key)
                    yield file, match


def _summed(name: str, judged: list[_Judged], worst: int) -> PlayerReview:
    plays, cubes = ([one.decision for one in judged if one.is_cube == kind] for kind in (0, 1))
    play_loss, cube_loss = (sum(one.loss for one in some) for some in (plays, cubes))
    worst_plays, worst_cubes = (
        tuple(sorted((one for one in some if one.loss >= 5e-4), key=lambda one: -one.loss)[:worst])
        for some in (plays, cubes)
    )
    rate = 1000 * (play_loss + cube_loss) / len(judged)
    return PlayerReview(
        name, rate, len(plays), play_loss, len(cubes), cube_loss, worst_plays, worst_cubes
    )


@dataclass(frozen=True)
class _Judge:
    """Follows the cube through one game."""

    analyst: CubeAnalyst
    file: str
    game: RecordedGame
    replayed: Replay

    def decisions(self, stakes: Stakes) -> Iterator[_Judged]:
        """`stakes` are from player 0's side."""
        game = self.game
        for at, (player, board) in enumerate(self._turns()):
            stakes = replace(stakes, **game.cube_settings.get(at, {}))  # type: ignore[arg-type]
            stakes = stakes.turned() if player else stakes
            now = Situation(board, side=WHITE if player else BLACK, stakes=stakes)
            actions = [one for one in game.cube_actions if one.rolls == at]
            if actions and actions[0].action == "double":
                yield from self._double(now, player, actions[0].line, True)
                yield from self._answers(now, player, actions[1:])
                turns = sum(one.action in ("double", "beaver") for one in actions)
                stakes = replace(stakes.doubled(), cube=stakes.cube * 2**turns)
            elif 0 < at < len(game.rolls) and stakes.may_double:
                yield from self._double(now, player, game.rolls[at].line, False)
            if at < len(game.rolls) and self.replayed.verdicts[at] == Legality.LEGAL:
                yield from self._play(replace(now, stakes=stakes), player, at)
            stakes = stakes.turned() if player else stakes

    def _turns(self) -> Iterator[tuple[int, Boards]]:
        """The player and the board at each roll, and after the last, where a double may follow."""
        _, boards, _, codes, verdicts = self.replayed
        for roll, board, verdict in zip(self.game.rolls, boards, verdicts, strict=True):
            if verdict in (Legality.UNREACHED, Legality.AFTER_THE_END) or finished(board[None])[0]:
                return
            yield roll.player, board
        if len(verdicts) and verdicts[-1] == Legality.LEGAL:
            last = played(boards[-1:], codes[-1:], turn=True)
            if not finished(last)[0]:
                yield 1 - self.game.rolls[-1].player, last[0]

    def _play(self, now: Situation, player: int, at: int) -> Iterator[_Judged]:
        dice, code = self.replayed.dice[at], int(self.replayed.codes[at])
        if len(legal_plays(now.board[None], dice[None]).codes) > 1:
            ranked = self.analyst.plays(now.board, dice, now.stakes, including=code)
            loss = ranked.scores[0] - ranked.scores[np.argmax(ranked.codes == code)]
            now = replace(now, dice=tuple(dice.tolist()))
            made, best = (play_notation(now.board, one) for one in (code, ranked.codes[0]))
            made = "{}{}: ".format(*now.dice) + made
            yield _Judged(
                False, player, self._noted(now, self.game.rolls[at].line, made, best, loss)
            )

    def _double(self, now: Situation, player: int, line: int, did: bool) -> Iterator[_Judged]:
        cube = self.analyst.cube(now.board, now.stakes, offered=True)
        if did or cube.doubling > cube.no_double - CLOSE:
            loss = max(cube.doubling, cube.no_double) - (cube.doubling if did else cube.no_double)
            made, best = ("double" if one else "no double" for one in (did, cube.double))
            yield _Judged(True, player, self._noted(now, line, made, best, loss))

    def _answers(
        self, now: Situation, doubler: int, actions: list[CubeAction]
    ) -> Iterator[_Judged]:
        """The answer to a double, and then those to any beaver or raccoon."""
        cube = self.analyst.cube(now.board, now.stakes, offered=True)
        for beavers, (line, _, action) in enumerate(actions):
            made = "beaver" if action == "double" else action  # SGF has one word for both.
            equities = cube.answers(beavers)
            if made != "beaver" and (beavers or not now.stakes.may_beaver):
                del equities["beaver"]  # No file says whether raccoons are allowed.
            best = max(equities, key=equities.__getitem__)
            loss, player = equities[best] - equities[made], (doubler + 1 + beavers) % 2
            yield _Judged(
                True, player, self._noted(replace(now, doubled=True), line, made, best, loss)
            )
            if made != "beaver":
                return

    def _noted(
        self, now: Situation, line: int, made: str, best: str, loss: float
    ) -> ReviewedDecision:
        return ReviewedDecision(
            self.file, line, now.gnu_id, now.xgid, made, best, max(float(loss), 0)
        )
