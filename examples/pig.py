"""Pig, for two players. Roll a die as often as you dare, and hold to bank the turn's points.

A 1 loses them and ends the turn. The first to reach 100 wins. A position is each seat's banked
score, and then the turn's points, whose turn it is, and whether the die is in the air.
"""

import numpy as np

PLAYERS, GOAL = 2, 100
ACTION_NAMES = ["roll", "hold"]
CHANCE_NAMES = "123456"
ROLL, POINTS, TURN, ROLLING = 0, PLAYERS, PLAYERS + 1, PLAYERS + 2


def start() -> np.ndarray:
    return np.zeros(PLAYERS + 3, np.int16)


def mover(position: np.ndarray) -> int:
    return -1 if position[ROLLING] else int(position[TURN])


def legal(position: np.ndarray) -> np.ndarray:
    return np.array([True, position[POINTS] > 0])


def chances(position: np.ndarray) -> np.ndarray:
    return np.full(6, 1 / 6)


def move(position: np.ndarray, action: int) -> np.ndarray:
    after, seat = position.copy(), position[TURN]
    if position[ROLLING]:
        after[ROLLING], goes_on = 0, action > 0
        after[POINTS] = position[POINTS] + action + 1 if goes_on else 0
    else:
        after[ROLLING] = goes_on = action == ROLL
    if not goes_on or after[seat] + after[POINTS] >= GOAL:
        after[seat] += after[POINTS]
        after[POINTS], after[TURN] = 0, (seat + 1) % PLAYERS
    return after


def result(position: np.ndarray) -> int | None:
    if max(position[0], position[1]) < GOAL:
        return None
    return 1 if position[0] >= GOAL else -1


def features(position: np.ndarray) -> np.ndarray:
    """The mover's score, the other player's, the turn's points, and the score after holding."""
    own, other, points = position[position[TURN]], position[1 - position[TURN]], position[POINTS]
    return np.array([own, other, points, own + points]) / GOAL


def show(position: np.ndarray) -> str:
    return f"Scores: {position[0]} and {position[1]}. This turn: {position[POINTS]}."
