"""The faults that take too long for the usual tests."""

import os
import time

import numpy as np
import pytest
import test_faults
from command import answers, refusal, wait_for
from live import TRAINED, exports_load, training
from test_faults import COMMAND, actor, last_saved, replaced

from cluster.run.checkpoints import save_checkpoint
from cluster.tracking.store import connect

pytestmark = pytest.mark.long
started, stored = test_faults.started, test_faults.stored


def test_a_worker_and_a_gate_that_hang_are_replaced(tmp_path):
    with training(tmp_path, *COMMAND, "--set", "cluster.timeout_seconds=45") as live:
        live.reach(lambda status: status["promotions"])
        for victim in (victims := [actor(live, "Worker"), actor(live, "Gate")]):
            victim.suspend()
        status = [replaced(live, victim) for victim in victims][-1]
        live.reach(lambda now: now["candidates"] > status["candidates"])
        assert ["in time" in event["cause"] for event in live.events("fault")] == [True, True]
        assert last_saved(live.run).buffer["repeats"] == 0


def test_an_actor_that_can_never_start_stops_the_run(tmp_path):
    with training(tmp_path, *COMMAND) as live:
        live.reach(lambda status: status["steps"])
        for _ in range(5):
            (victim := actor(live, "Learner")).kill()
            wait_for(lambda victim=victim: not victim.is_running())
        assert live.process.wait(240) == 1
    assert "the learner" in live.output and "5 times in a row" in live.output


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

    narrower = *COMMAND, "--set", "network.width=16", "--run-dir", run.path
    assert "network.width" in refusal("train", *narrower)

    # The newest checkpoint is corrupt as well, and the config has changed.
    sorted(run.checkpoints.glob("0*.npz"))[-1].write_bytes(b"PK")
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
    assert len(client.search_runs([client.get_experiment_by_name(TRAINED.name).experiment_id])) == 1


def test_nan_that_comes_back_stops_the_run(tmp_path, stored):
    saved = last_saved(stored)
    for name in saved.learner:
        if name.endswith("exp_avg_sq"):
            saved.learner[name][...] = -1  # Adam takes its square root.
    save_checkpoint(stored.checkpoints, saved)
    with training(tmp_path, *COMMAND, "--set", "gate.interval_seconds=600") as live:
        assert live.process.wait(240) == 1
    assert "error: the loss became NaN 4 times" in live.output and "Traceback" not in live.output
    # The gate may have judged the checkpoint's own weights meanwhile, but none from a later step.
    latest = stored.promotion_facts(stored.promotions()[-1])["steps"]
    assert latest <= saved.learner["steps"] and exports_load(stored)
    assert "NaN" in stored.status()["last_error"]
    assert last_saved(stored).learner["steps"] == saved.learner["steps"]
