import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from actors.buffer import BufferSettings, ReplayBuffer

RECORD = np.dtype([("number", "i4"), ("flag", "?")])


def records(numbers):
    return np.array([(number, True) for number in numbers], RECORD)


def buffer(capacity=10, ration=1000):
    return ReplayBuffer(BufferSettings(capacity=capacity, samples_per_record=ration), RECORD, [0])


def held(ring):
    return ring.state()["records"].view(RECORD)["number"].ravel().tolist()


@given(st.integers(1, 12), st.lists(st.integers(0, 30), max_size=8), st.integers(1, 20))
def test_the_newest_records_are_kept_and_survive_a_restore(capacity, sizes, new_capacity):
    ring, added = buffer(capacity), []
    for job, size in enumerate(sizes):
        numbers = range(len(added), len(added) + size)
        ring.add(job, records(numbers))
        added += numbers
    assert held(ring) == added[-capacity:]
    restored = buffer(new_capacity)
    restored.restore(ring.state())
    restored.add("next", records([-1]))
    assert held(restored) == [*added[-capacity:], -1][-new_capacity:]
    assert restored.added == len(added) + 1


def test_samples_are_uniform_over_what_is_held():
    ring = buffer()
    ring.add(1, records(range(1, 5)))
    counts = np.bincount(ring.sample(4000)["number"])
    assert counts[0] == 0 and (np.abs(counts[1:] - 1000) < 100).all()


def test_a_job_that_is_delivered_twice_counts_once():
    ring = buffer()
    assert ring.add((1, 1), records([1, 2])) and not ring.add((1, 1), records([1, 2]))
    assert ring.added == 2


def test_the_learner_is_rationed_by_new_records():
    ring = buffer(ration=2)
    assert ring.sample(1) is None
    ring.add(1, records(range(5)))
    assert len(ring.sample(8)) == 8 and ring.sample(8) is None
    ring.add(2, records(range(3)))
    assert len(ring.sample(8)) == 8
