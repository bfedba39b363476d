"""The files that a model of a file of rules is exported as, and whether one fits these rules."""

import json
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np

from actors.game import Compiler
from learner.inference import plain_evaluator
from selfplay_common.arrays import Evaluator, Weights
from selfplay_common.errors import InputError, OtherRulesError
from selfplay_common.seam import Layout
from selfplay_common.user_files import UserFile
from selfplay_common.weights_file import WeightsFile
from selfplay_rules.rules_file import playthroughs
from selfplay_rules.rules_file.engine import FileEngine, engine_for, engine_of
from selfplay_rules.rules_file.weights import (
    INIT,
    MODULE_FILE,
    MODULES_FILE,
    RULES_FILE,
    VECTORS_FILE,
    WEIGHTS_FILE,
    RulesWeights,
)
from selfplay_rules.settings import OPENSPIEL, RulesSettings
from selfplay_rules.training.export import ExportFormat, Trained

TEST_VECTORS = 8


class RulesFormat(ExportFormat):
    weights_type = RulesWeights
    serving_module = "selfplay_rules.serving"

    def __init__(self, engine: FileEngine, settings: RulesSettings, layout: Layout) -> None:
        self._engine, self._settings, self._layout = engine, settings, layout
        self.requirements = ("open_spiel",) * str(settings.source).startswith(OPENSPIEL)

    def export(self, weights: Weights, provenance: Mapping[str, str]) -> dict[str, bytes]:
        games = self._runs_playthroughs or playthroughs.record(self._engine)
        model = RulesWeights(weights, {**provenance, **self._identity, "playthroughs": games})
        files = model.files() | {VECTORS_FILE: self._test_vectors(weights)}
        modules: dict[str, dict[str, str]] = {}
        for name, file in ((RULES_FILE, self._settings.source), (MODULE_FILE, self._layout.module)):
            if isinstance(file, UserFile):
                files[name] = file.text.encode()
                modules |= {name: dict(file.modules)} if file.modules else {}
        return files | ({MODULES_FILE: json.dumps(modules).encode()} if modules else {})

    def adopt(self, data: bytes) -> Weights:
        """The rules may have changed, so long as the network fits them."""
        return self._fitting(RulesWeights.from_bytes(data, WEIGHTS_FILE))

    def reference(self, data: bytes) -> Evaluator:
        model = RulesWeights.from_bytes(data, WEIGHTS_FILE)
        return plain_evaluator(self.own_weights(model), self._layout)

    def opened(self, model: WeightsFile, compiler: Compiler) -> Trained:
        assert isinstance(model, RulesWeights)
        evaluator, own = compiler(self.own_weights(model)), self._engine
        engine = engine_of(own.rules, own.compiled, own.sizes.slots, model.score_scale)
        return Trained(model, engine, evaluator, engine.network(evaluator))

    def own_weights(self, model: WeightsFile) -> Weights:
        assert isinstance(model, RulesWeights)
        if not (model.playthroughs or self._has_the_text_of(model)):
            raise OtherRulesError(
                f"this model of {model.game} was trained on other rules than "
                f"{self._settings.source}; {INIT}"
            )
        if model.module_digest not in (None, self._identity.get("module_sha256")):
            raise InputError("this model was trained with another network.module")
        # `check_behaviour` plays the run's own, so an actor that only stores need compile nothing.
        if model.playthroughs and model.playthroughs != self._runs_playthroughs:
            playthroughs.replay(self._engine, model.playthroughs)
        banks = model.strings.get("score_entry", "null") != "null"
        if banks != (self._engine.rules.score_entry is not None):
            raise OtherRulesError(
                f"only one of its rules and these keeps the score in a position; {INIT}"
            )
        return self._fitting(model)

    def _has_the_text_of(self, model: RulesWeights) -> bool:
        """Whether these rules are the model's, or began their run with its text."""
        if model.rules_digest is None:
            return model.rules == self._settings.source
        is_the_runs = playthroughs.are_of(model.rules_digest, self._runs_playthroughs or "")
        return is_the_runs or model.rules_digest == self._identity.get("rules_sha256")

    def check_behaviour(self) -> None:
        if self._runs_playthroughs:
            playthroughs.replay(self._engine, self._runs_playthroughs)

    @property
    def _runs_playthroughs(self) -> str | None:
        return file.text if (file := self._settings.playthroughs) else None

    def _fitting(self, model: RulesWeights) -> Weights:
        for key in ("feature_shape", "actions", "values"):
            if (found := model.strings.get(key, "1")) != (own := self._identity.get(key, "1")):
                raise InputError(f"its {key} is {found}, but that of {self._engine.name} is {own}")
        return dict(model.arrays)

    @cached_property
    def _identity(self) -> dict[str, str]:
        source, module, rules = self._settings.source, self._layout.module, self._engine.rules
        strings = {
            "game": self._engine.name,
            "rules": source if isinstance(source, str) else source.name,
        }
        strings |= {"rules_sha256": source.digest} if isinstance(source, UserFile) else {}
        strings |= {"module_sha256": module.digest} if module else {}
        facts = {
            "feature_shape": rules.feature_shape,
            "actions": rules.actions,
            "stakes": rules.stakes,
            "compiled": self._engine.compiled,
        }
        if not rules.is_duel:
            facts |= {"seats": rules.seats, "values": rules.values, "outcomes": rules.outcomes}
            facts |= {"score_scale": self._engine.value_scale, "score_entry": rules.score_entry}
        return strings | {name: json.dumps(fact) for name, fact in facts.items()}

    def _test_vectors(self, weights: Weights) -> bytes:
        engine, rng = self._engine, np.random.default_rng(0)
        features = engine.features(states := engine.wander(2 * np.arange(TEST_VECTORS), rng))
        outputs = plain_evaluator(weights, self._layout)(features)
        logits, values = np.hsplit(outputs, [engine.sizes.actions])
        values = engine.value_scale.values(values) + engine.banked(states)[:, None]
        columns = {
            "position": engine.fields(states)["position"],
            "mover": engine.movers(states),
            "legal": engine.legal(states),
            "features": features,
            "logits": logits,
            "value": values if engine.sizes.values > 1 else values[:, 0],
        }
        vectors = [
            {name: columns[name][row].tolist() for name in columns} for row in range(len(states))
        ]
        return json.dumps(
            {"format_version": playthroughs.FORMAT_VERSION, "vectors": vectors}
        ).encode()


def check_vectors_beside(
    settings: RulesSettings, model: RulesWeights, beside: Callable[[str], bytes]
) -> None:
    """A model with no playthroughs is checked by its test vectors, if they are still with it."""
    if model.playthroughs or not model.rules_digest:
        return
    try:
        vectors = beside(VECTORS_FILE)
    except (InputError, OSError):
        return
    playthroughs.check_test_vectors(engine_for(settings.source, compiled=False), vectors)
