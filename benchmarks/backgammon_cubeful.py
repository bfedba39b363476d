"""The equity lost a play and a cube decision, with the cube, as judged by Open Sage at 3 plies.

    pip install bgsage==2.0.20260907
    python benchmarks/backgammon_cubeful.py [--model MODEL] [--seed N] [--positions N]

The positions are drawn from games of Debian's `gnubg` against itself at 0 plies: for money with
its default rules, and in matches. A play has a choice. A cube decision is one where Open Sage, with
no look-ahead, finds that doubling loses at most 0.2, and its loss is that of the double and of the
answer together. Nothing was tuned on the default seed: use another for that.

One JSON object for each case and player. Losses are in thousandths, normalised in a match, and
`share` is the loss over GNU Backgammon's at 0 plies. Intervals are 95%, from resampling the
positions. Judging takes about half an hour, so the judgements are kept in `--cache`.
"""

import argparse
import json
import random
import re
import shelve
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import bgbot_cpp
import bgsage
import numpy as np

from backgammon.cube.analyst import CubeAnalyst
from backgammon.cube.stakes import CENTRED, OWN, THEIRS, Stakes
from backgammon.engine.rules import BAR, THEIR_BAR, Boards, legal_plays, played, turned
from backgammon.engine.written import MOST_HOPS, judge, read_hops
from backgammon.lookup import engine_of, find_backgammon
from backgammon.playing.ids import Situation, read_situation
from backgammon.playing.review import CLOSE

OWNERS = {OWN: "player", CENTRED: "centered", THEIRS: "opponent"}
CANDIDATES, WINDOW = 5, 0.08
"""Open Sage's own move filter: its best plays with no look-ahead are those that it searches."""
BATCH = 20
"""The games in one run of gnubg. Its four matches have about as many."""
CubeAction = tuple[bool, bool]
"""Whether to double, and whether to take."""


class Sage:
    def __init__(self, cache: shelve.Shelf[Any]) -> None:
        self._quick, self._deep = (bgsage.BgBotAnalyzer(eval_level=f"{n}ply") for n in (1, 3))
        self._cache = cache

    def is_close(self, now: Situation) -> bool:
        """The public `cube_action` would read the networks from disk for each position."""
        asked = arguments(now.board, now.stakes)
        after = self._quick.post_move_analytics(sage_board(turned(now.board[None])[0])).probs
        wins = 1 - after.win, after.gammon_loss, after.backgammon_loss
        found = bgbot_cpp.cube_decision_1ply(
            [*wins, after.gammon_win, after.backgammon_win],
            owner=bgsage.analyzer.resolve_owner(asked["cube_owner"]),
            **{key: asked[key] for key in ("cube_value", "away1", "away2", "jacoby")},
        )
        return bool(min(found.equity_dt, 1) > found.equity_nd - CLOSE)

    def cube_loss(self, now: Situation, action: CubeAction) -> float:
        held, taken = self._kept(self._cube, arguments(now.board, now.stakes))
        doubled, (doubles, takes) = min(taken, 1), action
        doubling = max(held, doubled) - (doubled if doubles else held)
        return doubling + (taken if takes else 1) - doubled

    def play_loss(self, now: Situation, code: int) -> float:
        asked = arguments(now.board, now.stakes) | {"die1": now.dice[0], "die2": now.dice[1]}
        moves = self._quick.checker_play(**asked).moves[:CANDIDATES]
        rivals = [one.board for one in moves if one.equity_diff > -WINDOW]
        chosen = sage_board(played(now.board[None], np.array([code], np.uint32))[0])
        if rivals == [chosen]:
            return 0
        ours, *others = (self._kept(self._after, asked | {"board": b}) for b in (chosen, *rivals))
        return max(ours, *others) - ours

    def _cube(self, **asked: Any) -> tuple[float, float]:
        found = self._deep.cube_action(**asked)
        return found.equity_nd, found.equity_dt

    def _after(
        self, board: list[int], cube_owner: str, die1: int, die2: int, **asked: Any
    ) -> float:
        """One play's equity. The public `checker_play` takes ten times as long, to value all."""
        owner = bgsage.analyzer.resolve_owner(cube_owner)
        return float(self._deep._analyzer._cubeful_equity(board, None, owner, **asked))

    def _kept(self, judgement: Callable[..., Any], asked: dict[str, Any]) -> Any:
        if (key := json.dumps(asked)) not in self._cache:
            self._cache[key] = judgement(**asked)
        return self._cache[key]


def sage_board(board: Boards) -> list[int]:
    return [int(board[THEIR_BAR]), *board[1 : BAR + 1].tolist()]


def arguments(board: Boards, stakes: Stakes) -> dict[str, Any]:
    return {
        "board": sage_board(board),
        "cube_value": stakes.cube,
        "cube_owner": OWNERS[stakes.owner],
        "away1": stakes.length - stakes.score[0],
        "away2": stakes.length - stakes.score[1],
        "is_crawford": stakes.crawford,
        "jacoby": stakes.jacoby,
        "beaver": False,
    }


def gnubg(*commands: str) -> str:
    """What GNU Backgammon prints, when it plays and gives hints at 0 plies."""
    whose = "player 0", "player 1", "evaluation"
    quick = [f"set {who} {what} evaluation plies 0" for who in whose for what in ("cheq", "cubed")]
    lines = ["set confirm new off", "set player 1 gnubg", *quick, *commands, ""]
    with tempfile.TemporaryDirectory() as home:
        command = ["/usr/games/gnubg", "--tty", "--quiet", "--no-rc"]
        return subprocess.check_output(
            command, input="\n".join(lines), env={"HOME": home}, text=True
        )


def situations(is_match: bool, seed: int, count: int) -> Iterator[Situation]:
    """The distinct positions of about `count` games, shuffled."""
    games = ["set automatic game off", "new session", *["new game"] * BATCH]
    if is_match:
        games = [f"new match {length}" for length in (3, 5, 7, 11)]
    seeds = (f"set seed {seed}{int(is_match)}{batch:04}" for batch in range(count // BATCH + 1))
    with ThreadPoolExecutor(12) as pool:  # gnubg sleeps for most of each move.
        said = "".join(pool.map(lambda seeding: gnubg(seeding, *games), seeds))
    ids = sorted({":".join(two) for two in re.findall(r"n ID: (\S+)\s+Match ID *: (\S+)", said)})
    random.Random(seed).shuffle(ids)
    for one in ids:
        with suppress(ValueError):  # The board at the end of a game.
            yield read_situation(one)


def hints(positions: list[Situation]) -> list[str]:
    human = "set player 0 human", "set player 1 human"
    asked = (
        "set matchid {1}\nset board {0}\nhint 1".format(*now.gnu_id.split(":")) for now in positions
    )
    said = gnubg(*human, *(f"{question}\nshow seed" for question in asked))
    return re.split("The current seed is", said)[:-1]


def hinted_play(now: Situation, hint: str) -> int:
    hops = read_hops(re.findall(r"1\. Cubeful 0-ply +(.*?) +Eq", hint)[0])
    written = np.frombuffer(hops, np.uint8).reshape(1, MOST_HOPS, 2)
    return int(judge(now.turn.boards, now.turn.dice, written)[0][0])


def hinted_action(now: Situation, hint: str) -> CubeAction:
    action = re.findall(r"Proper cube action: (.*)", hint)[0].lower()
    return not action.startswith(("no", "never", "too good")), "pass" not in action


def our_play(analyst: CubeAnalyst, now: Situation) -> int:
    return int(analyst.plays(now.board, np.array(now.dice), now.stakes).codes[0])


def our_action(analyst: CubeAnalyst, now: Situation) -> CubeAction:
    cube = analyst.cube(now.board, now.stakes)
    return cube.double, cube.take


def cases(sage: Sage, seed: int, count: int) -> Iterator[tuple[str, str, list[Situation]]]:
    def has_choice(now: Situation) -> bool:
        return any(now.dice) and len(legal_plays(now.turn.boards, now.turn.dice).codes) > 1

    def may_double(now: Situation) -> bool:
        return not (any(now.dice) or now.doubled) and now.stakes.may_double and sage.is_close(now)

    for stakes in ("money", "match"):
        drawn = situations(stakes == "match", seed, count // 3)
        for decision, fits in (("cube", may_double), ("play", has_choice)):
            yield decision, stakes, list(islice(filter(fits, drawn), count))


def timed(
    choose: Callable[[Situation], Any], positions: list[Situation]
) -> tuple[list[Any], float]:
    """The choices, and the CPU milliseconds of each. Compiling is not timed."""
    for now in positions[:50]:
        choose(now)
    began, choices = time.process_time(), [choose(now) for now in positions]
    return choices, 1000 * (time.process_time() - began) / len(positions)


def summary(losses: list[float], baseline: list[float]) -> dict[str, Any]:
    ours, theirs = 1000 * np.array([losses, baseline])
    draws = np.random.default_rng(0).integers(len(ours), size=(2000, len(ours)))
    shares = ours[draws].mean(axis=1) / theirs[draws].mean(axis=1)
    figures = {
        "loss": ours.mean(),
        "margin_of_error": 1.96 * ours[draws].mean(axis=1).std(),
        "share": ours.mean() / theirs.mean(),
        "share_interval": np.percentile(shares, [2.5, 97.5]),
    }
    return {name: np.round(figure, 2).tolist() for name, figure in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="champion")
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--positions", type=int, default=1000)
    parser.add_argument("--plies", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--cache", type=Path, default=Path("runs/sage-judgements"))
    options = parser.parse_args()
    engine = engine_of(find_backgammon(options.model))
    options.cache.parent.mkdir(parents=True, exist_ok=True)
    with shelve.open(options.cache) as cache:
        sage = Sage(cache)
        kinds = {
            "play": (our_play, hinted_play, sage.play_loss),
            "cube": (our_action, hinted_action, sage.cube_loss),
        }
        for decision, stakes, positions in cases(sage, options.seed, options.positions):
            ours, hinted, loss = kinds[decision]
            case = {"decision": decision, "stakes": stakes, "positions": len(positions)}
            pairs = zip(positions, hints(positions), strict=True)
            baseline = [loss(now, hinted(now, hint)) for now, hint in pairs]
            print(json.dumps(case | {"gnubg_plies": 0} | summary(baseline, baseline)), flush=True)
            for plies in options.plies:
                choices, cpu_ms = timed(partial(ours, CubeAnalyst(engine, plies)), positions)
                figures = summary(list(map(loss, positions, choices)), baseline)
                figures = {"plies": plies, **figures, "cpu_ms": round(cpu_ms, 2)}
                print(json.dumps(case | figures), flush=True)


if __name__ == "__main__":
    main()
