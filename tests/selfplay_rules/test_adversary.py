"""The audit's adversary, against plain recursion."""

import numpy as np
import plain
import pytest

from mancala.engine.engine import KalahEngine
from mancala.engine.variant import Variant
from selfplay_rules.playing.adversary import Adversary, line_to


def unwon_endings(board, side, victim):
    """By plain recursion, against a victim that always sows its first pit."""
    if not (actions := plain.actions(board)):
        lead = board[plain.pits_of(board)] - board[-1]
        return {(*board, side)} if (lead if side == victim else -lead) <= 0 else set()
    found = set()
    for action in actions[:1] if side == victim else actions:
        after, follows = plain.sow(board, action)
        turn = (plain.turned(after), 1 - side) if follows == plain.PASSED else (after, side)
        found |= unwon_endings(*turn, victim)
    return found


@pytest.mark.parametrize("seat", [0, 1])
def test_a_wide_adversary_finds_every_ending_that_the_victim_does_not_win(seat):
    engine = KalahEngine(Variant(4, 2))

    def first_pit(positions):
        return engine.play(positions, engine.legal(positions).argmax(axis=1))

    adversary = Adversary(engine, first_pit, lambda rows, _: np.zeros(len(rows)))
    fronts = list(adversary.attack(start := engine.start(), np.array([seat]), 10**6))
    found = {tuple(one) for front in fronts for one in front.positions[front.beaten].tolist()}
    assert found == unwon_endings(tuple(start[0, :-1].tolist()), 0, seat) != set()

    last = max(number for number, front in enumerate(fronts) if front.beaten.any())
    line = line_to(fronts[: last + 1], fronts[last].beaten.argmax())
    assert (line[0] == start).all()
    for before, after in zip(line[:-1, None], line[1:], strict=True):
        actions = np.flatnonzero(engine.legal(before))[: 1 if before[0, -1] == seat else None]
        reached = engine.play(before.repeat(len(actions), axis=0), actions)
        assert after.tolist() in reached.tolist()
