"""What MLflow's registry says about publications: tags on a version, and the alias `published`."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from cluster.registration import registrations
from cluster.run.journal import Event
from cluster.tracking.registry import download, promoted_version, registered_version
from cluster.tracking.store import (
    connect,
    describe_failure,
    holds_a_store,
    reading,
    registry_uri,
    tracking_uri,
)
from selfplay_common.errors import InputError, RunError
from selfplay_rules.publishing.checkout import client_version
from selfplay_rules.publishing.history import Change, history_of, record_history, versions_with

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
        record_history(
            client, version, Change(event.get("replaced"), event["version"], event["directory"])
        )


def replaced_by(published: str, directory: str) -> str:
    """The URI of the model that the client's version `published` replaced. It changes no tag."""
    cause = "there is no publish to roll back: the checkout has no history, and"
    if not holds_a_store(uri := tracking_uri()):
        raise InputError(f"{cause} there is no MLflow store; set MLFLOW_TRACKING_URI to name one")
    with reading(uri, registry_uri(uri)) as client:
        if not (history := history_of(client, published, directory)):
            raise InputError(
                f"{cause} the registry does not say what version {published} replaced, or has "
                "different answers for other checkouts; publish --force installs a given model"
            )
        name, wanted = versions_with(client, published)[0].name, history[-1]
        for version in _candidates(client, name, wanted, None):
            if version.tags.get("client_version", wanted) == wanted:
                with suppress(FileNotFoundError):
                    if client_version(_weights_of(client, version)) == wanted:
                        return f"models:/{version.name}/{version.version}"
    raise InputError(f"{cause} version {wanted}, which came before, is not in the registry")


def record_in_store(
    name: str,
    published: str | None,
    directory: str,
    source: str | None = None,
    seconds: float = PATIENCE_SECONDS,
    change: Change | None = None,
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
            outcomes.append(client and _record(client, name, published, directory, source, change))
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
    client: Any,
    name: str,
    published: str | None,
    directory: str,
    source: str | None,
    change: Change | None,
) -> str | None:
    if published:
        for version in _candidates(client, name, published, source):
            if _client_version(client, version) == published:
                record_publication(client, version, published, directory)
                if change:
                    record_history(client, version, change)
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
    known = versions_with(client, published)
    yield from sorted(known, key=lambda one: (one.name != name, -int(one.version)))
    versions = client.search_model_versions(f"name = '{name}'")
    yield from sorted(versions, key=lambda one: -int(one.version))


def _client_version(client: Any, version: Any) -> str | None:
    """Return a registered version's `client_version`, cached in a tag to save a second download."""
    if "client_version" in version.tags:
        return str(version.tags["client_version"])
    try:
        found = client_version(_weights_of(client, version))
    except FileNotFoundError:
        return None
    client.set_model_version_tag(version.name, version.version, "client_version", found)
    return found


def _weights_of(client: Any, version: Any) -> bytes:
    return download(client, version, *(one.weights_file for one in registrations() if one.client))[
        0
    ]
