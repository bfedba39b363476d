"""A page as a person meets it, and the sites of Kalah that it is tested on."""

import json
import threading
import time
from contextlib import contextmanager
from functools import cache

import client_data
import numpy as np
import plain
from browser import run_script
from exports import named, site_of
from selenium.webdriver import ActionChains

from mancala.client import layout
from mancala.client.weights import KalahWeights
from mancala.model import KalahModel
from selfplay_rules.exporting.server import FileServer

START = (4, 4, 4, 4, 4, 4, 0) * 2
HURRY = """{
    const wait = setTimeout;
    window.setTimeout = (then, delay) => wait(then, delay < 1000 ? delay / 20 : delay);
}"""
"""Shortens the pauses that are there for a person's eyes."""


def hurried(files):
    """For tests of the page alone: it weighs up the person's turns briefly."""
    main, full = named(files, "main"), b"FULL = { milliseconds: %d }"
    assert full % 600 in files[main]
    return files | {main: files[main].replace(full % 600, full % 10)}


@cache
def small_files():
    return hurried(site_of(KalahModel(client_data.model())))


def serving(files):
    return running(FileServer(0).hold(files))


def random_model(variant):
    """Its width is odd, so that rows need padding."""
    rng = np.random.default_rng(0)
    shapes = layout.v2_shapes(variant.pits, 13, 1)
    return KalahWeights.from_weights(
        {name: rng.normal(0, 0.3, shape) for name, shape in shapes}, variant
    )


def random_game(seed):
    """The actions of a whole game, and the mover's side and board before each."""
    rng, board, side, actions, positions = np.random.default_rng(seed), START, 0, [], []
    while plain.actions(board):
        positions.append((side, board))
        actions.append(int(rng.choice(plain.actions(board))))
        board, follows = plain.sow(board, actions[-1])
        if follows == plain.PASSED:
            board, side = plain.turned(board), 1 - side
    return actions, positions


@contextmanager
def running(server):
    """The server's URL."""
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/"
        finally:
            server.shutdown()


def until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


class Page:
    """What a person can do and see in any browser."""

    def __init__(self, browser):
        self.browser = browser

    def run(self, body, *arguments):
        return run_script(self.browser, body, *arguments)

    def state(self):
        return self.run("return document.body.dataset.state")

    def wait(self, *states):
        return until(lambda: (state := self.state()) in (*states, "stuck") and state)

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def pit(self, action):
        return self.find(f"#board button:nth-of-type({action + 1})")

    def out_of_view(self, *selectors):
        body = """
            return args.filter((selector) => {
                const { top, left, bottom, right, height } =
                    document.querySelector(selector).getBoundingClientRect();
                return !height || top < 0 || left < 0 || bottom > innerHeight || right > innerWidth;
            });
        """
        return self.run(body, *selectors)

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def board(self):
        """In the person's view. Stones, numbers and labels must agree."""
        pockets = self.run("""
            return [...document.querySelectorAll(".pocket")].map((pocket) => [
                pocket.querySelectorAll(".stone").length,
                Number(pocket.querySelector(".count").textContent),
                Number(pocket.ariaLabel.match(/(\\d+) stones?$/)[1]),
            ]);
        """)
        assert all(len(set(counts)) == 1 for counts in pockets), pockets
        return tuple(counts[0] for counts in pockets)

    def play_out(self, move):
        """Play the fullest pit to the end. Returns each board met, with the action chosen."""
        turns = []
        while self.wait("human", "over", "failed") == "human":
            board = self.board()
            turns.append((board, max(plain.actions(board), key=board.__getitem__)))
            move(turns[-1][1])
        assert self.state() == "over"
        return turns

    def download(self, folder, name="mancala_games.jsonl"):
        """The log of the game, which the browser must have been told to save in `folder`."""
        self.find("#download").click()
        path = folder / name
        (line,) = until(lambda: path.exists() and path.read_text()).splitlines()
        return json.loads(line) if name.endswith(".jsonl") else line


class ChromiumPage(Page):
    """With what only Chromium's developer tools can arrange."""

    def devtools(self, command, parameters):
        return self.browser.execute_cdp_cmd(command, parameters)

    def hold_enter(self):
        held = {"type": "keyDown", "key": "Enter", "text": "\r", "autoRepeat": True}
        for _ in range(5):
            self.devtools("Input.dispatchKeyEvent", held)

    def prefer(self, *, motion=False, scheme="dark"):
        features = [
            {"name": "prefers-reduced-motion", "value": "" if motion else "reduce"},
            {"name": "prefers-color-scheme", "value": scheme},
        ]
        self.devtools("Emulation.setEmulatedMedia", {"features": features})

    def open(self, url, *, motion=False, saved=None, hurried=True):
        """`saved` is what an earlier visit left in the tab."""
        self.prefer(motion=motion)
        source = f"sessionStorage.setItem('selfplay /', JSON.stringify({json.dumps(saved)}))"
        once = self.devtools(
            "Page.addScriptToEvaluateOnNewDocument", {"source": f"{source};{HURRY * hurried}"}
        )
        self.browser.get(url)
        self.devtools("Page.removeScriptToEvaluateOnNewDocument", once)
        return self.wait("human", "over", "failed")

    def resume(self, url, actions, human=0, name="kalah-6-4"):
        game = {"human": human, "actions": actions}
        return self.open(url, saved={"version": 1, "name": name, "game": game})

    @contextmanager
    def phone(self, width, height):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": True}
        self.devtools("Emulation.setDeviceMetricsOverride", screen)
        try:
            yield
        finally:
            self.devtools("Emulation.clearDeviceMetricsOverride", {})

    def tap(self, selector, times=1):
        """With a finger, at its middle, after scrolling to it if need be."""
        body = """
            const element = document.querySelector(args[0]);
            element.scrollIntoView({ block: "nearest" });
            await new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)));
            const { x, y, width, height } = element.getBoundingClientRect();
            return { x: x + width / 2, y: y + height / 2 };
        """
        point = self.run(body, selector)
        for kind, points in (("touchStart", [point]), ("touchEnd", [])) * times:
            self.devtools("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    def click_pit(self, action):
        self.click(f"#board button:nth-of-type({action + 1})")

    def click(self, selector):
        """With the mouse, at its middle. Selenium's own click takes several times as long."""
        body = """
            const { x, y, width, height } = document.querySelector(args[0]).getBoundingClientRect();
            return { x: x + width / 2, y: y + height / 2 };
        """
        click = self.run(body, selector) | {"button": "left", "clickCount": 1}
        for kind in ("mousePressed", "mouseReleased"):
            self.devtools("Input.dispatchMouseEvent", click | {"type": kind})

    def download(self, folder, *name):
        behaviour = {"behavior": "allow", "downloadPath": str(folder)}
        self.devtools("Browser.setDownloadBehavior", behaviour)
        return super().download(folder, *name)
