import json
import subprocess
import sys

import client_data
import numpy as np
import plain
import pytest
from command import SELFPLAY, SMALL_TABLE, answers, refusal, selfplay

from mancala.client.weights import KalahWeights
from selfplay.cli.main import main
from selfplay.cli.models import evaluate
from selfplay_common.signals import handlers_restored

V2 = client_data.model_path("v2_32x2")
ENDGAME = (1, 2, 0, 3, 0, 1, 17, 2, 0, 1, 0, 2, 1, 18)


def typed(board):
    return ",".join(map(str, board))


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "selfplay", "train", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--run-dir" in done.stdout and "typer" in imported
    assert not imported & {"ray", "torch", "mlflow", "numba"}


@pytest.mark.parametrize(("name", "side"), [("v2_32x2", 0), ("v1_14_split", 1)])
def test_analyse_gives_the_clients_features_and_outputs(name, side):
    rows = [row for row in client_data.rows("vectors") if row["side"] == side]
    rows = rows[:30] + [row for row in rows if "terminal" in row["tags"]][:2]
    boards = "".join(typed(row["pockets"]) + "\n" for row in rows)
    model = client_data.model_path(name)
    found = answers("analyse", "--model", model, "--side", side, "--seconds", 0.002, stdin=boards)
    for answer, row in zip(found, rows, strict=True):
        assert answer["features"] == pytest.approx(row["features"], abs=1e-7)
        legal, logits = {move["action"] for move in row["moves"]}, row["models"][name]["logits"]
        logits = [logit if action in legal else None for action, logit in enumerate(logits)]
        assert answer["logits"] == pytest.approx(logits, abs=1e-5)
        assert answer["value"] == pytest.approx(row["models"][name]["value"], abs=1e-5)
        assert answer["action"] in ([move["action"] for move in row["moves"]] or [None])


def test_analyse_defaults_to_the_shipped_model_which_knows_a_winning_first_move():
    (answer,) = answers("analyse", "--board", typed([4] * 6 + [0] + [4] * 6 + [0]))
    assert answer["action"] in (2, 5) and answer["value"] > 0


def test_analyse_tells_a_proof_from_an_estimate():
    boards = f"{typed(ENDGAME)}\n{typed([4] * 6 + [0] + [4] * 6 + [0])}\n"
    ending, opening = selfplay("analyse", "--seconds", 0.5, stdin=boards).stdout.split("play")[1:]
    assert "main line, proven" in ending and "estimated" not in ending
    assert f"by {abs(plain.margin(ENDGAME))}" in ending
    assert opening.count("estimated") == 7 and "proven" not in opening


def test_solve_answers_each_line_as_it_arrives():
    command = [*SELFPLAY, "solve", "--json", "--side", "1", *SMALL_TABLE]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        for line in ("\ufeff" + typed(ENDGAME) + "\r\n", f"\n{list(ENDGAME)}\n"):
            process.stdin.write(line.encode())
            process.stdin.flush()
            assert json.loads(process.stdout.readline())["margins"] == plain.margins(
                plain.turned(ENDGAME)
            )
    assert process.returncode == 0


def test_solve_takes_its_variant_from_set_and_gives_up_in_time():
    board = (1, 0, 2, 1, 7, 0, 3, 1, 0, 9)
    variant = [
        "--set",
        "kalah.pits=4",
        "--set",
        "kalah.stones=3",
        "--set",
        "kalah.table_megabytes=1",
    ]
    assert answers("solve", "--board", typed(board), *variant) == [
        {"margins": plain.margins(board)}
    ]
    done = selfplay("solve", "--board", "4 4 4 4 4 4 0 " * 2, "--seconds", 0.1, *SMALL_TABLE)
    assert done.returncode == 1 and "not solved in 0.1 seconds" in done.stderr


def test_convert_gives_the_clients_bytes(tmp_path):
    assert selfplay("convert", V2.with_suffix(".npz"), tmp_path / "out.bin").returncode == 0
    assert "--overwrite" in refusal("convert", "ppo", tmp_path / "out.bin")
    assert (tmp_path / "out.bin").read_bytes() == V2.read_bytes()


def test_evaluate_gives_the_gates_measurements_for_a_v1_model():
    brief = ["--set", "gate.probes=300", "--set", "gate.battery=['random']"]
    (found,) = answers("evaluate", "--model", "ppo", *brief, *SMALL_TABLE)
    assert found["battery/random/seat_1"] > 0.8 and found["agreement/value"] > 0.8


def test_evaluate_scores_a_suite_and_a_match(tmp_path):
    outcomes = [margin and int(np.sign(margin)) for margin in plain.margins(ENDGAME)]
    (tmp_path / "one.jsonl").write_text(json.dumps({"pockets": ENDGAME, "outcomes": outcomes}))
    suite = ["--suite", tmp_path / "one.jsonl", "--depth", 3]
    (found,) = answers("evaluate", *suite, "--against", "minimax:4", "--pairs", 20)
    assert (found["alphabeta_depth"], found["alphabeta_rows"]) == (3, found["puct_rows"])
    assert (found["alphabeta"] is None) == (found["puct"] is None)
    assert found["value_rows"] == (max(one for one in outcomes if one is not None) != 0)
    assert found["pairs"] == 20 and found["score"] > 0.6


def test_a_model_with_no_value_head_is_scored_on_its_policy_alone(tmp_path, capsys):
    model = client_data.model("v1_32_shared")
    arrays = {name: array for name, array in model.arrays.items() if "value" not in name}
    KalahWeights(arrays, model.strings).save(tmp_path / "policy.bin")
    row = {"pockets": [4, 4, 4, 4, 4, 4, 0] * 2, "outcomes": [-1, -1, 1, -1, -1, -1]}
    (tmp_path / "one.jsonl").write_text(json.dumps(row))
    evaluate(str(tmp_path / "policy.bin"), str(tmp_path / "one.jsonl"), as_json=True)
    found = json.loads(capsys.readouterr().out)
    for name in ("value", "puct", "alphabeta"):
        assert (found[name], found[f"{name}_rows"]) == (None, 0)
    assert found["policy_rows"] == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "--set", "network.widht=8"], "did you mean network.width?"),
        (["train", "--minutes", "nan"], "--minutes"),
        (["train", "--set", "cluster.cpus=9999"], "cluster.cpus is 9999"),
        (["train", "--set", "cluster.workers=9999"], "cluster.workers is 9999"),
        (
            [
                "train",
                "--set",
                "buffer.capacity=1000000000",
                "--set",
                "learner.batch=1000000",
                "--set",
                "network.width=4096",
                "--set",
                "network.blocks=64",
            ],
            "GB of memory",
        ),
        (["train", "--set", "selfplay.opponents={minmax=1}"], "unknown opponent 'minmax'"),
        (["train", "--set", "kalah.pits=7", "--init", "champion"], "needs one of 7 pits"),
        (["train", "--address", "somewhere"], "expected HOST:PORT"),
        (["train", "--run-dir", "."], "holds other files"),
    ],
)
def test_a_bad_run_gets_one_line_and_leaves_nothing_behind(tmp_path, arguments, cause):
    (tmp_path / "mine").touch()
    assert cause in refusal(*arguments, cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["status", "nowhere"], "holds no run"),
        (["solve", "--board", "4,4,4"], "3 counts"),
        (["analyse", "--side", "2"], "--side"),
        (["analyse", "--model", "cut.bin"], "cut.bin"),
        (["analyse", "--model", "models:/kalah-6-4@champion"], "no MLflow store"),
        (["convert", "nan.npz", "out.bin"], "NaN"),
        (["evaluate", "--suite", "cut.bin"], "cut.bin"),
        (["evaluate", "--suite", "solved", "--depth", "9"], "--depth"),
        (["evaluate", "--depth", "2"], "--depth goes with --suite"),
        (["report", ".", "--out", "journal.jsonl"], "ends in .html"),
        (["publish"], "--to"),
        (["trian"], "No such command"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing_behind(
    tmp_path, monkeypatch, capfd, arguments, cause
):
    (tmp_path / "cut.bin").write_bytes(V2.read_bytes()[:5000])
    np.savez(
        tmp_path / "nan.npz", **{**KalahWeights.load(V2).arrays, "proj_b": np.full(32, np.nan)}
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setattr("sys.argv", ["selfplay", *arguments])
    with handlers_restored(), pytest.raises(SystemExit) as ended:
        main()
    out, err = capfd.readouterr()
    assert (ended.value.code, out, err.count("\n")) == (2, "", 1) and cause in err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cut.bin", "nan.npz"]


def test_a_missing_gpu_is_refused(tmp_path):
    message = refusal(
        "train", "--set", "learner.device=cuda", cwd=tmp_path, CUDA_VISIBLE_DEVICES=""
    )
    assert "no CUDA GPU" in message and not any(tmp_path.iterdir())


def test_a_bad_line_is_named_after_the_lines_before_it_are_answered():
    done = selfplay("solve", "--json", *SMALL_TABLE, stdin=f"{typed(ENDGAME)}\n1,2,x\n")
    assert done.returncode == 2 and len(done.stdout.splitlines()) == 1 and "line 2" in done.stderr
