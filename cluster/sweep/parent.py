"""A sweep in MLflow: a parent run, which has each trial as a child."""

import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cluster.display import Display
from cluster.run.origin import origin
from cluster.sweep.plan import SweepPlan, Trial
from cluster.tracking.experiments import find_run, open_run, origin_tags
from cluster.tracking.mirror import FILES, NUMBERS
from cluster.tracking.process import catch_up
from cluster.tracking.reruns import PARENT_TAG
from cluster.tracking.store import connect, describe_failure, links_to, tracking_uri, ui_hint


class ParentRun:
    """No failure of MLflow's ends the sweep. The last call makes up for what the first missed."""

    def __init__(self, plan: SweepPlan, display: Display) -> None:
        self._plan, self._display, self._uri = plan, display, tracking_uri()
        self._client: Any = None
        self._info: Any = None
        self._warned = False

    def begin(self) -> dict[str, str]:
        """Returns the tags that make a run its child."""
        with self._tolerating():
            self._open()
            self._client.update_run(self._info.run_id, "RUNNING")
        return {PARENT_TAG: self._info.run_id} if self._info else {}

    def end(self, state: str) -> None:
        with self._tolerating():
            self._open()
            self._client.set_terminated(self._info.run_id, state)

    def record(
        self, elos: Mapping[Trial, float], failures: Mapping[Trial, str], files: list[Path]
    ) -> None:
        with self._tolerating():
            self._open()
            for trial in self._plan.trials:
                child = self._child(trial)
                self._client.set_tag(child, PARENT_TAG, self._info.run_id)
                if trial in elos:
                    self._client.log_metric(child, "sweep/elo", elos[trial])
                if trial in failures:
                    self._client.set_tag(child, "selfplay.failure", failures[trial][:5000])
                    self._client.set_terminated(child, "FAILED")
        with self._tolerating():
            for file in files if self._info else ():
                self._client.log_artifact(self._info.run_id, str(file))

    def _child(self, trial: Trial) -> str:
        """A trial that was refused before it began has no MLflow run, and is given one here."""
        if trial.run.exists:
            found = find_run(self._client, trial.run.description()["id"])
            sent = {found.data.tags.get(part) for part in (NUMBERS, FILES)} if found else set()
            if sent != {str(trial.run.journal.end)}:
                catch_up(trial.run, self._display.warn)
            tracking = trial.run.config().tracking
            own_id = trial.run.description()["id"]
        else:
            tracking = self._plan.config.tracking.model_copy(update={"run_name": None})
            own_id = uuid.uuid5(uuid.UUID(self._plan.stored.id), trial.name).hex
        game, name = self._plan.game, trial.name[:250]
        run = open_run(
            self._client, own_id, tracking, game=game, name=name, began=time.time(), tags={}
        )
        return str(run.info.run_id)

    def _open(self) -> None:
        if self._info:
            return
        plan, self._client = self._plan, connect(self._uri)
        tags = {name: str(value) for name, value in plan.config.tracking.tags.items()}
        run = open_run(
            self._client,
            plan.stored.id,
            plan.config.tracking,
            game=plan.game,
            name=plan.folder.resolve().name,
            began=plan.stored.began,
            tags=tags | origin_tags(origin()),
        )
        for name, budget in plan.stored.budget.items():
            self._client.log_param(run.info.run_id, name, budget)
        self._info = run.info
        self._display.say(ui_hint(self._uri))
        self._display.say(f"In MLflow this sweep is at {links_to(self._uri, run)[0]}")

    @contextmanager
    def _tolerating(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # MLflow, its database and its artifact store raise many types.
            if not self._warned:
                self._display.warn(f"{describe_failure(self._uri, error)}; the sweep goes on")
            self._warned = True
