import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from cluster.models import locate
from cluster.report.history import History
from cluster.run.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from cluster.run.config import checked
from cluster.run.directory import RunDirectory
from cluster.run.progress import Counters, Progress
from selfplay_common.errors import InputError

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


@pytest.mark.parametrize("name", ["run.json", "status.json"])
def test_every_reader_refuses_a_newer_format_whatever_its_keys(run, name):
    run.promote({"mancala_weights.bin": b"first"}, FACTS)
    (run.path / name).write_text('{"format_version": 2}')
    for read in (
        run.status,
        lambda: History(run, "run"),
        lambda: locate(str(run.path)),
        lambda: run.begin(checked({})),
    ):
        with pytest.raises(InputError, match=f"{name} has format 2: upgrade"):
            read()


def test_strays_are_ignored_and_kept_and_do_not_block_a_promotion(run):
    run.promote({"mancala_weights.bin": b"first"}, FACTS)
    promotions = run.path / "promotions"
    for name in ("0005 copy", "7", "00008", "0009.old"):
        shutil.copytree(run.promotion(1), promotions / name)
    for name in ("0003", "0004", "0011", ".0002.partial", "../.a.partial/.b.partial"):
        (promotions / name).mkdir(parents=True)
    kept = ("0002", "0004/notes", "0004.zip", "0012", ".DS_Store", "../.DS_Store", "0001/x.partial")
    for name in (*kept, ".0003.partial", "../.champion.partial"):
        (promotions / name).write_text("mine")
    run.promotion(5).symlink_to("nowhere")
    with (run.path / "journal.jsonl").open("a") as file:
        file.write("7\n[]\n{}\n")

    assert run.status()["promotions"] == 1 and list(History(run, "run").promoted_at) == [
        "champion 1"
    ]
    assert Path(locate(str(run.path))).read_bytes() == b"first"
    assert [run.promote({"weights": b"later"}, FACTS) for _ in range(4)] == [2, 3, 4, 5]
    run.begin(checked({}))
    assert run.promotions() == [event["number"] for event in events(run, "promotion")]
    assert run.champion.resolve() == run.promotion(5).resolve()
    files = [path for path in run.path.rglob("*") if path.is_file()]
    assert sum(path.read_bytes() == b"mine" for path in files) == len(kept)


def test_the_last_status_is_written_into_room_that_was_never_given_up(run):
    with (run.path / ".reserve").open("rb") as reserve:
        run.end(Progress(Counters(games=7), "failed").status())
        assert json.load(reserve)["games"] == run.status()["games"] == 7
    assert events(run, "stop")[-1]["state"] == "failed"
    run.end(Progress(Counters(games=8), "failed").status())
    assert run.status()["games"] == 8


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
