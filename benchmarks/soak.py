"""Fifty faults, in random order, to a run with two replicas, while another shares its cluster.

    python benchmarks/soak.py FOLDER [--seed N] [--only FAULT...]

The run has two nodes as its share, and its neighbour a third. Afterwards an undisturbed run makes
as many records, for their strength to be compared. The learning rate is level until the faults are
over, and falls over the last fifth of the records in both. It needs the right to make network
namespaces, as tests/cluster/runtime/test_cluster.py does.
"""

import argparse
import json
import random
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

import hosts
from command import SELFPLAY, wait_for
from live import actors, exports_load

from cluster.games import make_game
from cluster.run.checkpoints import load_checkpoint, save_checkpoint
from cluster.run.config import load_config
from cluster.tracking.store import connect
from mancala.client.forward import network_of
from mancala.client.scores import find_suite, score
from mancala.lookup import find_model

SETTINGS = {
    "gate.interval_seconds": 30,
    "learner.decay_share": 0.2,
    "learner.batch": 1024,
    "selfplay.games": 256,
    "learner.replicas": 2,
    "learner.multi_node": "true",
    "cluster.share.cpus": 4,
}
NEIGHBOUR = SETTINGS | {"learner.replicas": 1, "cluster.share.cpus": 1}
CPUS, WORKERS = 2, 2
ROLES = "Worker", "Buffer", "Learner", "Gate", "Storage"


def command(settings: dict[str, Any]) -> list[Any]:
    options = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    return ["smoke", *options, "--minutes", 6000]


class Neighbour:
    """A second run. No fault is aimed at it, though the head's death ends it too."""

    def __init__(self, site: hosts.Site) -> None:
        self.site, self.node, self.training = site, site.host(), ExitStack()
        self.live: Any = None
        self.actors: set[psutil.Process] = set()

    def keep_going(self) -> None:
        """Start it if it is not running. The other run must be whole, and so hold its share."""
        if self.live:
            assert self.live.status()["restarts"] == 0
            return
        before = self._actors()
        self.site.join(self.node, 1)
        self.live = self.training.enter_context(
            self.site.training(*command(NEIGHBOUR), name="neighbour")
        )
        self.live.goes_on()
        self.actors = self._actors() - before

    def stop(self) -> None:
        self.training.close()
        self.node.kill()
        self.live = None

    def _actors(self) -> set[psutil.Process]:
        return {one for role in ROLES for one in actors(self.site.head.processes(), role)}

    def outcome(self) -> dict[str, Any]:
        """Its faults, and how many of its five-second reports show no new samples."""
        rates = [one["values"] for one in self.live.events("metrics")]
        stalls = sum(not one["throughput/samples_per_second"] for one in rates)
        return {"faults": self.live.events("fault"), "reports": len(rates), "stalls": stalls}


class Soak:
    """Each fault is a method, which returns when the fault has been dealt with."""

    def __init__(self, site: hosts.Site, seed: int) -> None:
        self.site, self.random = site, random.Random(seed)
        self.nodes, self.settings, self._training = (
            [site.host(), site.host()],
            SETTINGS,
            ExitStack(),
        )
        self.neighbour, self.promoted = Neighbour(site), dict[Path, bytes]()
        site.start_mlflow()
        self._start_ray()

    def _start_ray(self) -> None:
        self.site.start_head()
        for node in self.nodes:
            self.site.join(node, CPUS)

    def train(self, name: str = "run", **settings: Any) -> None:
        self._training.close()
        training = self.site.training(*command(self.settings | settings), name=name)
        self.live = self._training.enter_context(training)

    def check_promotions(self) -> None:
        """Every model that was ever promoted is still there, as it was."""
        assert all(path.read_bytes() == data for path, data in self.promoted.items())
        paths = self.live.run.path.glob("promotions/0*/*_weights.bin")
        self.promoted = {path: path.read_bytes() for path in paths}

    def whole(self) -> dict[str, Any]:
        """Wait until every node and actor is back at work."""
        self.live.goes_on()
        return self.live.reach(
            lambda now: (
                now["workers"] >= WORKERS
                and now["replicas"] == 2
                and sum(one["reserved"]["cpus"] for one in now["machines"]) == 2 * CPUS
                and len({role for one in now["machines"] for role in one["roles"]}) == 3
            )
        )

    def _processes(self) -> list[psutil.Process]:
        found = (one for host in (self.site.head, *self.nodes) for one in host.processes())
        return [one for one in found if one not in self.neighbour.actors]

    def _notices_loss_of(self, node: hosts.Host) -> None:
        self.live.reach(lambda now: node.address not in [one["address"] for one in now["machines"]])

    def megabytes(self) -> int:
        total = 0
        for process in self._processes():
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
        return total // 10**6

    def harm(self, role: str, how: str) -> None:
        restarts = self.live.status()["restarts"]
        getattr(self.random.choice(wait_for(lambda: actors(self._processes(), role))), how)()
        self.live.reach(lambda now: now["restarts"] > restarts)

    def node_dies(self) -> None:
        (node := self.random.choice(self.nodes)).kill()
        self._notices_loss_of(node)
        self.site.join(node, CPUS)

    def link_is_cut(self) -> None:
        with (node := self.random.choice(self.nodes)).cut_off():
            self._notices_loss_of(node)

    def driver_is_killed(self, damage: Callable[[], object] = lambda: None) -> None:
        self.live.process.kill()
        self.live.process.wait()
        assert self.site.head.run(*SELFPLAY, "status", self.live.run.path).returncode == 0
        damage()
        self.train()

    def head_is_killed(self) -> None:
        self.neighbour.stop()
        for host in (self.site.head, *self.nodes):
            host.kill()
        self._start_ray()
        self.train()

    def sigterm(self) -> None:
        began = time.time()
        self.live.process.terminate()
        assert self.live.process.wait(60) == 0
        assert 0 < self._newest().stat().st_mtime - began < 10
        self.train()

    def _newest(self) -> Path:
        return max(self.live.run.checkpoints.glob("0*.npz"))

    def checkpoint_is_corrupt(self) -> None:
        wait_for(lambda: len(list(self.live.run.checkpoints.glob("0*.npz"))) == 2)
        self.driver_is_killed(lambda: self._newest().write_bytes(b"PK"))

    def loss_is_nan(self) -> None:
        def poison() -> None:
            saved = load_checkpoint(self.live.run.checkpoints, print)
            saved.buffer["records"].view(make_game(load_config("smoke")).record)["value"] = np.nan
            save_checkpoint(self.live.run.checkpoints, saved)

        self.driver_is_killed(poison)
        self.live.reach(lambda now: "NaN" in str(now["last_error"]))

    def config_changes(self) -> None:
        self.settings = self.settings | {"gate.interval_seconds": self.random.randint(20, 40)}
        self.sigterm()

    def second_train(self) -> None:
        command = *SELFPLAY, "train", "--run-dir", self.live.run.path
        assert self.site.head.run(*command).returncode == 2

    def mlflow_dies(self) -> None:
        self.site.tracker.kill()
        self.live.goes_on()
        self.site.start_mlflow()

    def mlflow_is_silent(self) -> None:
        for process in (server := self.site.tracker.processes()):
            process.suspend()
        for _ in range(5):
            self.live.goes_on()
        for process in server:
            process.resume()

    def finish(self) -> tuple[dict[str, Any], list[int]]:
        """How the run ended and how strong it is, and the memory on the way."""
        memory = []
        while self.live.process.poll() is None:
            memory.append(self.megabytes())
            time.sleep(10)
        assert self.live.process.returncode == 0 and exports_load(self.live.run)
        status, model = self.live.run.status(), find_model(str(self.live.run.path))
        scores = score(network_of(model), find_suite("solved", model.variant), model.variant)
        counts = "state", "records", "steps", "promotions", "restarts"
        return {name: status[name] for name in counts} | asdict(scores), memory


FAULTS = {
    ("harm", "Worker", "kill"): 5,
    ("harm", "Storage", "kill"): 2,
    ("harm", "Worker", "suspend"): 2,
    ("harm", "Buffer", "kill"): 5,
    ("harm", "Learner", "kill"): 5,
    ("harm", "Gate", "kill"): 4,
    ("harm", "Buffer", "suspend"): 2,
    ("harm", "Learner", "suspend"): 2,
    ("node_dies",): 4,
    ("link_is_cut",): 3,
    ("driver_is_killed",): 3,
    ("head_is_killed",): 2,
    ("sigterm",): 2,
    ("checkpoint_is_corrupt",): 1,
    ("loss_is_nan",): 1,
    ("config_changes",): 1,
    ("second_train",): 2,
    ("mlflow_dies",): 2,
    ("mlflow_is_silent",): 2,
}


def run(soak: Soak, only: list[str] | None = None) -> dict[str, Any]:
    faults = [fault for fault, count in FAULTS.items() for _ in range(count)]
    faults = [fault for fault in faults if not only or fault[0] in only]
    soak.random.shuffle(faults)
    soak.train()
    soak.live.reach(lambda now: soak.live.run.checkpoints.exists())
    costs, memory = defaultdict(list), []
    for method, *arguments in faults:
        soak.whole()
        soak.neighbour.keep_going()
        soak.check_promotions()
        time.sleep(soak.random.uniform(0, 2))
        steps, began = soak.whole()["steps"], time.monotonic()
        getattr(soak, method)(*arguments)
        soak.whole()
        soak.live.reach(lambda now, steps=steps: now["steps"] > steps)
        name = " ".join([method, *arguments])
        costs[name].append(round(time.monotonic() - began))
        memory.append(soak.megabytes())
        print(len(memory), name, costs[name][-1], "s", memory[-1], "MB", flush=True)
    soak.neighbour.keep_going()
    neighbour = soak.neighbour.outcome()
    soak.neighbour.stop()
    soak.check_promotions()
    if only:
        return {"seconds_until_whole_and_past_the_same_step": costs, "neighbour": neighbour}
    records = int(soak.live.status()["records"] / 0.8)
    soak.live.process.terminate()
    soak.live.process.wait()
    soak.train(records=records)
    soaked, _ = soak.finish()
    soak.check_promotions()
    client = connect(soak.site.store)
    experiment = client.get_experiment_by_name("kalah-6-4").experiment_id
    (logged,) = client.search_runs([experiment], "params.`learner.replicas` = '2'")
    versions = client.search_model_versions(f"run_id = '{logged.info.run_id}'")
    assert len(versions) == soaked["promotions"]
    points = client.get_metric_history(logged.info.run_id, "games")
    assert len(points) == len(soak.live.events("metrics"))
    print(soaked, neighbour, flush=True)
    soak.train("undisturbed", records=records)
    undisturbed, calm_memory = soak.finish()
    return {
        "faults": len(faults),
        "seconds_until_whole_and_past_the_same_step": costs,
        "megabytes_by_ten_faults": [statistics.median(part) for part in np.array_split(memory, 5)],
        "soaked": soaked,
        "neighbour": neighbour,
        "undisturbed": undisturbed | {"megabytes_every_ten_seconds": calm_memory},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", help="these methods of Soak, and no comparison after")
    options = parser.parse_args()
    if reason := hosts.obstacle():
        sys.exit(reason)
    options.folder.mkdir(parents=True)
    with hosts.site(options.folder.absolute()) as site, redirect_stdout(sys.stderr):
        found = run(Soak(site, options.seed), options.only)
    print(json.dumps(found, default=float))


if __name__ == "__main__":
    main()
