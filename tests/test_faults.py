"""What befalls a run on one machine, done to real processes."""

import ipaddress
import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from command import answers, refusal, selfplay, wait_for
from live import actors, exports_load, shrunk, training

from cluster.checkpoints import load_checkpoint, save_checkpoint
from cluster.rundir import RunDirectory
from cluster.tracking import connect

COMMAND = "smoke", *shrunk({"cluster.checkpoint_seconds": 1, "learner.optimiser": "adamw"})


def last_saved(run):
    return load_checkpoint(run.checkpoints, pytest.fail)


def actor(live, role):
    return wait_for(lambda: actors(live.family(), role))[0]


def replaced(live, process):
    """Wait for a harmed actor to be gone and for the run to go on. Gives the status then."""
    wait_for(lambda: not process.is_running() or process.status() == "zombie")
    return live.goes_on()


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    """A run that has a champion and a checkpoint, and a copy of it from that time."""
    folder = tmp_path_factory.mktemp("faults")
    with training(folder, *COMMAND) as live:
        live.reach(lambda status: status["promotions"] and status["steps"] > 200)
        live.goes_on()
        live.process.suspend()
        shutil.copytree(live.run.path, folder / "copy", symlinks=True)
        live.process.resume()
        yield live, folder / "copy"


@pytest.fixture
def live(started):
    return started[0]


@pytest.fixture
def stored(started, tmp_path):
    return RunDirectory(shutil.copytree(started[1], tmp_path / "run", symlinks=True))


def test_a_local_run_stays_on_loopback(live):
    ends = []
    for member in live.family():
        with suppress(psutil.NoSuchProcess):
            ends += [end for one in member.net_connections() for end in (one.laddr, one.raddr)]
    addresses = [ipaddress.ip_address(end.ip.removeprefix("::ffff:")) for end in ends if end]
    assert addresses and all(address.is_loopback for address in addresses)


def test_a_second_train_is_refused(live):
    assert "is using this directory" in refusal("train", "--run-dir", live.run.path)


@pytest.mark.parametrize("harm", ["kill", "suspend"])
def test_a_worker_that_is_killed_or_hangs_is_replaced_and_no_job_repeats(live, harm):
    worker, before = actor(live, "Worker"), live.status()
    getattr(worker, harm)()
    status = replaced(live, worker)
    assert status["restarts"] == before["restarts"] + 1 and "worker" in status["last_error"]
    saved = wait_for(
        lambda: (one := last_saved(live.run)).counters["games"] >= status["games"] and one
    )
    # A job's id is its seed. What was counted is in the buffer, give or take the jobs in flight.
    assert saved.buffer["repeats"] == 0
    assert abs(saved.counters["records"] - saved.buffer["added"]) < 5 * 64 * 50


@pytest.mark.parametrize("role", ["Buffer", "Learner", "Gate"])
def test_an_actor_that_is_killed_returns_with_its_state(live, role):
    others = [actor(live, other) for other in {"Buffer", "Learner", "Worker"} - {role}]
    saved, (victim, before) = last_saved(live.run), (actor(live, role), live.status())
    victim.kill()
    status = replaced(live, victim)
    live.reach(lambda now: now["candidates"] > status["candidates"])
    later = last_saved(live.run)
    assert later.learner["steps"] > saved.learner["steps"]
    assert later.buffer["added"] > saved.buffer["added"]
    np.testing.assert_array_equal(later.learner["network/mean"], saved.learner["network/mean"])
    assert live.events("gate")[-1]["match"], "the gate knows its champion"
    assert live.status()["restarts"] == before["restarts"] + 1
    assert all(other.is_running() for other in others)


@pytest.mark.parametrize("role", ["Buffer", "Learner"])
def test_workers_wait_for_an_actor_that_stalls_until_it_is_replaced(live, role):
    victim, before = actor(live, role), live.goes_on()
    steady = [live.process, actor(live, "Worker")]
    memory = sum(process.memory_info().rss for process in steady)
    victim.suspend()
    found = live.reach(lambda now: now["restarts"] > before["restarts"])
    assert f"the {role.lower()}" in found["last_error"] and "in time" in found["last_error"]
    assert found["records"] - before["records"] < 3 * live.run.config().buffer.capacity
    assert sum(process.memory_info().rss for process in steady) < memory + 30e6
    replaced(live, victim)


def test_sigterm_saves_and_exits_with_0(live):
    status = live.goes_on()
    live.interrupt(signal.SIGTERM)
    assert live.run.status()["state"] == "interrupted" and exports_load(live.run)
    assert last_saved(live.run).counters["games"] == live.run.status()["games"] >= status["games"]
    assert len(list(live.run.checkpoints.iterdir())) == 2


def test_sigterm_during_start_up_exits_with_0(tmp_path):
    with training(tmp_path, *COMMAND) as live:
        wait_for(lambda: len(live.family()) > 3)
        live.process.terminate()
        assert live.process.wait(120) == 0 and "Traceback" not in live.output


def kill_while_writing(live, folder):
    deadline = time.monotonic() + 240
    while not (folder.is_dir() and any(name.endswith(".partial") for name in os.listdir(folder))):
        assert live.process.poll() is None and time.monotonic() < deadline
        time.sleep(0.0005)
    live.process.kill()
    live.process.wait()


def test_a_driver_killed_in_a_promotion_and_in_a_checkpoint_resumes(tmp_path):
    with training(tmp_path, *COMMAND) as live:
        run = live.run
        kill_while_writing(live, run.path / "promotions")
    assert answers("status", run.path)[0]["state"] == "crashed"
    with training(tmp_path, *COMMAND) as live:
        live.reach(lambda status: status["promotions"] and status["steps"])
        live.goes_on()
        kill_while_writing(live, run.checkpoints)
    assert answers("status", run.path)[0]["promotions"] == len(run.promotions())

    # The newest checkpoint is corrupt as well, and the config has changed.
    sorted(run.checkpoints.glob("0*.npz"))[-1].write_bytes(b"PK")
    assert "network.width" in refusal("train", "smoke", "--run-dir", run.path)
    with np.load(sorted(run.checkpoints.glob("0*.npz"))[-2]) as older:
        steps, mean = int(older["learner/steps"]), older["learner/network/mean"]
    with training(tmp_path, *COMMAND, "--set", "learner.batch=128") as live:
        live.goes_on()
        live.interrupt()
    assert "is damaged" in live.output and f"at step {steps:,}" in live.output
    assert live.events("start")[-1]["changes"] == {"learner.batch": [256, 128]}
    np.testing.assert_array_equal(last_saved(run).learner["network/mean"], mean)
    assert exports_load(run) and not list(run.path.rglob("*.partial"))
    client = connect(f"sqlite:///{tmp_path}/mlflow.db")
    assert len(client.search_runs([client.get_experiment_by_name("kalah-6-4").experiment_id])) == 1


def test_nan_from_bad_records_is_retried_and_the_run_ends_at_its_records(tmp_path, stored, kalah):
    saved = last_saved(stored)
    saved.buffer["records"].view(kalah.record)["value"] = np.nan
    save_checkpoint(stored.checkpoints, saved)
    budget = saved.counters["records"] + 60_000
    with training(tmp_path, *COMMAND, "--set", f"records={budget}") as live:
        assert live.process.wait(240) == 0
    assert live.output.count("the loss became NaN") == 1 and exports_load(stored)
    later = last_saved(stored)
    assert later.counters["steps"] > saved.counters["steps"] and later.counters["records"] >= budget
    assert np.isfinite(later.buffer["records"].view(kalah.record)["value"]).all()
    assert "already has" in selfplay("train", "--run-dir", stored.path).stdout


def test_nan_that_comes_back_stops_the_run(tmp_path, stored):
    saved, promoted = last_saved(stored), stored.promotions()
    for name in saved.learner:
        if name.endswith("exp_avg_sq"):
            saved.learner[name][...] = -1  # Adam takes its square root.
    save_checkpoint(stored.checkpoints, saved)
    with training(tmp_path, *COMMAND, "--set", "gate.interval_seconds=600") as live:
        assert live.process.wait(240) == 1
    assert "error: the loss became NaN 4 times" in live.output and "Traceback" not in live.output
    assert stored.promotions() == promoted and "NaN" in stored.status()["last_error"]
    assert last_saved(stored).learner["steps"] == saved.learner["steps"]


@pytest.fixture
def small_disk(tmp_path):
    """A folder on a file system of 30 MB, which lasts as long as the process that mounts it."""
    (folder := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=30m none "$0" && echo mounted && exec cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder]
    if not shutil.which("unshare"):
        pytest.skip("needs unshare (util-linux)")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("mount namespaces are not allowed")
        yield Path(f"/proc/{holder.pid}/root{folder}")


def test_a_full_disk_stops_the_run_and_leaves_it_whole(tmp_path, stored, small_disk):
    run = RunDirectory(shutil.copytree(stored.path, small_disk / "run", symlinks=True))
    with training(tmp_path, *COMMAND, run_dir=run.path) as live:
        live.reach(lambda status: status["state"] == "training")
        with pytest.raises(OSError, match="No space"):
            (small_disk / "filler").write_bytes(bytes(30 * 2**20))
        assert live.process.wait(240) == 1
    assert "No space left on device" in live.output and "Traceback" not in live.output
    assert run.status()["state"] == "failed" and "No space" in run.status()["last_error"]
    assert last_saved(run).counters["steps"] and exports_load(run)
