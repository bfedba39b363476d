"""Logging the page to the MLflow runs that it is about."""

from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from cluster.report.history import run_id
from cluster.rundir import RunDirectory
from cluster.tracking import connect, tracking_uri, without_password

_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")


def upload(
    page: str, name: str, runs: Sequence[RunDirectory], warn: Callable[[str], None]
) -> list[RunDirectory]:
    """Log `page` as the artifact `name` of each run in the store. Returns those runs."""
    uri, logged = tracking_uri(), list[RunDirectory]()
    try:
        if not _holds_a_store(uri):
            warn(f"the page is not logged: there is no MLflow store at {without_password(uri)}")
            return logged
        client = connect(uri)
        experiments = [experiment.experiment_id for experiment in client.search_experiments()]
        for run in runs:
            own = f"tags.`selfplay.id` = '{int(run_id(run), 16):032x}'"
            if found := client.search_runs(experiments, own):
                client.log_text(found[0].info.run_id, page, name)
                logged.append(run)
            else:
                warn(f"the page is not logged to {run.path}: {without_password(uri)} lacks the run")
    except Exception as error:  # MLflow, its database and its artifact store each have their own.
        cause = " ".join(f"MLflow at {uri} failed: {error}".split())
        warn(f"the page is not logged: {without_password(cause):.300}")
    return logged


def _holds_a_store(uri: str) -> bool:
    """MLflow's client would create one. A server is taken at its word."""
    parts = urlsplit(uri)
    if parts.scheme in ("", "file"):
        return Path(unquote(parts.path)).is_dir()
    if parts.scheme.partition("+")[0] not in _DATABASES:
        return True
    import sqlalchemy

    engine = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)
    if engine.name == "sqlite" and not Path(engine.url.database or "").is_file():
        return False
    return sqlalchemy.inspect(engine).has_table("runs")
