"""Writing an export's folder, and publishing to it."""

import json
import resource
import shutil
from pathlib import Path

import pytest
from command import answers, refusal
from exports import EXAMPLES, contents, in_node, model_of, named, site_of, untrained
from mirroring import mirror, run_with

import selfplay
from cluster.run.config import load_config
from selfplay_common.errors import InputError
from selfplay_rules.publishing.client import client_at
from selfplay_rules.publishing.exported import ExportedClient

CONNECT4 = EXAMPLES.parent / "selfplay_rules" / "games" / "connect4.py"
STABLE = {"index.html", "player.mjs", "export.json"}


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The export of a model that has learnt nothing."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    ExportedClient(folder := tmp_path / "my site").export(site_of(untrained("connect4")))
    return folder


def test_the_command_replaces_an_earlier_export_and_keeps_other_files(site):
    (site / "CNAME").write_bytes(b"mine")
    (done,) = answers("export", "--model", "connect4", "--out", site)
    assert contents(site) == site_of("connect4") | {"CNAME": b"mine"}
    assert done["files"] == [*site_of("connect4")] and done["levels"]["hard"]["simulations"] == 600
    assert not (site / ".selfplay").exists()


@pytest.mark.parametrize("name", ["index.html", "player.mjs", "export.json"])
def test_it_refuses_to_overwrite_somebody_elses_file(tmp_path, name):
    (tmp_path / name).write_bytes(b"mine")
    with pytest.raises(InputError, match=f"{name}.* not from an"):
        ExportedClient(tmp_path).export(site_of("connect4"))
    with pytest.raises(InputError, match="ot a directory"):
        model_of("connect4").export_page(tmp_path / name)
    assert contents(tmp_path) == {name: b"mine"}


def test_an_export_that_ran_out_of_room_leaves_the_old_player_and_can_be_repeated(site):
    files, before, limits = (
        site_of("connect4"),
        contents(site),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            ExportedClient(site).export(files)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {name for name in before if contents(site)[name] != before[name]} <= {"export.json"}
    ExportedClient(site).export(files)
    assert contents(site) == files


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 2}, "is newer than 1"),
        ({"files": ["../mine.txt"]}, "damaged"),
        ({"game": "hex"}, "plays hex"),
    ],
)
def test_a_folder_that_it_cannot_update_is_refused(site, change, cause):
    manifest = site / "export.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(InputError, match=cause):
        selfplay.publish("connect4", to=site, force=True)


def test_a_stronger_model_is_published_under_new_names_and_rolled_back(site):
    before, weak = contents(site), untrained("connect4")
    done = selfplay.publish(model_of("connect4"), to=site, if_better=True)
    after = contents(site)
    assert done.match.score > 0.8 and done.version != done.replaced
    assert {name for name in before if after.get(name, before[name]) != before[name]} == STABLE
    assert all(
        after[name] == data for name, data in site_of("connect4").items() if name != "export.json"
    )
    # A browser that still has the old page finds all of the old player.
    body = "return player.network"
    assert [
        in_node(after | {"player.mjs": one["player.mjs"]}, body) for one in (before, after)
    ] == ["32x1 pattern", "256x4"]
    assert named(before, "trained_weights") not in after

    assert selfplay.publish(model_of("connect4"), to=site).action == "none"
    assert "weaker than the one installed" in refusal(
        "publish", "--model", weak.source, "--to", site
    )
    assert contents(site) == after
    assert selfplay.roll_back(site).version == done.replaced and contents(site) == before


@pytest.mark.parametrize("renames", [0, 3, 19, 20])
def test_a_change_that_is_cut_short_leaves_a_whole_player_and_is_finished_later(
    site, monkeypatch, renames
):
    client, old, new, rename = client_at(site), contents(site), site_of("connect4"), Path.replace
    left = iter(range(renames))

    def failing(path, target):
        if ".selfplay" not in Path(target).parts and next(left, None) is None:
            raise OSError("the power failed")
        return rename(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", failing)
        with pytest.raises(OSError, match="power"):
            client.install(new)
        with pytest.raises(OSError, match="power"):
            client.repair()
    found = contents(site)
    for entry in ("index.html", "player.mjs"):
        version = old if found[entry] == old[entry] else new
        assert all(found[name] == version[name] for name in version.keys() - STABLE)
    client.repair()
    assert contents(site) == new
    client.roll_back()
    assert contents(site) == old


def test_an_export_after_a_publish_is_rolled_back_like_one(site):
    client_at(site).install(site_of("connect4"))
    ExportedClient(site).export(site_of(untrained("connect4")))
    selfplay.roll_back(site)
    assert contents(site) == site_of("connect4")


def test_rules_with_no_board_do_not_take_the_pages_away(site):
    (bare := site.with_name("connect4.py")).write_text(CONNECT4.read_text().partition("PAGE =")[0])
    with pytest.raises(InputError, match="have no page_board: name the file"):
        selfplay.publish(untrained(str(bare)), to=site, force=True)


def test_the_alias_follows_and_a_fresh_clone_rolls_back_from_the_registry(
    site, sqlite_store, tmp_path
):
    models = [untrained("connect4", seed=seed) for seed in (0, 1)]
    run = run_with(game := models[0]._game, tmp_path / "run", config=load_config("connect4"))
    for steps, model in enumerate(models):
        run.promote(contents(Path(model.source).parent), {"steps": steps, "score": 0.5})
    mirror(game, run).catch_up()
    before = contents(site)
    selfplay.publish(run.path, to=site, force=True)
    assert int(sqlite_store.get_registered_model("connect4").aliases["published"]) == 2
    clone = shutil.copytree(site, tmp_path / "clone", ignore=shutil.ignore_patterns(".selfplay"))
    selfplay.roll_back(clone)
    assert contents(clone)["player.mjs"] == before["player.mjs"]
    assert int(sqlite_store.get_registered_model("connect4").aliases["published"]) == 1


@pytest.mark.long
def test_a_run_of_a_users_rules_publishes_its_champions(tmp_path, sqlite_store):
    model = untrained(str(rules := EXAMPLES / "hex.py"))
    selfplay.export(model, out=(site := tmp_path / "site"))
    run = selfplay.train(rules, minutes=1, run_dir=tmp_path / "run", overrides={"publish_to": site})
    installed = (site / json.loads((site / "export.json").read_text())["model"]).read_bytes()
    assert installed in [path.read_bytes() for path in tmp_path.glob("run/promotions/*/*.bin")]
    assert (
        run.status().promotions and "published" in sqlite_store.get_registered_model("hex").aliases
    )
