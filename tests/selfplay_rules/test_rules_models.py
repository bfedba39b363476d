"""Networks, exported files, and who may run the code that comes with them."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from command import answers, refusal
from command import selfplay as command
from rules_games import NETWORK, NOUGHTS, ROOT
from training import candidate_of, new_worker

import selfplay
from actors.worker import Job
from cluster.games import check_game, make_compiler, make_game
from cluster.run.config import checked, load_config
from cluster.run.directory import RunDirectory
from cluster.warm_start import warm_start
from gate.export import checked_export
from learner.learner import as_tensors
from learner.training import Trainer
from selfplay import InputError

SMALL = ["network.width=16", "network.blocks=1", "learner.device=cpu"]
KINDS = {kind: [f"network.kind={kind}"] for kind in ("dense", "patterns", "conv")}
KINDS["module"] = [f"network.module={NETWORK}"]
PONS = ROOT.parent / "shared" / "connect4" / "pons.jsonl"


@pytest.fixture
def rules(tmp_path):
    (path := tmp_path / "noughts.py").write_text(NOUGHTS)
    return path


def exported(folder, config, steps=0):
    """A promotion's folder, and the losses of training on one job's records."""
    game, rng = make_game(config), np.random.default_rng(0)
    trainer, losses = Trainer(game.layout, config.network, config.learner, 0), []
    if steps:
        records = new_worker(game).play(Job((0,), 0), trainer.network.weights()).records
        batches = (as_tensors(game.batch(records, rng)) for _ in range(steps))
        losses = [float(trainer.step(batch, 0).sum()) for batch in batches]
    folder.mkdir()
    for name, data in checked_export(game, candidate_of(game, trainer), {}).items():
        (folder / name).write_bytes(data)
    return folder, losses


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_network_learns_exports_and_starts_another_run(tmp_path, rules, kind):
    config = load_config(str(rules), [*SMALL, *KINDS[kind]])
    check_game(config)
    folder, losses = exported(tmp_path / "model", config, steps=60)
    assert losses[-1] < 0.9 * losses[0]
    vectors = json.loads((folder / "test_vectors.json").read_text())["vectors"]
    given = {name: [vector[name] for vector in vectors] for name in vectors[0]}
    for file in folder.glob("game_weights.*"):
        found = selfplay.load_model(file, rules="stored").predict(given["position"])
        logits = np.where(given["legal"], given["logits"], -np.inf)
        np.testing.assert_allclose(found.logits, logits, atol=1e-5)
    assert selfplay.load_model(folder, rules="stored").analyse("a1 a2 b1 b2").action == 2

    fresh = load_config(str(rules), KINDS[kind] if kind == "module" else []).replaced(
        init=str(folder)
    )
    warmed, weights = warm_start(fresh, [], game := make_game(fresh))
    network = Trainer(game.layout, warmed.network, config.learner, 1).network
    network.load(weights)
    for evaluator in (network.evaluate, make_compiler(game, "float32")(weights)):
        outputs = evaluator(np.array(given["features"], np.float32))
        error = 1e-3 if kind == "patterns" else 1e-4  # The C pass rounds its table to 16 bits.
        np.testing.assert_allclose(np.tanh(outputs[:, -1]), given["value"], atol=error)


def test_a_client_can_run_a_dense_export_as_the_docs_describe(tmp_path):
    folder, _ = exported(
        tmp_path / "model", load_config("connect4", [*SMALL, "network.kind=dense"])
    )
    w = dict(np.load(folder / "game_weights.npz"))

    def layer(x, matrix, bias, norm):
        y = x @ w[matrix] + w[bias]
        return (y - y.mean()) / np.sqrt(y.var() + 1e-5) * w[f"{norm}_scale"] + w[f"{norm}_bias"]

    for vector in json.loads((folder / "test_vectors.json").read_text())["vectors"]:
        x = layer(np.array(vector["features"]), "proj_w", "proj_b", "proj_ln").clip(0)
        inner = layer(x, "res0_w1", "res0_b1", "res0_ln1").clip(0)
        x = (x + layer(inner, "res0_w2", "res0_b2", "res0_ln2")).clip(0)
        logits, value = (
            layer(x, f"{head}_w1", f"{head}_b1", f"{head}_ln").clip(0) @ w[f"{head}_w2"]
            + w[f"{head}_b2"]
            for head in ("policy", "value")
        )
        expected = [*vector["logits"], vector["value"]]
        np.testing.assert_allclose([*logits, *np.tanh(value)], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("class Network", "class Net", "must define a torch module named Network"),
        ("nn.Linear(128, 64)", "nn.Linear(100, 64)", "line 18: RuntimeError"),
        (
            "self.policy(hidden), self.value(hidden)",
            "hidden",
            r"must give the tensors policy \(n, 7",
        ),
    ],
)
def test_a_module_that_cannot_run_is_refused_by_its_line(tmp_path, old, new, cause):
    (tmp_path / "net.py").write_text(NETWORK.read_text().replace(old, new))
    with pytest.raises(InputError, match=f"^net.py.*{cause}"):
        check_game(load_config("connect4", [f"network.module={tmp_path / 'net.py'}"]))


def test_other_networks_are_refused_where_they_cannot_serve(rules):
    with pytest.raises(InputError, match="for games given by their rules"):
        make_game(load_config("smoke", ["network.kind=conv"]))
    rules.write_text(NOUGHTS.replace(".reshape(3, 3)", ""))
    with pytest.raises(InputError, match=r"needs features of \(planes, rows, columns\)"):
        make_game(load_config(str(rules), ["network.kind=conv"]))


def test_no_code_runs_until_the_user_asks(tmp_path, rules):
    witness = tmp_path / "ran"
    rules.write_text(f"{NOUGHTS}\nopen({str(witness)!r}, 'w').close()\n")
    folder, _ = exported(
        tmp_path / "model", load_config(str(rules), [*SMALL, "rules.compile=false"])
    )
    witness.unlink()
    assert "--rules stored" in refusal("analyse", "--model", folder, "--position", "a1")
    assert command("convert", folder, tmp_path / "copy.npz").returncode == 0
    assert not witness.exists()
    options = "--position", "a1 a2 b1 b2", "--rules", rules
    assert answers("analyse", "--model", tmp_path / "copy.npz", *options)[0]["action"] == 2
    assert witness.exists()


def test_a_model_refuses_other_code_than_it_was_trained_with(tmp_path, rules):
    folder, _ = exported(tmp_path / "model", load_config(str(rules), [*SMALL, *KINDS["module"]]))
    with pytest.raises(InputError, match="its network is a user's Python code"):
        selfplay.load_model(folder, rules=rules).predict("a1")
    dense, _ = exported(tmp_path / "dense", load_config(str(rules), SMALL))
    with pytest.raises(InputError, match="its network is a user's Python code"):
        selfplay.match(selfplay.load_model(dense, rules="stored"), folder)
    folder = dense
    for file in (rules, folder / "rules.py"):
        file.write_text(NOUGHTS.replace("0 if board.all()", "1 if board.all()"))
    with pytest.raises(InputError, match=r"the result differs.*--init.*--rules stored"):
        selfplay.load_model(folder, rules=rules).predict("a1")
    with pytest.raises(InputError, match="not the file that the model was trained with"):
        selfplay.load_model(folder, rules="stored").predict("a1")
    with pytest.raises(InputError, match="plays noughts, not connect4"):
        selfplay.evaluate("connect4", against=folder / "game_weights.bin")


def test_a_run_keeps_its_rules_however_the_file_is_saved(tmp_path, rules):
    run, config = RunDirectory(tmp_path / "run"), load_config(str(rules))
    with run.claimed():
        run.begin(config)
    rules.write_bytes(b"\xef\xbb\xbf" + NOUGHTS.replace("\n", "\r\n").encode())
    assert run.changes(load_config(os.path.relpath(rules))) == {}
    rules.unlink()
    assert run.config() == config == checked(config.stored())


def test_a_config_file_names_the_rules_and_goes_over_their_defaults(tmp_path, rules):
    (tmp_path / "mine.toml").write_text(f"game = '{rules}'\n[network]\nblocks = 1\n")
    expected = load_config(str(rules), ["network.blocks=1", "seed=2"])
    assert load_config(str(tmp_path / "mine.toml"), ["seed=2"]) == expected
    assert "minimax:2" in expected.selfplay.opponents
    with pytest.raises(InputError, match=r"^missing\.py: No such file"):
        load_config("missing.py")


def test_an_installed_package_offers_its_game_by_an_entry_point(tmp_path, monkeypatch):
    (info := tmp_path / "site" / "grids-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: grids\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[selfplay.games]\nxo = grids_rules\nlost = a.b\n")
    (info.parent / "grids_rules.py").write_text(NOUGHTS)
    monkeypatch.syspath_prepend(info.parent)
    folder, _ = exported(tmp_path / "model", load_config("xo", SMALL))
    model = selfplay.load_model(folder)
    assert model.game == "xo" and model.analyse("a1 a2 b1 b2").action == 2
    with pytest.raises(InputError, match=r"missing module a\.b"):
        load_config("lost")


def suite_file(tmp_path, *rows):
    (path := tmp_path / "suite.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return path


def test_a_suite_counts_mistakes_by_set(tmp_path):
    win, lose = [1, 0, 0, 0, 0, 0, 0], [-1, 0, 0, 0, 0, 0, 0]  # The model always takes its win.
    rows = [("a", win), ("a", lose), ("a", [1] * 7), ("a", [1] * 7), ("b", win)]
    path = suite_file(tmp_path, *({"Set": s, "moves": 121212, "outcomes": o} for s, o in rows))
    found = selfplay.evaluate("connect4", suite=path, simulations=50).measurements
    assert (found["mistakes/a"], found["critical_mistakes/a"]) == (0.25, 0.5)
    assert (found["mistakes"], found["rows"], found["simulations"]) == (0.125, 5, 50)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ([1], "expected a JSON object"),
        ({"outcomes": [0] * 7}, "expected the position"),
        ({"moves": "1212121", "outcomes": [0] * 7}, "the game is over"),
        ({"moves": "1", "outcomes": [0] * 6}, "each of 7 actions"),
        ({"moves": "111111", "outcomes": [0] * 7}, "action 0 must be null"),
        ({"moves": "1", "outcomes": [True] * 7}, "action 0 must be a number"),
    ],
)
def test_a_bad_row_of_a_suite_is_named(tmp_path, row, cause):
    with pytest.raises(InputError, match=f"suite.jsonl: line 1: .*{cause}"):
        selfplay.evaluate("connect4", suite=suite_file(tmp_path, row))


def test_the_shipped_model_agrees_with_a_solver_on_fresh_positions():
    bitbully, model = pytest.importorskip("bitbully"), selfplay.load_model("connect4")
    solver, rng, kept = bitbully.BitBully(), np.random.default_rng(0), []
    while len(kept) < 100:
        board, text = bitbully.Board(), ""
        while len(text) < 16 and not board.is_game_over():
            board.play(column := int(rng.choice(board.legal_moves())))
            text += str(column + 1)
        if not board.is_game_over():
            scores = solver.score_all_moves(board)
            kept.append(
                np.sign(scores[model.analyse(text).action]) == np.sign(max(scores.values()))
            )
    assert np.mean(kept) >= 0.97


@pytest.mark.skipif(not Path(PONS).exists(), reason="needs Pascal Pons's solved positions")
def test_the_shipped_model_makes_fewer_mistakes_than_alphazero_jl():
    (found,) = answers("evaluate", "--model", "connect4", "--suite", PONS)
    assert found["simulations"] == 600 and found["mistakes"] < 0.02


def test_a_full_column_has_a_logit_of_minus_infinity():
    model, full = selfplay.load_model("connect4"), "444444"
    for logits in (model.predict(full).logits[0], model.analyse(full, simulations=1).logits):
        assert logits[3] == -np.inf and np.isfinite(np.delete(logits, 3)).all()


def test_what_the_rules_print_stays_out_of_json(tmp_path, rules):
    rules.write_text(NOUGHTS.replace("    after = b", "    print(12)\n    after = b") + "print(5)")
    folder, _ = exported(tmp_path / "model", load_config(str(rules), SMALL))
    done = command("analyse", "--model", folder, "--rules", rules, "--position", "a1", "--json")
    assert json.loads(done.stdout)["action"] is not None and {"12", "5"} == {*done.stderr.split()}


def test_a_person_plays_in_the_terminal():
    lines = "9\n" + "1\n" * 3 + "u\nhint\nmoves\n" + "1\n7\n" * 30
    done = command("play", "--model", "connect4", "--level", 3, "--seed", 0, stdin=lines)
    for words in ("'9' is not an action", "Hint: ", "Legal moves: 1 2", "X . ", "The model wins."):
        assert words in done.stdout
    assert done.returncode == 0


def test_analyse_answers_each_line_and_refuses_what_does_not_apply():
    first, over = answers("analyse", "--model", "connect4", stdin="12121\n\n1212121\n")
    assert first["action"] == 0 and over["action"] is None
    assert "--side does not apply" in refusal("analyse", "--model", "connect4", "--side", 1)
