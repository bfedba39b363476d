"""Sweeps and lockstep, on real Ray and MLflow."""

import base64
import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import hosts
import psutil
import pytest
from command import SELFPLAY, answers, environment, refusal, wait_for
from command import selfplay as command
from hypothesis import given
from hypothesis import strategies as st
from live import actors, shrunk, training
from mirroring import mlflow_serving

from cluster.run.directory import RunDirectory
from cluster.scratch import private_folder
from cluster.sweep.plan import SweepPlan
from cluster.tracking.store import connect
from selfplay.cli.experiments import read_values
from selfplay_common.errors import InputError
from selfplay_common.files import cache_dir

TINY = shrunk({"records": 30_000, "selfplay.round_jobs": 2, "gate.candidates": 2})
PASSWORD = "marker-7c1e94b2"
SECRETS = dict.fromkeys(["MLFLOW_TRACKING_PASSWORD", "RAY_AUTH_TOKEN", "ANY_OTHER_KEY"], PASSWORD)


def files_of(run):
    return {path.relative_to(run): path.read_bytes() for path in run.glob("promotions/*/*")}


def has_played(run):
    return run.exists and run.status()["games"]


def search_for_the_password(*folders):
    """By each file's path, whether it holds the password, as typed or as HTTP sends it."""
    forms, found = (PASSWORD.encode(), base64.b64encode(f"me:{PASSWORD}".encode())), {}
    for path in (path for folder in folders for path in folder.rglob("*")):
        with suppress(FileNotFoundError):
            if path.is_file() and not path.is_symlink():
                found[path] = any(map(path.read_bytes().__contains__, forms))
    return found


@pytest.fixture(scope="module")
def scratch():
    """A TMPDIR that is short enough for Ray."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


@pytest.fixture(scope="module")
def swept(tmp_path_factory, scratch):
    """A sweep over the cores, of which the last are too many. Its first trial loses a worker."""
    folder = tmp_path_factory.mktemp("sweep")
    arguments = ["sweep", "smoke", "--vary", "cluster.workers=1,2,999", "--seeds", "1", *TINY]
    arguments += ["--run-dir", "s", "--pairs", "8"]
    variables = environment(TMPDIR=str(scratch), **SECRETS)
    options = {"cwd": folder, "env": variables, "stdout": subprocess.PIPE, "text": True}
    with psutil.Popen([*SELFPLAY, *arguments, "--json"], **options) as process:
        first = RunDirectory(folder / "s/cluster.workers=1/seed-0")
        wait_for(lambda: process.poll() is not None or has_played(first))
        actors(process.children(recursive=True), "Worker")[0].kill()
        midway = search_for_the_password(scratch)
        result = json.loads(process.communicate()[0])
    assert process.returncode == 0
    runs = [folder / f"s/cluster.workers={count}/seed-0" for count in (1, 2)]
    return SimpleNamespace(
        folder=folder, arguments=arguments, result=result, runs=runs, midway=midway
    )


def test_no_password_is_on_disk_during_a_sweep_or_after_it(swept, scratch):
    searched = swept.midway | search_for_the_password(swept.folder)
    assert {"tuner.pkl", "raylet.out", "mlflow.db"} <= {path.name for path in searched}
    assert [path for path in searched if searched[path]] == []
    assert not list(scratch.glob("selfplay*"))


@pytest.mark.long
def test_a_killed_sweep_leaves_no_password_and_its_folders_are_cleared(
    scratch, tmp_path, monkeypatch
):
    script = f"""if True:
        import selfplay
        vary = {{"gate.probes": [100, 200]}}
        selfplay.sweep("smoke", vary=vary, seeds=1, run_dir="s", overrides={TINY[1::2]})
    """
    store = "--workers", "1", "--backend-store-uri", "sqlite:///server.db"
    with mlflow_serving("server", *store, cwd=tmp_path) as address:
        variables = environment(
            MLFLOW_TRACKING_URI=address.replace("://", f"://me:{PASSWORD}@"),
            MLFLOW_TRACKING_USERNAME="me",
            TMPDIR=str(scratch),
            HOME=str(tmp_path),
            SELFPLAY_CACHE=str(cache_dir()),
            **SECRETS,
        )
        with psutil.Popen([sys.executable, "-c", script], cwd=tmp_path, env=variables) as process:
            second = RunDirectory(tmp_path / "s/gate.probes=200/seed-0")
            wait_for(lambda: process.poll() is not None or has_played(second), 400)
            family = [process, *process.children(recursive=True)]
            # All stop first, so that none can tidy up after another.
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for one in family:
                    with suppress(psutil.NoSuchProcess):
                        one.send_signal(number)
    searched = search_for_the_password(scratch, tmp_path, cache_dir())
    assert {"tuner.pkl", "raylet.out", "MLmodel"} <= {path.name for path in searched}
    assert [path for path in searched if searched[path]] == []
    assert [folder.stat().st_mode & 0o777 for folder in scratch.glob("selfplay*")] == [0o700] * 3
    monkeypatch.setenv("TMPDIR", str(scratch))
    with private_folder() as folder:
        assert list(scratch.glob("selfplay*")) == [folder.parent]


def test_lockstep_gives_the_same_bytes_whatever_the_workers_and_across_a_death(swept):
    first, second = (RunDirectory(run).status() for run in swept.runs)
    assert (first["restarts"], second["restarts"]) == (1, 0) and first["promotions"]
    assert (
        (first["records"], first["steps"]) == (second["records"], second["steps"]) == (30_000, 352)
    )
    assert files_of(swept.runs[0]) == files_of(swept.runs[1])


def test_a_sweep_rates_what_finished_and_reports_what_failed(swept):
    result, (failed,) = swept.result, swept.result["failed"]
    assert [one["settings"] for one in result["results"]] == [
        {"cluster.workers": n} for n in (1, 2)
    ]
    assert all(one["low"] < one["elo"] == 0 < one["high"] for one in result["results"])
    assert [swept.folder / one["runs"][0] for one in result["results"]] == swept.runs
    assert not result["clear"] and "not clearly best" in result["verdict"]
    assert failed["settings"] == {"cluster.workers": 999} and "is 999" in failed["error"]
    assert "cluster.workers=2" in (swept.folder / "s/ratings.svg").read_text()


def test_in_mlflow_it_is_a_parent_whose_children_take_no_alias(swept):
    client = connect(f"sqlite:///{swept.folder}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("kalah-6-4").experiment_id])
    (parent,) = (run for run in runs if "mlflow.parentRunId" not in run.data.tags)
    children = {run.info.run_name: run.info.status for run in runs if run is not parent}
    assert children == {
        f"cluster.workers={count}, seed=0": "FINISHED" if count < 9 else "FAILED"
        for count in (1, 2, 999)
    }
    assert {run.data.tags.get("mlflow.parentRunId") for run in runs} == {None, parent.info.run_id}
    assert parent.info.status == "FINISHED" and not client.get_registered_model("kalah-6-4").aliases
    assert "ratings.svg" in [file.path for file in client.list_artifacts(parent.info.run_id)]


def test_a_sweep_is_not_resumed_with_another_config(swept):
    assert "learner.batch = 256, not 64" in refusal(
        *swept.arguments, "--set", "learner.batch=64", cwd=swept.folder
    )


@pytest.mark.long
def test_a_rerun_is_the_same_across_lost_actors_an_interrupt_and_fewer_cores(swept):
    client = connect(f"sqlite:///{swept.folder}/mlflow.db")
    source = f"runs:/{client.get_model_version('kalah-6-4', 1).run_id}"
    options = "--set", "cluster.checkpoint_seconds=0.01", "--set", "cluster.cpus=1"
    with training(swept.folder, source, *options) as live:
        for losses, role in enumerate(["Learner", "Buffer"]):
            live.reach(lambda now, losses=losses: now["steps"] > 50 * losses and now["games"])
            wait_for(lambda role=role: actors(live.family(), role))[0].kill()
            live.reach(lambda now, losses=losses: now["restarts"] > losses)
        live.interrupt()
    assert live.run.status()["records"] < 30_000 and live.run.config().minutes == 30
    paused = command("train", "--run-dir", live.run.path, "--minutes", 0.01, cwd=swept.folder)
    assert paused.returncode == 0 and live.run.status()["state"] == "interrupted"
    done = command(
        "train", live.run.path / "config.toml", "--run-dir", live.run.path, cwd=swept.folder
    )
    assert done.returncode == 0 and files_of(live.run.path) == files_of(swept.runs[0])


@pytest.mark.long
def test_a_finished_run_catches_up_with_a_store_that_missed_it(swept, sqlite_store):
    store = {"MLFLOW_TRACKING_URI": sqlite_store.tracking_uri}
    assert "already has" in command("train", "--run-dir", swept.runs[1], **store).stdout
    assert len(sqlite_store.search_model_versions()) == len(
        RunDirectory(swept.runs[1]).promotions()
    )


@pytest.mark.long
def test_an_interrupted_sweep_of_cpu_time_resumes_and_finds_the_better_setting(tmp_path):
    arguments = ["sweep", "smoke", "--vary", "learner.learning_rate=1e-7,0.008", "--seeds", "2"]
    arguments += ["--run-dir", "s", "--pairs", "200", *shrunk({"cpu_seconds": 30})]
    first, second = (
        RunDirectory(tmp_path / f"s/learner.learning_rate={rate}/seed-0")
        for rate in ("1e-07", "0.008")
    )
    options = {"cwd": tmp_path, "env": environment(), "start_new_session": True}
    with psutil.Popen([*SELFPLAY, *arguments], **options) as process:
        wait_for(lambda: has_played(second))
        family = process.children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
    assert process.returncode == 0 and second.status()["state"] == "interrupted"
    wait_for(lambda: not any(one.is_running() and one.status() != "zombie" for one in family))
    best, worst = answers(*arguments, cwd=tmp_path)[-1]["results"]
    assert best["settings"] == {"learner.learning_rate": 0.008} and min(best["elos"]) > max(
        worst["elos"]
    )
    assert [run.description()["invocations"] for run in (first, second)] == [1, 2]
    statuses = [RunDirectory(tmp_path / run).status() for run in best["runs"] + worst["runs"]]
    assert len(statuses) == 4 and all(sum(one["cpu_seconds"].values()) >= 30 for one in statuses)


@pytest.mark.long
def test_on_a_cluster_trials_run_side_by_side(swept, tmp_path):
    if obstacle := hosts.obstacle():
        pytest.skip(obstacle)
    with hosts.site(tmp_path) as site:
        site.head.variables.pop("MLFLOW_TRACKING_URI")
        site.start_head()
        site.join(site.host(), cpus=4)
        script = (
            f"import ray; ray.init({site.address!r}); print(ray.cluster_resources().get('CPU'))"
        )
        wait_for(lambda: "4.0" in site.head.run(sys.executable, "-c", script).stdout)
        options = "--vary", "gate.probes=100,200", "--seeds", 1, "--address", site.address
        process = site.head.start(*SELFPLAY, "sweep", "smoke", *TINY, *options, "--run-dir", "s")
        runs = [RunDirectory(site.head.home / f"s/gate.probes={n}/seed-0") for n in (100, 200)]
        wait_for(
            lambda: all(
                run.exists and run.status()["state"] in ("starting", "training") for run in runs
            )
        )
        assert process.wait(600) == 0, (site.head.home / "log").read_text()
    assert files_of(runs[0].path) == files_of(swept.runs[0])


@pytest.mark.long
def test_the_example_drives_a_run_from_tune(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "tune.py"
    variables = environment(SELFPLAY_CACHE=str(cache_dir()))
    done = subprocess.run(
        [sys.executable, example, tmp_path, "1"], env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    (run,) = (RunDirectory(path.parent) for path in tmp_path.glob("*/run.json"))
    assert (
        str(run.config().learner.learning_rate) in done.stdout and run.status()["records"] == 30_000
    )


@given(
    st.lists(st.one_of(st.integers(0, 99), st.text("a,[= é"), st.lists(st.booleans())), min_size=1)
)
def test_values_with_commas_of_their_own_are_read_whole(values):
    key, found = read_values(f" a.b = {', '.join(json.dumps(value) for value in values)},")
    assert key == "a.b" and list(map(json.loads, found)) == values


@pytest.mark.parametrize(
    ("vary", "cause"),
    [
        ("learner.learning_rat=1,2", "did you mean learner.learning_rate"),
        ("learner.device=cpu, tpu", "tpu"),
        ("learner.learning_rate=0.01,1e-2", "same value twice"),
        ("backgammon.plies=0,1", "another game"),
        ("seed=1,2", "--seeds"),
        ("kalah.stones=3,4", "cannot play each other"),
        ("learner.batch=" + ",".join(map(str, range(1, 202))), "the limit is 200"),
        ("learner.batch", "KEY=A,B"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_grid_is_refused_before_anything_runs(vary, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        SweepPlan("smoke", dict([read_values(vary)]), 1, [], tmp_path, pytest.fail)


@pytest.mark.parametrize(
    "overrides, budget, lockstep",
    [
        (["minutes=2"], {"cpu_seconds": 180}, False),
        (["cpu_seconds=50"], {"cpu_seconds": 50}, False),
        (["records=900"], {"records": 900}, True),
    ],
)
def test_trials_get_equal_cpu_time_unless_they_have_records(tmp_path, overrides, budget, lockstep):
    networks = []
    for cores in (2, 64):  # The second resumes.
        vary, given = {"network.kind": ["patterns", "conv"]}, [*overrides, f"cluster.cpus={cores}"]
        with (plan := SweepPlan("connect4", vary, 1, given, tmp_path, print)).claimed():
            plan.store()
        assert plan.stored.budget == budget and plan.config.lockstep == lockstep
        networks.append([setting.config.network.width for setting in plan.settings])
    assert networks == [[96, 32]] * 2


def test_a_sweep_of_version_1_keeps_its_networks_and_starts_no_program(tmp_path):
    config = {"network.kind": "dense", "network.width": 192, "network.blocks": 3, "lockstep": True}
    stored = {"format_version": 1, "id": "0" * 32, "began": 0, "records": 900, "config": config}
    (tmp_path / "sweep.json").write_text(json.dumps(stored))
    arguments = "connect4", {"network.kind": ["dense", "conv"]}, 1, ["minutes=1"], tmp_path, print
    with (plan := SweepPlan(*arguments)).claimed():
        plan.store()
    assert [setting.config.network.width for setting in plan.settings] == [192, 32]
    assert plan.stored.budget == {"records": 900} and not plan.config.buffer.first_window
    config["gate.battery"] = ["gtp:anything"]
    (tmp_path / "sweep.json").write_text(json.dumps(stored))
    with (
        pytest.raises(InputError, match="holds a sweep with gate"),
        SweepPlan(*arguments).claimed(),
    ):
        pass


def test_lockstep_needs_a_budget_of_work(tmp_path):
    assert "records=N" in refusal("train", "smoke", "--set", "lockstep=true", cwd=tmp_path)
