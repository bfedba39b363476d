"""A real training run from nothing: its memory, where its CPU time went, and its champion's scores.

    python benchmarks/run.py FOLDER [arguments of `selfplay train`]

The run and its MLflow store are made in FOLDER, which must not exist.
"""

import argparse
import json
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import psutil

from cluster.run.directory import RunDirectory
from mancala.client.forward import network_of
from mancala.client.scores import find_suite, score
from mancala.engine.held_out import BUILT_IN
from mancala.lookup import find_model

MEMORY_SECONDS = 20
"""Reading PSS walks every page table, which takes time from the run."""


def watch(process: psutil.Popen) -> tuple[float, float]:
    """The CPU seconds of the process and all that it starts, and their highest PSS in bytes."""
    cpu, peak, tick = dict[int, float](), 0, 0
    while process.poll() is None:
        memory, tick = 0, tick + 1
        with suppress(psutil.Error):
            for member in [process, *process.children(recursive=True)]:
                with suppress(psutil.Error):
                    cpu[member.pid] = sum(member.cpu_times()[:2])
                    memory += member.memory_full_info().pss if tick % MEMORY_SECONDS == 0 else 0
        peak = max(peak, memory)
        time.sleep(1)
    return sum(cpu.values()), peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    options, arguments = parser.parse_known_args()
    options.folder.mkdir(parents=True)
    command = [sys.executable, "-m", "selfplay", "train", "--run-dir", "run", *arguments]
    began = time.monotonic()
    process = psutil.Popen(command, cwd=options.folder, stdout=sys.stderr, stdin=subprocess.DEVNULL)
    cpu, memory = watch(process)
    if process.returncode:
        sys.exit(process.returncode)
    seconds, run = time.monotonic() - began, RunDirectory(options.folder / "run")
    status, model = run.status(), find_model(str(run.path))
    shares = {part: spent / cpu for part, spent in status["cpu_seconds"].items()}
    report = {
        "seconds": seconds,
        "cpu_seconds": cpu,
        # The rest is Ray, the buffer, the driver, checkpoints, MLflow and every import.
        "cpu_shares": shares | {"rest": 1 - sum(shares.values())},
        "pss_megabytes": memory / 1e6,
        **{name: status[name] for name in ("games", "records", "samples", "steps", "champion")},
    }
    for name in (name for name, variant in BUILT_IN.items() if variant == model.variant):
        report[name] = asdict(
            score(network_of(model), find_suite(name, model.variant), model.variant)
        )
    print(json.dumps(report))


if __name__ == "__main__":
    main()
