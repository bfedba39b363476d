"""Which MLflow experiment and run stand for a run directory, or for a sweep."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from cluster.run.config import TrackingSettings
from cluster.tracking.local_files import artifact_folder
from cluster.tracking.store import mirrored_run, sqlite_path
from selfplay_common.errors import InputError

_KIND = "mlflow.experimentKind", "custom_model_development"
"""It has the UI open an experiment on its runs, in the releases that have no switch for that."""


def find_run(client: Any, own_id: str) -> Any:
    """The MLflow run with this id of ours, in whichever experiment it was put, or None."""
    runs = (mirrored_run(client, some, own_id) for some in _experiment_ids(client))
    return next(filter(None, runs), None)


def _experiment_ids(client: Any) -> Iterator[list[str]]:
    from mlflow.entities import ViewType

    token: str | None = ""
    while token is not None:
        page = client.search_experiments(ViewType.ALL, max_results=100, page_token=token or None)
        if page:
            yield [experiment.experiment_id for experiment in page]
        token = page.token or None


def open_run(
    client: Any,
    own_id: str,
    settings: TrackingSettings,
    *,
    game: str,
    name: str,
    began: float,
    tags: Mapping[str, str],
) -> Any:
    """Find that run, or else create it. What someone has deleted stays deleted: InputError."""
    if run := find_run(client, own_id):
        experiment = client.get_experiment(run.info.experiment_id)
        if "deleted" in (run.info.lifecycle_stage, experiment.lifecycle_stage):
            raise InputError(f"its run {run.info.run_id} was deleted there: restore it to go on")
        return run
    tags = {**tags, "selfplay.id": own_id}
    experiment_id = _experiment(client, settings, game)
    return client.create_run(experiment_id, int(1000 * began), tags, settings.run_name or name)


def _experiment(client: Any, settings: TrackingSettings, game: str) -> str:
    name = settings.experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME")
    if not name and (number := os.environ.get("MLFLOW_EXPERIMENT_ID")):
        experiment = client.get_experiment(number)
    elif not (experiment := client.get_experiment_by_name(name := name or game)):
        database = sqlite_path(client.tracking_uri)
        place = artifact_folder(database, name).as_uri() if database else None
        with unless_it_exists():  # Another run may be creating it too.
            client.create_experiment(name, place, dict([_KIND]))
        experiment = client.get_experiment_by_name(name)
    if experiment.lifecycle_stage == "deleted":
        raise InputError(
            f"the experiment {experiment.name} was deleted there, and its name stays taken: "
            "restore it, or choose another with tracking.experiment"
        )
    if experiment.name == game and _KIND[0] not in experiment.tags:
        client.set_experiment_tag(experiment.experiment_id, *_KIND)
    return str(experiment.experiment_id)


@contextmanager
def unless_it_exists() -> Iterator[None]:
    from mlflow.exceptions import MlflowException

    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def origin_tags(origin: Mapping[str, str]) -> dict[str, str]:
    """`cluster.run.origin`'s facts as tags, also under the names that the UI shows."""
    shown = {"user": "user", "command": "source.name", "commit": "source.git.commit"}
    tags = {f"selfplay.{name}": fact for name, fact in origin.items()}
    for name in shown.keys() & origin.keys():
        tags[f"mlflow.{shown[name]}"] = origin[name].removesuffix("-dirty")
    return {name: fact[:5000] for name, fact in tags.items()}
