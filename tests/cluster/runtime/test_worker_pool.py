import pytest

from cluster.run.config import checked
from cluster.run.progress import Counters, Progress
from cluster.runtime.actors.learner import LearnerReport
from cluster.runtime.driver.worker_pool import WorkerPool


def borrowed_after(*waits, rationed=True):
    """Each wait is the share of one second in which the learner had no batch."""
    pool = WorkerPool(
        checked({}), invocation=1, actors=None, progress=Progress(Counters()), past=[]
    )
    for waited in waits:
        pool.hear(LearnerReport(1, 256, {}, 1, waited, 1 - waited, rationed=rationed), None)
    return pool.borrowed


def test_workers_borrow_the_share_of_the_learners_cores_that_it_leaves_idle():
    assert borrowed_after(*[0.5] * 45) == pytest.approx(0.5)
    assert borrowed_after(*[0.5] * 45, *[0.4] * 45) == pytest.approx(0.7)
    assert borrowed_after(*[0.5] * 45, *[0.0] * 90) == pytest.approx(0.5)


def test_a_brief_or_slight_wait_borrows_nothing_and_nor_does_one_for_slow_samples():
    assert not borrowed_after(*[1.0] * 10, *[0.0] * 80)
    assert not borrowed_after(*[0.2] * 450)
    assert not borrowed_after(*[0.9] * 450, rationed=False)
