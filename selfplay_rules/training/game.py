"""The one `Game` of the stack. The protocol in `actors/game.py` has each method's promise."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from actors.game import Compiler
from selfplay_common.arrays import Evaluator, Floats, Weights
from selfplay_common.errors import InputError
from selfplay_common.reading import naming
from selfplay_common.seam import Layout
from selfplay_rules.engine.engine import States
from selfplay_rules.engine.position_files import read_positions
from selfplay_rules.engine.suite import SuiteProbes
from selfplay_rules.training.export import ExportFormat, Trained
from selfplay_rules.training.opponents import KINDS, Kind, OpponentName, parse_opponent
from selfplay_rules.training.players import Explorer, ScoringPlayer, searching
from selfplay_rules.training.records import Labeller


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """What a game gives the stack, beside its engine and notation, which `labeller` holds."""

    labeller: Labeller
    layout: Layout
    export: ExportFormat
    probes: Callable[[int, Generator], SuiteProbes]
    opponents: Mapping[str, Kind]
    bare_model: str
    """The opponent that a model named alone in a config plays as, such as `policy`."""
    longest_game: Callable[[], int]
    """About the most moves in a game."""
    bytes_a_game: Callable[[], int]
    check_behaviour: Callable[[], None] = lambda: None
    """Raises InputError if the rules are not those that the run began with."""
    advice: Callable[[], list[str]] = list
    """Sentences on how the game could train faster."""


class RulesGame:
    def __init__(self, hooks: Hooks) -> None:
        self.hooks, self.labeller, self.files = hooks, hooks.labeller, hooks.export
        self.engine = engine = self.labeller.engine
        self.notation, self.recipe = self.labeller.notation, self.labeller.recipe
        self.name, self.table_bytes, self.seats = (
            engine.name,
            engine.table_bytes,
            engine.sizes.seats,
        )
        self.is_cooperative, self.advice = engine.is_cooperative, hooks.advice
        self._is_ranked = (engine.sizes.seats, engine.sizes.values) != (2, 1)
        self.stakes = 1 if self._is_ranked else engine.stakes
        self.layout, self.record, self.probes = hooks.layout, self.labeller.record, hooks.probes
        self.prepare, self.openings, self.features = (
            engine.prepare,
            engine.openings,
            engine.features,
        )
        self.movers, self.finished = engine.movers, engine.finished
        self.records, self.batch = self.labeller.records, self.labeller.batch
        self.weights_file = f"{self.files.weights_type.stem}.bin"
        self.serving_module, self.requirements = self.files.serving_module, self.files.requirements
        self.export, self.adopt = self.files.export, self.files.adopt
        self.reference = self.files.reference
        self.explorer = partial(Explorer, engine, self.recipe)

    @property
    def bytes_a_game(self) -> int:
        return self.hooks.bytes_a_game()

    def warm_up(self) -> None:
        outputs, rng = (
            self.engine.sizes.actions + self.engine.sizes.values,
            np.random.default_rng(0),
        )
        blank = self.contender(lambda rows: np.zeros((len(rows), outputs), np.float32), 1)
        for player in (blank, self._player(self._parsed("minimax:1"), None)):
            player.decide(self.engine.first_decision(), rng)
        self.hooks.check_behaviour()

    def starts(self, count: int, rng: Generator) -> States:
        return self.engine.wander(rng.integers(self.recipe.opening_moves + 1, size=count), rng)

    def read_starts(self, data: bytes) -> States:
        states = read_positions(self.notation, data)
        # No record is made of such a position anyway, but games from it would teach its successors.
        if (hidden := self.labeller.held_out(states)).all():
            raise InputError("every position is held out for tests, and so is never trained on")
        return states[~hidden]

    def points(self, finals: States, seats: NDArray[np.integer]) -> Floats:
        """Where scores are not opposite, it is the share of the other seats that a seat beat."""
        if not self._is_ranked:
            return (1 + self.engine.for_seats(self.engine.results(finals), seats)) / np.float32(2)
        leads = self.scores(finals, seats)[:, None] - self.engine.stakes * self.engine.scores(
            finals
        )
        return np.asarray(0.5 + np.sign(leads).sum(axis=1) / (2 * self.seats - 2), np.float32)

    def scores(self, finals: States, seats: NDArray[np.integer]) -> Floats:
        engine = self.engine
        if not self._is_ranked:
            return engine.stakes * engine.for_seats(engine.results(finals), seats)
        return engine.stakes * engine.scores(finals)[np.arange(len(finals)), seats]

    def contender(self, evaluator: Evaluator, simulations: int | None = None) -> ScoringPlayer:
        simulations = simulations or self.recipe.gate_simulations
        return searching(self.engine, self.recipe, evaluator, simulations)

    def player_of(self, model: Trained, simulations: int | None = None) -> ScoringPlayer:
        """As `contender`, on the scale of that model's own values."""
        simulations = simulations or self.recipe.gate_simulations
        return searching(model.engine, self.recipe, model.evaluator, simulations)

    def stored_player(self, data: bytes, compiler: Compiler) -> ScoringPlayer:
        return self.player_of(self.opened(data, self.weights_file, compiler))

    def opened(self, data: bytes, name: str, compiler: Compiler) -> Trained:
        return self.files.opened(self.files.weights_type.from_bytes(data, name), compiler)

    def load(self, data: bytes) -> Weights:
        return self.files.own_weights(self.files.weights_type.from_bytes(data, self.weights_file))

    def opponent(self, name: str, files: Mapping[str, bytes], compiler: Compiler) -> ScoringPlayer:
        if (source := (parsed := self._parsed(name)).model) is None:
            return self._player(parsed, None)
        with naming(source):
            path = self.files.shipped.get(source)
            data = path.read_bytes() if path else files[source]
            model = self.opened(data, str(path or source), compiler)
            if parsed.number and not model.has_value:
                raise InputError("this model has no value head, so it cannot search")
            return self._player(parsed, model)

    def opponent_files(self, name: str) -> list[str]:
        source = self._parsed(name).model
        return [] if source is None or source in self.files.shipped else [source]

    def suits(self, name: str) -> bool:
        source = self._parsed(name).model or ""
        return source not in self.files.shipped or self.files.suits(source)

    def _parsed(self, name: str) -> OpponentName:
        kinds = KINDS | dict(self.hooks.opponents)
        return parse_opponent(name, kinds, self.files.shipped, self.hooks.bare_model)

    def _player(self, name: OpponentName, model: Trained | None) -> ScoringPlayer:
        kind, given = name.kind, name.command or name.number
        score = kind.score(model or self.engine, given)
        return ScoringPlayer(self.engine, self.recipe, score, kind.manner.format(given))
