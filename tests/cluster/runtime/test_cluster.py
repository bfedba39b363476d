"""One run of the `cluster` preset on real Ray nodes and a real MLflow server, through its faults.

The tests share that run, and follow each other in this order.
"""

import json
import sys
import time
from contextlib import ExitStack
from types import SimpleNamespace

import hosts
import pytest
from command import SELFPLAY, wait_for
from live import GAME, PLAYING, TRAINED, actors, exports_load, shrunk

from cluster.run.checkpoints import load_checkpoint
from cluster.runtime.inspection import find_problem
from cluster.tracking.store import connect

WEIGHTS_SECONDS = 2
COMMAND = (
    "cluster",
    *shrunk(
        PLAYING
        | {
            "network.width": 128,
            "gate.interval_seconds": 4,
            "cluster.learner_threads": 2,
            "cluster.checkpoint_seconds": 2,
            "cluster.weights_seconds": WEIGHTS_SECONDS,
        }
    ),
)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, kalah):
    if reason := hosts.obstacle():
        pytest.skip(reason)
    kalah.warm_up()
    with hosts.site(tmp_path_factory.mktemp("cluster")) as site, ExitStack() as runs:
        first, second = site.host(), site.host()
        site.start_head()
        site.join(first, cpus=2)
        live = runs.enter_context(site.training(*COMMAND))
        live.reach(lambda status: machine(status, first).get("state") == "ready")
        site.join(second, cpus=3)
        live.reach(lambda status: machine(status, second).get("workers") == 3)
        yield SimpleNamespace(site=site, first=first, second=second, live=live, runs=runs)


def machine(status, host):
    return next((one for one in status["machines"] if one["address"] == host.address), {})


def mirrored(site, live):
    """Wait until the server has what the journal holds now. Gives a client, and its runs."""
    wait_for(lambda: site.tracker.listens(5000))
    size = (live.run.path / "journal.jsonl").stat().st_size
    client = connect(site.store)

    def caught_up():
        experiment = client.get_experiment_by_name(TRAINED.name)
        runs = client.search_runs([experiment.experiment_id]) if experiment else []
        return any(int(run.data.tags.get("selfplay.offset", 0)) >= size for run in runs) and runs

    return client, wait_for(caught_up)


def test_a_node_that_joins_builds_its_own_table_and_is_put_to_work(cluster):
    status = cluster.live.goes_on()
    assert status["nodes"] == 3 and status["restarts"] == 0
    assert len(actors(cluster.second.processes(), "Worker")) == 3
    assert actors(cluster.first.processes(), "Learner")
    assert actors(cluster.site.head.processes(), "Buffer")
    tables = [any(host.cache.glob("*.table")) for host in (cluster.first, cluster.second)]
    assert tables == [GAME == "kalah"] * 2


@pytest.mark.long
def test_weights_cross_the_network_once_a_node_and_version(cluster):
    live, host = cluster.live, cluster.second
    live.reach(lambda status: status["promotions"])
    size = (live.run.champion / TRAINED.weights_file).stat().st_size
    began, before, then = time.monotonic(), host.received_bytes(), live.status()
    live.reach(lambda now: now["games"] > then["games"] + 60 * 64 and time.monotonic() > began + 8)
    received, versions = (
        host.received_bytes() - before,
        (time.monotonic() - began) / WEIGHTS_SECONDS,
    )
    # Its three workers would otherwise take three copies or more. Past champions come once too.
    assert size < received < size * (1.2 * versions + 2 + min(live.status()["promotions"], 4))


@pytest.mark.long
def test_a_node_without_a_dependency_is_named_and_the_rest_go_on(cluster):
    broken = cluster.site.host()
    (broken.home / "sitecustomize.py").write_text("import sys; sys.modules['numba'] = None")
    cluster.site.join(broken, cpus=1, PYTHONPATH=str(broken.home))
    status = cluster.live.reach(lambda status: "unfit" in machine(status, broken).get("state", ""))
    assert f"node {broken.address} cannot be used" in status["last_error"]
    assert "lacks the package numba" in status["last_error"] in cluster.live.output
    broken.kill()
    assert cluster.live.goes_on()["workers"] == 3


def test_another_python_is_named():
    assert find_problem(sys.version_info[:2]) is None
    assert "the driver runs 3.9" in find_problem((3, 9))


def test_a_wrong_token_is_refused(cluster):
    site = cluster.site
    command = *SELFPLAY, "train", "smoke", "--address", site.address
    done = site.head.run(*command, RAY_AUTH_TOKEN="0" * 64)
    assert done.returncode and "RAY_AUTH_TOKEN" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.long
def test_training_goes_on_while_mlflow_is_down_or_silent(cluster):
    site, live = cluster.site, cluster.live
    assert "waits in the run directory" in live.output
    site.start_mlflow()
    mirrored(site, live)
    for process in site.tracker.processes():
        process.suspend()  # It accepts and never answers, through the next three tests.
    assert live.goes_on()["state"] == "training"


@pytest.mark.long
def test_when_the_learners_node_dies_the_rest_go_on_and_a_useless_gpu_is_named(cluster):
    live, first, second = cluster.live, cluster.first, cluster.second
    saved = load_checkpoint(live.run.checkpoints, pytest.fail).counters["steps"]
    first.kill()
    live.reach(lambda status: "learner" in machine(status, second)["roles"])
    assert live.goes_on()["steps"] > saved
    assert f"node {first.address} was lost" in [event["cause"] for event in live.events("fault")]
    cluster.site.join(first, cpus=4, gpus=1, CUDA_VISIBLE_DEVICES="99")
    live.reach(lambda status: f"without the GPUs of {first.address}: " in status["last_error"])
    # It has the two cores that it would have had if no GPU had been reported.
    live.reach(lambda status: status["workers"] == 5 and status["learner"] == "cpu")
    assert live.goes_on()["steps"] > saved


@pytest.mark.long
def test_when_a_link_is_cut_the_rest_go_on(cluster):
    live, nodes = cluster.live, (cluster.first, cluster.second)
    other, learners = sorted(nodes, key=lambda host: len(actors(host.processes(), "Learner")))
    with learners.cut_off():
        live.reach(lambda status: "learner" in machine(status, other)["roles"])
        assert live.goes_on()["nodes"] == 2
        learners.kill()
    cluster.site.join(learners, cpus=1)
    assert live.reach(lambda status: machine(status, learners).get("workers"))["nodes"] == 3


@pytest.mark.long
def test_without_its_head_a_run_stops_and_then_resumes_as_the_same_mlflow_run(cluster):
    site, live = cluster.site, cluster.live
    for process in set(site.head.processes()) - set(live.family()):
        process.kill()
    assert live.process.wait(240) == 1
    wait_for(lambda: "the same command resumes" in live.output)
    status = json.loads(site.head.run(*SELFPLAY, "status", live.run.path, "--json").stdout)
    assert status["state"] in ("crashed", "failed") and "Traceback" not in live.output
    saved, promoted = load_checkpoint(live.run.checkpoints, pytest.fail), live.run.promotions()

    for process in site.tracker.processes():
        process.resume()
    for host in (site.head, cluster.first, cluster.second):
        host.kill()
    site.start_head()
    site.join(cluster.first, cpus=2)
    live = cluster.live = cluster.runs.enter_context(site.training(*COMMAND))
    assert live.goes_on()["steps"] > saved.counters["steps"]
    mirrored(site, live)
    live.process.terminate()
    assert live.process.wait(120) == 0
    assert f"at step {saved.counters['steps']:,}" in live.output
    assert live.run.promotions()[: len(promoted)] == promoted and exports_load(live.run)


@pytest.mark.long
def test_every_metric_and_promotion_reached_mlflow_once(cluster):
    site, live = cluster.site, cluster.live
    client, (run,) = mirrored(site, live)
    points = client.get_metric_history(run.info.run_id, "games")
    assert sorted(point.value for point in points) == sorted(
        event["values"]["games"] for event in live.events("metrics")
    )
    versions = client.search_model_versions()
    assert sorted(int(one.tags["promotion"]) for one in versions) == live.run.promotions()
    assert run.info.artifact_uri.startswith("mlflow-artifacts:")
    fetched = site.head.home / "fetched.bin"
    site.head.run(*SELFPLAY, "convert", f"models:/{TRAINED.name}@champion", fetched)
    assert fetched.read_bytes() == (live.run.champion / TRAINED.weights_file).read_bytes()
