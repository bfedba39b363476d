import gc
import shutil
import signal

import browser
import pytest
from hypothesis import HealthCheck, settings
from web_page import ChromiumPage

from cluster.environment import quieten_mlflow
from cluster.run.config import load_config
from cluster.tracking.store import connect
from mancala.engine.endgames import open_table
from mancala.engine.variant import Variant
from mancala.training.game import kalah_game

# A shell's background job ignores Ctrl-C, and so would every command that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
quieten_mlflow()
gc.set_threshold(50_000)  # Numba makes so many objects that the usual 700 slows it by a tenth.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
SLOW_FILES = ["test_cluster", "test_train", "test_faults", "test_sweep", "test_training"]
SLOW_FILES += ["test_web_engine", "test_folder"]  # Later files find their players compiled.


def pytest_collection_modifyitems(items):
    """The slow files go first, so that parallel processes finish together."""
    rank = {name: place for place, name in enumerate(SLOW_FILES)}
    items.sort(key=lambda item: rank.get(item.path.stem, len(rank)))


@pytest.fixture(scope="session")
def table():
    return open_table(Variant(), 12)


@pytest.fixture(scope="session")
def kalah():
    """Kalah with a 12-stone table and short searches."""
    return kalah_game(load_config("smoke").kalah)


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """A SQLite file to copy, since MLflow takes seconds to make one."""
    connect(f"sqlite:///{(path := tmp_path_factory.mktemp('store') / 'mlflow.db')}")
    return path


@pytest.fixture
def sqlite_store(empty_store, tmp_path, monkeypatch):
    """The client of a new store, which the environment names."""
    monkeypatch.setenv(
        "MLFLOW_TRACKING_URI", uri := f"sqlite:///{shutil.copy(empty_store, tmp_path)}"
    )
    return connect(uri)


@pytest.fixture(scope="module")
def chromium():
    with browser.chromium() as driver:
        driver.set_script_timeout(120)
        yield driver


@pytest.fixture
def page(chromium):
    browser.console_errors(chromium)
    yield ChromiumPage(chromium)
    assert browser.console_errors(chromium) == []
