import time

import pytest

from cluster.run.schedule import Schedule


@pytest.mark.parametrize("earlier", [0, 600, 6000])
def test_a_resumed_run_goes_on_from_where_one_run_of_the_whole_length_would_be(earlier):
    schedule = Schedule(time.monotonic(), 6000)
    schedule.begin_training(earlier)
    done, pace = schedule.progress(0)
    assert done == pytest.approx(earlier / (earlier + 6000), abs=0.01)
    assert done + pace * schedule.training_left == pytest.approx(1, abs=0.001)


def test_a_budget_of_work_that_is_further_spent_sets_the_progress():
    assert Schedule(time.monotonic(), 6000).progress(0.4) == (0.4, 0)
