from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cluster.run.config import checked
from cluster.runtime.placement import Node, check_available, divide, plan
from selfplay_common.errors import InputError

HEAD, SMALL, LARGE, GPU = Node(0, 0, "h"), Node(4, 0, "s"), Node(32, 0, "l"), Node(8, 1, "g")
SPREAD = "learner.multi_node=true"


@pytest.mark.parametrize(
    ("node", "overrides", "threads", "cpus", "gpus", "workers"),
    [
        (Node(1), [], 1, 0, 0, 1),
        (Node(2), [], 2, 1, 0, 1),
        (Node(32), [], 8, 8, 0, 24),
        (Node(2), ["cluster.workers=2"], 2, 0, 0, 2),
        (Node(16, 1), [], 1, 2, 1, 14),
        (Node(16, 1), ["cluster.worker_gpus=0.25"], 1, 2, 0.25, 3),
    ],
)
def test_the_plan_fits_one_machine(node, overrides, threads, cpus, gpus, workers):
    found = plan(checked({}, overrides), [node])
    assert (found.threads, found.learner_cpus, found.learner_gpus) == (threads, cpus, gpus)
    assert found.workers == {node: workers}


@pytest.mark.parametrize(
    ("node", "overrides", "workers"),
    [
        (Node(1), [], [1, 1, 1]),
        (Node(2), [], [1, 2, 2]),
        (Node(32), [], [24, 27, 32]),
        (Node(32), ["cluster.share.cpus=8"], [4, 6, 8]),
        (Node(32), ["cluster.workers=3"], [3, 3, 3]),
        (Node(16, 1), [], [14, 14, 14]),
    ],
)
def test_workers_borrow_only_cores_that_the_run_holds_for_a_learner_on_the_cpu(
    node, overrides, workers
):
    found = plan(checked({}, overrides), [node])
    assert [found.workers_with(share)[node] for share in (0, 0.3, 1)] == workers


def test_the_learner_takes_a_gpu_or_else_the_most_threads_and_stays_among_equals():
    config, twin = checked({}), Node(16, 0, "t")
    assert plan(config, [HEAD, LARGE, GPU], LARGE).learner == GPU
    assert plan(checked({}, ["learner.device=cpu"]), [SMALL, LARGE, GPU]).learner == LARGE
    assert plan(config, [LARGE, twin], twin).learner == twin


def test_a_learner_that_needs_cuda_waits_for_it():
    config = checked({}, ["learner.device=cuda"])
    assert plan(config, [HEAD, LARGE]).learner is None
    with pytest.raises(InputError, match="no CUDA GPU"):
        check_available(config, [HEAD, LARGE])


def test_every_gpu_of_one_node_gets_a_replica_and_those_of_others_only_if_asked():
    nodes = [GPU, Node(16, 4, "four"), LARGE]
    assert plan(checked({}), nodes, GPU).gpus == {nodes[1]: 4}
    assert plan(checked({}, ["learner.replicas=5"]), nodes).replicas == (nodes[1],) * 4
    assert Counter(plan(checked({}, [SPREAD]), nodes).replicas) == {GPU: 1, nodes[1]: 4}
    for override in ("cluster.share.gpus=2", "learner.replicas=2"):
        assert plan(checked({}, [override]), nodes).replicas == (nodes[1],) * 2


@pytest.mark.parametrize(("gpus", "share", "workers"), [(2, 1, 1), (4, 0.5, 7)])
def test_workers_that_use_gpus_leave_the_learner_one_replica(gpus, share, workers):
    found = plan(checked({"cluster": {"worker_gpus": share}}), [Node(32, gpus)])
    assert (len(found.replicas), sum(found.workers.values())) == (1, workers)


@given(st.integers(1, 40), st.none() | st.integers(1, 40), st.none() | st.integers(1, 12))
def test_a_plan_keeps_its_threads_on_the_cores_that_it_reserves(cpus, workers, threads):
    config = checked({"cluster": {"workers": workers, "learner_threads": threads}})
    wanted = plan(config, [Node(cpus)])
    assert divide(config, wanted.cpus, wanted.gpus) == wanted


def test_replicas_on_cpus_go_where_each_has_most_threads():
    config, twin = checked({}, ["learner.replicas=2", SPREAD]), Node(4, 0, "t")
    assert plan(config, [SMALL, twin]).replicas == (SMALL, twin)
    assert plan(config, [SMALL, LARGE]).replicas == (LARGE, LARGE)


NODES = st.lists(st.tuples(st.integers(1, 64), st.integers(0, 4)), min_size=1, max_size=8).map(
    lambda shapes: [Node(*shape, str(n), f"node-{n}") for n, shape in enumerate(shapes)]
)
LEARNERS = st.fixed_dictionaries(
    {"replicas": st.none() | st.integers(1, 6), "multi_node": st.booleans()}
)
SHARES = st.fixed_dictionaries(
    {}, optional={"cpus": st.integers(1, 300), "gpus": st.integers(0, 9)}
)


@given(NODES, LEARNERS, SHARES)
def test_replicas_leave_loopback_only_if_asked_to_spread_and_then_stay_put(nodes, learner, share):
    config = checked({"cluster": {"share": share}, "learner": learner})
    found = plan(config, nodes)
    addresses = {found.replica_address(node) for node in found.replicas}
    if len(set(found.replicas)) == 1:
        assert addresses == {"127.0.0.1"}
    else:
        assert learner["multi_node"] and addresses == {node.address for node in found.replicas}
    cpus, gpus = {node: node.cpus for node in nodes}, {node: node.gpus for node in nodes}
    assert Counter(divide(config, cpus, gpus, found.replicas).replicas) == Counter(found.replicas)


@given(NODES, st.none() | st.integers(1, 300), st.sampled_from([0, 0.1, 0.5, 1]), LEARNERS, SHARES)
def test_no_node_or_share_is_overbooked_and_workers_are_spread(nodes, most, part, learner, share):
    cluster = {"workers": most, "worker_gpus": part, "share": share}
    found = plan(checked({"cluster": cluster, "learner": learner}), nodes)
    for node, workers in found.workers.items():
        assert workers <= found.cpus[node] <= node.cpus
        gpus = workers * part + found.replicas.count(node) * found.learner_gpus
        assert gpus - 1e-9 <= found.gpus[node] <= node.gpus
    hired, cpus = sum(found.workers.values()), sum(found.cpus.values())
    assert hired <= (most or hired) and hired + found.learner_cpus == cpus
    assert cpus <= share.get("cpus", cpus) and sum(found.gpus.values()) <= share.get("gpus", 99)
    if not part:
        roomy = [node for node in nodes if found.cpus[node] < node.cpus]
        assert hired and (hired == most or cpus == share.get("cpus") or not roomy)
        assert all(found.workers[node] >= max(found.workers.values()) - 1 for node in roomy)
