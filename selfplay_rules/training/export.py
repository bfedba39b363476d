"""What a game's weights files are, and how a model in one is opened to play."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from actors.game import Compiler
from selfplay_common.arrays import Evaluator, Network, Weights
from selfplay_common.weights_file import WeightsFile
from selfplay_rules.engine.engine import Engine


class Trained(NamedTuple):
    """A model that is ready to play."""

    weights: WeightsFile
    engine: Engine
    """The game on the scale of the model's values."""
    evaluator: Evaluator
    network: Network
    """The same outputs, exactly as the model's own client computes them."""
    has_value: bool = True


class ExportFormat(ABC):
    """`export`, `adopt` and `reference` are those of the `Game` protocol."""

    weights_type: type[WeightsFile]
    serving_module: str
    shipped: Mapping[str, Path] = {}
    """The models that an opponent's name may give in place of a file."""
    requirements: tuple[str, ...] = ()

    @abstractmethod
    def export(self, weights: Weights, provenance: Mapping[str, str]) -> dict[str, bytes]: ...

    @abstractmethod
    def own_weights(self, model: WeightsFile) -> Weights:
        """The arrays of a model that plays this very game. Raises InputError."""

    @abstractmethod
    def adopt(self, data: bytes) -> Weights: ...

    @abstractmethod
    def reference(self, data: bytes) -> Evaluator: ...

    @abstractmethod
    def opened(self, model: WeightsFile, compiler: Compiler) -> Trained:
        """Raises InputError unless the model plays this game."""

    def suits(self, shipped: str) -> bool:
        """Whether the shipped model of that name plays this variant."""
        return True
