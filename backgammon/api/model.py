"""A backgammon model as a program uses it.

A position is a position ID, or a line of 31 numbers: 24 points, the bars, the counts off, the dice
and the side.
"""

import os
import sys
from functools import cached_property
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from actors.game import Game, Player
from backgammon import moves
from backgammon.api.answers import BestPlay, CubeDecision, best_play, cube_decision
from backgammon.cube.analyst import CubeAnalyst
from backgammon.cube.stakes import LONGEST_MATCH
from backgammon.engine.lines import from_lines
from backgammon.engine.notation import LABELS
from backgammon.engine.outcomes import equities
from backgammon.engine.rules import ROOM
from backgammon.engine.search import Expectimax
from backgammon.engine.steps import legal_steps
from backgammon.keras import KerasModel
from backgammon.lookup import engine_of, find_backgammon
from backgammon.playing.ids import as_lines, read_situation
from backgammon.playing.review import Review, review
from backgammon.playing.terminal import BackgammonSession
from backgammon.policies import Policy, policy_of
from backgammon.settings import CUBE_PLIES, DEFAULT_KEEP, MOST_PLIES
from backgammon.training.game import Backgammon
from backgammon.training.opponents import player_of
from backgammon.weights import BackgammonWeights as Weights
from cluster.games import make_compiler
from cluster.models import locate
from cluster.registration import registration
from cluster.run.config import Config, load_config
from selfplay.models import Evaluation, Model, Prediction
from selfplay_common.arrays import Evaluator
from selfplay_common.console import conversation
from selfplay_common.errors import InputError
from selfplay_rules.arguments import PathLike, as_path, check_whole, environment_kept


class BackgammonModel(Model):
    """One from self-play values boards. One from `fit`, or BackPolicy's, only ranks moves."""

    _usual_opponent = "heuristic"

    def __init__(self, source: str | Weights | KerasModel, *, check: bool = True) -> None:
        self.source = source if isinstance(source, str) else "memory"
        self.weights = find_backgammon(source) if isinstance(source, str) else source

    @property
    def game(self) -> str:
        return "backgammon"

    @cached_property
    def _engine(self) -> Expectimax:
        return engine_of(self.weights)

    @cached_property
    def _policy(self) -> Policy:
        return policy_of(self.weights)

    def predict(self, positions: ArrayLike) -> Prediction:
        """A value is the equity of the best play, or NaN for a model that only ranks moves.

        The logits are those of BackPolicy's 601 first steps, and -inf for an illegal one.
        """
        ranked = self.rank_moves(positions, top=0)
        logits = np.full((len(ranked.labels), len(LABELS)), -np.inf, np.float32)
        rows, places = np.nonzero(ranked.labels >= 0)
        logits[rows, ranked.labels[rows, places]] = np.log(ranked.probabilities[rows, places])
        turns = from_lines(as_lines(positions))
        logits[legal_steps(turns) < 0] = -np.inf  # BackPolicy's model also ranks illegal steps.
        values = np.full(len(logits), np.nan, np.float32)
        if isinstance(self.weights, Weights) and self.weights.kind == "value":
            boards, dice, _ = turns
            values[:] = equities(self._engine.choose(boards, dice).outcomes)
            unrolled = ~dice.any(axis=1)
            values[unrolled] = equities(self._engine.outcomes(boards[unrolled]))
        return Prediction(values, logits)

    def rank_moves(
        self, positions: ArrayLike, *, top: int = 10, black_first: bool = False
    ) -> moves.RankedMoves:
        """The likeliest first steps of each position. A `top` of 0 is all of them."""
        return moves.rank_moves(positions, self._policy, top, black_first)

    def rank_plays(
        self, positions: ArrayLike, *, top: int = 10, black_first: bool = False
    ) -> moves.RankedPlays:
        """The likeliest distinct whole plays of each position."""
        return moves.rank_plays(positions, self._policy, top, black_first)

    def analyse(
        self,
        position: str | ArrayLike,
        *,
        plies: int = 1,
        keep: int = DEFAULT_KEEP,
        black_first: bool = False,
        top: int = 1,
    ) -> BestPlay:
        """The `top` plays, looking `plies` rolls ahead at the policy's best `keep` of each roll.

        A position without dice gets its equity before the roll.
        """
        check_whole("top", top, 0, ROOM)
        now = read_situation(position, black_first)
        return best_play(self._analyst(plies, keep), now, top or ROOM, black_first)

    def cube(
        self,
        position: str | ArrayLike,
        *,
        plies: int = CUBE_PLIES,
        keep: int = DEFAULT_KEEP,
        black_first: bool = False,
        owned: bool = False,
    ) -> CubeDecision:
        """Whether the side on roll should double before its roll, and the other side take.

        With `owned`, it has taken the cube that the position shows in the centre.
        """
        now = read_situation(position, black_first)
        return cube_decision(self._analyst(plies, keep), now.owning() if owned else now)

    def review(self, *sources: PathLike, plies: int = 1, worst: int = 5) -> Review:
        """Each player's error rate in match files, folders or archives, and the `worst` errors."""
        check_whole("worst", worst, 0, 10**6)
        return review([as_path(source) for source in sources], self._analyst(plies), worst)

    def _analyst(self, plies: int, keep: int = DEFAULT_KEEP) -> CubeAnalyst:
        check_whole("plies", plies, 0, MOST_PLIES)
        check_whole("keep", keep, 0, ROOM)
        return CubeAnalyst(self._engine, plies, keep)

    def save(self, path: PathLike) -> None:
        if isinstance(self.weights, KerasModel):
            raise InputError(
                f"{self.source}: a Keras model can be run, but not converted or trained"
            )
        self.weights.save(as_path(path))

    def play(
        self,
        *,
        side: int | None = None,
        level: int | None = None,
        seed: int | None = None,
        plies: int = 1,
        cube: bool = True,
        length: int = 0,
        save: PathLike | None = None,
    ) -> None:
        """The dice choose who begins, and `plies` is the model's strength.

        `length` makes it a match to that many points. `save` is a new `.mat` file for the games.
        """
        if (side, level) != (None, None):
            _only_in_the_terminal()
        check_whole("plies", plies, 0, MOST_PLIES)
        check_whole("length", length, 0, LONGEST_MATCH)
        if sys.stderr.isatty():
            print(
                "Loading. The first time on a machine, this compiles the search.", file=sys.stderr
            )
        rng = np.random.default_rng(seed)
        session = BackgammonSession(self._engine, plies, rng, cube=cube, length=length)
        if save is not None:
            session.save_as(as_path(save))
        with conversation() as ask:
            session.run(ask)

    def serve(self, port: int = 0, announce: object = print) -> None:
        _only_in_the_terminal()

    def export_page(self, folder: PathLike) -> None:
        _only_in_the_terminal()

    def _suite_scores(self, settings: list[str], suite: str, depth: int) -> Evaluation:
        raise InputError("backgammon is scored on datasets: see `selfplay backgammon evaluate`")

    def _setting(self, settings: list[str]) -> tuple[Config, Game]:
        config = load_config("backgammon", ["backgammon.plies=0", *settings])
        return config, Backgammon(config.backgammon)

    def _network(self, config: Config, game: Game) -> Evaluator:
        if not (isinstance(self.weights, Weights) and self.weights.kind == "value"):
            raise InputError(f"{self.source} only ranks moves, so it cannot play as in self-play")
        return make_compiler(game, config.cluster.precision)(dict(self.weights.arrays))

    def _player(self, config: Config, game: Game) -> Player:
        compiler = make_compiler(game, config.cluster.precision)
        return player_of(self.weights, compiler, config.backgammon)


def _only_in_the_terminal() -> NoReturn:
    raise InputError("backgammon is played in the terminal: see `selfplay backgammon play`")


@environment_kept()
def load_backgammon(source: Model | PathLike = "champion") -> BackgammonModel:
    """As `load_model`, but `champion` is backgammon's, and another game's model is refused."""
    if isinstance(source, BackgammonModel):
        return source
    name = source.source if isinstance(source, Model) else os.fspath(source)
    return BackgammonModel(locate(name, registration("backgammon").shipped_models))
