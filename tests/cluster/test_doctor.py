"""`selfplay doctor`, its arithmetic, and the sentence in which `status` names the bottleneck."""

import pytest
from command import answers, refusal
from live import shrunk

from cluster.doctor.capacity import Rates, advise, capacity
from cluster.run.config import checked
from cluster.run.progress import Counters, Progress
from cluster.runtime.placement import Node


def test_it_checks_and_times_this_machine_and_says_what_is_wrong():
    options = *shrunk({"learner.device": "cuda"}), "--seconds", 0.3
    (found,) = answers("doctor", "smoke", *options, CUDA_VISIBLE_DEVICES="")
    failed = {check["name"]: check["detail"] for check in found["checks"] if not check["passed"]}
    assert {"config", "gpu"} <= failed.keys() and "no CUDA GPU" in failed["config"]
    assert not failed.keys() & {"training", "inference", "export", "memory", "C compiler"}
    assert found["device"] == "cpu" and found["inference"].startswith("native")
    assert found["records_per_second"] > 0 and found["samples_per_second"] > 0
    assert found["bottleneck"] in ("learner", "self-play", "balanced")


def test_a_network_too_large_for_memory_is_named_and_not_timed():
    options = shrunk({"network.width": 4096, "network.blocks": 64, "learner.batch": 2**20})
    (found,) = answers("doctor", "smoke", *options)
    assert found["samples_per_second"] is None and not found["checks"][-1]["passed"]


def test_twice_the_cores_of_a_share_are_not_the_whole_cluster():
    config, nodes = checked({}, ["cluster.share.cpus=4"]), {Node(64): Rates(1000, 5000)}
    assert "up to 2.0 times the samples and 2.0 times" in advise(config, nodes)[1][1]


def test_a_bad_config_is_refused():
    assert "network.width" in refusal("doctor", "--set", "network.width=0")


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        # Eight threads, and eight workers that make 8,000 records. Each is worth 3 to 8 samples.
        (9000, ("self-play", 8000, 64_000)),
        (5000, ("balanced", 8000, 40_000)),
        (1500, ("learner", 4000, 12_000)),
    ],
)
def test_the_capacity_of_sixteen_cores_as_worked_by_hand(samples, expected):
    found = capacity(checked({}), {Node(16): Rates(records=1000, samples=samples)})
    assert (found.bottleneck, found.records, found.samples) == expected


def test_a_cluster_that_waits_for_its_learner_is_advised_replicas_and_not_cores():
    nodes = {Node(16, 0, str(number)): Rates(1000, 1000) for number in range(4)}
    _, (limit, cores, replicas, spread, gpu) = advise(checked({}), nodes)
    assert limit.startswith("The learner is the limit") and "little or nothing" in cores
    assert "learner.replicas = 4 would give up to 2.0 times" in replicas and "62.0 times" in gpu
    assert "up to 4.0 times" in spread and "learner.multi_node" in spread


@pytest.mark.parametrize(
    ("learner", "rationed", "workers", "sentence"),
    [
        (0.6, True, 0, "Self-play is the limit: the learner waits for records 60%"),
        (0.6, False, 0, "Preparing samples is the limit"),
        (0.01, False, 0.5, "The learner is the limit: workers wait for it 50%"),
        (0.01, True, 0.01, "Neither side waits"),
    ],
)
def test_status_names_the_side_that_does_not_wait(learner, rationed, workers, sentence):
    progress = Progress(Counters(), replicas=1)
    assert progress.status()["bottleneck"] is None
    for _ in range(100):
        progress.note_learner(learner, rationed)
        progress.note_workers(workers)
    progress.update_rates()
    assert progress.status()["bottleneck"].startswith(sentence)
