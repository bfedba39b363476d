"""Putting a `WholePlayer` together from a model, with the search's own arrays."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numba
import numpy as np

from selfplay_common.arrays import Evaluator, Floats, Routine
from selfplay_common.errors import InputError
from selfplay_common.jit import source_digest
from selfplay_rules.engine.engine import Engine
from selfplay_rules.engine.notation import Notation
from selfplay_rules.engine.portable import Portable
from selfplay_rules.exporting.image import Piece
from selfplay_rules.exporting.networks import LANES, ROWS, Carried
from selfplay_rules.exporting.player import FIRST_SIMULATIONS, PLAN, Facts, WholePlayer
from selfplay_rules.playing.analysis import WIDTH, most_narrow
from selfplay_rules.playing.levels import CARELESS, Level
from selfplay_rules.search.moves import OPTION
from selfplay_rules.search.search import TreeSearch
from selfplay_rules.training.export import Trained
from selfplay_rules.training.game import RulesGame

TREE_BYTES = 2**27
"""The room for a tree. A system gives a player only the part of it that a search has used."""


@dataclass(frozen=True)
class Parts:
    """What a model gives its export."""

    game: RulesGame
    model: Trained
    networks: list[Carried]
    """The forms that its network can take, fastest first."""
    reference: Evaluator
    """The network in plain float32."""
    page: Mapping[str, Any] = field(default_factory=dict)
    """What the page's scripts are told, beside what the engine says."""
    page_files: Path | None = None
    """A folder whose files take the place of the page's own."""

    @property
    def engine(self) -> Engine:
        return self.model.engine

    @property
    def notation(self) -> Notation:
        return self.game.notation

    @cached_property
    def portable(self) -> Portable:
        return self.engine.portable()

    @property
    def told(self) -> dict[str, Any]:
        return {**self.portable.page, **self.page}

    @property
    def has_board(self) -> bool:
        return bool(self.portable.drawn or self.page_files)

    def searches(self, carried: Carried, evaluator: Evaluator) -> list[TreeSearch]:
        """Each kind of search as an export has it, given what computes the carried network."""
        sizes = self.engine.sizes
        routine = Routine(0, 0, sizes.inputs, carried.outputs(sizes), ROWS, LANES)
        network = _Batched(evaluator, routine, carried.last_layer)
        tunings: list[dict[str, Any]] = [{}, {"width": WIDTH}, CARELESS]
        return [self.engine.search(network, self.portable.oracle, **one) for one in tunings]

    def player(self, carried: Carried, levels: Mapping[str, Level]) -> WholePlayer:
        engine, portable, sizes = self.engine, self.portable, self.engine.sizes
        searches = self.searches(carried, self.reference)
        run = searches[1].blank_run(TREE_BYTES)._replace(moves=portable.moves)
        run.cache.keys.fill(0)  # The file then leaves them out, and loading makes them again.
        spares = tuple(search.spare_nodes() for search in searches)
        if len(run.forest.nodes) <= max(spares) + sizes.edges + FIRST_SIMULATIONS:
            raise InputError(
                f"a search of {engine.name} does not fit in an export's {TREE_BYTES >> 20} MiB"
            )
        start = self.notation.arrays(state := engine.start())[0]
        description = {
            "game": engine.name,
            "network": carried.described,
            "players": sizes.seats,
            "stakes": engine.stakes,
            "scoresEachSeat": sizes.values > 1,
            "isCooperative": bool(engine.is_cooperative),
            "shape": start.shape,
            "type": start.dtype.name,
            "actionNames": [*engine.action_names],
            "outcomeNames": [*engine.outcome_names],
            "levels": {name: level._asdict() for name, level in levels.items()},
            "page": self.told,
        }
        names = map(Piece.of_text, [*engine.action_names, *engine.outcome_names])
        facts = Facts(
            sizes.seats,
            sizes.actions,
            sizes.outcomes,
            start.nbytes,
            float(engine.stakes),
            Piece.of_text(json.dumps(description)),
            Piece.of_words([*names]),
            tuple((level.simulations, 0.0, float(level.temperature)) for level in levels.values()),
        )
        return WholePlayer(
            facts,
            np.frombuffer(start.tobytes(), np.uint8),
            portable.rules,
            portable.prover,
            carried.network,
            run,
            tuple(search.tuning for search in searches),
            spares,
            most_narrow(sizes),
            sizes.slots > 0,
            np.zeros((3, state.shape[1]), np.uint8),
            np.zeros(max(sizes.actions, sizes.outcomes) + 1, OPTION),
            np.zeros((sizes.actions, 2), np.int32),
            np.zeros(1, PLAN),
        )

    def build_of(self, player: WholePlayer) -> int:
        """A number for the code that this player needs."""
        kinds: list[type] = [WholePlayer, type(player.rules), type(player.network)]
        parts = [
            *map(source_digest, kinds),
            numba.__version__,
            self.portable.stamp,
            str(numba.typeof(player)),
        ]
        return int(hashlib.sha256(repr(parts).encode()).hexdigest()[:15], 16)


@dataclass(frozen=True)
class _Batched:
    """An evaluator that a search asks about the same batches as it would ask an export's."""

    evaluator: Callable[[Floats], Floats]
    routine: Routine
    last_layer: tuple[Floats, Floats] | None

    @property
    def factored(self) -> tuple[Evaluator, Floats, Floats] | None:
        return self.last_layer and (self, *self.last_layer)

    def __call__(self, features: Floats) -> Floats:
        return self.evaluator(features)
