"""Write a fresh suite of solved Connect Four positions, on which no setting has been chosen.

    pip install bitbully
    python benchmarks/connect4_suite.py SEED > SUITE.jsonl

It has six sets of 500, with the bounds that Pascal Pons gave his: a stage by the moves made, and a
difficulty by those that remain in perfect play. They come from random games in which no player
takes or allows an immediate win while there is another move.
"""

import json
import random
import sys
from collections import Counter
from collections.abc import Iterator

from bitbully import BitBully, Board

ROWS = 500
STAGES, DIFFICULTIES = ("beginning", "middle", "end"), ("easy", "medium", "hard")


def random_position(length: int, rng: random.Random) -> list[int] | None:
    moves, board = list[int](), Board()
    for _ in range(length):
        after = {column: board.play_on_copy(column) for column in board.legal_moves()}
        if not (quiet := [column for column in after if not after[column].can_win_next()]):
            return None
        moves.append(rng.choice(quiet))
        board = after[moves[-1]]
    return moves


def rows(rng: random.Random) -> Iterator[dict[str, object]]:
    solver, counts, seen = BitBully(), Counter[str](), set[int]()
    for stage, stage_name in enumerate(STAGES):
        names = [f"{stage_name}-{difficulty}" for difficulty in DIFFICULTIES[: 3 - stage]]
        while any(counts[name] < ROWS for name in names):
            moves = random_position(rng.randint(14 * stage + 1, min(14 * stage + 14, 41)), rng)
            if moves is None or (board := Board(moves)).uid() in seen:
                continue
            seen.add(board.uid())
            left = solver.score_to_moves_left(solver.mtdf(board), board)
            if counts[name := names[min((left - 1) // 14, len(names) - 1)]] < ROWS:
                counts[name] += 1
                signs = {one: (x > 0) - (x < 0) for one, x in solver.score_all_moves(board).items()}
                outcomes = [signs.get(column) for column in range(7)]
                yield {
                    "set": name,
                    "moves": "".join(str(x + 1) for x in moves),
                    "outcomes": outcomes,
                }


if __name__ == "__main__":
    for row in rows(random.Random(int(sys.argv[1]))):
        print(json.dumps(row))
