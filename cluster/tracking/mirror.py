"""Mirrors a run's journal to MLflow, from a thread that training never waits for.

How far the mirror has got is a tag on the MLflow run itself. So whatever MLflow missed is sent
when it is back, and a new store receives the run from its beginning.
"""

import json
import re
import threading
from collections.abc import Callable
from typing import Any

from actors.game import Compiler, Game
from cluster.run import ladder
from cluster.run.directory import RunDirectory
from cluster.run.journal import Event
from cluster.tracking.registry import register
from cluster.tracking.store import (
    FINISH_SECONDS,
    connect,
    describe_failure,
    mirrored_run,
    sqlite_path,
    tracking_uri,
)

POLL_SECONDS = 10.0
HURRIED_SECONDS = 4.0
"""The wait for the store at the end of a run that was stopped, or whose store is failing."""
BATCH = 900
BEHIND = "MLflow is behind; it will catch up when this run is resumed"
_STATES = {"finished": "FINISHED", "interrupted": "KILLED", "failed": "FAILED"}


class Mirror:
    def __init__(
        self, run: RunDirectory, game: Game, compiler: Compiler, warn: Callable[[str], None]
    ) -> None:
        self._run, self._game, self._compiler, self._warn = run, game, compiler, warn
        self.uri = tracking_uri()
        self._client: Any = None
        self._run_id, self._offset = "", 0
        self._failing = False
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def finish(self, hurry: bool = False) -> None:
        """Send the remaining events, if the store is answering."""
        if not self._thread.is_alive():
            return
        self._closing.set()
        self._thread.join(HURRIED_SECONDS if hurry or self._failing else FINISH_SECONDS)
        if self._failing or self._thread.is_alive():
            self._warn(BEHIND)

    def _follow(self) -> None:
        while True:
            last = self._closing.is_set()
            try:
                self.catch_up()
                self._failing = False
            except Exception as error:  # No fault of tracking may end the training.
                if not self._failing:
                    cause = describe_failure(self.uri, error)
                    self._warn(f"{cause}; its data waits in the run directory")
                self._failing, self._client = True, None
                last = self._closing.is_set()
            if last:
                return
            self._closing.wait(POLL_SECONDS)

    def catch_up(self) -> None:
        """Send every event that the store lacks. Sending one twice changes nothing."""
        if self._client is None:
            self._attach()
        metrics, offset = [], self._offset
        for event, offset in self._run.journal.read(self._offset):
            metrics += _metrics(event)
            self._send(event)
            if len(metrics) > BATCH // 2:
                self._commit(metrics, offset)
                metrics = []
        if offset > self._offset:
            self._commit(metrics, offset)

    def _attach(self) -> None:
        client, own_id = connect(self.uri), self._run.description()["id"]
        experiment_id = self._experiment(client)
        found = mirrored_run(client, [experiment_id], own_id)
        tags, name = {"selfplay.id": own_id}, self._run.path.resolve().name
        run = found or client.create_run(experiment_id, tags=tags, run_name=name)
        self._run_id, self._offset = run.info.run_id, int(run.data.tags.get("selfplay.offset", 0))
        self._client = client

    def _experiment(self, client: Any) -> str:
        name, place = self._game.name, None
        if experiment := client.get_experiment_by_name(name):
            if experiment.lifecycle_stage == "deleted":  # Its name stays taken.
                client.restore_experiment(experiment.experiment_id)
            return str(experiment.experiment_id)
        if database := sqlite_path(self.uri):
            # The files would otherwise go under whichever folder the store was first used from.
            place = (database.absolute().with_name("mlruns") / name).as_uri()
        return str(client.create_experiment(name, place))

    def _commit(self, metrics: list[Any], offset: int) -> None:
        self._client.log_batch(self._run_id, metrics)
        self._client.set_tag(self._run_id, "selfplay.offset", offset)
        self._offset = offset

    def _send(self, event: Event) -> None:
        from mlflow.entities import Param

        client, run_id, kind = self._client, self._run_id, event["kind"]
        if kind == "start":
            client.update_run(run_id, "RUNNING")
            client.log_dict(run_id, event["config"], f"config/{event['invocation']}.json")
            if not client.get_run(run_id).data.params:  # MLflow refuses to change a parameter.
                client.log_batch(
                    run_id,
                    params=[Param(key, str(value)) for key, value in event["config"].items()],
                )
            if event["changes"]:
                client.set_tag(
                    run_id, f"changes.{event['invocation']}", json.dumps(event["changes"])
                )
        elif kind == "gate":
            client.log_dict(run_id, event, f"gate/{event['steps']:09}.json")
        elif kind == "promotion":
            register(
                client,
                run_id,
                self._game,
                self._compiler,
                self._run.promotion(event["number"]),
                event,
            )
            self._send_ladder(event)
        elif kind == "stop":
            client.set_terminated(run_id, _STATES[event["state"]])
        elif kind != "metrics" and (mirror_event := self._run.config().registration.mirror_event):
            mirror_event(client, run_id, event)

    def _send_ladder(self, promotion: Event) -> None:
        """The whole ladder as it stood then, and the new champion's rating as metrics."""
        ratings = ladder.ratings(self._run, promotion["number"])
        if own := ratings.get(ladder.champion_name(promotion["number"])):
            table = [{"player": name, **rating._asdict()} for name, rating in ratings.items()]
            self._client.log_dict(self._run_id, {"ratings": table}, "ladder.json")
            elo, error = own.elo, own.margin_of_error
            values = {"ladder/elo": elo, "ladder/low": elo - error, "ladder/high": elo + error}
            rounded = {name: round(value, 1) for name, value in values.items()}
            self._client.log_batch(self._run_id, _metrics(promotion | {"values": rounded}))


def _metrics(event: Event) -> list[Any]:
    from mlflow.entities import Metric

    values = event.get("values", {})
    if event["kind"] == "gate":
        match = {f"match/{name}": value for name, value in (event["match"] or {}).items()}
        measured = {**event["measurements"], **match, "promoted": event["promoted"]}
        values = {f"gate/{name}": value for name, value in measured.items()}
    moment = int(1000 * event["time"])
    return [
        Metric(_metric_name(name), float(values[name]), moment, event["steps"]) for name in values
    ]


def _metric_name(name: str) -> str:
    """Make a metric's name valid for MLflow. An opponent's name in it may be any path."""
    parts = (re.sub(r"[^A-Za-z0-9_-]", "_", part) for part in name.split("/") if part)
    return "/".join(parts)[-250:].lstrip("/")
