"""What came before a published model, kept in the registry for clones that have no history.

A registered version has a tag for each checkout that it went to. The tag lists the client's
versions that rollbacks there would return to, oldest first.
"""

import hashlib
import os
from typing import Any, NamedTuple

PREFIX = "history."
LONGEST = 20


class Change(NamedTuple):
    """A checkout's step from one of the client's versions to another."""

    before: str | None
    after: str | None
    directory: str
    rollback: bool = False


def versions_with(client: Any, published: str) -> list[Any]:
    return list(client.search_model_versions(f"tags.client_version = '{published}'"))


def history_of(client: Any, published: str, directory: str) -> list[str]:
    """The checkout's own history, or else one on which all the other checkouts agree."""
    tags = [tag for version in versions_with(client, published) for tag in version.tags.items()]
    found = {value for key, value in tags if key == _key(directory)}
    found = found or {value for key, value in tags if key.startswith(PREFIX)}
    return found.pop().split() if len(found) == 1 else []


def record_history(client: Any, version: Any, change: Change) -> None:
    """`version` holds the model that the change installed."""
    if change.before is None or change.before == change.after:
        return
    earlier = history_of(client, change.before, change.directory)
    if not change.rollback:
        history = [*earlier, change.before][-LONGEST:]
    elif earlier[-1:] == [change.after]:
        history = earlier[:-1]
    else:
        return
    client.set_model_version_tag(
        version.name, version.version, _key(change.directory), " ".join(history)
    )


def _key(directory: str) -> str:
    return PREFIX + hashlib.sha256(os.fsencode(directory)).hexdigest()[:8]
