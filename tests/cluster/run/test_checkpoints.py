"""Checkpoints that write only the buffer's new records, against a plain list of those records."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_buffer import buffer, held, records

from cluster.run.checkpoints import Checkpoint, load_checkpoint, save_checkpoint


class Run:
    """A buffer of records numbered from 0, and the folder that it is saved in."""

    def __init__(self, folder, capacity=10):
        self.folder, self.ring, self.stored, self._made = folder, buffer(capacity), 0, 0
        self.warnings = []

    def play(self, count):
        numbers = range(self._made, self._made + count)
        self.ring.add(object(), records(numbers))
        self._made += count
        return list(numbers)

    def save(self):
        self.stored = save_checkpoint(self.folder, Checkpoint({}, self.ring.state(self.stored), {}))

    def resume(self, capacity=10):
        saved = load_checkpoint(self.folder, self.warnings.append)
        self.ring, self.stored = buffer(capacity), saved.stored if saved else 0
        if saved and saved.buffer:
            self.ring.restore(saved.buffer)
        return held(self.ring)

    def segments(self):
        return sorted((self.folder / "records").iterdir())


@given(
    st.lists(
        st.tuples(st.sampled_from(["play", "save", "resume", "empty"]), st.integers(1, 15)),
        max_size=14,
    )
)
def test_whatever_happens_a_resumed_buffer_is_the_one_that_was_saved(events):
    with tempfile.TemporaryDirectory() as folder:
        run, capacity, kept, saved = Run(Path(folder)), 10, [], []
        for event, number in [*events, ("resume", 15)]:
            if event == "play":
                kept = (kept + run.play(number))[-capacity:]
            elif event == "save":
                run.save()
                saved = kept
            elif event == "empty":  # As after a loss that is NaN.
                run.ring, run.stored, kept = buffer(capacity), 0, []
            else:
                capacity, kept = number, saved[-number:]
                assert run.resume(capacity) == kept and not run.warnings


def test_only_new_records_are_written_and_overwritten_ones_are_deleted(tmp_path):
    run = Run(tmp_path)
    for _ in range(20):
        run.play(3)
        run.save()
        with np.load(run.segments()[-1]) as newest:
            assert len(newest["records"]) == 3
    assert len(run.segments()) == 5 and run.resume() == list(range(50, 60))


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"PK")])
def test_a_damaged_segment_costs_only_its_records_and_only_once(tmp_path, damage):
    run = Run(tmp_path)
    for _ in range(3):
        run.play(3)
        run.save()
    damage(run.segments()[1])
    assert run.resume() == [0, 1, 2, 6, 7, 8] and "lacks 3 records" in run.warnings.pop()
    run.save()
    assert run.resume() == [0, 1, 2, 6, 7, 8] and not run.warnings


def test_a_checkpoint_of_format_1_opens_whole_and_is_carried_on(tmp_path):
    shutil.copy(
        Path(__file__).parents[2] / "data/checkpoint_format_1.npz", tmp_path / "00000001.npz"
    )
    saved = load_checkpoint(tmp_path, pytest.fail)
    assert (saved.learner["steps"], saved.counters, saved.buffer["drawn"]) == (7, {"games": 2}, 3)
    run = Run(tmp_path)
    assert run.resume() == list(range(4, 14))
    for _ in range(3):
        run.play(1)
        run.save()
    assert run.resume() == [*range(7, 14), 0, 1, 2] and not run.warnings
