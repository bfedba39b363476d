"""Mirrors a run's journal to MLflow, from threads that training never waits for.

One thread sends the numbers, and another the files and model versions, which often go to
another store and must not hold the numbers up. How far each has got is a tag on the MLflow run
itself. So whatever MLflow missed is sent when it is back, and a new store receives the run from its
beginning.
"""

import json
import re
import threading
import time
from collections.abc import Callable
from typing import Any

from actors.game import Compiler, Game
from cluster.registration import registration_of
from cluster.run import ladder
from cluster.run.directory import CONFIG_FILE, RunDirectory
from cluster.run.journal import Event
from cluster.tracking.experiments import open_run, origin_tags
from cluster.tracking.failures import describe_failure
from cluster.tracking.registry import register
from cluster.tracking.store import FINISH_SECONDS, connect, links_to, tracking_uri

POLL_SECONDS = 10.0
HURRIED_SECONDS = 4.0
"""The wait for the store at the end of a run that was stopped, or whose store is failing."""
BATCH = 900
BEHIND = "MLflow is behind; it will catch up when this run is resumed"
NUMBERS, FILES = "selfplay.offset", "selfplay.files_offset"
STATES = {"finished": "FINISHED", "interrupted": "KILLED", "failed": "FAILED", "crashed": "FAILED"}
_WAITING = {
    NUMBERS: "its data waits in the run directory",
    FILES: "its files and models wait in the run directory",
}
_FORBIDDEN = "; tracking.experiment and tracking.registered_name choose names of your own"


class Mirror:
    def __init__(
        self,
        run: RunDirectory,
        game: Game,
        compiler: Compiler,
        warn: Callable[[str], None],
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._run, self._game, self._compiler = run, game, compiler
        self._warn, self._say = warn, say
        self.uri = tracking_uri()
        self._client: Any = None
        self._attached = False
        self._run_id, self._offsets = "", dict[str, int]()
        self._failing: set[str] = set()
        self._closing = threading.Event()
        self._threads = [
            threading.Thread(target=self._follow, args=[part], daemon=True) for part in _WAITING
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def finish(self, hurry: bool = False) -> None:
        """Send the remaining events, if the store is answering."""
        if not any(thread.is_alive() for thread in self._threads):
            return
        self._closing.set()
        hurried = hurry or NUMBERS in self._failing
        deadline = time.monotonic() + (HURRIED_SECONDS if hurried else FINISH_SECONDS)
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        if self._failing or any(thread.is_alive() for thread in self._threads):
            self._warn(BEHIND)

    def _follow(self, part: str) -> None:
        while True:
            while part == FILES and not self._attached:
                if not self._threads[0].is_alive():
                    return
                time.sleep(0.1)
            last = self._closing.is_set()
            try:
                self._send(part)
                self._failing.discard(part)
            except Exception as error:  # No fault of tracking may end the training.
                self._note_failure(part, error)
                last = self._closing.is_set()
            if last:
                return
            self._closing.wait(POLL_SECONDS)

    def _note_failure(self, part: str, error: Exception) -> None:
        news = not self._failing & {part, NUMBERS}
        self._failing.add(part)
        if part == NUMBERS:
            self._attached = False  # The run may have been deleted.
        if news:
            cause = describe_failure(self.uri, error)
            forbidden = re.search(r"\b403\b|PERMISSION_DENIED", cause)
            self._warn(f"{cause}; {_WAITING[part]}{_FORBIDDEN * bool(forbidden)}")

    def catch_up(self) -> None:
        """Send every event that the store lacks. Sending one twice changes nothing."""
        self._send(NUMBERS)
        self._send(FILES)

    def _send(self, part: str) -> None:
        if part == NUMBERS:
            if not self._attached:
                self._attach()
            self._send_numbers()
            return
        for event, offset in self._run.journal.read(self._offsets[FILES]):
            if event["kind"] != "metrics":
                self._send_files(event)
                self._reach(FILES, offset)

    def _attach(self) -> None:
        client, own_id = connect(self.uri), self._run.description()["id"]
        first: Event = next((event for event, _ in self._run.journal.read()), {})
        run = open_run(
            client,
            own_id,
            self._run.config().tracking,
            game=self._game.name,
            name=self._run.path.resolve().name,
            began=first.get("began") or first.get("time") or time.time(),
            tags=origin_tags(first.get("origin", {})) | {FILES: "0"},
        )
        if run.info.run_id != self._run_id:
            own_page, all_runs = links_to(self.uri, run)
            self._say(f"In MLflow this is runs:/{run.info.run_id}, at {own_page}")
            self._say(f"Its experiment's runs are at {all_runs}")
        self._client, self._run_id = client, run.info.run_id
        self._offsets[NUMBERS] = int(run.data.tags.get(NUMBERS, 0))
        # Release 0.1 sent both parts together.
        self._reach(FILES, int(run.data.tags.get(FILES, self._offsets[NUMBERS])))
        self._attached = True

    def _reach(self, part: str, offset: int) -> None:
        self._client.set_tag(self._run_id, part, offset)
        self._offsets[part] = offset

    def _send_numbers(self) -> None:
        metrics, offset = [], self._offsets[NUMBERS]
        for event, offset in self._run.journal.read(self._offsets[NUMBERS]):
            metrics += _metrics(event)
            if event["kind"] == "start":
                self._send_start(event)
            elif event["kind"] == "promotion":
                metrics += _metrics(event | {"values": self._rating(event["number"])})
            elif event["kind"] == "stop":
                self._send_stop(event)
            if len(metrics) > BATCH // 2:
                self._commit(metrics, offset)
                metrics = []
        if offset > self._offsets[NUMBERS]:
            self._commit(metrics, offset)

    def _commit(self, metrics: list[Any], offset: int) -> None:
        self._client.log_batch(self._run_id, metrics)
        self._reach(NUMBERS, offset)

    def _send_start(self, event: Event) -> None:
        from mlflow.entities import Param

        client, run_id, config = self._client, self._run_id, event["config"]
        client.update_run(run_id, "RUNNING", config.get("tracking.run_name"))
        if not client.get_run(run_id).data.params:  # MLflow refuses to change a parameter.
            client.log_batch(run_id, params=[Param(key, str(config[key])) for key in config])
        tags = dict(config.get("tracking.tags", {}))
        if event["changes"]:
            tags[f"changes.{event['invocation']}"] = json.dumps(event["changes"])
        if event["invocation"] > 1 and "origin" in event:
            tags[f"origin.{event['invocation']}"] = json.dumps(event["origin"])
        for name, value in tags.items():
            client.set_tag(run_id, name, value)

    def _send_stop(self, event: Event) -> None:
        if machines := event.get("machines"):
            sizes = [{key: one[key] for key in ("address", "cpus", "gpus")} for one in machines]
            self._client.set_tag(self._run_id, "selfplay.nodes", json.dumps(sizes))
        learnt_nothing = event["state"] == "finished" and event.get("steps") == 0
        state = STATES["failed" if learnt_nothing else event["state"]]
        self._client.set_terminated(self._run_id, state, int(1000 * event["time"]))

    def _rating(self, number: int) -> dict[str, float]:
        """A champion's rating as it was first fitted, by the names of its metrics."""
        if not (own := ladder.ratings(self._run, number).get(ladder.champion_name(number))):
            return {}
        elo, error = own.elo, own.margin_of_error
        values = {"ladder/elo": elo, "ladder/low": elo - error, "ladder/high": elo + error}
        return {name: round(value, 1) for name, value in values.items()}

    def _send_files(self, event: Event) -> None:
        client, run_id, kind = self._client, self._run_id, event["kind"]
        config = self._run.config()
        if kind == "start":
            client.log_dict(run_id, event["config"], f"config/{event['invocation']}.json")
            client.log_text(run_id, config.as_toml(), CONFIG_FILE)
        elif kind == "gate":
            client.log_dict(run_id, event, f"gate/{event['steps']:09}.json")
        elif kind == "promotion":
            folder = self._run.promotion(event["number"])
            register(client, run_id, self._game, self._compiler, folder, event, config, self._warn)
            if ratings := ladder.ratings(self._run, event["number"]):
                table = [{"player": name, **rating._asdict()} for name, rating in ratings.items()]
                client.log_dict(run_id, {"ratings": table}, "ladder.json")
        elif kind != "stop" and (mirror_event := registration_of(config).mirror_event):
            mirror_event(client, run_id, event)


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
