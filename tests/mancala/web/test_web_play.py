"""Playing on the page, in real browsers."""

import re
import signal
import socket
import subprocess

import numpy as np
import plain
import pytest
from browser import firefox
from command import SELFPLAY, environment
from exports import site_of
from selenium.webdriver import Keys
from web_page import (
    HURRY,
    START,
    Page,
    random_game,
    random_model,
    serving,
    small_files,
    until,
)

from mancala.engine.variant import Variant
from mancala.model import KalahModel


@pytest.fixture(scope="module")
def url():
    with serving(small_files()) as url:
        yield url


FULL = {"version": 1, "name": "kalah-6-4", "level": "full"}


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


def test_a_whole_game_by_mouse_downloads_in_the_clients_log_format(page, url, tmp_path):
    page.open(url)
    assert page.find("#download").get_attribute("aria-disabled") == "true"
    turns = page.play_out(page.click_pit)
    log = page.download(tmp_path)
    check_log(page, log, turns)
    clients = ["moves", "human_player", "winner", "ai_model", "timestamp", "game_id"]
    assert list(log) == [*clients, "variant"] and log["variant"] == "kalah-6-4"
    assert (log["human_player"], log["ai_model"]) == (0, "mancala_weights.bin")
    moment = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z"
    assert re.fullmatch(moment, log["timestamp"])
    assert re.fullmatch(moment + r"-\d{1,6}", log["game_id"])


def test_firefox_plays_a_whole_game(url, tmp_path):
    preferences = {
        "browser.download.folderList": 2,  # The folder below, and not the user's.
        "browser.download.dir": str(tmp_path),
        "ui.prefersReducedMotion": 1,
    }
    with firefox(preferences) as browser:
        page = Page(browser)
        browser.get(url)
        assert page.wait("human", "failed") == "human"
        page.run(HURRY)
        page.find("#seat-1").send_keys(Keys.ENTER)
        assert browser.switch_to.active_element == page.pit(0)
        turns = page.play_out(lambda action: page.pit(action).click())
        check_log(page, page.download(tmp_path), turns)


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

    page.find("#seat-1").send_keys(Keys.ENTER)
    turns = page.play_out(lambda action: page.press(str(action + 1)))
    log = page.download(tmp_path)
    assert log["human_player"] == 1
    check_log(page, log, turns)


@pytest.mark.long
def test_an_animated_game_on_another_board_ends_with_every_stone_in_place(page, tmp_path):
    with serving(site_of(KalahModel(random_model(Variant(4, 1, True))))) as url:
        page.open(url, motion=True)
        assert "you still bank it" in page.find("#help").get_attribute("textContent")
        page.devtools("Animation.setPlaybackRate", {"playbackRate": 5})
        try:
            turns = page.play_out(page.click_pit)
        finally:
            page.devtools("Animation.setPlaybackRate", {"playbackRate": 1})
    log = page.download(tmp_path)
    check_log(page, log, turns, start=(1, 1, 1, 1, 0) * 2, empty=True)
    assert log["variant"] == "kalah-4-1-empty"


def test_no_main_thread_task_takes_50_ms_while_it_thinks(page, champion_url):
    page.open(champion_url, motion=True, saved=FULL, hurried=False)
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
    page.run("document.getElementById('seat-1').click()")  # Selenium's click is a long task.
    until(lambda: read() == "human")
    page.devtools("Performance.disable", {})
    assert states >= {"computer", "moving"}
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
    with serving(site_of("champion")) as url:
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


@pytest.mark.parametrize("first", [Keys.TAB, Keys.ARROW_RIGHT], ids=["tab", "arrow"])
def test_tab_arrows_and_enter_reach_labelled_pits(page, url, first):
    page.open(url)
    page.press(first, Keys.ARROW_RIGHT, Keys.ARROW_RIGHT)
    focused = page.browser.switch_to.active_element
    assert (focused.aria_role, focused.accessible_name) == ("button", "Your pit 3, 4 stones")
    assert page.find(".landing").accessible_name == "Your store, 0 stones"
    page.press(Keys.ENTER)
    assert page.board() == plain.sow(START, 2)[0]
    assert page.find("[role=status]").text == "Go again\nYou sowed pit 3, ending in the store."
    assert page.browser.switch_to.active_element == focused


def test_the_landing_mark_returns_to_the_focused_pit_after_a_turn(page, url):
    page.open(url)
    page.press(Keys.TAB, Keys.ARROW_RIGHT, "3")
    assert page.board() == plain.sow(START, 2)[0]
    assert page.find(".landing").accessible_name == "Your pit 6, 5 stones"


def test_a_new_game_puts_the_focus_on_the_board(page, url):
    page.open(url)
    page.find("#seat-1").send_keys(Keys.ENTER)
    page.wait("human")
    board = page.board()
    page.hold_enter()
    page.press(Keys.ARROW_RIGHT)
    assert page.browser.switch_to.active_element == page.pit(1)
    assert page.board() == board != START


def test_undo_says_when_it_brings_back_a_game_and_keeps_none_that_was_untouched(page, url):
    page.resume(url, [0, 2], human=1)
    first = page.board()
    for seat in (1, 0, 0):
        page.find(f"#seat-{seat}").click()
        page.wait("human")
    page.press("3")
    page.browser.refresh()
    page.wait("human")
    latest = page.board()
    for board in (START, first):
        page.press("u")
        assert (page.state(), page.board()) == ("human", board)
    assert page.find("#detail").text == "This is the earlier game, in which the computer started."
    page.press("u")
    assert page.board() == plain.turned(plain.sow(START, 0)[0])
    assert page.find("#undo").get_attribute("aria-disabled") == "true"
    for board in (first, START, latest):
        page.press("r")
        assert (page.state(), page.board()) == ("human", board)
    assert page.find("#redo").get_attribute("aria-disabled") == "true"


def test_holding_enter_on_undo_takes_back_one_move(page, url):
    actions, (*_, previous, _) = small_endgame()
    page.resume(url, actions)
    page.find("#undo").send_keys(Keys.ENTER)
    page.hold_enter()
    assert page.board() == previous


def test_a_double_tap_that_begins_a_game_sows_no_pit(page, url):
    note_clicks = """
        addEventListener("click", ({ target }) => (window.pit = target.closest(".pit.own")), true);
        document.querySelector("details").open = true;
        document.getElementById("seat-0").scrollIntoView({ block: "center" });
    """
    with page.phone(360, 560):
        page.open(url)
        page.run(note_clicks)
        page.tap("#seat-0", times=2)
        until(lambda: page.run("return Boolean(window.pit)"))
        assert (page.state(), page.board()) == ("human", START)


@pytest.mark.parametrize(
    ("seed", "last_board", "human", "ending"),
    [
        # Side 1 sows its last pit, and two of those stones join the six in the other row.
        (0, (0, 0, 0, 0, 0, 3, 22, 1, 0, 0, 1, 0, 4, 17), 0, "6. You banked the last 8 stones."),
        # It captures all that is in the other row, and has two stones left in its own.
        (50, (0, 1, 2, 0, 0, 0, 15, 0, 3, 0, 0, 0, 0, 27), 1, "You banked the last 2 stones."),
        # It sows its last stone into its store, and the other row holds one.
        (9, (0, 0, 0, 0, 0, 1, 19, 0, 0, 0, 0, 0, 1, 27), 1, "computer banked the last stone."),
        # Its capture empties both rows.
        (6, (0, 0, 1, 0, 0, 0, 17, 0, 0, 1, 0, 0, 0, 29), 0, "and captured 2 stones."),
    ],
)
def test_the_result_says_who_banked_the_last_stones(page, url, seed, last_board, human, ending):
    actions, positions = random_game(seed)
    assert positions[-1] == (1, last_board)
    assert page.resume(url, actions, human) == "over"
    assert page.find("#detail").text.endswith(ending)


WORDY = """
    document.getElementById("outlook").textContent = "Slightly favours the computer";
    document.getElementById("detail").textContent =
        "The computer sowed pit 3, then 6, and captured 2 stones. You banked the last 11 stones.";
"""
"""Long texts, which a game meets only by chance."""


def check_sizes(page, width):
    """Nothing scrolls sideways, a finger can hit any button, and any pit's number can be read."""
    overall, button, number = page.run("""
        const all = (selector) => [...document.querySelectorAll(selector)];
        const sides = all("button").flatMap((one) => [one.offsetWidth, one.offsetHeight]);
        const fonts = all(".pit .count, .pit .caption").map((one) => getComputedStyle(one));
        return [
            document.documentElement.scrollWidth,
            Math.min(...sides.filter(Boolean)),
            Math.min(...fonts.map((font) => parseFloat(font.fontSize))),
        ];
    """)
    assert overall == width and button >= 44 and number >= 14


@pytest.mark.parametrize(
    ("width", "height"), [(320, 568), (360, 560), (390, 664), (667, 320), (844, 340)]
)
def test_on_a_phone_a_game_and_the_next_need_no_scrolling(page, url, width, height):
    table = ("#status", "#board", "#evaluation", "#undo", "#redo", "#more")
    with page.phone(width, height):
        page.resume(url, random_game(0)[0])
        assert page.out_of_view(*table, "#again", "#download") == []
        check_sizes(page, width)
        for store in (".store.own", ".store.other") * (width < height):
            count, label = (page.find(f"{store} .{part}").rect for part in ("count", "caption"))
            assert count["x"] == label["x"] and 0 < count["y"] - label["y"] < 24
        page.tap("#again")
        page.wait("human")
        assert page.out_of_view(*table, "#hint") == []
        check_sizes(page, width)
        page.tap("#board button:nth-of-type(3)")
        assert until(lambda: (board := page.board()) != START and board) == plain.sow(START, 2)[0]
        page.tap("#seat-1")
        until(lambda: page.find("#detail").text.startswith("The computer sowed"))
        page.run(WORDY)
        assert page.out_of_view(*table, "#hint") == []


def luminance(colour):
    """Of `rgb(r, g, b)`, as WCAG 2 defines it."""
    rgb = np.array(re.findall(r"\d+", colour)[:3], float) / 255
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    return linear @ [0.2126, 0.7152, 0.0722]


def test_the_theme_follows_the_system_and_its_text_has_contrast(page, url):
    colours = """
        const ground = (element) => {
            const colour = getComputedStyle(element).backgroundColor;
            return colour.startsWith("rgba") ? ground(element.parentElement) : colour;
        };
        const texts = document.querySelectorAll("h1, p, button, label, legend, li, kbd, span");
        return [...texts]
            .filter((element) => !element.closest("#board"))
            .map((element) => [getComputedStyle(element).color, ground(element)]);
    """
    page.open(url)
    for scheme in ("light", "dark"):
        page.prefer(scheme=scheme)
        pairs = np.array([[luminance(one) for one in pair] for pair in page.run(colours)]) + 0.05
        assert (pairs.max(axis=1) / pairs.min(axis=1)).min() >= 4.5
        text, ground = pairs[0]
        assert (text < ground) == (scheme == "light")
