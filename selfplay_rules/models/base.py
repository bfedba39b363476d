"""What a trained model of any game offers to a program."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from actors.game import Game, Player
from cluster.display import building
from cluster.games import make_compiler, read_opponents
from cluster.run.config import Config
from gate.gate import Gate
from selfplay_common.arrays import Evaluator, Floats
from selfplay_common.errors import InputError
from selfplay_rules.arguments import PathLike, SearchOptions, check_whole

MOST_PAIRS = 20_000


@dataclass(frozen=True, eq=False)
class Prediction:
    """A network's outputs with no search, in float32, with a row for each position."""

    value: Floats
    """(n,): the position's worth to the side to move."""
    logits: Floats
    """(n, actions): the policy before its softmax, and minus infinity for an illegal action."""
    scores: Floats | None = None
    """(n, seats): each seat's expected score, in a game that is not a duel."""


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` measured. Shares are from 0 to 1, and None where they were not measured."""

    measurements: Mapping[str, Any]
    """Everything that `selfplay evaluate --json` prints."""
    sentence: str | None = None
    """The same in words, for a game whose measurements are not shares."""

    @property
    def value(self) -> float | None:
        """On a suite: the share of positions whose value has the right sign."""
        return self.measurements.get("value")

    @property
    def policy(self) -> float | None:
        """On a suite: the share in which the policy's favourite is a best move."""
        return self.measurements.get("policy")

    @property
    def puct(self) -> float | None:
        """On a suite: the same for a game client's PUCT at 200 simulations."""
        return self.measurements.get("puct")

    @property
    def score(self) -> float | None:
        """The share of the points against an opponent, or else the gate's composite score."""
        return self.measurements.get("score")


class Model(ABC):
    """A trained network. `load_model` gives the subclass of its game."""

    source: str
    """The weights file or `models:/` URI that it came from."""
    rules: str | None = None
    """The user's code that it may run, as `load_model` was told."""
    _simulations_key: str | None = None
    """The config key for the simulations of its search in a match."""
    _searches_suites = False
    """Whether `evaluate` uses that search on a suite too."""
    _usual_opponent: str | None = None
    """Whom `evaluate` plays when given nothing to measure, in place of the gate's measurements."""

    @abstractmethod
    def __init__(self, source: str, *, check: bool = True) -> None:
        """Without `check`, a model whose outputs overflow may still be opened, to convert it."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self.game} from {self.source}>"

    @property
    @abstractmethod
    def game(self) -> str:
        """The game and variant. Models of one game can play each other."""

    @abstractmethod
    def predict(self, positions: ArrayLike) -> Prediction:
        """The network's own outputs for one position or a row of them each."""

    @abstractmethod
    def analyse(self, position: Any) -> Any:
        """Search one position. The result's `action` is the move to play."""

    def warm_up(self) -> None:
        """Load now what the first `analyse` would otherwise have to."""
        return

    @abstractmethod
    def save(self, path: PathLike) -> None:
        """Write it as `.npz`, `.bin`, `.bin.gz` or `.safetensors`, by the extension."""

    @abstractmethod
    def play(
        self, *, side: int | None = None, level: int | None = None, seed: int | None = None
    ) -> None:
        """Play a game against a person, on standard input and output, and so not in a notebook."""

    def serve(self, port: int = 0, announce: Callable[[str], None] = print) -> None:
        """Serve its web page on loopback until Ctrl-C. `announce` is given the page's URL."""
        raise InputError(f"{self.game} has no web page")

    def export_page(self, folder: PathLike) -> None:
        """Write its web page as static files."""
        raise InputError(f"{self.game} has no web page")

    def _search_of(self, options: SearchOptions) -> list[str]:
        """The overrides that give it this search in a match."""
        if options.name_a_client:
            raise InputError(
                f"search, milliseconds and depth name a client's search, and {self.game} has none"
            )
        simulations = options.simulations
        if simulations is None:
            return []
        if not self._simulations_key:
            raise InputError(
                f"simulations does not apply to {self.game}: its config sets its search"
            )
        check_whole("simulations", simulations, 1)
        return [f"{self._simulations_key}={simulations}"]

    def _gate_scores(self, settings: list[str]) -> Evaluation:
        config, game = self._setting(settings)
        battery = list(filter(game.suits, config.gate.battery))
        files = read_opponents(game, battery)
        with building("the endgame table") as report:
            game.prepare(report)
        gating = config.gate.model_copy(update={"battery": battery})
        gate = Gate(game, gating, config.seed, files, make_compiler(game, config.cluster.precision))
        return Evaluation(gate.measure(self._network(config, game)))

    def _suite_scores(self, settings: list[str], suite: str, depth: int) -> Evaluation:
        """`depth` is for a game whose client has a search of its own."""
        raise InputError(f"{self.game} has no suites of solved positions")

    @abstractmethod
    def _setting(self, settings: list[str]) -> tuple[Config, Game]:
        """The config and the game that it plays a match under, with these overrides."""

    def _network(self, config: Config, game: Game) -> Evaluator:
        """Its network, as that game's players take one."""
        raise InputError(f"{self.source} cannot play as a model of self-play does")

    def _player(self, config: Config, game: Game) -> Player:
        """Itself, searching as the gate would under that config."""
        return game.contender(self._network(config, game))
