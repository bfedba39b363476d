"""Easy, medium and hard opponents for the game client, spaced by their measured ratings."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from actors.game import Player
from cluster.games import make_compiler
from gate.tournament import RoundRobin
from mancala.client.player import ClientPlayer
from mancala.settings import ClientSearch, KalahSettings
from mancala.training.game import game_of, runnable
from selfplay._arguments import PathLike, as_path, check_whole
from selfplay.kalah.model import load_kalah
from selfplay.models import MOST_PAIRS, Model
from selfplay_common.errors import InputError
from selfplay_common.files import write_atomically
from selfplay_common.reading import naming

FORMAT_VERSION = 1
INDEX = "opponents.json"
NAMES = ("easy", "medium", "hard")
RUNGS = {1: 1, 8: 1, 16: 1, 24: 1, 40: 2, 64: 4, 128: 8, 256: 16, 512: 32, 2048: 100}
"""The candidates: each one's steps of training, and its simulations in the client."""
YARDSTICKS = ("greedy", "random", "minimax:4")


@dataclass(frozen=True)
class Difficulty:
    name: str
    file: str
    simulations: int
    setting: str
    """The client's `aiMode` under which it was rated."""
    elo: float
    """Above the opponent `greedy`, which always makes the move that banks most."""
    low: float
    high: float
    """With `low`, the rating's 95% interval."""
    scores: dict[str, float]
    """Its share of the points against each of some fixed opponents."""


def opponents(
    model: Model | PathLike | None = None, *, out: PathLike, pairs: int = 200, seed: int = 0
) -> tuple[Difficulty, ...]:
    """Write three small imitations of a model to the folder `out`, weakest first.

    Of a range of candidates, `easy` is the nearest to `greedy` and `hard` the strongest. `medium`
    is the nearest to halfway. Their ratings come from `pairs` of further games between each two.
    """
    from mancala.playing.pupils import pupils

    check_whole("pairs", pairs, 1, MOST_PAIRS)
    check_whole("seed", seed, 0, 2**32 - 1)
    teacher, folder = load_kalah(model).weights, as_path(out)
    if not teacher.has_value:
        raise InputError("this model has no value head, so it cannot teach a search")
    _make_room(folder)
    game = game_of(teacher, KalahSettings())
    compiler = make_compiler(game, "float32")
    taught = pupils(game, runnable(teacher, compiler), [*RUNGS], np.random.default_rng(seed))
    candidates = [
        ClientPlayer(pupil, runnable(pupil, compiler), ClientSearch(simulations=simulations))
        for pupil, simulations in zip(taught, RUNGS.values(), strict=True)
    ]
    fixed: list[Player] = [game.opponent(name, {}, compiler) for name in YARDSTICKS]
    elos = RoundRobin.play(game, [*fixed, *candidates], -(-pairs // 4), seed).elos
    chosen = [candidates[number] for number in evenly_spaced(elos[len(fixed) :] - elos[0])]
    # The games that chose them would flatter the spacing.
    rated = RoundRobin.play(game, [*fixed, *chosen], pairs, seed + len(elos) ** 2)
    found = []
    for number, (name, player) in enumerate(zip(NAMES, chosen, strict=True), start=len(fixed)):
        elo, error = rated.leads(number)[0]
        scores = {one: 1 - rated.meetings[at, number].score for at, one in enumerate(YARDSTICKS)}
        setting = f"AiMode.Mcts(simulations = {player.simulations}, timeBudgetMs = 0L)"
        found.append(
            Difficulty(
                name,
                f"{name}.bin",
                player.simulations,
                setting,
                elo,
                elo - error,
                elo + error,
                scores,
            )
        )
    index = {"format_version": FORMAT_VERSION, "opponents": [*map(asdict, found)]}
    with naming(folder):
        write_atomically(folder / INDEX, json.dumps(index, indent=2).encode())
    for difficulty, player in zip(found, chosen, strict=True):
        player.model.save(folder / difficulty.file)
    return tuple(found)


def evenly_spaced(elos: np.ndarray) -> list[int]:
    """Three different candidates: the nearest to 0, to half of the highest rating, and to that."""
    order = np.argsort(elos, kind="stable")
    easy = int(np.abs(elos[order[:-2]]).argmin())
    between = order[easy + 1 : -1]
    medium = between[np.abs(elos[between] - (elos[order[easy]] + elos.max()) / 2).argmin()]
    return [int(order[easy]), int(medium), int(order[-1])]


def _make_room(folder: Path) -> None:
    with naming(folder):
        for name in (INDEX, *(f"{name}.bin" for name in NAMES)):
            if (folder / name).exists():
                raise InputError(f"it holds {name} already: choose another folder")
        folder.mkdir(parents=True, exist_ok=True)
