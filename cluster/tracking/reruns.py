"""`train runs:/ID`: the config that MLflow recorded for a run."""

import json
import re
import tempfile
import tomllib
from collections.abc import Callable, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from cluster.run.config import Config, checked
from cluster.run.directory import CONFIG_FILE
from cluster.tracking.registry import promoted_version
from cluster.tracking.store import reading, tracking_uri
from selfplay_common.errors import InputError
from selfplay_common.reading import naming
from selfplay_common.user_files import check_allowed

PARENT_TAG = "mlflow.parentRunId"


def is_a_run_uri(source: str) -> bool:
    return source.startswith("runs:")


def recorded_config(
    source: str, overrides: Sequence[str], say: Callable[[str], None], rules: str | None = None
) -> Config:
    """The config of that run's latest invocation, fit for a new run of the caller's own.

    Any Python that it holds may be another person's, so `rules` must allow it.
    """
    if not (found := re.fullmatch(r"runs:/+([0-9a-fA-F]{32})/?", source)):
        raise InputError(f"{source:.80}: expected runs:/ and the 32 digits of an MLflow run's id")
    with naming(source), reading(tracking_uri()) as client:
        table = _download(client, run_id := found[1].lower())
        # What `init` named may have moved on, but it became the run's first champion.
        first = promoted_version(client, run_id, 1) if table.get("init") else None
        if first and first.tags.get("steps") == "0":
            table["init"] = f"models:/{first.name}/{first.version}"
        tags = table.setdefault("tracking", {}).setdefault("tags", {})
        tags.pop(PARENT_TAG, None)
        tags["rerun_of"] = run_id
    client_folder, config = table.pop("publish_to", None), checked(table, overrides)
    with naming(source):
        check_allowed([file for file in checked(table).code if file in config.code], rules)
        config.check_commands(overrides, rules)
    if client_folder:
        say(f"That run published to {client_folder}. This one does so only with --set publish_to.")
    return config


def _download(client: Any, run_id: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:

        def text_of(name: str) -> str:
            return Path(client.download_artifacts(run_id, name, folder)).read_text("utf-8")

        if CONFIG_FILE in (file.path for file in client.list_artifacts(run_id)):
            return tomllib.loads(text_of(CONFIG_FILE))
        # Release 0.1 recorded only each invocation's dotted keys.
        if not (files := [file.path for file in client.list_artifacts(run_id, "config")]):
            raise InputError(f"its files hold no {CONFIG_FILE}, or cannot be reached from here")
        flat = json.loads(text_of(max(files, key=lambda name: (len(name), name))))
    table: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, name = key.split(".")
        reduce(lambda part, section: part.setdefault(section, {}), sections, table)[name] = value
    return table
