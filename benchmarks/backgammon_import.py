"""How long does `backgammon import` take on matches, and on a table of BackPolicy's size?

    python benchmarks/backgammon_import.py SOURCE... [--rows 2000000] [--repeats 3]

The table is the first step of plays drawn at random from the matches, with labels as text. Each
run is a fresh process that reads, replays and saves, after one that has filled the kernel cache.
"""

import argparse
import json
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

from backgammon.engine.lines import WHITE, to_lines
from backgammon.engine.notation import LABEL_OF, LABELS
from backgammon.importing import import_dataset
from backgammon.training.dataset import Dataset


def imported(sources: list[Path], out: Path) -> dict[str, Any]:
    began, spent = time.monotonic(), time.process_time()
    totals = import_dataset(sources, out).totals()
    return totals | {
        "seconds": round(time.monotonic() - began, 1),
        "cpu_seconds": round(time.process_time() - spent, 1),
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }


def write_table(dataset: Dataset, count: int, path: Path) -> None:
    sources, dice = np.divmod(dataset.codes.astype(int) & 255, 8)
    labels = LABEL_OF[(dataset.sides == WHITE).astype(int), sources, (sources - dice).clip(min=0)]
    lines = [
        f"{','.join(map(str, numbers.tolist()))},{LABELS[label]}\n"
        for numbers, label in zip(to_lines(dataset.turns), labels, strict=True)
    ]
    with path.open("w") as file:
        file.writelines(lines[at] for at in np.random.default_rng(0).choice(len(lines), count))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh,
    ):
        out, table = Path(folder, "dataset.npz"), Path(folder, "table.csv")
        fresh.submit(imported, options.sources, out).result()
        write_table(Dataset.load(out), options.rows, table)
        for name, sources in (("matches", options.sources), ("table", [table])):
            for _ in range(options.repeats):
                found = fresh.submit(imported, sources, out).result()
                print(json.dumps({"input": name} | found), flush=True)


if __name__ == "__main__":
    main()
