"""Records the files that a release stores, for tests/test_released.py.

python tests/support/freeze_release.py CHECKOUT tests/data/released/COMMIT.tar.xz
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from rules_games import NOUGHTS

WORK = Path("/tmp/released-files")
"""Runs and MLflow stores hold their own paths."""
SETTINGS = {
    "network.width": 16,
    "network.head_width": 16,
    "network.blocks": 1,
    "buffer.capacity": 1000,
    "learner.batch": 64,
    "records": 6000,
    "selfplay.games": 64,
    "gate.interval_seconds": 600,
    "gate.probes": 100,
    "gate.most_pairs": 32,
    "gate.battery_pairs": 4,
}
OPTIONS = [word for key, value in SETTINGS.items() for word in ("--set", f"{key}={value}")]
BOARD = "0,2,0,1,2,1,18,1,0,3,0,0,1,19"
LINE = "2 0 0 0 0 -5 0 -3 0 0 0 5 -5 0 0 0 3 0 5 0 0 0 0 -2 0 0 0 0 3 1 1"
RUNS = {"run": "smoke", "noughts": "noughts.py", "dice": "backgammon"}
SWEEP = (
    "noughts.py",
    "--vary",
    "rules.simulations=2,4",
    "--seeds",
    1,
    "--run-dir",
    "sweep",
    *OPTIONS,
)


def make_files(checkout):
    def selfplay(*words, stdin=""):
        variables = os.environ | {"PYTHONPATH": str(checkout)}
        command = [sys.executable, "-m", "selfplay", *map(str, words)]
        return subprocess.check_output(command, cwd=WORK, env=variables, input=stdin, text=True)

    (WORK / "noughts.py").write_text(NOUGHTS)
    for folder, config in RUNS.items():
        selfplay("train", config, "--run-dir", folder, "--minutes", 10, *OPTIONS)
    (files := WORK / "client/src/commonMain/composeResources/files").mkdir(parents=True)
    (WORK / "client/build.gradle.kts").touch()
    (files / "mancala_weights.bin").write_text("the model before")
    selfplay("publish", "--model", "ppo", "--to", "client", "--force")
    (WORK / "match.mat").write_text("1 point match\n\nGame 1\nA : 0  B : 0\n1) 31: 8/5 6/5\n")
    audit = "--model", "run", "--depth", 1, "--lines", 1, "--set", "kalah.table_megabytes=3"
    selfplay("audit", *audit, "--save-starts", "starts.jsonl")
    commands = {
        "import": ["backgammon", "import", "match.mat", "--out", "plays.npz"],
        "status": ["status", "run"],
        "analyse": ["analyse", "--model", "run", "--board", BOARD],
        "noughts": ["analyse", "--model", "noughts", "--rules", "stored", "--position", "a1"],
        "dice": ["backgammon", "best", "--model", "dice", "--plies", 0],
        "sweep": ["sweep", *SWEEP],
    }
    answers = {
        name: json.loads(selfplay(*words, "--json", stdin=LINE)) for name, words in commands.items()
    }
    (WORK / "answers.json").write_text(json.dumps(answers))


def pack(folder, checkout, target):
    """Without the project's own wheels, which are most of its size, and this machine's paths."""
    for file in [path for path in folder.rglob("*") if path.is_file()]:
        data = file.read_bytes()
        for path in (sys.executable, str(checkout)):
            data = data.replace(path.encode(), b"-" * len(path))
        file.unlink() if file.suffix in (".whl", ".log") else file.write_bytes(data)
    with tarfile.open(target, "w:xz") as archive:
        archive.add(folder, ".")


if __name__ == "__main__":
    checkout, target = (Path(word).absolute() for word in sys.argv[1:])
    WORK.mkdir()
    make_files(checkout)
    pack(WORK, checkout, target)
    shutil.rmtree(WORK)  # While it is there, the stored run counts as a copy of it.
