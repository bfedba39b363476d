"""The page of a game given by its rules, in real browsers."""

from dataclasses import replace

import pytest
from browser import firefox
from exports import EXAMPLES, model_of, site_of, untrained
from selenium.webdriver import Keys
from web_page import HURRY, Page, hurried, serving, until

import selfplay
from selfplay_rules.exporting.bundle import bundle

LOOKS = """
    const look = (cell) => cell.querySelector(".piece").style.getPropertyValue("--look");
    const cells = [...document.querySelectorAll(".cell")];
    return cells.map((cell) => (cell.querySelector(".disc") ? look(cell) : ""));
"""
PLAY_OUT = """
    while (!["over", "stuck", "failed"].includes(document.body.dataset.state)) {
        [...document.querySelectorAll(".legal, .named button")].at(-1)?.click();
        await new Promise((resolve) => setTimeout(resolve));
    }
"""


@pytest.fixture(scope="module")
def url():
    with serving(hurried(site_of("connect4"))) as url:
        yield url


def marked(page, name):
    cells = page.run(
        "return [...document.querySelectorAll('.cell')].map((cell) => [...cell.classList])"
    )
    return [at for at, classes in enumerate(cells) if name in classes]


def check_ending(page, model, folder):
    """The download is a whole game by the plain rules, which ends as the page says and shows."""
    line, rules = page.download(folder, name := f"{model.game}_games.txt"), model._game.engine.rules
    plain, position = rules.functions, rules.start
    for word in line.split():
        names = rules.outcome_names if plain.mover(position) == -1 else rules.action_names
        position = plain.move(position, names.index(word))
    verdicts = {1: "You win", 0: "A draw", -1: "The computer wins"}
    assert page.find("#headline").text == verdicts[plain.result(position)]
    board = plain.page_board(position)
    pieces = (board if board.ndim == 2 else board[0]).ravel()
    assert page.run(LOOKS) == [["", *plain.PAGE["pieces"]][piece] for piece in pieces]
    return folder / name


def test_a_whole_game_by_mouse_marks_its_moves_and_downloads_for_review(page, url, tmp_path):
    page.open(url)
    assert marked(page, "legal") == [*range(35, 42)] and page.browser.title == "Connect Four"
    page.click(".cell:nth-child(1)")  # Any cell of a column will do.
    page.wait("human")
    looks = page.run(LOOKS)
    assert looks[35] == "red" and marked(page, "played") == [looks.index("gold")]
    while page.wait("human", "over", "failed") == "human":
        page.click(".legal")
    log = check_ending(page, model_of("connect4"), tmp_path)
    found = selfplay.review(log, model_of("connect4")).as_json()
    assert (found["games"], found["problems"]) == (1, [])


def test_the_keyboard_plays_from_the_moment_of_loading_and_a_hint_blocks_a_line(page, url):
    page.resume(url, [0, 3, 0, 3, 6, 3], name="connect4")
    page.press("h")
    until(lambda: page.find("#detail").text == "Hint: play 4.")
    assert marked(page, "hinted") == [17]
    page.press(Keys.ARROW_RIGHT, Keys.ARROW_LEFT)
    assert page.browser.switch_to.active_element.accessible_name == "Row 3, column 3: empty"
    page.press(Keys.ARROW_RIGHT, Keys.ENTER)
    page.wait("human")
    after = page.run(LOOKS)
    assert after[17] == "red"
    page.press("u")
    assert sum(map(bool, page.run(LOOKS))) == 6
    page.press("r")
    assert page.run(LOOKS) == after
    page.press("u", "2")
    assert page.run(LOOKS)[36] == "red"


@pytest.mark.parametrize(("width", "height"), [(320, 568), (390, 664), (667, 320)])
def test_on_a_phone_the_table_fits_and_a_finger_plays(page, url, width, height):
    with page.phone(width, height):
        page.open(url)
        assert page.out_of_view("#status", ".cells", "#evaluation", "#undo", "#hint", "#more") == []
        assert page.run("return document.documentElement.scrollWidth") == width
        page.tap(".cell:nth-child(3)")
        until(lambda: page.run(LOOKS)[37] == "red")
        page.tap("#more")
        until(lambda: page.out_of_view("#levels", "#seats") == [])


def test_with_no_help_it_is_a_grid_of_the_positions_numbers_with_named_moves(page):
    title = "<b>mine</b> & 'yours'"
    bare = {"shape": None, "pieces": [], "style": "squares", "title": title, "help": title}
    files = bundle(replace(untrained("connect4")._export_parts(), page=bare), "web")
    with serving(hurried(files)) as url:
        page.resume(url, [1, 1], name="connect4")
    assert page.find("h1").text == page.find("#help").get_attribute("textContent") == title
    texts = "return [...document.querySelectorAll(args[0])].map((one) => one.textContent)"
    assert page.run(texts, ".cell")[:9] == ["", "1", *[""] * 6, "-1"]
    assert page.run(texts, ".named button") == [*"1234567"] and marked(page, "played") == [8]
    page.find(".named button:last-child").send_keys(Keys.ENTER)
    page.wait("human")
    assert page.run(texts, ".cell")[6] == "1"
    assert page.browser.switch_to.active_element.text == "1"


@pytest.mark.long
def test_a_throw_is_shown_and_only_the_pieces_that_it_can_move_are_marked(page):
    with serving(hurried(site_of("ur"))) as url:
        page.resume(url, [4, 0, 3], name="ur")  # A piece enters on the rosette, and throws again.
    assert page.find(".die").accessible_name == "The dice gave 3"
    assert len(page.browser.find_elements("css selector", ".pip")) == 3
    assert marked(page, "legal") == [16, 20] and page.find(".cell:nth-child(21)").text == "6"


@pytest.mark.parametrize(
    "name", ["connect4", *(pytest.param(x, marks=pytest.mark.long) for x in ("ur", "othello"))]
)
def test_firefox_plays_a_whole_game(name, tmp_path):
    downloads = {"browser.download.folderList": 2, "browser.download.dir": str(tmp_path)}
    with (
        firefox(downloads | {"ui.prefersReducedMotion": 1}) as driver,
        serving(hurried(site_of(name))) as url,
    ):
        page = Page(driver)
        driver.set_script_timeout(120)
        driver.get(url)
        page.run(HURRY + PLAY_OUT)
        check_ending(page, model_of(name), tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("name", ["ur", "othello"])
def test_chromium_plays_a_whole_game(page, name, tmp_path):
    with serving(hurried(site_of(name))) as url:
        page.open(url)
    page.run(PLAY_OUT)
    check_ending(page, model_of(name), tmp_path)


HOPS = """import numpy as np

ACTION_NAMES = [a + b for a in "abcdefghi" for b in "abcdefghi"]
PAGE = {"pieces": ["white", "black"]}

def start():
    return np.array([1, 1, 0, 0, 0, 0, 0, 2, 2, 0], np.int8)

def mover(position):
    return position[9] % 2

def legal(position):
    return np.outer(position[:9] == mover(position) + 1, position[:9] == 0).ravel()

def move(position, action):
    after = position.copy()
    after[action % 9], after[action // 9], after[9] = position[action // 9], 0, position[9] + 1
    return after

def result(position):
    return (1 if position[4] == 1 else -1) if position[9] == 6 else None

def features(position):
    return position / 2

def page_board(position):
    return position[:9].reshape(3, 3)
"""
"""Each move takes a piece to any empty cell."""


@pytest.mark.long
@pytest.mark.parametrize("more", ["", "def page_cells(position, action): return divmod(action, 9)"])
def test_a_piece_is_moved_by_two_clicks(page, more):
    with serving(hurried(site_of(untrained(HOPS + more)))) as url:
        page.open(url)
    assert marked(page, "legal") == [0, 1] and not page.find(".named").text
    for cell in (1, 2):  # The second click changes the choice of piece.
        page.click(f".cell:nth-child({cell})")
    assert (marked(page, "chosen"), marked(page, "legal")) == ([1], [2, 3, 4, 5, 6])
    page.click(".cell:nth-child(5)")
    page.wait("human")
    assert page.find("#detail").text.startswith("You played be. The computer played")


@pytest.mark.long
def test_a_solo_game_is_played_by_the_arrows_and_keeps_its_buttons(page):
    with serving(hurried(site_of(untrained(str(EXAMPLES / "2048.py"))))) as url:
        page.resume(url, [5, 6], name="2048")
    assert page.find(".named").text.split() == ["left", "up", "right", "down"]
    page.press(Keys.ARROW_LEFT)
    page.wait("human")
    assert page.find(".cell:nth-child(5)").text == "4" and not page.find("#levels").is_displayed()
