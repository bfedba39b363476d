"""The web page in a real Chromium, its server and its export."""

import gzip
import http.client
import json
import re
import resource
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import client_data
import numpy as np
import plain
import pytest
from browser import chromium, console_errors, run_script
from command import SELFPLAY, environment
from selenium.webdriver import ActionChains, Keys

from mancala.client import layout
from mancala.client.forward import forward
from mancala.client.model import Model
from mancala.engine.rules import stones_left
from mancala.engine.variant import Variant
from mancala.training.opponents import shipped_path
from mancala.training.suite import read_suite
from mancala.web.server import FileServer
from mancala.web.site import WEIGHTS, serve, site_files, write_site
from selfplay_common.errors import InputError, RunError

START = (4, 4, 4, 4, 4, 4, 0) * 2
CHAMPION = "champion.gz"
HURRY = """{
    const wait = setTimeout;
    window.setTimeout = (then, delay) => wait(then, delay < 1000 ? delay / 20 : delay);
}"""
"""Shortens the pauses that are there for a person's eyes."""
IMPORTS = """
    const rules = await import("./rules.js");
    const { Encoder } = await import("./features.js");
    const { fetchWeights } = await import("./weights.js");
    const { createNetwork } = await import("./network.js");
    const { Search } = await import("./search.js");
    const { choose, LEVELS } = await import("./levels.js");
"""


@cache
def champion_files():
    return site_files(Model.load(shipped_path("champion")))


@cache
def small_files():
    """For tests of the page alone: it loads sooner, and weighs up the person's turns briefly."""
    files, full = site_files(client_data.model()), b"full: { milliseconds: %d }"
    assert full % 600 in files["levels.js"]
    return files | {"levels.js": files["levels.js"].replace(full % 600, full % 30)}


def random_model(variant):
    """Its width is odd, so that rows need padding."""
    rng = np.random.default_rng(0)
    shapes = layout.v2_shapes(variant.pits, 13, 1)
    return Model.from_weights({name: rng.normal(0, 0.3, shape) for name, shape in shapes}, variant)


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
    """The page as a person meets it."""

    def __init__(self, browser):
        self.browser, self.devtools = browser, browser.execute_cdp_cmd

    def open(self, url, *, motion=False, saved=None, hurried=True):
        """`saved` is what an earlier visit left in the tab."""
        preference = {"name": "prefers-reduced-motion", "value": "" if motion else "reduce"}
        self.devtools("Emulation.setEmulatedMedia", {"features": [preference]})
        source = f"sessionStorage.setItem('kalah /', JSON.stringify({json.dumps(saved)}))"
        once = self.devtools(
            "Page.addScriptToEvaluateOnNewDocument", {"source": f"{source};{HURRY * hurried}"}
        )
        self.browser.get(url)
        self.devtools("Page.removeScriptToEvaluateOnNewDocument", once)
        return self.wait("human", "over", "failed")

    def resume(self, url, actions):
        game = {
            "variant": {"pits": 6, "stones": 4, "emptyCapture": False},
            "human": 0,
            "actions": actions,
        }
        return self.open(url, saved={"game": game})

    def run(self, body, *arguments):
        return run_script(self.browser, body, *arguments)

    def state(self):
        return self.run("return document.body.dataset.state")

    def wait(self, *states):
        return until(lambda: (state := self.state()) in states and state)

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def click_pit(self, action):
        """With the mouse, at its middle. Selenium's own click takes several times as long."""
        body = """
            const pit = document.querySelectorAll("#board button")[args[0]];
            const { x, y, width, height } = pit.getBoundingClientRect();
            return { x: x + width / 2, y: y + height / 2 };
        """
        click = self.run(body, action) | {"button": "left", "clickCount": 1}
        for kind in ("mousePressed", "mouseReleased"):
            self.devtools("Input.dispatchMouseEvent", click | {"type": kind})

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

    def download(self, folder):
        behaviour = {"behavior": "allow", "downloadPath": str(folder)}
        self.devtools("Browser.setDownloadBehavior", behaviour)
        self.find("#download").click()
        path = folder / "mancala_games.jsonl"
        (line,) = until(lambda: path.exists() and path.read_text()).splitlines()
        return json.loads(line)


def check_log(page, log, turns, start=START, empty=False):
    """The log, replayed by the plain rules, is the game that was on the screen."""
    board, side, seen = start, 0, []
    for action in log["moves"]:
        assert action in plain.actions(board)
        if side == log["human_player"]:
            seen.append((board, action))
        board, follows = plain.sow(board, action, empty)
        if follows == plain.PASSED:
            board, side = plain.turned(board), 1 - side
    assert follows == plain.OVER and seen == turns
    final = board if side == log["human_player"] else plain.turned(board)
    own, other = final[plain.pits_of(final)], final[-1]
    assert page.board() == final
    assert log["winner"] == (-1 if own == other else log["human_player"] ^ (own < other))
    verdict = "A draw" if own == other else "You win" if own > other else "The computer wins"
    assert re.fullmatch(
        f"{verdict}, {max(own, other)}.{min(own, other)}", page.find("#headline").text
    )


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        browser.set_script_timeout(120)
        yield browser


@pytest.fixture
def page(browser):
    console_errors(browser)
    yield Page(browser)
    assert console_errors(browser) == []


@pytest.fixture(scope="module")
def url():
    """A small model's site, with other weights beside it for the scripts to load."""
    models = {name: client_data.model(name) for name in client_data.MODELS}
    models["kalah-8-8"] = random_model(Variant(8, 8, True))
    shared = client_data.model("v1_32_shared")
    arrays = {name: array for name, array in shared.arrays.items() if "value" not in name}
    models["no_value"] = Model(arrays, shared.strings)
    files = {f"{name}.gz": model.to_bytes(".bin.gz") for name, model in models.items()}
    files[CHAMPION] = champion_files()[WEIGHTS]
    files["blank.html"] = b'<!doctype html><link rel="icon" href="icon.svg">'
    with running(FileServer(small_files() | files, 0)) as url:
        yield url


@pytest.fixture
def script(page, url):
    """Runs JavaScript with the page's modules at hand."""
    page.browser.get(url + "blank.html")
    return lambda body, *arguments: page.run(IMPORTS + body, *arguments)


# Rules, features, networks and search


def test_rules_and_features_match_every_row_of_the_clients_vectors(script):
    rows = client_data.rows("vectors")
    found = script(
        """
        const encoder = new Encoder({ pits: 6, stones: 4 });
        return args[0].map(([pockets, side]) => {
            const board = rules.viewOf({ board: Uint8Array.from(pockets), side: 0 }, side);
            const moves = rules.legalActions(board).map((action) => {
                const { after, follows, sown } = rules.play({ board, side }, action, {});
                const over = follows === rules.OVER;
                return {
                    action,
                    pockets: [...rules.viewOf(after, 0)],
                    in_store: sown.at(-1) === 6,
                    next: over ? null : after.side,
                    winner: over ? rules.winnerOf(after) : null,
                };
            });
            return { moves, features: [...encoder.encode(board)] };
        });
        """,
        [(row["pockets"], row["side"]) for row in rows],
    )
    assert len(found) == 600
    assert [row["moves"] for row in found] == [row["moves"] for row in rows]
    features = np.array([row["features"] for row in found], np.float32)
    np.testing.assert_array_equal(features, client_data.column("vectors", "features", np.float32))


def outputs(script, file, boards, simd=True):
    """(n, pits + 1): logits, then the value."""
    body = """
        const network = createNetwork(await fetchWeights(args[0]), { simd: args[2] });
        const rows = args[1].map((board) => {
            const { logits, value } = network.evaluate(Uint8Array.from(board));
            return [...logits, value];
        });
        return [network.simd, rows];
    """
    used, rows = script(body, file, boards, simd)
    assert used == simd
    return np.array(rows)


@pytest.mark.parametrize("simd", [True, False])
def test_outputs_match_every_row_of_the_clients_vectors(script, simd):
    boards = client_data.positions("vectors")[:, :-1].tolist()
    for name in client_data.MODELS:
        rows = [row["models"][name] for row in client_data.rows("vectors")]
        expected = [[*row["logits"], row["value"]] for row in rows]
        found = outputs(script, f"{name}.gz", boards, simd)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)


def test_the_champion_and_another_variant_match_numpy(script):
    rng = np.random.default_rng(0)
    champion = Model.load(shipped_path("champion"))
    for file, model in ((CHAMPION, champion), ("kalah-8-8.gz", random_model(Variant(8, 8, True)))):
        total, pockets = model.variant.total, model.variant.pockets
        boards = rng.multinomial(total, rng.dirichlet(np.full(pockets, 0.7), 100)).tolist()
        rows = [plain.features(board, model.variant.empty_capture) for board in boards]
        expected = np.column_stack(forward(model, np.array(rows)))
        np.testing.assert_allclose(outputs(script, file, boards), expected, rtol=0, atol=2e-4)


def think(script, file, boards, level):
    """`level` is a name, or limits."""
    body = """
        const weights = await fetchWeights(args[0]);
        const search = new Search(createNetwork(weights), weights.variant);
        const level = typeof args[2] === "string" ? LEVELS[args[2]] : args[2];
        return args[1].map((board) => choose(search, Uint8Array.from(board), level));
    """
    return script(body, file, boards, level)


@cache
def solved():
    return read_suite("solved", Variant())


def solved_rows(least, most, count):
    """Indices of critical rows with that many stones in play."""
    stones, outcomes = stones_left(solved().positions), solved().outcomes
    critical = np.nanmin(outcomes, axis=1) < np.nanmax(outcomes, axis=1)
    return np.flatnonzero(critical & (least <= stones) & (stones <= most))[:count]


@pytest.mark.parametrize("file", ["v2_32x2.gz", "no_value.gz"])
def test_endgames_are_played_exactly_whatever_the_network(script, file):
    rows = solved_rows(4, 13, 40)
    boards = solved().positions[rows, :-1].tolist()
    results = think(script, file, boards, {"milliseconds": 60_000})
    assert len(results) == 40
    for result, margins in zip(results, solved().margins[rows], strict=True):
        assert result["low"] == result["high"] == margins[result["action"]] == np.nanmax(margins)


def test_endgames_are_played_exactly_under_empty_capture(script):
    rng = np.random.default_rng(0)
    rows = rng.multinomial(3, np.full(8, 1 / 8), (20, 2)).tolist()
    boards = [[*own, 61, *other, 61] for own, other in rows]
    results = think(script, "kalah-8-8.gz", boards, {"milliseconds": 60_000})
    assert [result["low"] for result in results] == [plain.margin(one, True) for one in boards]
    assert any(plain.margin(one, True) != plain.margin(one) for one in boards)


def test_a_proven_win_is_played_while_a_better_one_is_known_to_exist_but_not_found(script):
    body = """
        const { bestEdge } = await import("./search.js");
        const edges = [
            { action: 0, low: -4, high: 8, visits: 9, value: 0.5 },
            { action: 1, low: 2, high: 2, visits: 1, value: 0.4 },
        ];
        return bestEdge({ edges, low: 6, high: 6 }).action;
    """
    assert script(body) == 1


def test_the_solver_finds_the_suites_margins(script):
    rows = solved_rows(14, 20, 40)
    body = """
        const solver = new (await import("./solver.js")).Solver({ pits: 6 });
        return args[0].map((board) => {
            const known = { board: Uint8Array.from(board), low: -48, high: 48 };
            solver.narrow(known, Infinity);
            return [known.low, known.high];
        });
    """
    found = script(body, solved().positions[rows, :-1].tolist())
    assert found == [[margin] * 2 for margin in np.nanmax(solved().margins[rows], axis=1)]


def test_a_search_cut_short_claims_only_true_bounds(script):
    rows = solved_rows(15, 28, 60)
    results = think(script, CHAMPION, solved().positions[rows, :-1].tolist(), {"milliseconds": 8})
    assert len(results) == 60
    for result, margins in zip(results, solved().margins[rows], strict=True):
        assert result["low"] <= np.nanmax(margins) <= result["high"]
        assert all(m["low"] <= margins[m["action"]] <= m["high"] for m in result["moves"])


def test_higher_levels_keep_the_best_result_more_often(script):
    rows = solved_rows(16, 44, 150)
    outcomes, shares = solved().outcomes[rows], []
    for level in ("beginner", "club", "expert"):
        results = think(script, CHAMPION, solved().positions[rows, :-1].tolist(), level)
        chosen = outcomes[np.arange(len(rows)), [result["action"] for result in results]]
        shares.append(np.mean(chosen == np.nanmax(outcomes, axis=1)))
    assert shares[0] < shares[1] < shares[2] and shares[2] > 0.92


# Playing


def test_a_whole_game_by_mouse_downloads_in_the_clients_log_format(page, url, tmp_path):
    page.open(url)
    assert page.find("#download").get_attribute("aria-disabled") == "true"
    turns = page.play_out(page.click_pit)
    log = page.download(tmp_path)
    check_log(page, log, turns)
    assert list(log) == ["moves", "human_player", "winner", "ai_model", "timestamp", "game_id"]
    assert (log["human_player"], log["ai_model"]) == (0, "mancala_weights.bin")
    moment = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z"
    assert re.fullmatch(moment, log["timestamp"])
    assert re.fullmatch(moment + r"-\d{1,6}", log["game_id"])


def test_a_whole_game_by_keyboard_as_second_player_with_the_server_stopped(page, tmp_path):
    command = [*SELFPLAY, "play", "--web", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment(), **pipes) as server:
        try:
            url, port = re.search(r"http://127\.0\.0\.1:(\d+)/", server.stdout.readline()).group(
                0, 1
            )
            page.open(url)
            server.send_signal(signal.SIGINT)
            assert server.communicate(timeout=60)[1] == "" and server.returncode == 0
        finally:
            server.kill()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(port)))

    page.find("#second").send_keys(Keys.ENTER)
    turns = page.play_out(lambda action: page.press(str(action + 1)))
    log = page.download(tmp_path)
    assert log["human_player"] == 1
    check_log(page, log, turns)


def test_an_animated_game_on_another_board_ends_with_every_stone_in_place(page, tmp_path):
    with running(FileServer(site_files(random_model(Variant(4, 1, True))), 0)) as url:
        page.open(url, motion=True)
        assert page.find("#empty-capture").get_attribute("hidden") is None
        page.devtools("Animation.setPlaybackRate", {"playbackRate": 5})
        try:
            turns = page.play_out(page.click_pit)
        finally:
            page.devtools("Animation.setPlaybackRate", {"playbackRate": 1})
    check_log(page, page.download(tmp_path), turns, start=(1, 1, 1, 1, 0) * 2, empty=True)


def test_no_main_thread_task_takes_50_ms_while_it_thinks(page, champion_url):
    page.open(champion_url, motion=True, saved={"level": "full"}, hurried=False)
    # The thread's own CPU time, which a busy machine does not stretch. No task can take longer
    # than all those between two readings.
    page.devtools("Performance.enable", {"timeDomain": "threadTicks"})
    readings, states = [], set()

    def read():
        metrics = page.devtools("Performance.getMetrics", {})["metrics"]
        readings.append(next(m["value"] for m in metrics if m["name"] == "TaskDuration"))
        states.add(state := page.state())
        return state

    read()
    page.run("document.getElementById('second').click()")  # Selenium's click is a long task.
    until(lambda: read() == "human")
    page.devtools("Performance.disable", {})
    assert states >= {"computer", "sowing"}
    assert 0 < np.diff(readings).max() < 0.050


def test_stones_fly_unless_motion_is_reduced_and_undo_catches_them(page, url):
    sow_then_undo = """
        document.querySelectorAll("#board button")[0].click();
        const flying = () =>
            document.getAnimations().filter(({ effect }) => effect.target.matches(".stone"));
        const before = flying().length;
        document.getElementById("undo").click();
        return [before, flying().length];
    """
    for motion, flying in ((True, 4), (False, 0)):
        page.open(url, motion=motion)
        assert page.run(sow_then_undo) == [flying, 0]
        assert (page.state(), page.board()) == ("human", START)
    # By the time of a hint, the answer to the move that was taken back has come and gone.
    page.press("h")
    until(lambda: page.find("#detail").text.startswith("Hint"))
    assert page.board() == START


def small_endgame():
    """Random moves up to a choice that matters to side 0, and the boards at each of its turns."""
    rng = np.random.default_rng(0)
    while True:
        board, side, actions, turns = START, 0, [], []
        while plain.actions(board):
            if side == 0:
                turns.append(board)
                if sum(board) - board[6] - board[13] <= 7 and len(set(plain.margins(board))) > 2:
                    return actions, turns
            actions.append(int(rng.choice(plain.actions(board))))
            board, follows = plain.sow(board, actions[-1])
            if follows == plain.PASSED:
                board, side = plain.turned(board), 1 - side


@pytest.fixture
def champion_url():
    """The site as it ships."""
    with running(FileServer(champion_files(), 0)) as url:
        yield url


def test_hint_bar_reload_and_undo_in_an_endgame(page, champion_url):
    actions, (*_, previous, board) = small_endgame()
    page.resume(champion_url, actions)
    assert page.board() == board

    page.press("h")
    hinted = until(lambda: re.fullmatch(r"Hint: sow pit (\d)\.", page.find("#detail").text))
    margin = plain.margin(board)
    assert plain.margins(board)[int(hinted[1]) - 1] == margin != 0
    assert page.find(".hinted").accessible_name.startswith(f"Your pit {hinted[1]},")
    verdict = f"You {'win' if margin > 0 else 'lose'} by {abs(margin)} with best play"
    assert page.find("#meter").get_attribute("aria-valuetext") == verdict
    assert np.sign(int(page.find("#meter").get_attribute("aria-valuenow")) - 50) == np.sign(margin)

    page.press(str(board.index(0) + 1))
    assert page.board() == board
    page.press("u")
    page.browser.refresh()
    page.wait("human")
    assert page.board() == previous


def test_a_saved_game_that_is_not_legal_gives_a_new_one(page, url):
    page.resume(url, [2, 2])
    assert page.board() == START


def test_tab_arrows_and_enter_reach_labelled_pits(page, url):
    page.open(url)
    page.press(Keys.TAB, Keys.ARROW_RIGHT, Keys.ARROW_RIGHT)
    focused = page.browser.switch_to.active_element
    assert (focused.aria_role, focused.accessible_name) == ("button", "Your pit 3, 4 stones")
    assert page.find(".landing").accessible_name == "Your store, 0 stones"
    page.press(Keys.ENTER)
    assert page.board() == plain.sow(START, 2)[0]
    assert page.find("[role=status]").text == "Go again\nYou sowed pit 3, ending in the store."
    assert page.browser.switch_to.active_element == focused


@pytest.mark.parametrize(("width", "height"), [(320, 568), (390, 740), (844, 390)])
def test_on_a_phone_the_board_fits_and_a_tap_sows(page, url, width, height):
    screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": True}
    page.devtools("Emulation.setDeviceMetricsOverride", screen)
    try:
        page.open(url)
        assert page.run("return document.documentElement.scrollWidth") == width
        board = page.find("#board").rect
        assert board["y"] + board["height"] <= height
        buttons = [button.rect for button in page.browser.find_elements("tag name", "button")]
        assert min(min(button["width"], button["height"]) for button in buttons) >= 44
        pit = buttons[2]
        finger = {"x": pit["x"] + pit["width"] / 2, "y": pit["y"] + pit["height"] / 2}
        for kind, points in (("touchStart", [finger]), ("touchEnd", [])):
            touch = {"type": kind, "touchPoints": points}
            page.devtools("Input.dispatchTouchEvent", touch)
        assert until(lambda: (board := page.board()) != START and board) == plain.sow(START, 2)[0]
    finally:
        page.devtools("Emulation.clearDeviceMetricsOverride", {})


def test_bad_weights_give_one_line_in_which_their_text_stays_text(page):
    good = client_data.model().to_bytes(".bin")
    markup = "<b>chess</b>"
    named = Model(client_data.model().arrays, {"variant": "kalah-6-4"}).to_bytes(".bin")
    cases = {
        "the file is cut off or damaged": gzip.compress(good)[:5000],
        "it is not a weights file": b"<!doctype html>",
        "the array proj_w is missing": good.replace(b"proj_w", b"proj_x"),
        f"this page does not play {markup}": named.replace(
            b"\x09\0\0\0kalah-6-4", bytes([len(markup), 0, 0, 0]) + markup.encode()
        ),
    }
    for cause, weights in cases.items():
        with running(FileServer(small_files() | {WEIGHTS: weights}, 0)) as url:
            assert page.open(url) == "failed"
        assert page.find("#status").text == f"Cannot load {WEIGHTS}\n{cause}"


# The export


@pytest.mark.parametrize(
    "headers",
    [{}, {"Content-Encoding": "gzip"}, {"Content-Security-Policy": "default-src 'self'"}],
    ids=["plain", "content-encoding", "webassembly-forbidden"],
)
def test_the_export_plays_under_a_sub_path_of_another_host(page, tmp_path, headers):
    class Host(SimpleHTTPRequestHandler):
        def end_headers(self):
            for name, value in headers.items():
                if name != "Content-Encoding" or self.path.endswith(".gz"):
                    self.send_header(name, value)
            super().end_headers()

    write_site(client_data.model("v1_14_split"), tmp_path / "games" / "my kalah")
    with running(ThreadingHTTPServer(("127.0.0.1", 0), partial(Host, directory=tmp_path))) as url:
        assert page.open(url + "games/my%20kalah/") == "human"
        until(lambda: page.find("#outlook").text != "Weighing up")
    assert (page.state(), page.board()) == ("human", START)
    assert "14-24-16" in page.find("#about").text


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_an_export_replaces_an_earlier_one_and_keeps_other_files(tmp_path):
    (tmp_path / "CNAME").write_bytes(b"mine")
    write_site(client_data.model("v1_14_split"), tmp_path)
    write_site(client_data.model(), tmp_path)
    assert contents(tmp_path) == site_files(client_data.model()) | {"CNAME": b"mine"}
    unpacked = gzip.decompress((tmp_path / WEIGHTS).read_bytes())
    assert unpacked == client_data.model_path("v2_32x2").read_bytes()


@pytest.mark.parametrize("name", ["index.html", "main.js", WEIGHTS])
def test_an_export_refuses_to_overwrite_somebody_elses_file(tmp_path, name):
    (tmp_path / name).write_bytes(b"mine")
    with pytest.raises(InputError, match=f"{name} is not from an earlier export"):
        write_site(client_data.model(), tmp_path)
    for folder in (tmp_path / name, tmp_path / name / "below"):
        with pytest.raises(InputError, match="ot a directory"):
            write_site(client_data.model(), folder)
    assert contents(tmp_path) == {name: b"mine"}


def test_a_disk_with_no_room_is_a_failure_and_not_bad_input(tmp_path):
    model, limits = client_data.model(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        with pytest.raises(RunError, match="cannot write the page"):
            write_site(model, tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == {}


# The server


def test_the_server_serves_its_own_files_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.html").write_text("private")
    server = FileServer(champion_files(), 0)

    def ask(path, method="GET", **headers):
        connection = http.client.HTTPConnection(*server.server_address, timeout=60)
        connection.request(method, path, headers=headers)
        with connection.getresponse() as response:
            return response.status, response.read()

    with running(server):
        assert server.socket.getsockname()[0] == "127.0.0.1"
        for name, content in champion_files().items():
            assert ask(f"/{name}") == (200, content)
        assert ask("/?from=link", Host="localhost:9000") == (200, champion_files()["index.html"])
        assert ask("/", "HEAD") == (200, b"")
        strangers = ["/notes.html", f"{tmp_path}/notes.html", "/../site.py", "/%2e%2e/site.py"]
        for path in [*strangers, "/site.py", "/page/", "/main.js/", "/main.js%00"]:
            assert ask(path)[0] == 404
        assert ask("/", Host="example.test")[0] == 421
        assert ask("/index.html", "PUT")[0] == 501


def test_a_port_that_is_taken_or_impossible_is_refused():
    announced = []
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"port {port} is in use"):
            serve(client_data.model(), port, announced.append)
    with pytest.raises(InputError, match="expected 0 to 65535"):
        serve(client_data.model(), 65536, announced.append)
    assert announced == []
