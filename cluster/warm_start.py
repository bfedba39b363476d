"""`train --init`: a run that begins from a model's weights, in its shape or a larger one."""

from collections.abc import Sequence

from actors.game import Game
from cluster.registration import registration_of
from cluster.run.config import Config, checked
from cluster.run.directory import RunDirectory
from learner.networks.growth import can_grow, grown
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
    """The config with the run's shape, and its first weights unless `resuming` from a checkpoint.

    `run` is given if it has begun.
    """
    before = run.config() if run else config
    if not (source := config.init or before.init):
        return config, None
    weights, shape = None, before.network
    if shape.module and config.network.module:  # So that an edit of it is noticed.
        shape = shape.model_copy(update={"module": config.network.module})
    if not resuming:
        if not (find := registration_of(config).find_initial):
            raise InputError(f"a run of {config.game} cannot begin from a model")
        # The source may have moved on since it became the first champion.
        model = find(str(run.promotion(1)) if run and 1 in run.promotions() else source)
        with naming(source):
            weights = game.adopt(model.to_bytes(game.weights_file))
            shape = settings_of(weights, game.layout)
    with naming(source):
        warmed = config.replaced(init=source, network=shape.model_dump())
    # A run that grew its model may have stopped before it stored any weights.
    grew = run and can_grow(shape, before.network)
    usual = warmed.replaced(network=before.network.model_dump()) if grew else warmed
    asked = checked(usual.model_dump(mode="json"), overrides).network
    if asked != shape and can_grow(shape, asked):
        return warmed.replaced(network=asked.model_dump()), weights and grown(weights, shape, asked)
    for key, wanted in asked:
        if wanted != getattr(shape, key):
            raise InputError(
                f"network.{key} cannot be {wanted}: {source} has {getattr(shape, key)}. A network "
                "that is not convolutional may grow wider or deeper, but none can shrink"
            )
    return warmed, weights
