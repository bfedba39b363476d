"""What `--model` names: a weights file, a run, a registered model, or a shipped one."""

from collections.abc import Mapping
from pathlib import Path

from cluster.registration import Registration, registrations
from cluster.run.directory import RunDirectory
from cluster.tracking.registry import download, registered_version, split_uri
from cluster.tracking.store import (
    connect,
    describe_failure,
    holds_a_store,
    tracking_uri,
    without_password,
)
from selfplay_common import formats, released
from selfplay_common.errors import InputError
from selfplay_common.reading import naming, read_file


def shipped_models() -> dict[str, Path]:
    """Return every game's shipped models by name. If two games use a name, the earlier has it."""
    games = reversed(registrations())
    return {name: path for game in games for name, path in game.shipped_models.items()}


def game_of_model(source: str | None) -> Registration:
    """The game that recognises the model, or else the default game."""
    with naming(source := locate(source, shipped_models())):
        data, name = fetch(source)
        default, *others = registrations()
        return next(
            (one for one in others if one.recognises and one.recognises(data, name)), default
        )


def locate(
    source: str | None, shipped: Mapping[str, Path] | None = None, default: str = "champion"
) -> str:
    """The weights file that `source` stands for, or else its `models:/` URI.

    `shipped` has the names that it may be, by default those of the default game's models.
    """
    shipped = registrations()[0].shipped_models if shipped is None else shipped
    if source is None:
        return str(shipped[default])
    if source.startswith("models:"):
        return source
    path = Path(source)
    if source in shipped and not path.exists():
        return str(shipped[source])
    if (run := RunDirectory(path)).exists:
        run.check_format()
        if not (numbers := run.promotions()):
            raise InputError(f"the run in {path} has no champion yet")
        path = run.promotion(numbers[-1])
    return str(next((path / name for name in _weights_files() if (path / name).exists()), source))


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
    uri = tracking_uri()
    try:
        if holds_a_store(uri):
            client = connect(uri)
            return download(client, registered_version(client, source), *names)
    except Exception as error:  # MLflow passes on whatever its stores and HTTP raise.
        raise InputError(describe_failure(uri, error)) from error
    raise InputError(
        f"there is no MLflow store at {without_password(uri)} (MLFLOW_TRACKING_URI names another)"
    )


__getattr__ = released.lookup_for(__name__)
