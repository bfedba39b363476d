"""How strong is the web page in Chromium, and does its main thread stay free?

    python benchmarks/web.py [--model MODEL] [--suite solved] [--rows 300] [--milliseconds 600]

The suite's first critical rows each go to a fresh copy of the page's own worker, so no row profits
from another's search. Then the page plays a whole animated game against its own hints, while the
browser reports each main-thread task of over 50 ms. It needs the `dev` extra and Chromium.
"""

import argparse
import json
import sys
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
from selenium.webdriver import Chrome

from mancala.lookup import find_model
from mancala.training.suite import Suite, read_suite
from mancala.web.server import FileServer
from mancala.web.site import WEIGHTS, site_files

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from browser import chromium, run_script

THINK = """
    const [weights, board, milliseconds] = args;
    const worker = new Worker("worker.js", { type: "module" });
    const ask = (message) => new Promise((resolve, reject) => {
        worker.onmessage = ({ data }) => {
            if (data.error) reject(data.error);
            if (data.result) resolve(data.result);
        };
        worker.postMessage(message);
    });
    const { simd } = await ask({ url: weights });
    const began = performance.now();
    const result = await ask({ board: Uint8Array.from(board), level: { milliseconds } });
    const took = performance.now() - began;
    worker.terminate();
    return { ...result, simd, took };
"""
WATCH = """
    window.longTasks = [];
    new PerformanceObserver((list) => longTasks.push(...list.getEntries().map((e) => e.duration)))
        .observe({ type: "longtask" });
    document.querySelector("[value=full]").click();
"""
FOLLOW_HINT = """
    const state = document.body.dataset.state;
    (document.querySelector(".hinted") ?? document.getElementById("hint")).click();
    return state;
"""


def strength(browser: Chrome, suite: Suite, rows: int, milliseconds: float) -> dict[str, Any]:
    best = np.nanmax(suite.outcomes, axis=1)
    critical = np.flatnonzero(np.nanmin(suite.outcomes, axis=1) < best)[:rows]
    boards = suite.positions[critical, :-1].tolist()
    results = [run_script(browser, THINK, WEIGHTS, board, milliseconds) for board in boards]
    right = suite.outcomes[critical, [result["action"] for result in results]] == best[critical]
    unsolved = [result["simulations"] for result in results if result["low"] < result["high"]]
    return {
        "rows": len(critical),
        "right": int(right.sum()),
        "share": round(float(right.mean()), 4),
        "missed_rows": critical[~right].tolist(),
        "result_proven": sum(bool(np.sign(r["low"]) == np.sign(r["high"])) for r in results),
        "median_simulations_unsolved": float(np.median(unsolved)) if unsolved else None,
        "slowest_move_ms": round(max(result["took"] for result in results)),
        "simd": results[0]["simd"],
    }


def smoothness(browser: Chrome) -> dict[str, Any]:
    while run_script(browser, "return document.body.dataset.state") == "loading":
        time.sleep(0.1)
    run_script(browser, WATCH)
    while run_script(browser, FOLLOW_HINT) not in ("over", "failed"):
        time.sleep(0.2)
    return {
        "game": browser.find_element("id", "headline").text,
        "long_tasks_ms": run_script(browser, "return longTasks"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    parser.add_argument("--suite", default="solved")
    parser.add_argument("--rows", type=int, default=300)
    parser.add_argument("--milliseconds", type=float, default=600)
    options = parser.parse_args()
    model = find_model(options.model)
    suite = read_suite(options.suite, model.variant)
    with FileServer(site_files(model), 0) as server, chromium() as browser:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        browser.get(server.url)
        print(json.dumps(strength(browser, suite, options.rows, options.milliseconds)), flush=True)
        print(json.dumps(smoothness(browser), ensure_ascii=False))
        server.shutdown()


if __name__ == "__main__":
    main()
