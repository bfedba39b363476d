"""Measure an export: its time, its size, its first move, its speed and its strength.

    python benchmarks/export.py connect4 [--rules FILE] [--pairs 500] [--simulations 200]

The export begins with no compiled player in the cache. It needs Chromium, chromedriver and Node.
"""

import argparse
import gzip
import json
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

ROOT = Path(sys.path.pop(0)).parent  # This folder's selfplay.py would hide the package.
sys.path += [str(ROOT), str(ROOT / "tests" / "support")]

from browser import chromium, run_script  # noqa: E402

from gate.match import play_pairs  # noqa: E402
from gate.statistics import summarise  # noqa: E402
from selfplay.models import load_rules_model  # noqa: E402
from selfplay_common.files import cache_dir  # noqa: E402
from selfplay_rules.exporting.server import FileServer  # noqa: E402
from selfplay_rules.models.rules_model import RulesModel  # noqa: E402
from selfplay_rules.training.players import ScoringPlayer  # noqa: E402

POSITIONS, SIMULATIONS = 20, (600, 10_000)
FIRST_MOVE = """new MutationObserver(() => {
    const { state } = document.body.dataset;
    if (state === "human" && !window.ready) {
        window.ready = performance.now();
        document.querySelector(".legal, .named button, .pit[aria-disabled=false]").click();
    }
}).observe(document, { subtree: true, attributeFilter: ["data-state"] });"""
SPEED = """
    const player = await (await import("./player.mjs")).load();
    await player.choose(args[0][0], { simulations: 20000 });
    const began = performance.now();
    let made = 0;
    for (const position of args[0]) made += (await player.choose(position, args[1])).simulations;
    return (1000 * made) / (performance.now() - began);
"""
CHOOSER = """
    import { createInterface } from "node:readline";
    const player = await (await import(process.argv[1])).load();
    for await (const line of createInterface({ input: process.stdin })) {
        const [positions, budget] = JSON.parse(line);
        const choices = await Promise.all(positions.map((one) => player.choose(one, budget)));
        console.log(JSON.stringify(choices.map(({ action }) => action)));
    }
"""


def for_javascript(model: RulesModel, states: np.ndarray) -> list[list[float | str]]:
    rows = model._game.notation.arrays(states).reshape(len(states), -1).tolist()
    return [[str(number) if abs(number) >= 2**53 else number for number in row] for row in rows]


def in_chromium(model: RulesModel, files: dict[str, bytes]) -> dict[str, object]:
    states = model._game.engine.wander(np.arange(POSITIONS), np.random.default_rng(0))
    found: dict[str, object] = {}
    model.warm_up()
    with FileServer(0).hold(files) as server, chromium() as browser:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        browser.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": FIRST_MOVE})
        time.sleep(3)  # The browser's own start is not the page's.
        browser.get(server.url)
        time.sleep(4)
        found["seconds_to_first_move"] = round(run_script(browser, "return ready") / 1000, 2)
        for count in SIMULATIONS:
            budget = {"simulations": count}
            exported = run_script(browser, SPEED, for_javascript(model, states), budget)
            began = time.perf_counter()
            made = sum(sum(model._analysed(one, count, None).visits) for one in states[:, None])
            native = made / (time.perf_counter() - began)
            found[f"a_second_at_{count}"] = (
                round(exported),
                round(native),
                round(exported / native, 2),
            )
        server.shutdown()
    return found


def against_python(
    model: RulesModel, folder: Path, pairs: int, simulations: int
) -> tuple[float, float]:
    """The exported player's score against `analyse`, and half the width of its 95% interval."""
    game, rng = model._game, np.random.default_rng(0)
    command = ["node", "--input-type=module", "-e", CHOOSER, (folder / "player.mjs").as_uri()]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as node:
        assert node.stdin and node.stdout

        def exported(states: np.ndarray) -> list[int]:
            request = for_javascript(model, states), {"simulations": simulations}
            print(json.dumps(request), file=node.stdin, flush=True)
            return json.loads(node.stdout.readline())

        def python(states: np.ndarray) -> list[int]:
            return [model._analysed(one, simulations, None).line[0] for one in states[:, None]]

        marks = np.eye(game.engine.sizes.actions)
        players = (
            ScoringPlayer(game.engine, game.recipe, lambda states, _, x=x: marks[x(states)], "")
            for x in (exported, python)
        )
        return summarise(play_pairs(game, *players, game.openings(pairs, rng), rng).points.mean(1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--rules")
    parser.add_argument("--pairs", type=int, default=500)
    parser.add_argument("--simulations", type=int, default=200)
    given = parser.parse_args()
    (model := load_rules_model(given.model, given.rules)).warm_up()  # As training would have.
    for kept in ("exports", "zig"):
        shutil.rmtree(cache_dir() / kept, ignore_errors=True)
    with tempfile.TemporaryDirectory() as name:
        options = (
            "--model",
            given.model,
            "--out",
            name,
            *["--rules", given.rules] * bool(given.rules),
        )
        began = time.monotonic()
        subprocess.run([sys.executable, "-m", "selfplay", "export", *options], check=True)
        found: dict[str, object] = {"seconds_to_export": round(time.monotonic() - began)}
        files = {path.name: path.read_bytes() for path in Path(name).iterdir()}
        code = (data for file, data in files.items() if "weights" not in file)
        found["kilobytes_without_weights"] = sum(len(gzip.compress(data)) for data in code) // 1000
        found |= in_chromium(model, files)
        if given.pairs:
            found["score"] = against_python(model, Path(name), given.pairs, given.simulations)
    print(json.dumps(found))


if __name__ == "__main__":
    main()
