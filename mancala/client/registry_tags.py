"""What MLflow's registry says about publications: tags on a version, and the alias `published`."""

import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from cluster.run.journal import Event
from cluster.tracking.registry import download, promoted_version, registered_version
from cluster.tracking.store import connect, describe_failure, holds_a_store, tracking_uri
from mancala.client.checkout import client_version
from mancala.training.game import Kalah
from selfplay_common.errors import RunError

ALIAS = "published"
PATIENCE_SECONDS = 30.0


def record_publication(client: Any, version: Any, published: str, directory: str) -> None:
    """Say that the registered `version` is in `directory`, as the client's version `published`."""
    moment = datetime.now(UTC).isoformat(timespec="seconds")
    tags = {"client_version": published, "published_to": directory, "published_at": moment}
    for key, value in tags.items():
        client.set_model_version_tag(version.name, version.version, key, value)
    client.set_registered_model_alias(version.name, ALIAS, version.version)


def mirror_publication(client: Any, run_id: str, event: Event) -> None:
    """Record a publication that a run made of one of its own promotions."""
    published = event["kind"] == "publication" and "version" in event
    if published and (version := promoted_version(client, run_id, event["promotion"])):
        record_publication(client, version, event["version"], event["directory"])


def record_in_store(
    name: str,
    published: str | None,
    directory: str,
    source: str | None = None,
    seconds: float = PATIENCE_SECONDS,
) -> str | None:
    """Record what `directory` now holds in the user's store, and give the URI of its version.

    It is the version of the model `name` with the same bytes, or the one that `source` names.
    Gives None if there is no store or no such version, and raises RunError if the store fails or
    takes more than `seconds`.
    """
    uri = tracking_uri()
    outcomes: list[str | Exception | None] = []

    def record() -> None:
        try:
            client = connect(uri) if holds_a_store(uri) else None
            outcomes.append(client and _record(client, name, published, directory, source))
        except Exception as error:  # MLflow passes on whatever its stores and HTTP raise.
            outcomes.append(error)

    # A daemon, because MLflow's calls cannot be cancelled and must not hold up the exit.
    thread = threading.Thread(target=record, daemon=True)
    thread.start()
    thread.join(seconds)
    outcome = outcomes[0] if outcomes else TimeoutError(f"no answer in {seconds:g} seconds")
    if isinstance(outcome, Exception):
        raise RunError(describe_failure(uri, outcome))
    return outcome


def _record(
    client: Any, name: str, published: str | None, directory: str, source: str | None
) -> str | None:
    if published:
        for version in _candidates(client, name, published, source):
            if _client_version(client, version) == published:
                record_publication(client, version, published, directory)
                return f"models:/{version.name}/{version.version}"
    # The alias would otherwise go on naming a model that this checkout no longer holds.
    if client.search_registered_models(f"name = '{name}'"):
        held = client.get_registered_model(name).aliases.get(ALIAS)
        if held and client.get_model_version(name, held).tags.get("published_to") == directory:
            client.delete_registered_model_alias(name, ALIAS)
    return None


def _candidates(client: Any, name: str, published: str, source: str | None) -> Iterator[Any]:
    """Versions that may hold the published bytes, likeliest first."""
    if source and source.startswith("models:"):
        yield registered_version(client, source)
    versions = client.search_model_versions(f"name = '{name}'")
    yield from sorted(
        versions, key=lambda one: (one.tags.get("client_version") != published, -int(one.version))
    )


def _client_version(client: Any, version: Any) -> str | None:
    """Return a registered version's `client_version`, cached in a tag to save a second download."""
    if "client_version" in version.tags:
        return str(version.tags["client_version"])
    try:
        found = client_version(download(client, version, Kalah.weights_file)[0])
    except FileNotFoundError:
        return None
    client.set_model_version_tag(version.name, version.version, "client_version", found)
    return found
