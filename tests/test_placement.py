import pytest
from hypothesis import given
from hypothesis import strategies as st

from cluster.config import checked
from cluster.placement import Node, check_available, plan
from common.errors import InputError

HEAD, SMALL, LARGE, GPU = Node(0, 0, "h"), Node(4, 0, "s"), Node(32, 0, "l"), Node(8, 1, "g")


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


@given(
    st.lists(st.tuples(st.integers(1, 64), st.integers(0, 4)), min_size=1, max_size=8),
    st.none() | st.integers(1, 300),
    st.sampled_from([0, 0.1, 0.5, 1]),
)
def test_no_node_is_overbooked_and_workers_are_spread(shapes, most, share):
    nodes = [Node(*shape, str(number)) for number, shape in enumerate(shapes)]
    found = plan(checked({"cluster": {"workers": most, "worker_gpus": share}}), nodes)
    idle = {}
    for node, workers in found.workers.items():
        learning = node == found.learner
        idle[node] = node.cpus - workers - learning * found.learner_cpus
        assert (
            idle[node] >= 0 and workers * share + learning * found.learner_gpus <= node.gpus + 1e-9
        )
    hired = sum(found.workers.values())
    assert hired <= (most or hired)
    if not share:
        assert hired == most or not any(idle.values())
        busiest = max(found.workers.values())
        assert all(found.workers[node] >= busiest - 1 for node in nodes if idle[node])
