"""Loading and converting a trained model, whatever its game."""

import os
import pkgutil
from typing import TYPE_CHECKING

from cluster.models import game_of_model, locate, shipped_models
from selfplay_common.errors import InputError
from selfplay_rules.arguments import PathLike, as_path, as_text, environment_kept
from selfplay_rules.models.base import Evaluation as Evaluation
from selfplay_rules.models.base import Model as Model
from selfplay_rules.models.base import Prediction as Prediction

if TYPE_CHECKING:
    from selfplay_rules.models.rules_model import RulesModel


@environment_kept()
def load_model(
    source: Model | PathLike | None = None, *, check: bool = True, rules: PathLike | None = None
) -> Model:
    """Open a weights file, a run's champion, a checkpoint, a shipped model or a `models:/` URI.

    By default it is the shipped `champion`. `check` refuses a model whose outputs overflow.

    A model of a user's game needs `rules`: the Python file that it was trained with, or "stored" to
    allow the copy that is stored beside the model to run.
    """
    if isinstance(source, Model):
        return source
    allowed = as_text(rules or getattr(source, "rules", None))
    located = locate(as_text(source), shipped_models(), rules=allowed)
    kind = game_of_model(located).model_class or "selfplay_rules.models.plain_model:PlainModel"
    model = pkgutil.resolve_name(kind)(located, check=check)
    model.rules = allowed
    return model


def convert(source: Model | PathLike, target: PathLike, *, overwrite: bool = False) -> None:
    """Write a model as `.npz`, `.bin`, `.bin.gz` or `.safetensors`, by the target's extension."""
    model = load_model(source, check=False)
    if os.path.isfile(as_path(target)) and not overwrite:
        raise InputError(f"{target} exists already: choose another name, or give --overwrite")
    model.save(target)


def load_rules_model(source: Model | PathLike | None, rules: PathLike | None) -> "RulesModel":
    """As `load_model`, for the tools that need a game of the stack."""
    from selfplay_rules.models.rules_model import RulesModel

    if not isinstance(model := load_model(source, rules=rules), RulesModel):
        raise InputError(
            f"{model.source} is a model for {model.game}, which has a search of its own; this is "
            "for games given by their rules"
        )
    return model
