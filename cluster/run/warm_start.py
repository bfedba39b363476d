"""`train --init`: a run that begins from a model's weights, and so has its shape."""

from collections.abc import Sequence

from actors.game import Game
from cluster.run.config import Config, checked
from cluster.run.directory import RunDirectory
from selfplay_common.arrays import Weights
from selfplay_common.errors import InputError
from selfplay_common.layers import read_layers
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
    weights, shape = None, before.network.model_dump()
    if not resuming:
        if not (find := config.registration.find_initial):
            raise InputError(f"a run of {config.game} cannot begin from a model")
        # The source may have moved on since it became the first champion.
        model = find(str(run.promotion(1)) if run and 1 in run.promotions() else source)
        with naming(source):
            weights = game.adopt(model.to_bytes(game.weights_file))
        layers = read_layers(weights, game.layout.head_names)
        shape = {
            "width": weights["proj_b"].size,
            "blocks": len(layers.blocks),
            "head_width": weights[f"{game.layout.head_names[0]}_b1"].size,
        }
    with naming(source):
        warmed = config.replaced(init=source, network=shape)
    for key, asked in checked(warmed.model_dump(mode="json"), overrides).network:
        if asked != shape[key]:
            raise InputError(f"network.{key} cannot be {asked}: {source} has {shape[key]}")
    return warmed, weights
