"""A Kalah model as a program uses it."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import groupby
from operator import itemgetter

import numpy as np
from numpy.typing import ArrayLike

from actors.game import Game, Player
from cluster.games import make_compiler
from cluster.run.config import Config, load_config
from mancala.client.forward import evaluator_of
from mancala.client.model import Model as Weights
from mancala.client.player import ClientPlayer
from mancala.engine.endgames import built_table
from mancala.engine.features import features
from mancala.engine.notation import parse_position
from mancala.engine.rules import Positions
from mancala.engine.variant import Variant
from mancala.lookup import find_model, read_model
from mancala.playing.study import FullAnalyst, Study
from mancala.serving import Predictor
from mancala.settings import KalahSettings
from mancala.training.evaluation import gate_scores, suite_scores
from mancala.training.game import Kalah, game_of, runnable
from selfplay._arguments import PathLike, as_path, check_positive, check_whole, seat_and_level
from selfplay.kalah.searches import client_search, client_settings
from selfplay.models import Evaluation, Model, Prediction, load_model
from selfplay_common.arrays import Evaluator
from selfplay_common.errors import InputError
from selfplay_rules.settings import MOST_SIMULATIONS

Board = str | Sequence[int] | np.ndarray
"""Side 0's pits and store, then side 1's, as numbers or as text. The side to move may follow."""


@dataclass(frozen=True)
class Analysis(Study):
    """The search's and the solver's findings, and the network's own float32 inputs and outputs."""

    features: list[float]
    logits: list[float]
    value: float

    def __str__(self) -> str:
        worth = f"network's value {self.value:+.3f}"
        if self.action is None:
            return f"The game is over; {worth}"
        lines = [f"play action {self.action}; {worth}", "action   logit   visits   value"]
        rows = zip(self.logits, self.visits, self.values, self.outcomes, self.margins, strict=True)
        for action, (logit, visits, value, outcome, margin) in enumerate(rows):
            if value is None:
                continue
            status = (
                "estimated" if outcome is None else f"proven {('draw', 'win', 'loss')[outcome]}"
            )
            status += f" by {abs(margin)}" if margin else ""
            lines.append(f"{action:6}{logit:8.2f}{visits:9}{value:+8.3f}  {status}")
        turns = groupby(zip(self.line_sides, self.line, strict=True), itemgetter(0))
        line = " ".join("-".join(str(action) for _, action in turn) for _, turn in turns)
        lines.append(f"main line, {'proven' if self.line_proven else 'estimated'}: {line}")
        return "\n".join(lines)


class KalahModel(Model):
    """One thread at a time may `analyse` with it."""

    _simulations_key = "kalah.search.gate_simulations"

    def __init__(self, source: str | Weights, *, check: bool = True) -> None:
        if isinstance(source, Weights):
            self.source, self.weights = "memory", source
        else:
            self.source, self.weights = source, (find_model if check else read_model)(source)

    @property
    def game(self) -> str:
        return self.weights.variant.name

    def predict(self, positions: ArrayLike) -> Prediction:
        """A row is a board, a board followed by the side to move, or the network's features.

        Values are from -1 to 1. There is a logit for each pit, minus infinity if it is empty.
        """
        try:
            rows = np.asarray(positions, np.float32)
        except (TypeError, ValueError) as error:
            raise InputError(f"expected rows of numbers: {error}") from error
        if not np.isfinite(rows).all():
            raise InputError("a position holds a number that is not finite")
        if rows.ndim not in (1, 2):
            raise InputError(f"expected one position or a row for each, not the shape {rows.shape}")
        found = Predictor(self.weights).predict(rows)
        return Prediction(found["value"], found["logits"])

    def analyse(
        self,
        position: Board,
        *,
        side: int = 0,
        seconds: float = 0.05,
        simulations: int | None = None,
    ) -> Analysis:
        """Each move's value, proven or estimated, and the main line, within about `seconds`.

        With `simulations` it makes one search of that size instead, and the solver is not asked.
        That gives the same answer every time.
        """
        variant = self.weights.variant
        parsed = read_position(position, side, variant)
        if simulations is None:
            check_positive("seconds", seconds, 1e6)
            found = self._analyst.study(parsed, seconds)
        else:
            check_whole("simulations", simulations, 1, MOST_SIMULATIONS)
            found = self._analyst.search(parsed, simulations)
        inputs = features(parsed, variant)
        outputs = Predictor(self.weights).predict(inputs)
        return Analysis(
            **asdict(found),
            features=inputs[0].tolist(),
            logits=outputs["logits"][0].tolist(),
            value=float(outputs["value"][0]),
        )

    def warm_up(self) -> None:
        self.analyse(self.weights.variant.start()[0], simulations=1)

    @cached_property
    def _analyst(self) -> FullAnalyst:
        game, variant = game_of(self.weights, KalahSettings()), self.weights.variant
        network = runnable(self.weights, make_compiler(game))
        table = built_table(variant, game.table_stones)
        analyst = FullAnalyst(network, variant, table, self.weights.margin_weight)
        analyst.study(variant.start(), 0)  # Loads the kernels, outside any board's time.
        return analyst

    def save(self, path: PathLike) -> None:
        self.weights.save(as_path(path))

    def play(
        self,
        *,
        side: int | None = None,
        level: int | None = None,
        seed: int | None = None,
        moves: Sequence[int] = (),
        search: str | None = None,
        milliseconds: float | None = None,
        depth: int | None = None,
        simulations: int | None = None,
    ) -> None:
        """`side` is the person's seat, by default 0. `level` is from 1 to 5, by default 3.

        The game begins with both sides' `moves`, which are actions. With any of the last four
        arguments the model plays as it would in the client, and not at a level.
        """
        from selfplay.kalah.terminal_game import play

        client = client_search(search, milliseconds, depth, simulations)
        if client.given and level is not None:
            raise InputError("a level and the client's search are two ways to play: give one")
        play(self.weights, *seat_and_level(side, level), seed, moves, client)

    def serve(self, port: int = 0, announce: Callable[[str], None] = print) -> None:
        from mancala.web.site import serve

        check_whole("port", port, 0, 65535)
        serve(self.weights, port, announce)

    def export_page(self, folder: PathLike) -> None:
        from mancala.web.site import write_site

        write_site(self.weights, as_path(folder))

    def _search_of(
        self,
        simulations: int | None,
        search: str | None = None,
        milliseconds: float | None = None,
        depth: int | None = None,
    ) -> list[str]:
        if (search, milliseconds, depth) == (None, None, None):
            return super()._search_of(simulations)
        return client_settings(search, milliseconds, depth, simulations)

    def _measure(self, settings: list[str], suite: str | None, depth: int) -> Evaluation:
        config, game = self._setting(settings)
        if suite is None:
            return Evaluation(gate_scores(game, self._network(config, game), config))
        # The client's own precision, whatever the config asks of the fast path.
        network = runnable(self.weights, make_compiler(game, "float32"))
        client = ClientPlayer(self.weights, network, config.kalah.client)
        return Evaluation(suite_scores(client, suite, depth))

    def _setting(self, settings: list[str]) -> tuple[Config, Kalah]:
        config = load_config("default", settings)
        return config, game_of(self.weights, config.kalah)

    def _network(self, config: Config, game: Game) -> Evaluator:
        if self.weights.version != 2:  # Only these have the fast path.
            return evaluator_of(self.weights)
        return make_compiler(game, config.cluster.precision)(dict(self.weights.arrays))

    def _player(self, config: Config, game: Game) -> Player:
        if not config.kalah.client.given:
            # The game may be another model's, whose values may be on another scale.
            return super()._player(config, game_of(self.weights, config.kalah))
        network = runnable(self.weights, make_compiler(game, config.cluster.precision))
        return ClientPlayer(self.weights, network, config.kalah.client)


def load_kalah(source: Model | PathLike | None) -> KalahModel:
    if not isinstance(model := load_model(source), KalahModel):
        raise InputError(f"{model.source} is a model for {model.game}, and this is for Kalah")
    return model


def read_position(board: Board, side: int, variant: Variant) -> Positions:
    """One position, from text as `--board` takes it or from numbers."""
    check_whole("side", side, 0, 1)
    if isinstance(board, str):
        return parse_position(board, side, variant)
    numbers = np.asarray(board, object).ravel().tolist()
    if len(numbers) == variant.pockets + 1:
        check_whole("the side to move", side := numbers.pop(), 0, 1)
    return parse_position(",".join(map(str, numbers)), side, variant)
