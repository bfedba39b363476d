"""Easy, medium and hard opponents for a game's client, spaced by their measured ratings."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from actors.game import Player
from cluster.games import make_compiler
from gate.tournament import RoundRobin
from selfplay.models import Model, load_rules_model
from selfplay_common.errors import InputError
from selfplay_common.files import write_atomically
from selfplay_common.reading import naming
from selfplay_rules.arguments import PathLike, SearchOptions, as_path, check_whole
from selfplay_rules.models.base import MOST_PAIRS
from selfplay_rules.playing.levels import evenly_spaced

FORMAT_VERSION = 1
INDEX = "opponents.json"
NAMES = ("easy", "medium", "hard")
RUNGS = {1: 1, 8: 1, 16: 1, 24: 1, 40: 2, 64: 4, 128: 8, 256: 16, 512: 32, 2048: 100}
"""The candidates: each one's steps of training, and its simulations."""


@dataclass(frozen=True)
class Difficulty:
    name: str
    file: str
    simulations: int
    setting: str
    """What gives it the search under which it was rated."""
    elo: float
    """Above the first opponent of `scores`, which looks one move ahead."""
    low: float
    high: float
    """With `low`, the rating's 95% interval."""
    scores: dict[str, float]
    """Its share of the points against each of some fixed opponents."""


def opponents(
    model: Model | PathLike | None = None,
    *,
    out: PathLike,
    pairs: int = 200,
    seed: int = 0,
    rules: PathLike | None = None,
) -> tuple[Difficulty, ...]:
    """Distil three small models from one, and write them to the folder `out`, weakest first.

    Of a range of candidates, `easy` is the nearest to a player that looks one move ahead, `hard` is
    the strongest, and `medium` is the nearest to halfway. Their ratings come from `pairs` of
    further games between each two.
    """
    from selfplay_rules.playing.distillation import students

    check_whole("pairs", pairs, 1, MOST_PAIRS)
    check_whole("seed", seed, 0, 2**32 - 1)
    teacher, folder = load_rules_model(model, rules), as_path(out)
    if not teacher._trained.has_value:
        raise InputError("this model has no value head, so it cannot teach a search")
    _make_room(folder)
    game, yardsticks = teacher._student_game(), teacher._yardsticks
    compiler, simulations = make_compiler(game, "float32"), [*RUNGS.values()]
    taught = students(game, teacher._trained, [*RUNGS], np.random.default_rng(seed))
    files, candidates = [], list[Player]()
    for weights, (steps, count) in zip(taught, RUNGS.items(), strict=True):
        files.append(game.export(weights, {"training_steps": str(steps)})[game.weights_file])
        student = game.opened(files[-1], game.weights_file, compiler)
        candidates.append(teacher._deployed(student, [], SearchOptions(count))[0])
    fixed = [game.opponent(name, {}, compiler) for name in yardsticks]
    elos = RoundRobin.play(game, [*fixed, *candidates], -(-pairs // 4), seed).elos
    chosen = evenly_spaced(elos[len(fixed) :] - elos[0], len(NAMES))
    # Rate them in fresh games: those that chose them would overstate how even the spacing is.
    players = [*fixed, *(candidates[at] for at in chosen)]
    rated, found = RoundRobin.play(game, players, pairs, seed + len(elos) ** 2), []
    for number, (name, at) in enumerate(zip(NAMES, chosen, strict=True), start=len(fixed)):
        (elo, error), setting = rated.leads(number)[0], teacher._deployed_setting(simulations[at])
        scores = {one: 1 - rated.meetings[row, number].score for row, one in enumerate(yardsticks)}
        rating = elo, elo - error, elo + error
        found.append(Difficulty(name, f"{name}.bin", simulations[at], setting, *rating, scores))
    index = {"format_version": FORMAT_VERSION, "opponents": [*map(asdict, found)]}
    with naming(folder):
        write_atomically(folder / INDEX, json.dumps(index, indent=2).encode())
        for difficulty, at in zip(found, chosen, strict=True):
            write_atomically(folder / difficulty.file, files[at])
    return tuple(found)


def _make_room(folder: Path) -> None:
    with naming(folder):
        for name in (INDEX, *(f"{name}.bin" for name in NAMES)):
            if (folder / name).exists():
                raise InputError(f"it holds {name} already: choose another folder")
        folder.mkdir(parents=True, exist_ok=True)
