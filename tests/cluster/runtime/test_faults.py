"""What befalls a run on one machine, done to real processes.

The slowest faults are in test_long_faults.py. SELFPLAY_TEST_GAME=backgammon runs
both, and test_cluster.py, on that game.
"""

import ipaddress
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from command import refusal, selfplay, wait_for
from live import PLAYING, TRAINED, actors, exports_load, shrunk, training

from cluster.run.checkpoints import load_checkpoint, save_checkpoint
from cluster.run.directory import RunDirectory
from selfplay_common.machine import cores

COMMAND = (
    "smoke",
    *shrunk(PLAYING | {"cluster.checkpoint_seconds": 1, "learner.optimiser": "adamw"}),
)
REPLICAS = min(cores(), 2)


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
    with training(folder, *COMMAND, "--set", f"learner.replicas={REPLICAS}") as live:
        live.reach(lambda status: status["promotions"] and status["steps"] > 200)
        live.goes_on()
        with live.frozen():
            shutil.copytree(live.run.path, folder / "copy", symlinks=True)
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


def test_weights_and_records_do_not_pass_through_the_driver(live):
    """Ray hands over a large value in shared memory, which counts towards all who touch it."""

    def shared_kilobytes(process):
        lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("RssShmem"))

    assert shared_kilobytes(live.process) == 0 < shared_kilobytes(actor(live, "Storage"))


def test_a_second_train_is_refused(live):
    assert "is using this directory" in refusal("train", "--run-dir", live.run.path)


def test_a_worker_that_is_killed_is_replaced_and_no_job_repeats(live):
    worker, before = actor(live, "Worker"), live.status()
    worker.kill()
    status = replaced(live, worker)
    assert status["restarts"] == before["restarts"] + 1 and "worker" in status["last_error"]
    saved = wait_for(
        lambda: (one := last_saved(live.run)).counters["games"] >= status["games"] and one
    )
    # A job's id is its seed. What was counted is in the buffer, give or take the jobs in flight.
    assert saved.buffer["repeats"] == 0
    assert abs(saved.counters["records"] - saved.buffer["added"]) < 5 * 64 * 50


@pytest.mark.parametrize("role", ["Buffer", "Learner", "Gate", "Storage"])
def test_an_actor_that_is_killed_returns_with_its_state(live, role):
    others = [actor(live, other) for other in {"Buffer", "Learner", "Worker"} - {role}]
    saved, (victim, before) = last_saved(live.run), (actor(live, role), live.status())
    victim.kill()
    status = replaced(live, victim)
    live.reach(lambda now: now["candidates"] > status["candidates"])
    later = last_saved(live.run)
    assert later.learner["steps"] > saved.learner["steps"]
    # An empty buffer would have missed all that came before the fault.
    assert later.counters["records"] - later.buffer["added"] < before["records"] / 2
    np.testing.assert_array_equal(later.learner["network/mean"], saved.learner["network/mean"])
    assert live.events("gate")[-1]["match"], "the gate knows its champion"
    assert live.status()["restarts"] == before["restarts"] + 1
    assert all(other.is_running() for other in others)
    assert len(actors(live.family(), "Learner")) == live.status()["replicas"] == REPLICAS


@pytest.mark.long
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
    assert len(list(live.run.checkpoints.glob("*.npz"))) == 2


def test_a_closed_terminal_silences_the_display_and_no_more():
    master, terminal = os.openpty()
    script = "from cluster.display import Display; input(); Display().say('a'); Display().warn('b')"
    streams = {"stdin": subprocess.PIPE, "stdout": terminal, "stderr": terminal}
    with subprocess.Popen([sys.executable, "-c", script], **streams) as process:
        os.close(master)
        os.close(terminal)
        process.communicate(b"\n")
    assert process.returncode == 0


def test_sigterm_during_start_up_exits_with_0(tmp_path):
    with training(tmp_path, *COMMAND) as live:
        wait_for(lambda: len(live.family()) > 3)
        live.process.terminate()
        assert live.process.wait(120) == 0 and "Traceback" not in live.output


@pytest.mark.long
def test_nan_from_bad_records_is_retried_and_the_run_ends_at_its_records(tmp_path, stored):
    saved = last_saved(stored)
    saved.buffer["records"].view(TRAINED.record)["value"] = np.nan
    save_checkpoint(stored.checkpoints, saved)
    budget = saved.counters["records"] + 60_000
    with training(tmp_path, *COMMAND, "--set", f"records={budget}") as live:
        assert live.process.wait(240) == 0
    assert live.output.count("the loss became NaN") == 1 and exports_load(stored)
    later = last_saved(stored)
    assert later.counters["steps"] > saved.counters["steps"] and later.counters["records"] >= budget
    assert np.isfinite(later.buffer["records"].view(TRAINED.record)["value"]).all()
    assert "already has" in selfplay("train", "--run-dir", stored.path).stdout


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


@pytest.mark.long
def test_a_full_disk_stops_the_run_and_leaves_it_whole(tmp_path, stored, small_disk):
    run = RunDirectory(shutil.copytree(stored.path, small_disk / "run", symlinks=True))
    with training(tmp_path, *COMMAND, run_dir=run.path) as live:
        live.reach(lambda status: status["state"] == "training")

        def failed_when_topped_up():
            # A write that is under way can succeed, and then free an old checkpoint's room.
            with (small_disk / "filler").open("ab", buffering=0) as filler, suppress(OSError):
                while True:
                    filler.write(bytes(2**20))
            return live.process.poll() is not None

        wait_for(failed_when_topped_up)
        assert live.process.wait(240) == 1
    assert "No space left on device" in live.output and "Traceback" not in live.output
    assert run.status()["state"] == "failed" and "No space" in run.status()["last_error"]
    assert last_saved(run).counters["steps"] and exports_load(run)
