"""A game given by its rules, as the trainer sees it. The `Game` protocol has each promise."""

import json
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from learner.inference import plain_evaluator
from selfplay_common import formats
from selfplay_common.arrays import Evaluator, Floats, Weights
from selfplay_common.errors import InputError, OtherRulesError
from selfplay_common.reading import naming
from selfplay_common.seam import Batch, Branches, Head, Layout, Trace
from selfplay_common.user_files import UserFile
from selfplay_rules.engine import playthroughs
from selfplay_rules.engine.engine import engine_for
from selfplay_rules.engine.states import MOVER, OVER, States
from selfplay_rules.model import (
    FORMAT_VERSION,
    MODULE_FILE,
    RULES_FILE,
    STEM,
    VECTORS_FILE,
    WEIGHTS_FILE,
    ModelFile,
)
from selfplay_rules.settings import OPENSPIEL, RulesSettings
from selfplay_rules.sizing import bytes_a_game
from selfplay_rules.training.opponents import Opponent, fixed_opponent, is_a_file
from selfplay_rules.training.players import Contender, Explorer
from selfplay_rules.training.probes import Probes
from selfplay_rules.training.records import Labeller
from selfplay_rules.training.suite import read_positions

OPENING_MOVES = 4
"""A match's openings have two to this many random moves, or more where those are too few."""
TEST_VECTORS = 8


class RulesGame:
    weights_file = WEIGHTS_FILE
    serving_module = "selfplay_rules.serving"
    table_bytes = 0

    def __init__(self, settings: RulesSettings, module: UserFile | None = None) -> None:
        """`module` is the user's own network, if they have one."""
        self.settings, self.engine = settings, engine_for(settings.source, settings.compile)
        rules, sizes = self.engine.rules, self.engine.sizes
        self.labeller = Labeller(self.engine, settings)
        self.name, self.stakes, self.record = rules.name, rules.stakes, self.labeller.record
        heads = (
            Head("policy", sizes.actions, "cross_entropy"),
            Head("value", 1, "tanh", settings.value_loss),
        )
        # A cell that is seldom filled in the first games must not be magnified a hundred times.
        self.layout = Layout(
            sizes.inputs, heads, least_deviation=0.25, shape=rules.feature_shape, module=module
        )
        self.requirements = ("open_spiel",) * str(settings.source).startswith(OPENSPIEL)

    @property
    def bytes_a_game(self) -> int:
        return bytes_a_game(self.settings.source)

    def prepare(self, progress: Callable[[int, int], None]) -> None:
        """It has no tables."""

    def warm_up(self) -> None:
        outputs = self.engine.rules.actions + 1
        blank = Contender(self.engine, lambda rows: np.zeros((len(rows), outputs), np.float32), 1)
        for player in (blank, fixed_opponent(self.engine, "minimax:1")):
            player.decide(self.engine.start(), np.random.default_rng(0))
        if self._runs_playthroughs:
            playthroughs.replay(self.engine, self._runs_playthroughs)

    def starts(self, count: int, rng: Generator) -> States:
        return self.engine.wander(rng.integers(self.settings.opening_moves + 1, size=count), rng)

    def read_starts(self, data: bytes) -> States:
        return read_positions(self.engine, UserFile.of("", data).text)

    def openings(self, count: int, rng: Generator) -> States:
        found: dict[bytes, States] = {}
        for longest in range(OPENING_MOVES, 3 * OPENING_MOVES):
            states = self.engine.wander(rng.integers(2, longest + 1, size=2 * count), rng)
            positions = self.engine.fields(states)["position"]
            found |= {one.tobytes(): state for one, state in zip(positions, states, strict=True)}
            if len(found) >= count:
                break
        return np.array([*found.values()][:count])

    def first_position(self) -> States:
        return self.engine.start()

    def branches(self, positions: States) -> Branches:
        rows, actions = np.nonzero(self.engine.fields(positions)["legal"])
        return Branches(rows, actions, self.engine.play(positions[rows], actions))

    def positions_of(self, records: np.ndarray) -> States:
        return records["state"]

    def movers(self, positions: States) -> NDArray[np.uint8]:
        return positions[:, MOVER]

    def finished(self, positions: States) -> NDArray[np.bool_]:
        return positions[:, OVER] > 0

    def points(self, finals: States, seats: NDArray[np.integer]) -> Floats:
        values = self.engine.fields(finals)["value"]
        return np.asarray((1 + np.where(seats == 0, values, -values)) / 2, np.float32)

    def features(self, positions: States) -> Floats:
        return self.engine.features(positions)

    def explorer(self, evaluator: Evaluator) -> Explorer:
        return Explorer(self.engine, evaluator, self.settings)

    def contender(self, evaluator: Evaluator) -> Contender:
        return Contender(self.engine, evaluator, self.settings.gate_simulations)

    def opponent(
        self, name: str, files: Mapping[str, bytes], compiler: Callable[[Weights], Evaluator]
    ) -> Opponent | Contender:
        if not is_a_file(name):
            return fixed_opponent(self.engine, name)
        with naming(name):
            return self.contender(
                compiler(self.own_weights(ModelFile.from_bytes(files[name], name)))
            )

    def opponent_files(self, name: str) -> list[str]:
        if is_a_file(name):
            return [name]
        fixed_opponent(self.engine, name)
        return []

    def suits(self, name: str) -> bool:
        return True

    def records(self, trace: Trace, rng: Generator) -> np.ndarray:
        return self.labeller.records(trace)

    def batch(self, records: np.ndarray, rng: Generator) -> Batch:
        return self.labeller.batch(records, rng)

    def probes(self, count: int, rng: Generator) -> Probes:
        return Probes(self.engine, count, rng)

    def export(self, weights: Weights, provenance: Mapping[str, str]) -> dict[str, bytes]:
        games = self._runs_playthroughs or playthroughs.record(self.engine)
        model = ModelFile(weights, {**provenance, **self._identity, "playthroughs": games})
        files = {STEM + suffix: model.to_bytes(suffix) for suffix in formats.SUFFIXES}
        for name, file in ((RULES_FILE, self.settings.source), (MODULE_FILE, self.layout.module)):
            if isinstance(file, UserFile):
                files[name] = file.text.encode()
        return files | {VECTORS_FILE: self._test_vectors(weights)}

    def load(self, data: bytes) -> Weights:
        return self.own_weights(ModelFile.from_bytes(data, WEIGHTS_FILE))

    def adopt(self, data: bytes) -> Weights:
        """The rules may have changed, so long as the network fits them."""
        return self._fitting(ModelFile.from_bytes(data, WEIGHTS_FILE))

    def reference(self, data: bytes) -> Evaluator:
        return plain_evaluator(self.load(data), self.layout)

    def own_weights(self, model: ModelFile) -> Weights:
        """The weights of a model that was trained on these very rules."""
        if model.rules_digest != self._identity.get("rules_sha256") or (
            model.rules_digest is None and model.rules != self.settings.source
        ):
            raise OtherRulesError(
                f"this model of {model.game} was trained on other rules than {self.settings.source}"
            )
        if model.module_digest not in (None, self._identity.get("module_sha256")):
            raise InputError("this model was trained with another network.module")
        weights = self._fitting(model)
        # The run's own are played by `warm_up`, so an actor that only stores need compile nothing.
        if model.playthroughs and model.playthroughs != self._runs_playthroughs:
            playthroughs.replay(self.engine, model.playthroughs)
        return weights

    @cached_property
    def _runs_playthroughs(self) -> str | None:
        file = self.settings.playthroughs
        return file.text if file and playthroughs.are_of(self.engine, file.text) else None

    def _fitting(self, model: ModelFile) -> Weights:
        for key in ("feature_shape", "actions"):
            if (found := model.strings.get(key)) != self._identity[key]:
                raise InputError(
                    f"its {key} is {found}, but that of {self.name} is {self._identity[key]}"
                )
        return model.arrays

    @cached_property
    def _identity(self) -> dict[str, str]:
        source, module, rules = self.settings.source, self.layout.module, self.engine.rules
        strings = {"game": self.name, "rules": source if isinstance(source, str) else source.name}
        strings |= {"rules_sha256": source.digest} if isinstance(source, UserFile) else {}
        strings |= {"module_sha256": module.digest} if module else {}
        facts = {
            "feature_shape": rules.feature_shape,
            "actions": rules.actions,
            "stakes": rules.stakes,
            "compiled": self.engine.compiled,
        }
        return strings | {name: json.dumps(fact) for name, fact in facts.items()}

    def _test_vectors(self, weights: Weights) -> bytes:
        states = self.engine.wander(2 * np.arange(TEST_VECTORS), np.random.default_rng(0))
        fields, features = self.engine.fields(states), self.engine.features(states)
        outputs = plain_evaluator(weights, self.layout)(features)
        columns = {name: fields[name] for name in ("position", "mover", "legal")}
        columns |= {
            "features": features,
            "logits": outputs[:, :-1],
            "value": np.tanh(outputs[:, -1]),
        }
        vectors = [
            {name: columns[name][row].tolist() for name in columns} for row in range(len(states))
        ]
        return json.dumps({"format_version": FORMAT_VERSION, "vectors": vectors}).encode()
