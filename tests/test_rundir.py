import json
import shutil

import numpy as np
import pytest

from cluster.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from cluster.config import checked
from cluster.rundir import RunDirectory
from common.errors import InputError

FACTS = {"steps": 10, "score": 0.5}


@pytest.fixture
def run(tmp_path):
    run = RunDirectory(tmp_path / "run")
    with run.claimed():
        run.begin(checked({}))
        yield run


def events(run, kind):
    return [event for event, _ in run.journal.read() if event["kind"] == kind]


def save(run, games):
    save_checkpoint(run.checkpoints, Checkpoint({"w": np.full(5000, games)}, {}, {"games": games}))


def test_a_second_trainer_is_refused(run):
    with (
        pytest.raises(InputError, match="is using this directory"),
        RunDirectory(run.path).claimed(),
    ):
        pass


def test_a_safe_change_is_recorded_and_another_network_is_refused(run):
    run.begin(checked({"learner": {"batch": 7}}))
    assert (
        events(run, "start")[-1]["changes"]["learner.batch"][1] == 7 == run.config().learner.batch
    )
    for override in ("network.width=24", "kalah.stones=3"):
        with pytest.raises(InputError, match=override.split("=")[0]):
            run.changes(checked({}, [override]))


def test_a_promotion_cut_short_after_its_files_is_finished_on_resume(run):
    run.promote({"weights": b"first"}, FACTS)
    run.promotion(2).mkdir()
    (run.promotion(2) / "weights").write_bytes(b"second")
    (run.promotion(2) / "promotion.json").write_text(json.dumps({"number": 2, **FACTS}))
    (run.path / "promotions" / ".0003.partial").mkdir()
    with (run.path / "journal.jsonl").open("a") as file:
        file.write('{"kind": "metr')
    assert (run.champion / "weights").read_bytes() == b"first"
    run.begin(checked({}))
    assert (run.champion / "weights").read_bytes() == b"second"
    assert [event["number"] for event in events(run, "promotion")] == [1, 2]
    assert len(events(run, "start")) == 2 and not list(run.path.rglob("*.partial"))


def test_a_copied_run_gets_its_own_id_and_a_moved_one_does_not(run, tmp_path):
    run.promote({"weights": b"first"}, FACTS)
    copy = RunDirectory(shutil.copytree(run.path, tmp_path / "copy"))
    copied = copy.begin(checked({}))["id"]
    copy.promote({"weights": b"second"}, FACTS)
    assert (
        copied != run.description()["id"] and (copy.champion / "weights").read_bytes() == b"second"
    )
    assert RunDirectory(copy.path.rename(tmp_path / "moved")).begin(checked({}))["id"] == copied


def test_a_newer_format_is_refused(run):
    (run.path / "run.json").write_text(json.dumps(run.description() | {"format_version": 2}))
    with pytest.raises(InputError, match="upgrade"):
        run.config()


def test_old_checkpoints_are_pruned_and_a_damaged_one_gives_way_to_the_one_before(run):
    for games in range(1, 5):
        save(run, games)
    older, newest = sorted(run.checkpoints.iterdir())
    data = bytearray(newest.read_bytes())
    data[len(data) // 2] ^= 1
    newest.write_bytes(data)
    warnings = []
    assert load_checkpoint(run.checkpoints, warnings.append).counters == {"games": 3}
    assert "damaged" in warnings[0]
    older.write_bytes(b"")
    with pytest.raises(InputError, match="every checkpoint"):
        load_checkpoint(run.checkpoints, warnings.append)
