"""An export's check of itself against Python, on random games."""

from functools import partial
from typing import Any

import numpy as np

from selfplay_common.arrays import Floats
from selfplay_common.errors import InputError
from selfplay_rules.engine.engine import States
from selfplay_rules.engine.portable import WHOLE_BOARD
from selfplay_rules.exporting.assembly import Parts
from selfplay_rules.exporting.networks import Carried
from selfplay_rules.exporting.player import BUDGET, CHOICE, NARROW, WIDE
from selfplay_rules.exporting.runtime import Exported
from selfplay_rules.playing.analysis import most_narrow
from selfplay_rules.search.moves import CHANCE, NOBODY

GAMES, LONGEST_GAME, POSITIONS = 16, 4000, 400
"""Of those games' positions, so many are checked, with the last of each."""
SEARCHES = (12, 48), (3, 300)
"""How many searches are compared, of how many simulations."""
TOLERANCES = {"int8": 0.08, "float32": 0.004}
"""The root mean square error of a head's outputs, as a share of their spread."""


class SelfCheck:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._engine = parts, (engine := parts.engine)
        self._rng = rng = np.random.default_rng(0)
        met = [states := engine.start(GAMES)]
        while len(states := states[~engine.finished(states)]) and len(met) < LONGEST_GAME:
            met.append(states := engine.play(states, engine.best_actions(states, 0, rng)))
        over = engine.finished(states := rng.permutation(np.concatenate(met)))
        going = states[~over]
        self._states = np.concatenate([going[:POSITIONS], states[over]])
        self._decisions = going[~engine.at_chance(going)][:POSITIONS]

    def rules(self, exported: Exported) -> None:
        """Moves, results, features, and the page's board."""
        start = self._engine.start()
        self._compare(exported, start, "the start", self._position(start), "start")
        for state in self._states[:, None]:
            self._rules_at(exported, state)

    def _rules_at(self, exported: Exported, state: States) -> None:
        engine, portable, position = self._engine, self._parts.portable, self._position(state)
        same = partial(self._compare, exported, state)
        seat = NOBODY if engine.finished(state)[0] else engine.movers(state)[0]
        self._require(exported("mover", position) == seat, state, "the mover")
        room, legal = np.zeros(engine.sizes.actions, np.int32), np.flatnonzero(engine.legal(state))
        found = room[: exported("legal", position, room)]
        self._require(np.array_equal(found, legal), state, "the legal actions")
        if seat == NOBODY:
            scores = engine.scores(state)
            if engine.sizes.values == 1:  # Kalah's `scores` would count the margin.
                scores = engine.by_seat(engine.results(state), np.zeros(1, int))
            same("the result", engine.stakes * scores[0].astype(float), "result", position)
        else:
            action = int(engine.best_actions(state, 0, self._rng)[0])
            after = self._position(engine.play(state, action))
            same(f"the move {action}", after, "move", position, action)
        if seat == CHANCE:
            same("the chances", engine.odds(state)[0].astype(float), "chances", position)
        elif seat != NOBODY:
            same("the features", engine.features(state)[0], "features", position)
        if drawn := portable.drawn:
            for action in [WHOLE_BOARD, *legal[:4].tolist() * portable.page["hasCells"]]:
                same("the page's board", drawn(state[0], action), "draw", position, action)

    def _compare(
        self, exported: Exported, state: States, what: str, expected: np.ndarray, *call: Any
    ) -> None:
        """The call's last argument is the room for what it writes."""
        exported(*call, found := np.zeros_like(expected, order="C"))
        is_close = expected.dtype.kind == "f" and np.allclose(found, expected, 1e-5, 1e-6)
        self._require(is_close or np.array_equal(found, expected), state, what)

    def outputs_agree(self, exported: Exported, carried: Carried) -> bool:
        """Whether the network's outputs are those of plain float32, as nearly as they should be."""
        engine, actions = self._engine, self._engine.sizes.actions
        features, legal = engine.features(self._decisions), engine.legal(self._decisions)
        found = self._outputs(exported, carried, features)
        if last := carried.last_layer:
            hidden, values = np.hsplit(found, [last[0].shape[1]])
            found = np.hstack([hidden @ last[0].T + last[1], values])
        errors = found - (expected := self._parts.reference(features))
        heads = ((x[:, :actions][legal], x[:, actions:]) for x in (errors, expected))
        return all(
            np.sqrt(np.mean(error**2)) <= TOLERANCES[carried.precision] * (own.std() + 0.1)
            for error, own in zip(*heads, strict=True)
        )

    def choices(self, exported: Exported, carried: Carried) -> None:
        """Python's search is given the export's network, so that only a tie may go another way."""
        searches = self._parts.searches(carried, partial(self._outputs, exported, carried))
        choice, differing = np.zeros(1, CHOICE), 0
        for count, simulations in SEARCHES:
            search = searches[WIDE if simulations > most_narrow(self._engine.sizes) else NARROW]
            budget = np.array([(simulations, 0, 0)], BUDGET)
            for state in self._decisions[:count, None]:
                exported("choose", self._position(state), budget, choice)
                search.forget()
                found = search.by_edge(state, simulations)
                is_same = found.actions[0, found.preference.argmax()] == choice["action"][0]
                differing += not is_same or abs(found.best_values[0] - choice["value"][0]) > 0.01
                self._require(differing <= 1, state, "the action that it chooses")

    def _outputs(self, exported: Exported, carried: Carried, features: Floats) -> Floats:
        outputs = np.zeros((len(features), carried.outputs(self._engine.sizes)), np.float32)
        exported("evaluate", np.ascontiguousarray(features), len(features), outputs)
        return outputs

    def _position(self, state: States) -> np.ndarray:
        return self._parts.notation.arrays(state)[0].copy()

    def _require(self, holds: object, state: States, what: str) -> None:
        if not holds:
            raise InputError(
                f"the exported player differs from Python's in {what}, so nothing was written: "
                f"the position is {self._position(state).tolist()!s:.600}"
            )
