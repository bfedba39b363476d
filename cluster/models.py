"""What `--model` names: a weights file, a run, a checkpoint, or a registered or shipped model."""

import os
import re
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from actors.game import Compiler, Game, Player
from cluster.games import read_opponents
from cluster.registration import Registration, registration_of, registrations
from cluster.run.checkpoints import is_a_checkpoint, read_checkpoint
from cluster.run.directory import RunDirectory
from cluster.tracking.registry import download, registered_version, split_uri
from cluster.tracking.store import reading, registry_uri, tracking_uri
from selfplay_common import formats
from selfplay_common.errors import InputError
from selfplay_common.reading import naming, read_file
from selfplay_common.user_files import check_allowed


def shipped_models() -> dict[str, Path]:
    """Return every game's shipped models by name. If two games use a name, the earlier has it."""
    games = reversed(registrations())
    return {name: path for game in games for name, path in game.shipped_models.items()}


def game_of_model(source: str | None) -> Registration:
    """The game that recognises the model, or that has no way to but names its files so.

    Any other model is the default game's.
    """
    with naming(source := locate(source, shipped_models())):
        data, name = fetch(source)
        default, *others = registrations()
        known = (one for one in others if one.recognises and one.recognises(data, name))
        named = (one for one in others if not one.recognises and one.weights_file == name)
        return next(known, None) or next(named, default)


def locate(
    source: str | None,
    shipped: Mapping[str, Path] | None = None,
    default: str = "champion",
    rules: str | None = None,
) -> str:
    """The weights file that `source` stands for, or else its `models:/` URI.

    `shipped` has the names that it may be, by default those of the default game's models. A
    checkpoint is exported to a temporary file, for which `rules` may allow its run's code to run.
    """
    shipped = registrations()[0].shipped_models if shipped is None else shipped
    if source is None:
        return str(shipped[default])
    if source.startswith("models:"):
        return source
    path = Path(source)
    if source in shipped and not path.exists():
        return str(shipped[source])
    if is_a_checkpoint(path):
        with naming(source):
            return str(_exported(path, rules))
    if (run := RunDirectory(path)).exists:
        run.check_format()
        if not (numbers := run.promotions()):
            raise InputError(f"the run in {path} has no champion yet")
        path = run.promotion(numbers[-1])
    return str(next((path / name for name in _weights_files() if (path / name).exists()), source))


def pinned(source: str) -> str:
    """The version that an alias or a run stands for at this moment. Any other is left as it is."""
    if not source.startswith("models:"):
        return locate(source) if RunDirectory(Path(source)).exists else source
    with naming(source):
        name = split_uri(source)[0]
        with reading(tracking_uri(), registry_uri(tracking_uri())) as client:
            return f"models:/{name}/{registered_version(client, source).version}"


def _exported(checkpoint: Path, rules: str | None) -> Path:
    """The weights file of a checkpoint's network, among the other files of a promotion."""
    from learner.networks.tables import with_patterns_of
    from learner.training import Trainer

    if not (run := RunDirectory.holding(checkpoint)):
        raise InputError("a checkpoint does not say what its game is, so it must stay in its run")
    check_allowed((config := run.config()).code, rules)
    game, state = registration_of(config).make(config), read_checkpoint(checkpoint).learner
    settings = config.learner.model_copy(update={"device": "cpu"})
    trainer = Trainer(with_patterns_of(state, game.layout), config.network, settings, config.seed)
    try:
        trainer.restore(state)
    except (KeyError, RuntimeError) as error:
        raise InputError(f"its network is not that of the run in {run.path}") from error
    files = game.export(trainer.smoothed.weights(), {"training_steps": str(trainer.steps)})
    return _written(files) / game.weights_file


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """It is removed when the process ends."""
    return tempfile.TemporaryDirectory(prefix="selfplay_models_")


def _written(files: Mapping[str, bytes]) -> Path:
    folder = Path(tempfile.mkdtemp(dir=_scratch().name))
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder


def names_a_model(name: str) -> bool:
    """A folder that holds no model, such as one called `random`, does not hide an opponent."""
    if name.startswith("models:") or name in shipped_models() or os.path.isfile(name):
        return True
    if ":" not in name and (os.sep in name or name.lower().endswith(formats.SUFFIXES)):
        return True  # A mistyped path should be called missing, and not an unknown opponent.
    return any(os.path.isfile(Path(name, file)) for file in ("run.json", *_weights_files()))


def find_opponent(game: Game, name: str, compiler: Compiler) -> Player:
    """A fixed opponent, in whose name any kind of model may stand for a weights file."""
    built_in = False
    with suppress(InputError):
        built_in = not game.opponent_files(name)
    search = found[0] if (found := re.match(r"[a-z]+:[0-9]+:|policy:", name)) else ""
    if not built_in and names_a_model(model := name.removeprefix(search)):
        located = locate(model, shipped_models())
        if located.startswith("models:"):
            with naming(model):
                data, file = fetch(located)
            located = str(_written({file: data}) / file)
        name = search + located
    return game.opponent(name, read_opponents(game, [name]), compiler)


def _weights_files() -> list[str]:
    return list(dict.fromkeys(game.weights_file for game in registrations()))


def fetch(located: str) -> tuple[bytes, str]:
    """The contents and name of the weights file that `locate` found."""
    if located.startswith("models:"):
        return _registered(located, *_weights_files())
    return read_file(Path(located), formats.SIZE_LIMIT), Path(located).name


def fetch_beside(located: str, name: str) -> bytes:
    """The contents of another file that was exported with the weights that `locate` found."""
    if located.startswith("models:"):
        return _registered(located, name)[0]
    return read_file(Path(located).with_name(name), formats.SIZE_LIMIT)


def _registered(source: str, *names: str) -> tuple[bytes, str]:
    split_uri(source)  # A malformed name is refused without waiting for a store.
    with reading(tracking_uri(), registry_uri(tracking_uri())) as client:
        return download(client, registered_version(client, source), *names)
