"""The library's quick calls, against the command line and independent answers."""

import dataclasses
import inspect
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from command import answers, environment
from command import selfplay as command

import selfplay
from cluster.run.config import load_config
from selfplay import InputError
from selfplay_rules.arguments import as_settings

START = [4, 4, 4, 4, 4, 4, 0, 4, 4, 4, 4, 4, 4, 0]
ENDING = [0, 2, 0, 1, 2, 1, 18, 1, 0, 3, 0, 0, 1, 19]
OPENING = [2, 0, 0, 0, 0, -5, 0, -3, 0, 0, 0, 5, -5, 0, 0, 0, 3, 0, 5, 0, 0, 0, 0, -2, 0, 0, 0, 0]


def python(folder, program):
    (folder / "mine.py").write_text(program)
    options = {"cwd": folder, "env": environment(), "capture_output": True, "text": True}
    return subprocess.run([sys.executable, "mine.py"], **options)


def test_importing_loads_nothing_heavy_and_nor_does_naming_train(tmp_path):
    heavy = "{'ray', 'torch', 'mlflow', 'numba', 'pandas'} & set(sys.modules)"
    program = f"import sys, selfplay; print({heavy}, 'numpy' in sys.modules)"
    assert python(tmp_path, f"{program}; selfplay.train; print({heavy})").stdout.split() == [
        *("set()", "False", "set()")
    ]


@pytest.mark.parametrize("name", ["gate.py", "mancala/__init__.py"])
def test_a_users_file_that_hides_a_package_is_named(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).touch()
    done = python(tmp_path, "import selfplay; from selfplay.kalah import solve")
    assert f"InputError: {tmp_path / name} hides" in done.stderr


def test_every_public_name_is_documented_and_every_result_is_frozen():
    page = (Path(__file__).parents[2] / "docs" / "reference" / "python.md").read_text()
    for package in (selfplay, selfplay.kalah, selfplay.backgammon):
        for name in package.__all__:
            found = getattr(package, name)
            assert name in page and inspect.getdoc(found), name
            if dataclasses.is_dataclass(found) and name != "ImportReport":
                assert found.__dataclass_params__.frozen, name


def test_the_version_is_the_distributions():
    assert command("--version").stdout == f"selfplay-cluster {selfplay.__version__}\n"


def test_overrides_keep_their_types_and_text_stays_text():
    odd = 'a "b"\nseed = 5 \\ é'
    overrides = {
        "learner.learning_rate": np.float32(0.5),
        "kalah.empty_capture": True,
        "publish_to": odd,
        "init": Path("12"),
        "gate.battery": ("random", "minimax:2"),
        "selfplay.opponents": {"self": 1, "minimax:3": 0.5},
        "kalah.search.endgame_boost": {12: 2},
    }
    found = load_config("smoke", as_settings(overrides)).flat()
    expected = overrides | {"init": "12", "gate.battery": ["random", "minimax:2"]}
    assert {key: found[key] for key in overrides} == expected and found["seed"] == 0
    nested = load_config("smoke", as_settings({"network": {"width": 48}})).network
    assert (nested.width, nested.blocks) == (48, load_config("smoke").network.blocks)


@pytest.fixture(scope="module")
def champion():
    return selfplay.load_model()


def test_a_prediction_is_what_the_command_prints(champion):
    (printed,) = answers("analyse", "--board", ",".join(map(str, ENDING)), "--side", 1)
    found = champion.predict([[*START, 0], [*ENDING, 1]])
    assert found.value[1] == pytest.approx(printed["value"], abs=1e-5)
    assert [logit is None for logit in printed["logits"]] == [not pit for pit in ENDING[7:13]]
    logits = [-np.inf if logit is None else logit for logit in printed["logits"]]
    assert -np.inf in logits and found.logits[1] == pytest.approx(logits, abs=1e-4)
    assert champion.analyse([*ENDING, 1]).logits == logits


def test_a_search_of_a_given_size_finds_the_solvers_move(champion):
    margins = selfplay.kalah.solve(ENDING, overrides={"kalah.table_megabytes": 3})
    assert margins == [None, -4, None, -6, -2, 2]
    found = champion.analyse(np.array(ENDING), simulations=200)
    assert found.action == found.line[0] == 5 and 190 <= sum(found.visits) <= 200
    assert champion.analyse([0] * 6 + [24] + [0] * 6 + [24], simulations=9).action is None


def test_a_match_is_even_between_equals_and_agrees_with_evaluate(champion, tmp_path):
    selfplay.convert(champion, tmp_path / "same.npz")
    even = selfplay.match(champion, tmp_path / "same.npz", pairs=40)
    assert even.games == 80 and even.low <= 0.5 <= even.high and abs(even.score - 0.5) < 0.05
    found = selfplay.match("champion", "minimax:2", pairs=40)
    assert found.low > 0.5
    assert found.score == pytest.approx(selfplay.evaluate(against="minimax:2", pairs=40).score)


def test_a_backgammon_model_makes_its_five_point_with_three_one():
    model, line = selfplay.load_model("backgammon-champion"), [*OPENING, 3, 1, 1]
    best, found = model.analyse(line, plies=0), model.predict([line])
    assert set(best.action.split()) == {"8/5", "6/5"} and found.value[0] == pytest.approx(
        best.equity
    )
    assert np.exp(found.logits).sum() == pytest.approx(1, abs=1e-4)
    assert selfplay.match(model, "random", pairs=8).score > 0.6


def test_publishing_off_the_main_thread_leaves_the_environment(tmp_path, monkeypatch):
    (files := tmp_path / "src/commonMain/composeResources/files").mkdir(parents=True)
    (tmp_path / "build.gradle.kts").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    before = dict(os.environ)
    done = ThreadPoolExecutor().submit(selfplay.publish, "ppo", to=tmp_path).result()
    assert done.action == "publish" and dict(os.environ) == before
    assert selfplay.load_model(files / "mancala_weights.bin").game == "kalah-6-4"


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda _: selfplay.load_model("missing.bin"), "missing.bin"),
        (lambda _: selfplay.load_model(7), "expected a name or a path"),
        (lambda _: selfplay.open_run("nowhere"), "holds no run"),
        (lambda _: selfplay.train(minutes=float("nan")), "minutes is nan"),
        (lambda _: selfplay.train(overrides="seed=1"), "should be a dictionary"),
        (lambda _: selfplay.train(overrides={"netwrk.width": 8}), "did you mean network.width"),
        (lambda _: selfplay.open_run(None), "expected a name or a path"),
        (lambda model: model.predict([[np.nan] * 15]), "not finite"),
        (lambda _: selfplay.report(), "at least one run"),
        (lambda model: model.predict([[1, 2, 3]]), "a row has 3 numbers"),
        (lambda model: model.predict([[1], [2, 3]]), "expected rows of numbers"),
        (lambda model: model.analyse(START, simulations=0), "simulations is 0"),
        (lambda model: model.analyse([*START, 2]), "the side is 2"),
        (lambda model: selfplay.match(model, "minimx:2"), "unknown opponent"),
        (lambda model: selfplay.match(model, "kalah66"), "plays kalah-6-6, not kalah-6-4"),
        (lambda model: selfplay.match(model, "random", pairs=0.5), "pairs is 0.5"),
    ],
)
def test_bad_input_raises_one_exception(champion, call, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=cause):
        call(champion)
    assert not os.listdir(tmp_path)
