"""A model playing as it would in the client, under one of the client's settings."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mancala.client.alphabeta import client_alphabeta
from mancala.client.clock import (
    DEFAULT_DEEPEST,
    DEFAULT_MILLISECONDS,
    pass_milliseconds,
    timed_moves,
)
from mancala.client.puct import client_puct
from mancala.client.weights import KalahWeights
from mancala.engine import rules
from mancala.engine.engine import sizes_of
from mancala.engine.features import features
from mancala.engine.rules import Positions, undecided
from mancala.settings import ClientSearch
from selfplay_common.arrays import Network
from selfplay_common.seam import Decisions
from selfplay_rules.training.players import note_type


@dataclass(frozen=True)
class ClientPlayer:
    """`network` computes `model`. Time is counted in forward passes, so moves are repeatable."""

    model: KalahWeights
    network: Network
    setting: ClientSearch

    @property
    def kind(self) -> str:
        """The client never searches with a model that has no value head."""
        return self.setting.kind if self.model.has_value else "none"

    @property
    def milliseconds(self) -> float | None:
        limited = self.setting.depth or self.setting.simulations
        return self.setting.milliseconds or (None if limited else DEFAULT_MILLISECONDS)

    @property
    def simulations(self) -> int:
        """Of PUCT, which spends a pass on each."""
        in_time = (self.milliseconds or np.inf) / pass_milliseconds(self.model)
        return max(int(min(self.setting.simulations or np.inf, in_time)), 1)

    @property
    def depth(self) -> int:
        return self.setting.depth or DEFAULT_DEEPEST

    @property
    def manner(self) -> str:
        time = f" in {self.milliseconds:,g} ms" if self.milliseconds else ""
        if self.kind == "puct":
            return f"by the client's PUCT, {self.simulations:,} simulations{time}"
        if self.kind == "alphabeta":
            depth = "depth limit" if time else "depth"
            return f"by the client's alpha-beta, {depth} {self.depth}{time}"
        return "its policy's favourite move, with no search"

    def actions(self, positions: Positions) -> NDArray[np.int64]:
        """The move in each of some unfinished positions."""
        legal = rules.legal(positions)
        actions, rows = legal.argmax(axis=1), np.flatnonzero(legal.sum(axis=1) > 1)
        if len(rows):
            actions[rows] = self._chosen(positions[rows])
        return np.asarray(actions)

    def decide(self, positions: Positions, rng: Generator) -> Decisions:
        """A game that a store has already won is played out with no search."""
        actions, variant = rules.legal(positions).argmax(axis=1), self.model.variant
        rows = undecided(positions, variant)
        actions[rows] = self.actions(positions[rows])
        notes = np.zeros(len(positions), note_type(sizes_of(variant), with_edges=True))
        return Decisions(rules.play(positions, actions, variant), notes)

    def _chosen(self, positions: Positions) -> NDArray[np.int64]:
        network, variant = self.network, self.model.variant
        if self.kind == "none":
            logits = network(features(positions, variant))[0]
            return np.where(rules.legal(positions), logits, -np.inf).argmax(axis=1)
        if self.kind == "puct":
            return client_puct(network, positions, variant, self.simulations).actions
        if self.milliseconds:
            return timed_moves(
                self.model, network, positions, self.milliseconds, self.depth
            ).actions
        return client_alphabeta(network, positions, variant, self.depth).actions
