"""`train --init`: a run that begins from a model's weights, and so has its shape."""

from collections.abc import Sequence

from actors.game import Game
from cluster.run.config import Config, checked
from cluster.run.directory import RunDirectory
from learner.settings import settings_of
from selfplay_common.arrays import Weights
from selfplay_common.errors import InputError
from selfplay_common.reading import naming


def warm_start(
    config: Config,
    overrides: Sequence[str],
    game: Game,
    run: RunDirectory | None = None,
    resuming: bool = False,
) -> tuple[Config, Weights | None]:
    """The config with the model's shape, and its weights unless `resuming` from a checkpoint.

    `run` is given if it has begun.
    """
    before = run.config() if run else config
    if not (source := config.init or before.init):
        return config, None
    weights, shape = None, before.network
    if shape.module and config.network.module:  # So that an edit of it is noticed.
        shape = shape.model_copy(update={"module": config.network.module})
    if not resuming:
        if not (find := config.registration.find_initial):
            raise InputError(f"a run of {config.game} cannot begin from a model")
        # The source may have moved on since it became the first champion.
        model = find(str(run.promotion(1)) if run and 1 in run.promotions() else source)
        with naming(source):
            weights = game.adopt(model.to_bytes(game.weights_file))
            shape = settings_of(weights, game.layout)
    with naming(source):
        warmed = config.replaced(init=source, network=shape.model_dump())
    for key, asked in checked(warmed.model_dump(mode="json"), overrides).network:
        if asked != getattr(shape, key):
            raise InputError(f"network.{key} cannot be {asked}: {source} has {getattr(shape, key)}")
    return warmed, weights
