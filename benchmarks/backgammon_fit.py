"""The memory and rate of `backgammon fit` on 2 million positions, and on a tenth of that.

    python benchmarks/backgammon_fit.py DATASET [arguments of `selfplay backgammon fit`]

The dataset is repeated to each size, and trained on for one epoch. One JSON object a size. The rate
is over the time spent training, without start-up and scoring.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from backgammon.training.dataset import Dataset
from cluster.run.directory import RunDirectory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    options, arguments = parser.parse_known_args()
    dataset = Dataset.load(options.dataset)
    command = [
        sys.executable,
        "-m",
        "cluster",
        "backgammon",
        "fit",
        "plays.npz",
        "--run-dir",
        "run",
    ]
    for size in (200_000, 2_000_000):
        with tempfile.TemporaryDirectory() as folder:
            dataset[np.arange(size) % len(dataset)].save(Path(folder) / "plays.npz")
            began, whole = time.monotonic(), [*command, "--set", "fit.epochs=1", *arguments]
            _, failed, usage = os.wait4(
                subprocess.Popen(whole, cwd=folder, stdout=sys.stderr).pid, 0
            )
            if failed:
                sys.exit(1)
            status = RunDirectory(Path(folder) / "run").status()
        found = {
            "positions": size,
            "plays_per_second": round(status["samples"] / status["seconds"]),
            "peak_megabytes": usage.ru_maxrss // 1000,
            "seconds": round(time.monotonic() - began),
        }
        print(json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
