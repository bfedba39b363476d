"""A Chromium and a small site for each file of tests."""

import client_data
import pytest
from browser import chromium, console_errors
from web_page import CHAMPION, ChromiumPage, champion_files, random_model, running, small_files

from mancala.client.weights import KalahWeights
from mancala.engine.variant import Variant
from mancala.settings import shipped_path
from mancala.web.server import FileServer
from mancala.web.site import WEIGHTS


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        browser.set_script_timeout(120)
        yield browser


@pytest.fixture
def page(browser):
    console_errors(browser)
    yield ChromiumPage(browser)
    assert console_errors(browser) == []


@pytest.fixture(scope="module")
def url():
    """A small model's site, with other weights beside it for the scripts to load."""
    models = {name: client_data.model(name) for name in client_data.MODELS}
    models["kalah-8-8"] = random_model(Variant(8, 8, True))
    models["ppo"] = KalahWeights.load(shipped_path("ppo"))
    shared = client_data.model("v1_32_shared")
    arrays = {name: array for name, array in shared.arrays.items() if "value" not in name}
    models["no_value"] = KalahWeights(arrays, shared.strings)
    files = {f"{name}.gz": model.to_bytes(".bin.gz") for name, model in models.items()}
    files[CHAMPION] = champion_files()[WEIGHTS]
    files["blank.html"] = b'<!doctype html><link rel="icon" href="icon.svg">'
    with running(FileServer(small_files() | files, 0)) as url:
        yield url
