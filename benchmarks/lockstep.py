"""What lockstep costs: the time and the strength of runs with one budget of records, in both ways.

    python benchmarks/lockstep.py FOLDER [--records N] [--seeds N]

Both kinds take three samples for each record. The runs and their MLflow store are made in FOLDER.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path


def selfplay(*arguments: object) -> str:
    command = [sys.executable, "-m", "selfplay", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    options.folder.mkdir(parents=True)
    os.chdir(options.folder)
    for seed in range(options.seeds):
        runs = {f"lockstep-{seed}": "true", f"free-{seed}": "false"}
        for name, lockstep in runs.items():
            settings = f"lockstep={lockstep}", f"records={options.records}", f"seed={seed}"
            settings += "buffer.samples_per_record=3", "tracking.take_alias=false"
            began = time.monotonic()
            overrides = (word for setting in settings for word in ("--set", setting))
            selfplay("train", "default", "--run-dir", name, "--minutes", 600, *overrides)
            seconds, status = (
                time.monotonic() - began,
                json.loads(selfplay("status", name, "--json")),
            )
            counts = {
                key: status[key] for key in ("records", "samples", "candidates", "cpu_seconds")
            }
            print(json.dumps({"run": name, "seconds": round(seconds), **counts}), flush=True)
        print(selfplay("match", *runs, "--pairs", 1000), flush=True)


if __name__ == "__main__":
    main()
