import asyncio
import gzip
import hashlib
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import client_data
import numpy as np
import pytest
import torch
from command import answers

from cluster.display import Display
from cluster.run.config import checked
from cluster.run.directory import RunDirectory
from cluster.run.progress import Counters, Progress
from cluster.tracking.store import connect
from learner.settings import LearnerSettings, settings_of
from learner.training import Trainer
from mancala.client.weights import KalahWeights
from mancala.lookup import find_model
from mancala.model import KalahModel
from mancala.publishing.checks import USUAL_SEARCH, check_regression, client_files, match_player
from mancala.publishing.client import KotlinClient as Checkout
from mancala.settings import KalahSettings, shipped_path
from mancala.training.game import kalah_game
from selfplay.cli.publish import publish
from selfplay_common import formats
from selfplay_common.errors import InputError, RunError
from selfplay_common.signals import handlers_restored
from selfplay_rules.arguments import SearchOptions
from selfplay_rules.publishing import install, match
from selfplay_rules.publishing.auto_publish import AutoPublisher
from selfplay_rules.publishing.checkout import DISPLACED_SETS, RECENT_SETS
from selfplay_rules.publishing.client import client_at
from selfplay_rules.publishing.hooks import check_publishing
from selfplay_rules.publishing.registry_tags import record_in_store

RESOURCES = "src/commonMain/composeResources/files"
BIN = f"{RESOURCES}/mancala_weights.bin"
NPZ, GZ = "model_source/mancala_weights.npz", f"{BIN}.gz"
OLD = {NPZ: b"old npz", BIN: b"old bin", GZ: b"old gz"}


def linear(bias, gain=0):
    """A v1 model with no value head. An action's logit is its bias, plus `gain` a stone banked."""
    weights = np.zeros((32, 6))
    weights[16::3] = 48 * gain * np.eye(6)
    arrays = {"n_layers": np.array(1), "fe_w0": np.eye(32), "fe_b0": np.zeros(32)}
    arrays |= {"action_w": weights, "action_b": np.array(bias)}
    return KalahWeights(arrays, {"activation": "relu"})


GREEDY = linear([0, 0, 0, 0.2, 0, 0.1], gain=1)
AS_GREEDY = linear([1, 1, 1, 1.2, 1, 1.1], gain=1)
THOUGHTLESS = linear([5, 4, 0, 1, 3, 0])
BLUNDERER = linear([0, 0, 1, 0, 0, 0])


def publish_model(model, directory, **options):
    return install.publish_model(
        KalahModel(model), client_at(directory), SearchOptions(), **options
    )


def roll_back(directory, **options):
    return install.roll_back(client_at(directory), **options)


def compare(model, installed, **options):
    players = (match_player(one, USUAL_SEARCH) for one in (model, installed))
    return match.compare(kalah_game(KalahSettings()), *players, **options)


def version_of(model):
    return hashlib.sha256(model.to_bytes(".bin")).hexdigest()[:16]


def make_client(root, files=None):
    (root / RESOURCES).mkdir(parents=True)
    (root / "build.gradle.kts").touch()
    for place, data in (files or {}).items():
        (root / place).parent.mkdir(exist_ok=True)
        (root / place).write_bytes(data)
    return root


def everything(root):
    paths = root.rglob("*")
    return {str(path.relative_to(root)): path.is_file() and path.read_bytes() for path in paths}


def visible(root):
    """The files that the client's build and git can see, but for the build file, which is empty."""
    found = everything(root).items()
    return {name: data for name, data in found if data and not name.startswith(".selfplay")}


def installed(root):
    """The `.bin`, after checking that the other two files are the same model and the only ones."""
    files = visible(root)
    assert files.keys() == {NPZ, BIN, GZ} and gzip.decompress(files[GZ]) == files[BIN]
    model = KalahWeights.load(root / BIN)
    with np.load(root / NPZ) as archive:
        for name, array in model.arrays.items():
            assert archive[name].dtype == "<f4" and archive[name].tobytes("A") == array.tobytes()
    return files[BIN]


@pytest.fixture
def client(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    return make_client(tmp_path / "the client")


def test_the_command_installs_the_shipped_model_and_makes_no_store(client, tmp_path):
    (decoy := tmp_path / "champion").mkdir()
    GREEDY.save(decoy / "mancala_weights.bin")
    (done,) = answers("publish", "--to", client, cwd=tmp_path)
    assert done["model"] == str(shipped_path("champion"))
    data = shipped_path("champion").read_bytes()
    assert installed(client) == data and done["version"] == hashlib.sha256(data).hexdigest()[:16]
    assert (done["replaced"], done["registered"], done["dry_run"]) == (None, None, False)
    assert sorted(tmp_path.iterdir()) == [decoy, client]


def test_a_dry_run_shows_the_plan_that_a_real_one_carries_out(client, tmp_path, capsys):
    GREEDY.save(source := tmp_path / "greedy.safetensors")
    before = everything(client)
    publish(client, str(source), dry_run=True)
    plan = capsys.readouterr().out
    assert everything(client) == before and f"Would write {GZ}" in plan
    publish(client, str(source))
    report = capsys.readouterr().out
    assert version_of(GREEDY) in plan and version_of(GREEDY) in report and "gradlew" in report
    assert report.startswith(f"Model: {source}\n")
    before = everything(client)
    publish(client, rollback=True, dry_run=True)
    assert everything(client) == before and f"Would remove {BIN}" in capsys.readouterr().out


def test_rollbacks_restore_each_earlier_set_byte_for_byte(tmp_path):
    own = {BIN: b"not a model", GZ: b"nor this"}
    client = make_client(tmp_path, own)
    assert "cannot be loaded" in publish_model(THOUGHTLESS, client).unmatched
    first = visible(client)
    assert publish_model(GREEDY, client, force=True).replaced == version_of(THOUGHTLESS)
    (client / BIN).write_bytes(b"put here by hand")
    done = roll_back(client)
    assert visible(client) == first and done.version == version_of(THOUGHTLESS)
    assert everything(tmp_path / done.kept)["mancala_weights.bin"] == b"put here by hand"
    assert roll_back(client).removed == (NPZ,) and visible(client) == own
    assert b"put here by hand" in everything(client / ".selfplay").values()
    with pytest.raises(InputError, match="no publish to roll back"):
        roll_back(client)


def test_the_first_set_and_the_recent_ones_are_kept_out_of_gits_sight(tmp_path):
    checkout = Checkout(make_client(tmp_path, OLD))
    for number in range(RECENT_SETS + 4):
        checkout.install({".bin": b"%d" % number})
    assert len(list(tmp_path.glob(".selfplay/sets/*"))) == RECENT_SETS + 1
    assert (tmp_path / ".selfplay" / ".gitignore").read_text() == "*\n"
    for _ in range(RECENT_SETS + 1):
        checkout.roll_back()
    assert visible(tmp_path) == OLD


def test_only_so_many_displaced_sets_are_kept(client):
    (client / ".selfplay").mkdir()
    (client / ".selfplay/state.json").write_text('{"format_version": 1, "displaced": null}')
    checkout = Checkout(client)
    for number in range(DISPLACED_SETS + 2):
        checkout.install({".bin": b"%d" % number})
        checkout.roll_back()
    assert len(list(client.glob(".selfplay/sets/*"))) == DISPLACED_SETS


@pytest.mark.parametrize(("place", "pack"), [(BIN, bytes), (GZ, gzip.compress)])
def test_an_installed_model_that_only_the_client_may_load_needs_force(tmp_path, place, pack):
    newer = formats.encode(GREEDY.arrays, {"format_version": "99"}, ".bin")
    before = everything(make_client(tmp_path, {place: pack(newer)}))
    with pytest.raises(InputError, match=r"format_version 99 is newer.*--force"):
        publish_model(THOUGHTLESS, tmp_path)
    assert everything(tmp_path) == before
    assert publish_model(THOUGHTLESS, tmp_path, force=True).action == "publish"


def test_publishing_the_installed_model_changes_nothing_unless_the_set_is_mixed(client):
    publish_model(GREEDY, client)
    (client / GZ).write_bytes(gzip.compress(GREEDY.to_bytes(".bin"), 1))  # As a build would.
    before = everything(client)
    assert publish_model(GREEDY, client).action == "none" and everything(client) == before
    (client / GZ).write_bytes(THOUGHTLESS.to_bytes(".bin.gz"))
    assert publish_model(GREEDY, client).action == "publish"
    assert installed(client) == GREEDY.to_bytes(".bin")


def test_a_weaker_model_needs_force_and_a_stronger_or_equal_one_does_not(client):
    publish_model(THOUGHTLESS, client)
    assert publish_model(GREEDY, client).match.score > 0.7
    assert publish_model(AS_GREEDY, client).match.score == 0.5
    before = everything(client)
    with pytest.raises(InputError, match=r"weaker than the one installed: it scored \d"):
        publish_model(THOUGHTLESS, client)
    assert everything(client) == before
    publish_model(THOUGHTLESS, client, force=True)
    assert installed(client) == THOUGHTLESS.to_bytes(".bin")


def test_a_match_that_runs_out_of_openings_undecided_installs_nothing(client, monkeypatch):
    publish_model(GREEDY, client)
    monkeypatch.setattr(match, "MOST_PAIRS", 64)
    with pytest.raises(InputError, match=r"not shown to be about as strong.*50\.0%.* 64 pairs"):
        publish_model(AS_GREEDY, client)
    assert installed(client) == GREEDY.to_bytes(".bin")


def test_if_better_refuses_a_model_that_is_only_as_good(client):
    publish_model(THOUGHTLESS, client, if_better=True)
    assert publish_model(GREEDY, client, if_better=True).match.passed
    with pytest.raises(InputError, match=r"not clearly stronger.*50\.0%.*with no search"):
        publish_model(AS_GREEDY, client, if_better=True)


def test_a_runs_untrained_copy_of_the_installed_model_keeps_its_version(client, kalah):
    model = client_data.model()
    Checkout(client).install(client_files(model))
    first, before = publish_model(model, client), visible(client)
    weights = kalah.adopt(model.to_bytes(".bin"))
    shape = settings_of(weights, kalah.layout)
    network = Trainer(kalah.layout, shape, LearnerSettings(), 0).network
    network.load(weights)
    network.adapt_to(torch.tensor(kalah.features(kalah.starts(500, np.random.default_rng(0)))))
    copy = KalahWeights.from_weights(
        network.weights(), kalah.engine.variant, {"training_steps": "0"}
    )
    for force in (False, True):
        done = publish_model(copy, client, force=force)
        assert version_of(copy) != first.version == done.version and done.action == "none"
    assert visible(client) == before
    (client / GZ).unlink()
    assert publish_model(copy, client).version == first.version and installed(client) == before[BIN]


def test_publish_plays_its_match_under_the_search_that_is_asked_for(client, capsys):
    Checkout(client).install(client_files(client_data.model()))
    publish(client, "ppo", record=False, milliseconds=5000, depth=1)
    assert "the client's alpha-beta, depth limit 1 in 5,000 ms" in capsys.readouterr().out


def test_under_the_clients_search_random_weights_are_weaker_than_trained_ones():
    found = compare(client_data.model(), KalahWeights.load(shipped_path("ppo")))
    assert found.passed is False and found.pairs < 128


def test_the_regression_position_is_searched_to_the_depth_that_the_time_allows():
    # The client's own engine plays action 2 with these weights at depths 1 and 2, and 3 at depth 3.
    # Idle blocks leave their play as it is, but make each pass too slow to get that far.
    model, arrays = client_data.model(), dict(client_data.model().arrays)
    parts = [name.removeprefix("res0") for name in arrays if name.startswith("res0_")]
    for block, part in itertools.product(range(2, 1800), parts):
        arrays[f"res{block}{part}"] = np.zeros_like(model.arrays[f"res0{part}"])
    with pytest.raises(InputError, match="at depth 2 it plays action 2"):
        check_regression(KalahWeights(arrays | {"num_blocks": np.array(1800)}))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (BLUNDERER, "regression position: having no value head it plays action 2"),
        (
            KalahWeights(GREEDY.arrays, {"variant": "kalah-6-4-empty"}),
            "plays kalah-6-4-empty; the client",
        ),
        (
            KalahWeights(GREEDY.arrays, {"variant": "kalah-6-6"}),
            "plays kalah-6-6; the client plays",
        ),
    ],
)
def test_force_does_not_install_a_model_that_the_client_cannot_use(client, model, cause):
    before = everything(client)
    with pytest.raises(InputError, match=cause):
        publish_model(model, client, force=True)
    assert everything(client) == before


def test_no_command_gets_a_model_whose_outputs_overflow(tmp_path):
    huge = KalahWeights(GREEDY.arrays | {"fe_w0": np.full((32, 32), 3e38)}, GREEDY.strings)
    huge.save(tmp_path / "huge.bin")
    with pytest.raises(InputError, match=r"huge\.bin: the model's outputs overflow float32"):
        find_model(str(tmp_path / "huge.bin"))


def test_what_is_not_a_client_or_not_its_game_is_refused(client, tmp_path):
    np.savez(tmp_path / "other.npz", variant="backgammon", w=np.zeros(3))
    before = everything(tmp_path)
    for attempt, cause in [
        (lambda: publish(tmp_path), "it has no build.gradle.kts"),
        (lambda: client_at("~nobody9/x"), "no such directory"),
        (lambda: client_at(tmp_path / "nowhere"), "no such directory"),
        (lambda: client_at(client / "build.gradle.kts"), "not a directory"),
        (lambda: check_publishing(client, "kalah-4-3"), "plays kalah-4-3; the client plays"),
        (lambda: publish(client, str(tmp_path / "other.npz")), "'backgammon'"),
        (lambda: publish(client, "ppo", rollback=True), "takes no --model"),
    ]:
        with pytest.raises(InputError, match=cause):
            attempt()
    assert everything(tmp_path) == before
    (client / RESOURCES).rmdir()
    with pytest.raises(InputError, match=f"it has no {RESOURCES}"):
        client_at(client)


@pytest.mark.parametrize(
    ("pattern", "content", "cause"),
    [
        ("state.json", '{"format_version": 2, "kept": 7}', "format_version 2 is newer"),
        ("state.json", '{"format_version": 1, "kept": ["../.."]}', "damaged"),
        ("state.json", '{"format_', "damaged"),
        ("sets/*/*.bin", "other bytes", "missing or damaged"),
    ],
)
def test_damaged_or_newer_records_are_refused(tmp_path, pattern, content, cause):
    publish_model(GREEDY, make_client(tmp_path, OLD))
    (path,) = (tmp_path / ".selfplay").glob(pattern)
    path.write_text(content)
    before = everything(tmp_path)
    with pytest.raises(InputError, match=cause):
        roll_back(tmp_path)
    assert everything(tmp_path) == before


def test_a_write_that_fails_leaves_the_old_set(tmp_path):
    own = {BIN: b"old bin", "model_source": b"a file where the folder should be"}
    with pytest.raises(RunError, match=r"cannot write in .*model_source"):
        publish_model(GREEDY, make_client(tmp_path, own))
    assert visible(tmp_path) == own


def test_a_second_publisher_is_turned_away(client):
    with Checkout(client).locked(), pytest.raises(InputError, match="another publish"):
        publish_model(GREEDY, client)
    assert publish_model(GREEDY, client).action == "publish"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_between_the_renames_waits_for_the_last(tmp_path, monkeypatch, number):
    rename = Path.replace

    def rename_and_signal(path, target):
        rename(path, target)
        if target == tmp_path / NPZ:
            signal.raise_signal(number)

    monkeypatch.setattr(Path, "replace", rename_and_signal)
    with handlers_restored(), pytest.raises(KeyboardInterrupt):
        signal.signal(number, signal.default_int_handler)
        publish_model(GREEDY, make_client(tmp_path, OLD))
    assert installed(tmp_path) == GREEDY.to_bytes(".bin") and not Checkout(tmp_path).interrupted()


def test_a_resume_tries_again_what_was_not_published_and_waits_only_so_long(tmp_path, capsys):
    with (run := RunDirectory(tmp_path)).claimed():
        run.begin(checked({}))

    def resume():
        publisher = AutoPublisher(
            "there", run, Progress(Counters(), champion={"number": 1}), Display()
        )
        asyncio.run(publisher.caught_up(seconds=0.01))
        return capsys.readouterr().err

    run.journal.append("publication", promotion=1, to="there", refusal="No space left on device")
    assert "champion 1 is not published after" in resume()
    run.journal.append("publication", promotion=1, to="there", version="0", directory="/there")
    assert resume() == ""


KILLER = """
import itertools, os, shutil, signal, sys
from pathlib import Path
from mancala.publishing.client import KotlinClient as Checkout

template, source, rollback = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3] == "True"
files = {one: Path(f"{source}{one}").read_bytes() for one in (".npz", ".bin", ".bin.gz")}
for moment in itertools.count():
    root = shutil.copytree(template, f"{template}-{moment:03}")
    if os.fork() == 0:
        changes = itertools.count()

        def before(event, arguments):
            writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if writing or event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir"):
                if next(changes) == moment:
                    os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(before)
        with (checkout := Checkout(Path(root))).locked():
            checkout.roll_back() if rollback else checkout.install(files)
        os._exit(0)
    print(status := os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
    if status != -signal.SIGKILL:
        break
"""


def killed_at_every_write(template, rollback):
    """Copies of `template`, each left by a process killed just before another change to a file."""
    for suffix, data in client_files(GREEDY).items():
        template.with_name(f"new{suffix}").write_bytes(data)
    command = [sys.executable, "-c", KILLER, template, template.with_name("new"), str(rollback)]
    done = subprocess.run(command, capture_output=True, check=True, timeout=120)
    *killed, last = map(int, done.stdout.split())
    assert set(killed) == {-signal.SIGKILL} and last == 0, done.stderr
    return sorted(template.parent.glob(f"{template.name}-*"))[:-1]


def is_mixed(root):
    return len({(root / place).read_bytes() == data for place, data in OLD.items()}) > 1


def test_a_publish_killed_at_any_write_is_repaired_even_by_one_that_is_refused(tmp_path):
    roots = killed_at_every_write(make_client(tmp_path / "client", OLD), rollback=False)
    mixed = [root for root in roots if is_mixed(root)]
    assert len(mixed) == 2

    edited = shutil.copytree(mixed[0], tmp_path / "edited")
    (edited / BIN).write_bytes(b"put here by hand")
    before = everything(edited)
    assert publish_model(GREEDY, edited, dry_run=True).repaired and everything(edited) == before
    assert publish_model(GREEDY, edited).repaired == "publish"
    assert b"put here by hand" in everything(edited / ".selfplay").values()

    undone = shutil.copytree(mixed[1], tmp_path / "undone")
    assert roll_back(undone).repaired == "publish" and visible(undone) == OLD

    for root in roots:
        with pytest.raises(InputError, match="regression"):
            publish_model(BLUNDERER, root)
        if visible(root) != OLD:
            assert installed(root) == GREEDY.to_bytes(".bin")
            roll_back(root)
            assert visible(root) == OLD


def test_a_killed_rollback_that_is_repeated_goes_back_one_step(tmp_path):
    client = make_client(tmp_path / "client")
    Checkout(client).install({".npz": OLD[NPZ], ".bin": OLD[BIN], ".bin.gz": OLD[GZ]})
    publish_model(GREEDY, client)
    roots = killed_at_every_write(client, rollback=True)
    assert any(map(is_mixed, roots))
    for root in roots:
        if visible(root) != OLD or Checkout(root).interrupted():
            roll_back(root)
        assert visible(root) == OLD and Checkout(root).previous() == {}


def test_the_registry_follows_what_the_client_holds(client, tmp_path, capsys):
    store = connect(os.environ["MLFLOW_TRACKING_URI"])
    store.create_registered_model("kalah-6-4")
    for name, model in [("one", THOUGHTLESS), ("two", GREEDY), ("three", BLUNDERER)]:
        (tmp_path / name).mkdir()
        model.save(tmp_path / name / "mancala_weights.bin")
        store.create_model_version("kalah-6-4", (tmp_path / name).as_uri())
    store.set_registered_model_alias("kalah-6-4", "champion", 1)
    GREEDY.save(tmp_path / "copy.npz")
    linear([0, 0, 0, 1, 0, 0]).save(tmp_path / "stranger.bin")

    def after(source=None, **options):
        publish(client, source and str(source), as_json=True, **options)
        alias = store.get_registered_model("kalah-6-4").aliases.get("published")
        return json.loads(capsys.readouterr().out)["registered"], alias and int(alias)

    before = everything(client)
    with pytest.raises(InputError, match="nobody"):
        after("models:/kalah-6-4@nobody")
    assert after("models:/kalah-6-4@champion", dry_run=True) == (None, None)
    assert everything(client) == before
    assert after("models:/kalah-6-4@champion", record=False) == (None, None)
    assert after("models:/kalah-6-4@champion") == ("models:/kalah-6-4/1", 1)
    assert after(tmp_path / "copy.npz") == ("models:/kalah-6-4/2", 2)
    tags = store.get_model_version("kalah-6-4", 2).tags
    assert (tags["client_version"], tags["published_to"]) == (version_of(GREEDY), str(client))
    assert after(tmp_path / "stranger.bin", force=True) == (None, None)
    assert after(rollback=True) == ("models:/kalah-6-4/2", 2)
    assert "published_at" not in store.get_model_version("kalah-6-4", 3).tags


def test_a_fresh_clone_rolls_back_from_the_registry(client, tmp_path, sqlite_store):
    def in_a_fresh_clone(source=None, **options):
        shutil.rmtree(client / ".selfplay", ignore_errors=True)
        publish(client, source, **options)

    publish_model(AS_GREEDY, client)
    with pytest.raises(InputError, match="the registry does not say what version"):
        in_a_fresh_clone(rollback=True)
    models = [THOUGHTLESS, GREEDY, linear([0, 0, 0, 1, 0, 0])]
    sqlite_store.create_registered_model("ours")
    for number, model in enumerate(models, start=1):
        (folder := tmp_path / str(number)).mkdir()
        model.save(folder / "mancala_weights.bin")
        sqlite_store.create_model_version("ours", folder.as_uri())
        in_a_fresh_clone(f"models:/ours/{number}", force=True)

    in_a_fresh_clone("models:/ours/2", force=True)
    scratch = make_client(tmp_path / "scratch")
    for number in (1, 2):
        publish(scratch, f"models:/ours/{number}", force=True)

    in_a_fresh_clone(rollback=True, dry_run=True)
    in_a_fresh_clone(rollback=True)
    assert installed(client) == models[2].to_bytes(".bin")
    assert int(sqlite_store.get_registered_model("ours").aliases["published"]) == 3
    for model in (GREEDY, THOUGHTLESS):
        publish(client, rollback=True)
        assert installed(client) == model.to_bytes(".bin")
    with pytest.raises(InputError, match="which came before, is not in the registry"):
        publish(client, rollback=True)

    publish(client, "models:/ours/3", force=True)
    publish(client, rollback=True)
    with pytest.raises(InputError, match=r"there is no publish to roll back$"):
        publish(client, rollback=True)


def test_a_store_that_is_down_or_silent_does_not_stop_a_publish(client, monkeypatch, capsys):
    GREEDY.save(source := client.with_name("greedy.bin"))
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.getsockname()[1]}")
        publish(client, str(source))
        assert "warning: not recorded in the registry" in capsys.readouterr().err
        assert installed(client) == GREEDY.to_bytes(".bin")

        server.listen()
        began = time.monotonic()
        with pytest.raises(RunError, match=r"no answer in 0\.3 seconds"):
            record_in_store("kalah-6-4", version_of(GREEDY), str(client), seconds=0.3)
        assert time.monotonic() - began < 5
