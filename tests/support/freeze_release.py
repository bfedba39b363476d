"""Records a release's interface and stored files, for tests/test_released.py.

python tests/support/freeze_release.py CHECKOUT tests/data/released
"""

import ast
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

WORK = Path("/tmp/released-files")
"""Runs and MLflow stores hold their own paths."""
PACKAGES = "actors", "backgammon", "cluster", "common", "gate", "learner", "mancala"
SETTINGS = {
    "network.width": 16,
    "network.head_width": 16,
    "buffer.capacity": 1000,
    "records": 6000,
    "selfplay.games": 64,
    "gate.interval_seconds": 600,
    "gate.probes": 100,
}
BOARD = "0,2,0,1,2,1,18,1,0,3,0,0,1,19"


def public_names(body, prefix):
    """Each name, with a function's positional and keyword-only arguments or a record's fields."""
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            plain = not any("property" in ast.unparse(one) for one in node.decorator_list)
            parts = node.args.posonlyargs + node.args.args, node.args.kwonlyargs
            names = [[one.arg for one in part if one.arg != "cls"] for part in parts]
            if node.name == "__init__" or not node.name.startswith("_"):
                yield prefix + node.name, [*names, len(node.args.defaults)] if plain else None
        elif isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            fields = [one.target.id for one in node.body if isinstance(one, ast.AnnAssign)]
            yield prefix + node.name, {"fields": [one for one in fields if one[0] != "_"]}
            yield from public_names(node.body, f"{prefix}{node.name}.")
        elif isinstance(node, ast.Assign) or (isinstance(node, ast.AnnAssign) and not prefix):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names = (one.id for top in targets for one in ast.walk(top) if hasattr(one, "id"))
            yield from ((prefix + name, None) for name in names if not name.startswith("_"))


def interface(checkout):
    modules = {}
    for path in sorted(path for name in PACKAGES for path in (checkout / name).rglob("*.py")):
        name = ".".join(path.relative_to(checkout).with_suffix("").parts).removesuffix(".__init__")
        if path.stem != "__main__":
            modules[name] = dict(public_names(ast.parse(path.read_text()).body, ""))
    return modules


def make_files(checkout):
    def selfplay(*words):
        variables = os.environ | {"PYTHONPATH": str(checkout)}
        command = [sys.executable, "-m", "cluster", *map(str, words)]
        return subprocess.check_output(command, cwd=WORK, env=variables, text=True)

    options = (word for key, value in SETTINGS.items() for word in ("--set", f"{key}={value}"))
    selfplay("train", "smoke", "--run-dir", "run", "--minutes", 10, *options)
    (files := WORK / "client/src/commonMain/composeResources/files").mkdir(parents=True)
    (WORK / "client/build.gradle.kts").touch()
    (files / "mancala_weights.bin").write_text("the model before")
    selfplay("publish", "--model", "ppo", "--to", "client", "--force")
    (WORK / "match.mat").write_text("1 point match\n\nGame 1\nA : 0  B : 0\n1) 31: 8/5 6/5\n")
    answers = {
        "import": selfplay("backgammon", "import", "match.mat", "--out", "plays.npz", "--json"),
        "status": selfplay("status", "run", "--json"),
        "analyse": selfplay("analyse", "--model", "run", "--board", BOARD, "--json"),
    }
    (WORK / "answers.json").write_text(json.dumps({k: json.loads(answers[k]) for k in answers}))


if __name__ == "__main__":
    checkout, target = (Path(word).absolute() for word in sys.argv[1:])
    lines = (f"{json.dumps(name)}: {json.dumps(has)}" for name, has in interface(checkout).items())
    (target / "interface.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    WORK.mkdir()
    make_files(checkout)
    with tarfile.open(target / "files.tar.xz", "w:xz") as archive:
        archive.add(WORK, ".")
    shutil.rmtree(WORK)  # While it is there, the stored run counts as a copy of it.
