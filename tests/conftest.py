import pytest
from hypothesis import HealthCheck, settings

from cluster.config import load_config
from cluster.environment import quieten_mlflow
from mancala.endgames import open_table
from mancala.game import Kalah
from mancala.variant import Variant

quieten_mlflow()
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def table():
    return open_table(Variant(), 12)


@pytest.fixture(scope="session")
def kalah():
    """Kalah with a 12-stone table and short searches."""
    return Kalah(load_config("smoke").kalah)
