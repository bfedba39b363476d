"""Saying in one line what MLflow, its database or its artifact store raised."""

import re
import textwrap
from importlib import metadata, resources

from cluster.scratch import NO_ROOM, full_folder
from selfplay_common.secrets import without_password, without_secrets

LONGEST = 400
_REVISION = re.compile(r"(?:schema \(found version |locate revision identified by ')(\w+)")


def describe_failure(uri: str, error: Exception) -> str:
    return f"MLflow at {without_password(uri)} failed: {_cause(uri, error)}"


def one_line(message: str) -> str:
    """A library's message without secrets or a full stop. A long one loses its last sentences."""
    line = " ".join(without_secrets(message).split())
    if len(line) > LONGEST:
        line = line[:LONGEST].rpartition(". ")[0] or textwrap.shorten(line, LONGEST)
    return line.removesuffix(".")


def _cause(uri: str, error: Exception) -> str:
    if isinstance(error, OSError) and error.errno in NO_ROOM and (full := full_folder()):
        return one_line(str(full))
    if isinstance(error, ModuleNotFoundError) and error.name == "psycopg":
        return "PostgreSQL's driver is missing: run pip install 'psycopg[binary]'"
    # MLflow calls any schema but its own out of date. A server's errors are about its own release.
    if (found := _REVISION.search(str(error))) and not uri.startswith("http"):
        ours = f"this one ({metadata.version('mlflow')})"
        if _is_a_known_revision(found[1]):
            return (
                f"the store is from an older MLflow than {ours}: back it up, "
                "and run `mlflow db upgrade` with its URI"
            )
        return (
            f"the store is from a newer MLflow than {ours}: run `pip install --upgrade mlflow`, "
            "or name another store in MLFLOW_TRACKING_URI"
        )
    return one_line(str(error))


def _is_a_known_revision(revision: str) -> bool:
    from alembic.script import ScriptDirectory

    scripts = ScriptDirectory(str(resources.files("mlflow.store") / "db_migrations"))
    return any(script.revision == revision for script in scripts.walk_revisions())
